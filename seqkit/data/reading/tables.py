"""Reads a table in any format, and finds its header."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqkit.data.notices import left_out
from seqkit.data.reading import frames
from seqkit.data.reading.cells import SUMMARY, Row, as_text, width_of, written
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column, count_named
from seqkit.data.reading.delimited import NO_SEPARATOR, QUOTE_IT, refuse_merged_rows, split_cells
from seqkit.data.reading.files import read_blocks, suffix
from seqkit.data.reading.numbers import looks_numeric
from seqkit.data.reading.options import FileOptions
from seqkit.data.reading.sheets import sheet_cells
from seqkit.data.reading.values import as_list, is_path
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

JSON = (".json", ".jsonl", ".ndjson")
_PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
#: The formats that are not lines of cells.
STRUCTURED = (*JSON, *_PARQUET, *_WORKBOOKS)
_TOP_ROWS = 200


@dataclass(frozen=True)
class Table:
    """Rows of data below the names of their columns.

    Attributes:
        cells: Its columns are numbered from 0, and so are its rows.
        source: What messages call it.
        separator: Empty if the cells have types. Otherwise they are text, as a file spells them.
    """

    names: list[str]
    cells: pd.DataFrame
    source: str
    separator: str = ""

    @classmethod
    def of(cls, data: Any, source: str = "the data frame") -> Self:
        frame = frames.as_pandas(data, source)
        cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
        return cls([str(name).strip() for name in frame.columns], cells, source)

    def find(self, column: Column) -> int:
        return column.find(self.names, self.source)

    def values(self, column: Column | int) -> list[Any]:
        """A column's cells, with None for an empty one."""
        cells = self.cells[column if isinstance(column, int) else self.find(column)]
        return cells.to_numpy(object, na_value=None).tolist() if self.separator else as_list(cells)

    def texts(self, column: Column | int) -> list[Any]:
        """Like `values`. A number among texts is one that a program took for a number."""
        values = self.values(column)
        if self.separator or not any(isinstance(value, str) for value in values):
            return values
        return [written(value) if isinstance(value, int | float) else value for value in values]


@dataclass(frozen=True)
class Grid:
    """All the rows of a CSV file or a sheet, as text, before its header is known."""

    cells: pd.DataFrame
    source: str
    separator: str

    @classmethod
    def of_text(
        cls, blocks: Iterable[str], source: str, columns: Sequence[Column], options: FileOptions
    ) -> Self:
        cells, separator = split_cells(blocks, source, columns, options)
        return cls(cells, source, separator)

    @classmethod
    def of_file(cls, path: Path, columns: Sequence[Column], options: FileOptions) -> Self:
        if suffix(path) in _WORKBOOKS:
            return cls(sheet_cells(path, columns, options.sheet), str(path), NO_SEPARATOR)
        return cls.of_text(read_blocks(path, options.encoding), str(path), columns, options)

    @cached_property
    def filled(self) -> np.ndarray:
        """The places of the rows that are not blank."""
        blank = _rows_like(self.cells, ("",) * self.cells.shape[1])
        if blank.all():
            raise InputError(f"{self.source} is empty. It needs a header row and rows of data.")
        return np.flatnonzero(~blank)

    @cached_property
    def top(self) -> list[Row]:
        """The first of those rows, stripped."""
        cells = self.cells.iloc[self.filled[:_TOP_ROWS]].to_numpy(object, na_value="")
        return [tuple(map(str.strip, row)) for row in cells]

    def table(self, header: int | None, keep_blank: bool = False) -> Table:
        """The rows below `top[header]`, or all of them under empty names."""
        names = ("",) * max(map(width_of, self.top)) if header is None else self.top[header]
        names, start = names[: width_of(names) or None], 0 if header is None else header + 1
        rows = self.filled[start:]
        rows = np.arange(rows[0], rows[-1] + 1) if keep_blank and len(rows) else rows
        cells = _taken(self.cells, rows)
        beyond = cells.iloc[:, len(names) :]
        # In a sheet nothing can have slipped, and a column without a name is a margin note.
        if self.separator != NO_SEPARATOR and not (fits := _rows_like(beyond, ())).all():
            row = tuple(cells.iloc[fits.argmin()].dropna())
            raise InputError(
                f"Row {fits.argmin() + 1} of {self.source} has more cells than the header's "
                f"{len(names)}: {row!r:.120}. {QUOTE_IT}"
            )
        cells = cells.iloc[:, : len(names)]
        left_out(header or 0, self.source, "above its header")
        # Files that were joined end to end repeat their header.
        if len(names) > 1 and any(names) and (again := _rows_like(cells, names)).any():
            left_out(again.sum(), self.source, "for repeating its header")
            cells = _taken(cells, np.flatnonzero(~again))
        if self.separator != NO_SEPARATOR:
            refuse_merged_rows(cells, self.separator, self.source)
        return Table(list(names), cells, self.source, self.separator)


def is_table(path: Any) -> bool:
    """Whether a file's name is that of a table."""
    return suffix(path) in (".csv", ".tsv", *STRUCTURED)


def typed_table(data: Any, options: FileOptions) -> Table | None:
    """A frame, or a file whose format names the columns. None for a file that has a `Grid`."""
    if not is_path(data):
        return data if isinstance(data, Table) else Table.of(data)
    path = Path(data)
    if suffix(path) in JSON:
        records = frames.read_json(path, options.encoding)
        return Table.of(frames.from_records(records, str(path)), str(path))
    return Table.of(frames.read_parquet(path), str(path)) if suffix(path) in _PARQUET else None


def read_table(
    data: Any, columns: Sequence[Column], options: FileOptions, needs_header: bool = True
) -> Table:
    """A file or a frame. A file's header is the row at its top that names the most `columns`."""
    if table := typed_table(data, options):
        return table
    grid = Grid.of_file(Path(data), columns, options)
    top = grid.top[:MAX_TITLE_ROWS]
    usual = int(np.median([sum(map(bool, row)) for row in grid.top]))

    def fit(at: int) -> tuple[int, bool]:
        # A title may be a column's name too, but it stands alone.
        return count_named(columns, top[at]), sum(map(bool, top[at])) >= min(2, usual)

    header = max(range(len(top)), key=fit)
    if not needs_header and count_named(columns, top[header]) < len(columns):
        return grid.table(None)
    for column in columns:
        if not column.matches(top[header]):
            column.find(top[header], grid.source)  # Its error says more than any about the rows.
    return _without_total(grid.table(header))


def _without_total(table: Table) -> Table:
    """Drops a last row such as "Total,,1250". A text "Total" has a label that others have too."""
    if len(table.cells) < 2 or len(table.names) < 2:
        return table
    above, last = table.cells.iloc[:-1], as_text(table.cells.iloc[-1])
    first, *sums = [cell for cell in last if cell]
    if not (re.fullmatch(SUMMARY, first, re.IGNORECASE) and first.rstrip(":").isalpha()):
        return table
    is_new = not any(above[at].eq(cell).any() for at, cell in last.items() if cell)
    if not (is_new and all(map(looks_numeric, sums))):
        return table
    left_out(1, table.source, "as a total")
    return replace(table, cells=above)


def _rows_like(cells: pd.DataFrame, row: Row) -> np.ndarray:
    """Which rows hold these cells, and nothing after them. Most differ in the first."""
    alike = np.ones(len(cells), bool)
    for at in range(cells.shape[1]):
        places, column = np.flatnonzero(alike), cells.iloc[:, at]
        if not len(places):
            break
        found = as_text(column if len(places) == len(column) else column.iloc[places])
        alike[places] = (found == (row[at] if at < len(row) else "")).to_numpy(bool)
    return alike


def _taken(cells: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Some rows in order, numbered anew. A run of them is not copied."""
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return cells.iloc[slice(rows[0], rows[-1] + 1) if is_run else rows].reset_index(drop=True)
