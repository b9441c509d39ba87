"""Reads visits in every form: event logs, one visit on each line, and lists."""

import csv
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.clicks.logs import LogReader
from seqkit.data.clicks.visits import Id, Visits, as_id
from seqkit.data.files import files_in, read_lines
from seqkit.data.tables import as_list, is_frame
from seqkit.data.texts import is_iterable
from seqkit.data.timeseries.times import looks_dated
from seqkit.errors import InputError

_MARKS = ("\t", ",", ";", "|", " ")
_TOP_LINES, _SAMPLE_LINES = 20, 1000


@dataclass(frozen=True)
class VisitReader(LogReader):
    """Tells the forms apart. `layout` settles it for a file: "log" or "lines"."""

    layout: str | None = None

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
        if isinstance(source, str | PathLike):
            files = files_in(Path(source)) if Path(source).is_dir() else [Path(source)]
            return [self._file(file) for file in files]
        if is_iterable(source):
            rows = as_list(source)
            if all(map(_names_file, rows)):
                return [part for row in rows for part in self._parts(row)]
            are_lines = all(isinstance(row, str) for row in rows)
            return [Visits.of(split_lines(rows) if are_lines else map(as_visit, rows))]
        raise InputError(
            "Data must be a file, a folder, a data frame or a list of visits, each a list of ids; "
            f"got {source!r:.60}."
        )

    def _file(self, path: Path) -> Visits | Path:
        if self.layout == "log":
            return path
        lines = [line for line in read_lines(path) if line.strip()]
        if not self.layout and any(self._names(lines, mark) == 2 for mark in _MARKS[:-1]):
            return path
        if any("\0" in line for line in lines[:_TOP_LINES]):
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        visits = split_lines(lines)
        if not self.layout and (
            self._names(lines, _mark(lines)) or _is_table(visits[:_SAMPLE_LINES])
        ):
            raise InputError(
                f"{path} seems to be a table, and no header names its columns of visits and items; "
                f"it begins {lines[0]!r:.80}. Add a header such as session,item,time, or set the "
                "options session_column and item_column. If each line is a visit, set layout=lines."
            )
        return Visits.of(visits)

    def _names(self, lines: Sequence[str], mark: str) -> int:
        """How many of the two columns a line at the top names. One counts if it is an id's name."""
        rows, most = [_cells(line, mark) for line in lines[:_SAMPLE_LINES]], 0
        for row in rows[:_TOP_LINES]:
            sessions, items = ([row[at] for at in c.matches(row)] for c in self.columns(row))
            if sessions and items:
                found, names = 2, sessions
            else:
                found, names = 1, [name for name in sessions + items if name.lower().endswith("id")]
            # In the visit "home,product,basket" they are items, which other visits have too.
            if names and not any(names[0] in other for other in rows if other != row):
                most = max(most, found)
        return most


def _is_table(rows: Sequence[Sequence[Id]]) -> bool:
    """Whether these are a log's rows, which would otherwise pass for short visits."""
    usual = [row for row in rows if len(row) == len(rows[-1]) > 1]
    if len(usual) < max(3, 0.8 * len(rows)):
        return False
    columns = [[str(cell) for cell in column] for column in zip(*usual, strict=True)]
    for column in columns:
        dated = sum(looks_dated(cell) and not cell.isdigit() for cell in column)
        runs = sum(a == b for a, b in pairwise(column))
        # Visits may all begin alike, but only a log's rows come in runs of many values.
        grouped = 2 * runs >= len(column) and len(set(column)) > 2
        if 2 * dated > len(column) or grouped:
            return True
    # In visits, an item may come at any step.
    shared = set(columns[-2]) & set(columns[-1]) or set(columns[0]) & set(columns[1])
    return len(usual) >= _TOP_LINES and not shared


def as_visit(items: Any) -> list[Id]:
    if not is_iterable(items) or isinstance(items, set | dict):
        raise InputError(
            f"Each visit must be a list of ids, as in [[5, 8, 2], [7, 1]]; got {items!r:.60}."
        )
    return list(map(as_id, items))


def split_lines(lines: Sequence[str]) -> list[list[Id]]:
    """The ids on each line: JSON lists, or texts between the mark that most lines have."""
    if all(line.lstrip().startswith(("[", "{")) for line in lines):
        try:
            return [as_visit(json.loads(line)) for line in lines]
        except json.JSONDecodeError:
            pass  # Such as the events [start] and [stop].
    mark = _mark(lines)
    return [[cell for cell in _cells(line, mark) if cell] for line in lines]


def _names_file(row: Any) -> bool:
    """A list of nothing but these is files, and not lines."""
    if isinstance(row, str):
        return os.path.exists(row) or bool(re.fullmatch(r"\S+\.(csv|tsv|txt|gz)", row))
    return isinstance(row, PathLike)


def _mark(lines: Sequence[str]) -> str:
    sample = [line.strip() for line in lines[:_SAMPLE_LINES]]
    counts = {mark: sum(mark in line for line in sample) for mark in _MARKS}
    return max(_MARKS, key=counts.__getitem__) if any(counts.values()) else " "


def _cells(line: str, mark: str) -> list[str]:
    if '"' in line:
        cells = next(csv.reader([line.replace("\r", " ")], delimiter=mark, skipinitialspace=True))
    else:
        cells = line.split(None if mark == " " else mark)
    return [cell.strip() for cell in cells]
