"""Reads sentences and their translations from files, tables and Python values."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.corpus import names_file, tidy
from seqkit.data.files import read_lines
from seqkit.data.tables import Column, as_list, is_frame, read_columns
from seqkit.data.texts import TextReader, is_iterable
from seqkit.data.translation import tabs
from seqkit.errors import DataWarning, InputError

Pair = tuple[str, str]
_SOURCE_NAMES = ("source", "src", "source_text", "input", "original")
_TARGET_NAMES = ("target", "tgt", "trg", "target_text", "output", "translation", "reference")
_NOT_LINES = {".json", ".jsonl", ".ndjson", ".xml", ".tmx", ".xlsx", ".parquet", ".zip"}
_FORMS = (
    "Data must be a source file and a target file, a file of tab-separated pairs, a data frame, "
    "(source, target) pairs, or sources and targets as two arguments"
)


@dataclass(frozen=True)
class PairReader:
    """A table's columns are chosen by name, or by number from 1."""

    source_column: str | None = None
    target_column: str | None = None
    quotes: bool = True

    def pairs(self, *data: Any) -> list[Pair]:
        """Reads sources and then targets, or any number of tables and lists of pairs."""
        rows = self._rows([list(part) if isinstance(part, Iterator) else part for part in data])
        columns = (_tidied([row[side] for row in rows]) for side in (0, 1))
        pairs = [pair for pair in zip(*columns, strict=True) if all(pair)]
        if not pairs:
            named = ", ".join(str(part) for part in data if _is_path(part))
            raise InputError(f"There are no sentence pairs in {named or 'the data'}. Add some.")
        if dropped := len(rows) - len(pairs):
            message = f"Left out {dropped:,} of {len(rows):,} pairs, for a blank side."
            warnings.warn(message, DataWarning, stacklevel=2)
        return pairs

    def sources(self, inputs: Any) -> list[str]:
        """Reads sentences, files of one on each line, and tables. A `str` is never a path."""
        found, column = [], self._columns[:1]
        for item in as_list(inputs) if is_iterable(inputs) and not is_frame(inputs) else [inputs]:
            if is_frame(item) or (isinstance(item, PathLike) and _suffixes(item) & {".csv"}):
                found += self._read_table(item, column)[0]
            elif not isinstance(item, PathLike):
                found.append(item)
            elif self._is_table(lines := _lines(item), item):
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

    def _is_table(self, lines: list[str], path: PathLike) -> bool:
        """Whether a file to translate has columns."""
        is_tsv, tabbed = ".tsv" in _suffixes(path), tabs.has_tabs(lines)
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
            first, second = map(_side, data)
            if first is not None and second is not None and _are_sides(first, second, data):
                return _aligned(first, second, data)
        return [row for part in data for row in self._table(part)]

    def _table(self, part: Any) -> Iterator[Any]:
        if is_frame(part) or (_is_path(part) and ".csv" in _suffixes(part)):
            yield from zip(*self._read_table(part, self._columns), strict=True)
        elif _is_path(part):
            lines = _lines(part)
            while lines and not lines[-1].strip():
                lines.pop()
            yield from tabs.read_cells(lines, self._columns, self.quotes, str(part))
        else:
            for row in part if is_iterable(part) else [part]:
                if not is_iterable(row) or is_frame(row) or len(row := as_list(row)) != 2:
                    raise InputError(f"{_FORMS}; got {row!r:.60}.")
                yield row

    def _read_table(self, table: Any, columns: list[Column]) -> list[list[Any]]:
        """Numbers count a frame's columns, unless it has the usual names. A CSV has a header."""
        numbers = [tabs.column_number(column) for column in columns]
        if all(numbers):
            columns = [replace(column, chosen=None) for column in columns]
            names = list(getattr(table, "columns", table)) if is_frame(table) else []
            if max(numbers) <= len(names) and not all(c.matches(names) for c in columns):
                return [as_list(table[names[number - 1]]) for number in numbers]
        return read_columns(table, columns, self.quotes)


def _side(part: Any) -> list[Any] | None:
    """The lines of a file or the items of a flat list; None for a table or a list of pairs."""
    if _is_path(part):
        return None if ".csv" in _suffixes(part) else _lines(part)
    if not is_iterable(part) or is_frame(part):
        return None
    items = as_list(part)
    return None if any(map(is_iterable, items[:1])) else items


def _are_sides(first: list[Any], second: list[Any], data: Sequence[Any]) -> bool:
    """Whether two arguments are sources and targets, and not two files of pairs."""
    tabbed = [tabs.has_tabs(first), tabs.has_tabs(second)]
    if not (all(map(_is_path, data)) and any(tabbed)):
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
            part if _is_path(part) else name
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
    return [tidy(text).replace("\n", " ").strip() for text in TextReader().unlabelled(values)]


def _lines(path: Any) -> list[str]:
    if _suffixes(path) & _NOT_LINES:
        raise InputError(f"{path} is not plain text. Save its sentences as text, TSV or CSV.")
    return read_lines(Path(path))


def _suffixes(path: Any) -> set[str]:
    """A file's last suffix, and the one before it if it is gzipped."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    return set(suffixes[-2:] if suffixes[-1:] == [".gz"] else suffixes[-1:])


def _is_path(part: Any) -> bool:
    return isinstance(part, str | PathLike)


def _is_files(part: Any) -> bool:
    return isinstance(part, list | tuple) and bool(part) and all(map(names_file, part))
