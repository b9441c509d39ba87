"""Tells the row of names in a file of measurements from the rows of data."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from seqkit.data.notices import warn
from seqkit.data.reading.cells import Row, width_of
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column
from seqkit.data.reading.delimited import NO_SEPARATOR
from seqkit.data.reading.numbers import looks_missing, looks_numeric
from seqkit.data.reading.options import TimeOptions
from seqkit.data.reading.tables import Grid, Table
from seqkit.data.reading.time_columns import TIME_NAMES
from seqkit.data.reading.times import looks_dated
from seqkit.errors import InputError


def read_measurements(
    read: Callable[[Sequence[Column], TimeOptions], Grid], options: TimeOptions
) -> Table:
    """A table of numbers, whose names are not known. Without a header, they are all empty."""
    time = Column("time_column", TIME_NAMES, options.time_column)
    grid = read([time], options)
    header, is_one_column = _find_header(grid.top, time, grid.separator)
    if is_one_column:
        if grid.separator != NO_SEPARATOR:  # Its commas are part of its numbers.
            grid = read([time], replace(options, separator=NO_SEPARATOR))
        return _one_column(grid)
    table = grid.table(header)
    if header is None and grid.top[0][: len(table.names)] == _counted(len(table.names)):
        _warn_of_count(table.source)
    if header is not None:
        _warn_of_unnamed(grid.top[header:], table.source)
    return table


def _find_header(rows: list[Row], time: Column, separator: str) -> tuple[int | None, bool]:
    """The fullest row above the data, if any, and whether there is only one column."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    # A title such as "Exported,2024-05-01" looks like data too, but a fuller row of names follows.
    names = [
        at for at, row in enumerate(rows[:MAX_TITLE_ROWS]) if time.matches(row) or not _is_data(row)
    ]
    first = next((at for at, n in enumerate(filled) if n >= usual and at not in names), 0)
    above = [at for at in names if at < first or (filled[at] >= usual > 1 and at <= first + 5)]
    # Not by its filled cells, since pandas writes ",load" above an index and a column.
    width = max(width_of(rows[at]) for at in above or [first])
    top = first - 1 if first and not rows[first - 1][0] else first
    unnamed = usual > 1 and (width == 1 or not above)
    if unnamed and top + 1 < len(rows) and _is_header(rows[top], rows[top + 1]):
        return top, False
    # The first of equals, since units may follow the names.
    header = max(above, key=lambda at: (filled[at], bool(time.matches(rows[at]))), default=None)
    return header, width == 1 and (usual == 1 or separator == ",")


def _one_column(grid: Grid) -> Table:
    """Here a blank line is an empty cell."""
    first = next((at for at, row in enumerate(grid.top) if _is_data(row)), len(grid.top))
    cells = [row[0] for row in grid.top[first:][:50]]
    # A cell such as 7,10 or 7 100 is one number, unless the first part counts the rows.
    heads = [re.match(r"(\d+)[, ]\d", cell) for cell in cells]
    if len(heads) > 4 and all(heads) and set(np.diff([int(h[1]) for h in heads if h])) == {1}:
        raise InputError(
            f"The rows of {grid.source}, such as {cells[1]!r}, may hold one number or a step and a "
            "value. Give each column a name, with commas or semicolons between them."
        )
    if not first and cells[0] == "0":
        _warn_of_count(grid.source)
    return grid.table(first - 1 if first else None, keep_blank=True)


def _counted(count: int) -> Row:
    return tuple(map(str, range(count)))


def _warn_of_count(source: str) -> None:
    warn(
        f"The first row of {source} counts from 0, and is read as data. If it holds the names "
        "that pandas gave the columns, remove it or write real names."
    )


def _warn_of_unnamed(rows: list[Row], source: str) -> None:
    """Those before the first name are an index."""
    start = next(at for at, name in enumerate(rows[0]) if name)
    for at, (name, *cells) in enumerate(zip(*rows, strict=True)):
        if at > start and not name and 2 * sum(map(looks_numeric, cells)) > len(cells):
            warn(f"Left out column {at + 1} of {source}, which holds numbers and has no name.")


def _is_data(row: Row) -> bool:
    return any(looks_numeric(cell) or looks_dated(cell) for cell in row)


def _is_header(row: Row, below: Row) -> bool:
    """Whether a row that holds numbers or dates names the columns all the same."""
    # As in "Month,Sales 2024", or a date for each column.
    for name, cell in zip(row, below, strict=True):
        if looks_numeric(cell) and not looks_numeric(name) and not looks_missing(name):
            return True
    # As in "Month,101,102".
    if looks_dated(below[0]) and not looks_numeric(below[0]) and not _is_data(row[:1]):
        return True
    return _is_numbered(row) and not _is_numbered(below)


def _is_numbered(cells: Row) -> bool:
    """Whether the numbers count up as years do, or as the columns that pandas names."""
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if not numbers or not (numbers[0] == "0" or looks_dated(numbers[0])):
        return False
    start = int(numbers[0]) if numbers[0].isdecimal() else 0
    counted = numbers == [str(start + step) for step in range(len(numbers))]
    return counted and (len(numbers) > 2 or cells[:2] == ("", "0"))
