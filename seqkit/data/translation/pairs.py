"""Reads sentences and their translations from files, tables and Python values."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.corpus import tidy
from seqkit.data.files import read_lines
from seqkit.data.tables import Column, as_list, is_frame, read_columns
from seqkit.data.texts import TextReader, is_iterable
from seqkit.errors import DataWarning, InputError

Pair = tuple[str, str]
_SOURCE_NAMES = ("source", "src", "source_text", "input", "original")
_TARGET_NAMES = ("target", "tgt", "trg", "target_text", "output", "translation", "reference")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class PairReader:
    """The fields name a table's columns, or count them from 1 in a file without a header."""

    source_column: str | None = None
    target_column: str | None = None

    def pairs(self, *data: Any) -> list[Pair]:
        """Reads sources and then targets, or any number of tables and lists of pairs."""
        sides = [_side(part) for part in data] if len(data) == 2 else [None]
        if sides[0] is not None and sides[1] is not None and not all(map(_has_pairs, sides)):
            rows = _aligned(sides[0], sides[1], data)
        else:
            rows = [row for part in data for row in self._rows(part)]
        columns = (_tidied([row[side] for row in rows]) for side in (0, 1))
        pairs = [pair for pair in zip(*columns, strict=True) if all(pair)]
        if not pairs:
            named = ", ".join(str(part) for part in data if isinstance(part, str | PathLike))
            raise InputError(f"There are no sentence pairs in {named or 'the data'}. Add some.")
        if dropped := len(rows) - len(pairs):
            message = f"Left out {dropped:,} of {len(rows):,} pairs, for a blank side."
            warnings.warn(message, DataWarning, stacklevel=2)
        return pairs

    def sources(self, inputs: Any) -> list[str]:
        """Reads sentences, files of one on each line, and tables. A `str` is never a path."""
        found = []
        for item in as_list(inputs) if is_iterable(inputs) and not is_frame(inputs) else [inputs]:
            if is_frame(item) or (isinstance(item, PathLike) and _is_csv(Path(item))):
                found += read_columns(item, self._columns[:1])[0]
            elif isinstance(item, PathLike):
                lines = read_lines(Path(item))
                pairs = self._split(lines, str(item)) if _has_pairs(lines) else None
                found += [source for source, _ in pairs] if pairs else lines
            else:
                found.append(item)
        return _tidied(found)

    @property
    def _columns(self) -> list[Column]:
        return [
            Column("source_column", _SOURCE_NAMES, self.source_column),
            Column("target_column", _TARGET_NAMES, self.target_column),
        ]

    def _rows(self, part: Any) -> Iterator[Any]:
        is_path = isinstance(part, str | PathLike)
        if is_frame(part) or (is_path and _is_csv(Path(part))):
            yield from zip(*read_columns(part, self._columns), strict=True)
        elif is_path:
            yield from self._split(read_lines(Path(part)), str(part))
        else:
            for row in part if is_iterable(part) else [part]:
                if not is_iterable(row) or is_frame(row) or len(row := as_list(row)) != 2:
                    raise InputError(
                        "Data must be a source file and a target file, a file of tab-separated "
                        "pairs, a data frame, (source, target) pairs, or sources and targets as "
                        f"two arguments; got {row!r:.60}."
                    )
                yield row

    def _split(self, lines: list[str], name: str) -> list[Pair]:
        """Quotation marks are text here, unless a spreadsheet has plainly escaped them all."""
        numbered = {n: line.split("\t") for n, line in enumerate(lines, 1) if line.strip()}
        if not numbered:
            return []
        rows = list(numbered.values())
        [(width, _)] = Counter(map(len, rows)).most_common(1)
        if width == 1:
            raise InputError(
                f"{name} has no tab in most lines. Give a file of tab-separated pairs, a .csv "
                "table, or a source file and then a target file."
            )
        for number, row in numbered.items():
            if len(row) != width:
                raise InputError(
                    f"Line {number} of {name} has {len(row) - 1} tabs, where most have "
                    f"{width - 1}: {lines[number - 1]!r:.80}. Correct or remove it."
                )
        quoted = [cell for row in rows for cell in row if '"' in cell]
        if any('""' in cell for cell in quoted) and all(map(_QUOTED.fullmatch, quoted)):
            rows = [[_QUOTED.sub(r"\1", cell).replace('""', '"') for cell in row] for row in rows]
        chosen = [self.source_column or "", self.target_column or ""]
        if set(chosen) <= {str(place + 1) for place in range(width)}:
            source, target = (int(place) - 1 for place in chosen)
        elif any(chosen) or all(column.matches(rows[0]) for column in self._columns):
            source, target = (column.find(rows[0], name) for column in self._columns)
            del rows[0]
        elif any(cell.strip() for row in rows for cell in row[2:]):
            raise InputError(
                f"{name} has {width} columns: {rows[0]!r:.120}. Say which two to use, as in "
                "source_column=1 and target_column=2."
            )
        else:
            source, target = 0, 1
        return [(row[source], row[target]) for row in rows]


def _side(part: Any) -> list[Any] | None:
    """The lines of a file or the items of a flat list; None for a table or a list of pairs."""
    if isinstance(part, str | PathLike):
        return None if _is_csv(Path(part)) else read_lines(Path(part))
    if not is_iterable(part) or is_frame(part) or isinstance(part, Iterator):
        return None
    items = as_list(part)
    return None if any(map(is_iterable, items[:1])) else items


def _has_pairs(lines: Any) -> bool:
    filled = [line for line in lines if isinstance(line, str) and line.strip()]
    return 2 * sum("\t" in line.strip() for line in filled) > len(filled)


def _aligned(sources: list[Any], targets: list[Any], data: tuple[Any, ...]) -> list[Any]:
    shorter = min(len(sources), len(targets))
    # Blank lines at the end of one file shift nothing.
    if any(_tidied(sources[shorter:] + targets[shorter:])):
        first, second = (
            str(part) if isinstance(part, str | PathLike) else name
            for part, name in zip(data, ("the sources", "the targets"), strict=True)
        )
        raise InputError(
            f"There are {len(sources):,} lines in {first} and {len(targets):,} in {second}. "
            "Each line of one must be the translation of the same line of the other."
        )
    return list(zip(sources, targets, strict=False))


def _tidied(values: list[Any]) -> list[str]:
    """One line each, with one Unicode form for each accent."""
    texts = TextReader().unlabelled([str(v) if isinstance(v, PathLike) else v for v in values])
    return [tidy(text).replace("\n", " ").strip() for text in texts]


def _is_csv(path: Path) -> bool:
    return ".csv" in map(str.lower, path.suffixes)
