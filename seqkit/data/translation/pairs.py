"""Reads sentences and their translations from files, tables and Python values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.corpus import tidy
from seqkit.data.notices import warn
from seqkit.data.reading.columns import Column
from seqkit.data.reading.files import read_lines, suffix
from seqkit.data.reading.options import FileOptions
from seqkit.data.reading.tables import is_table, read_table
from seqkit.data.reading.values import (
    as_inputs,
    as_list,
    is_frame,
    is_iterable,
    is_path,
    named,
    names_file,
)
from seqkit.data.texts import checked_texts
from seqkit.data.translation import tabs
from seqkit.errors import InputError
from seqkit.options import option

Pair = tuple[str, str]
_SOURCE_NAMES = ("source", "src", "source_text", "input", "original")
_TARGET_NAMES = ("target", "tgt", "trg", "target_text", "output", "translation", "reference")
_NOT_LINES = (".xml", ".tmx", ".zip")
_FORMS = (
    "Data must be a source file and a target file, a file of tab-separated pairs, a table, "
    "(source, target) pairs, or sources and targets as two arguments"
)


@dataclass(frozen=True, kw_only=True)
class PairOptions(FileOptions):
    """Those of a table of sentences and their translations."""

    source_column: str | None = option(None, "A table's column of sources: a name, or 1, 2, ...")
    target_column: str | None = option(None, "A table's column of targets: a name, or 1, 2, ...")


class PairReader(PairOptions):
    """Reads pairs to learn or score, and sentences to translate."""

    def pairs(self, *data: Any) -> list[Pair]:
        """Reads sources and then targets, or any number of tables and lists of pairs."""
        rows = self._rows([list(part) if isinstance(part, Iterator) else part for part in data])
        columns = (_tidied([row[side] for row in rows]) for side in (0, 1))
        pairs = [pair for pair in zip(*columns, strict=True) if all(pair)]
        if not pairs:
            raise InputError(f"There are no sentence pairs in {named(data)}. Add some.")
        if dropped := len(rows) - len(pairs):
            warn(f"Left out {dropped:,} of {len(rows):,} pairs of {named(data)}, for a blank side.")
        return pairs

    def sources(self, inputs: Any) -> list[str]:
        """Reads sentences, files of one on each line, and tables. A `str` is never a path."""
        found, column = [], self._columns[:1]
        for item in as_inputs(inputs):
            if not isinstance(item, str) and self._is_table(item):
                found += self._read_table(item, column)[0]
            elif not isinstance(item, PathLike):
                found.append(item)
            elif self._has_columns(lines := self._lines(item), item):
                found += (row[0] for row in tabs.read_cells(lines, column, self.quotes, str(item)))
            else:
                found += lines
        return _tidied(found)

    @property
    def _columns(self) -> list[Column]:
        return [
            Column("source_column", _SOURCE_NAMES, self.source_column),
            Column("target_column", _TARGET_NAMES, self.target_column),
        ]

    def _is_table(self, part: Any) -> bool:
        """Tab-separated files are read by the line instead, since corpora do not quote them."""
        if not is_path(part):
            return is_frame(part)
        return bool(self.mark) or (is_table(part) and suffix(part) != ".tsv")

    def _lines(self, path: Any) -> list[str]:
        if suffix(path) in _NOT_LINES:
            raise InputError(f"{path} is not plain text. Save its sentences as text or a table.")
        return list(read_lines(Path(path), self.encoding))

    def _side(self, part: Any) -> list[Any] | None:
        """The lines of a file or the items of a flat list; None for a table or a list of pairs."""
        if self._is_table(part):
            return None
        if is_path(part):
            return self._lines(part)
        items = as_list(part) if is_iterable(part) else [[]]
        return None if any(map(is_iterable, items[:1])) else items

    def _has_columns(self, lines: list[str], path: PathLike) -> bool:
        """Whether a file to translate has columns."""
        is_tsv, tabbed = suffix(path) == ".tsv", tabs.has_tabs(lines)
        top = tabs.header_of(lines, self._columns[:1])
        # In a plain file, a lone "Source" is a word to translate.
        if top is not None and (is_tsv or "\t" in lines[top]):
            return True
        if tabbed and not (is_tsv or self.source_column):
            raise InputError(
                f"{path} has a tab in most lines. If it is a table, end its name in .tsv or give "
                "it a header with the column source. Otherwise remove the tabs."
            )
        return tabbed

    def _rows(self, data: Sequence[Any]) -> list[Any]:
        if data and all(map(_is_files, data)):
            if len(data) == 2 and len(data[0]) == len(data[1]):
                return [row for both in zip(*data, strict=True) for row in self._rows(both)]
            return self._rows([path for part in data for path in part])
        if len(data) == 2:
            first, second = map(self._side, data)
            if first is not None and second is not None and _are_sides(first, second, data):
                return _aligned(first, second, data)
        return [row for part in data for row in self._table(part)]

    def _table(self, part: Any) -> Iterator[Any]:
        if self._is_table(part):
            yield from zip(*self._read_table(part, self._columns), strict=True)
        elif is_path(part):
            lines = self._lines(part)
            while lines and not lines[-1].strip():
                lines.pop()
            yield from tabs.read_cells(lines, self._columns, self.quotes, str(part))
        else:
            for row in part if is_iterable(part) else [part]:
                if not is_iterable(row) or is_frame(row) or len(row := as_list(row)) != 2:
                    raise InputError(f"{_FORMS}; got {row!r:.60}.")
                yield row

    def _read_table(self, data: Any, columns: list[Column]) -> list[list[Any]]:
        """Numbers count the columns, unless the table has the usual names."""
        numbers = list(map(tabs.column_number, columns))
        wanted = [replace(column, chosen=None) for column in columns] if all(numbers) else columns
        table = read_table(data, wanted, self, needs_header=not all(numbers), keep_blank=True)
        fits = all(numbers) and max(numbers) <= len(table.names)
        by_number = fits and not all(column.matches(table.names) for column in wanted)
        chosen: list[Any] = [number - 1 for number in numbers] if by_number else wanted
        return [checked_texts(table.texts(column), table.source) for column in chosen]


def _are_sides(first: list[Any], second: list[Any], data: Sequence[Any]) -> bool:
    """Whether two arguments are sources and targets, and not two files of pairs."""
    tabbed = [tabs.has_tabs(first), tabs.has_tabs(second)]
    if not (all(map(is_path, data)) and any(tabbed)):
        return True
    starts = [[line.partition("\t")[0] for line in lines] for lines in (first, second)]
    if not all(tabbed) or (starts[0] == starts[1] and first != second):
        raise InputError(
            f"{data[tabbed[1]]} has a tab in most lines, but {data[0]} and {data[1]} are not two "
            "files of pairs. If they are sources and targets, keep only the sentence in each line."
        )
    return False


def _aligned(sources: list[Any], targets: list[Any], data: Sequence[Any]) -> list[Any]:
    shorter = min(len(sources), len(targets))
    # Blank lines at the end of one file shift nothing.
    if any(_tidied(sources[shorter:] + targets[shorter:])):
        first, second = (
            part if is_path(part) else name
            for part, name in zip(data, ("the sources", "the targets"), strict=True)
        )
        raise InputError(
            f"There are {len(sources):,} lines in {first} and {len(targets):,} in {second}. "
            "Each line of one must be the translation of the same line of the other."
        )
    return list(zip(sources, targets, strict=False))


def _tidied(values: list[Any]) -> list[str]:
    """One line each, with one Unicode form for each accent."""
    if paths := [value for value in values if isinstance(value, PathLike)]:
        raise InputError(f"{_FORMS}; got the path {paths[0]} in place of a sentence.")
    return [tidy(text).replace("\n", " ").strip() for text in checked_texts(values)]


def _is_files(part: Any) -> bool:
    return isinstance(part, list | tuple) and bool(part) and all(map(names_file, part))
