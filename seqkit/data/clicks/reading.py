"""Reads visits in every form: event logs, one visit on each line, and lists."""

import ast
import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any

from seqkit.data.clicks.logs import LogReader
from seqkit.data.clicks.visits import Id, Visits, as_id
from seqkit.data.notices import warn
from seqkit.data.reading.columns import MAX_TITLE_ROWS
from seqkit.data.reading.delimited import SEPARATORS
from seqkit.data.reading.files import files_in, read_lines, suffix
from seqkit.data.reading.frames import from_records, json_rows, read_json
from seqkit.data.reading.tables import JSON, STRUCTURED, Table
from seqkit.data.reading.times import looks_dated
from seqkit.data.reading.values import as_list, is_frame, is_iterable, is_path, names_file
from seqkit.errors import InputError

_MARKS = ("\t", ",", ";", "|", " ")
_LEAST_LINES, _SAMPLE_LINES = 20, 1000
_WIDEST_ROW = 4  # cells


class VisitReader(LogReader):
    """Tells the forms apart. `layout` settles it for a file: "log" or "lines"."""

    def visits(self, *data: Any) -> Visits:
        """The visits in files, folders, frames and lists. A `str` by itself is a path."""
        parts = [part for source in data for part in self._parts(source)]
        found: list[Visits] = []
        for are_logs, group in groupby(parts, key=lambda part: not isinstance(part, Visits)):
            alike = list(group)
            found += [self.read(alike)] if are_logs else alike
        return found[0] if len(found) == 1 else Visits.of(chain(*found))

    def _parts(self, source: Any) -> list[Any]:
        """`Visits`, and the logs that are yet to be read."""
        if isinstance(source, Visits) or is_frame(source):
            return [source]
        if is_path(source):
            path = Path(source)
            return self._folder(path) if path.is_dir() else [self._file(path)]
        if is_iterable(source):
            rows = as_list(source)
            if _are_sources(rows):
                return [part for row in rows for part in self._parts(row)]
            return [self._rows(rows, "the list")]
        raise InputError(
            "Data must be a file, a folder, a data frame or a list of visits, each a list of ids; "
            f"got {source!r:.60}."
        )

    def _folder(self, folder: Path) -> list[Any]:
        """Its files, with day9 before day10. Beside logs, a README is not a list of visits."""
        parts = {file: self._file(file) for file in sorted(files_in(folder), key=_by_number)}
        logs = [part for part in parts.values() if not isinstance(part, Visits)]
        others = [file for file, part in parts.items() if isinstance(part, Visits) and len(part)]
        if logs and others:
            warn(
                f"{len(others):,} files beside the logs in {folder}, such as {others[0].name}, "
                "are not logs, and are left out. If they hold visits, give them separately."
            )
        return logs or list(parts.values())

    def _rows(self, rows: Iterable[Any], source: str) -> Any:
        """Visits, or a log that has a dict for each click."""
        first, rows = _peeked(rows, 1)
        if first and isinstance(first[0], dict):
            return Table.of(from_records(rows, source), source)
        rows = list(rows)
        are_lines = all(isinstance(row, str) for row in rows)
        visits = split_lines(rows) if are_lines else list(map(as_visit, rows))
        # A list has no header to go by, and overlapping windows of a long visit come in runs too.
        narrow = len(visits) >= _LEAST_LINES and len(visits[-1]) <= _WIDEST_ROW
        if not self.layout and narrow and _has_log_column(_columns(visits)):
            raise InputError(
                f"There seems to be a row for each click in {source}, as in {visits[0]!r:.80}. "
                "Give a log as a table with named columns. If each row is a visit, set "
                "layout=lines."
            )
        return Visits.of(visits)

    def _file(self, path: Path) -> Any:
        if suffix(path) in JSON:
            return self._rows(read_json(path, self.encoding), str(path))
        if self.layout == "log" or suffix(path) in STRUCTURED:
            return path
        top, lines = _peeked(filter(str.strip, read_lines(path, self.encoding)), _SAMPLE_LINES)
        if _begins_list(top):
            top, lines = _peeked(whole := list(lines), _SAMPLE_LINES)
            if (rows := _parsed(whole)) is not None:
                return self._rows(rows, str(path))
        mark, marks = self.mark or _mark(top), self.mark or SEPARATORS
        if not self.layout and any(self._names(top, each) == 2 for each in marks):
            return path
        if not self.layout and (self._names(top, mark) or _is_table([*_split(top, mark)])):
            raise InputError(
                f"{path} seems to be a table, and no header names its columns of visits and items; "
                f"it begins {top[0]!r:.80}. Add a header such as session,item,time, or set the "
                "options session_column and item_column. If each line is a visit, set layout=lines."
            )
        return Visits.of(_split(lines, mark))

    def _names(self, lines: Sequence[str], mark: str) -> int:
        """How many of the two columns a line at the top names. One counts if it is an id's name."""
        rows, most = [_cells(line, mark) for line in lines], 0
        for row in rows[:MAX_TITLE_ROWS]:
            sessions, items = ([row[at] for at in c.matches(row)] for c in self.columns(row))
            if sessions and items:
                found, names = 2, sessions
            else:
                found, names = 1, [name for name in sessions + items if name.lower().endswith("id")]
            # In the visit "home,product,basket" they are items, which other visits have too.
            if names and not any(names[0] in other for other in rows if other != row):
                most = max(most, found)
        return most


def _are_sources(rows: list[Any]) -> bool:
    """Whether a list holds frames and paths. Beside a file, another name is a mistyped path."""

    def is_source(row: Any) -> bool:
        if isinstance(row, dict):  # One of single values is a click.
            return all(map(is_iterable, row.values()))
        return is_frame(row) or names_file(row)

    if all(isinstance(row, str) for row in rows):
        # A page of a site may be called index.txt or /tmp, so one such line settles nothing.
        found = (is_source(row) or os.path.isdir(row) for row in rows[:_SAMPLE_LINES])
        return 2 * sum(found) >= len(rows[:_SAMPLE_LINES])
    return all(isinstance(row, str) or is_source(row) for row in rows)


def _by_number(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _is_table(rows: Sequence[Sequence[Id]]) -> bool:
    """Whether these are a log's rows, which would otherwise pass for short visits."""
    if not (columns := _columns(rows)):
        return False
    # In visits, an item may come at any step.
    shared = set(columns[-2]) & set(columns[-1]) or set(columns[0]) & set(columns[1])
    return _has_log_column(columns) or (len(columns[0]) >= _LEAST_LINES and not shared)


def _columns(rows: Sequence[Sequence[Id]]) -> list[list[str]]:
    """The columns of the first rows, if nearly all have one length."""
    rows = rows[:_SAMPLE_LINES]
    usual = [row for row in rows if len(row) == len(rows[-1]) > 1]
    if len(usual) < max(3, 0.8 * len(rows)):
        return []
    return [[str(cell) for cell in column] for column in zip(*usual, strict=True)]


def _has_log_column(columns: list[list[str]]) -> bool:
    for column in columns:
        dated = sum(looks_dated(cell) and not cell.isdigit() for cell in column)
        runs = sum(a == b for a, b in pairwise(column))
        # Visits may all begin alike, but only a log's rows come in runs of many values.
        grouped = 2 * runs >= len(column) and len(set(column)) > 2
        if 2 * dated > len(column) or grouped:
            return True
    return False


def as_visit(items: Any) -> list[Id]:
    if not is_iterable(items) or isinstance(items, set) or is_frame(items):
        raise InputError(
            f"Each visit must be a list of ids, as in [[5, 8, 2], [7, 1]]; got {items!r:.60}."
        )
    return list(map(as_id, items))


def split_lines(lines: Sequence[str]) -> list[list[Id]]:
    """The ids on each line: lists, or texts between the mark that most lines have."""
    if (rows := _parsed(lines)) is not None:
        return list(map(as_visit, rows))
    return list(_split(lines, _mark(lines)))


def _split(lines: Iterable[str], mark: str) -> Iterator[list[Id]]:
    return ([cell for cell in _cells(line, mark) if cell] for line in lines)


def _peeked(rows: Iterable[Any], count: int) -> tuple[list[Any], Iterable[Any]]:
    """The first rows, and then all of them."""
    first = list(islice(rows := iter(rows), count))
    return first, chain(first, rows)


def _begins_list(lines: Sequence[str]) -> bool:
    return bool(lines) and lines[0].lstrip().startswith(("[", "{", '"['))


def _parsed(lines: Sequence[str]) -> list[Any] | None:
    """The lists or dicts in a JSON document, or on each line as JSON or Python writes them."""
    if not _begins_list(lines):
        return None
    # The events [start] and [stop] are neither.
    with suppress(ValueError, RecursionError):
        if all(map(is_iterable, rows := list(json_rows("\n".join(lines))))):
            return rows
    with suppress(ValueError, SyntaxError, TypeError):
        # As the one cell of a CSV row, a list is in quotes.
        rows = [ast.literal_eval(line.strip().strip('"') or "[]") for line in lines]
        return rows if all(isinstance(row, list | dict) for row in rows) else None
    return None


def _mark(lines: Sequence[str]) -> str:
    sample = [line.strip() for line in lines[:_SAMPLE_LINES]]
    counts = {mark: float(sum(mark in line for line in sample)) for mark in _MARKS}
    counts[" "] /= 4  # Names hold spaces, even on the many lines of one click.
    return max(_MARKS, key=counts.__getitem__) if any(counts.values()) else " "


def _cells(line: str, mark: str) -> list[str]:
    if '"' in line:
        cells = next(csv.reader([line.replace("\r", " ")], delimiter=mark, skipinitialspace=True))
    else:
        cells = line.split(None if mark == " " else mark)
    return [cell.strip() for cell in cells]
