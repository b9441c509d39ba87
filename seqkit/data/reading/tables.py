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
from seqkit.data.reading.cells import STATISTIC, TOTAL, Row, as_text, width_of, written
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
_TOP_ROWS, _FOOT_ROWS = 200, 5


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
    """All the rows of a CSV file or a sheet, as text, before its header is known.

    Attributes:
        lengths: In a CSV file, the number of cells that each row spells out.
    """

    cells: pd.DataFrame
    source: str
    separator: str
    lengths: np.ndarray | None = None

    @classmethod
    def of_text(
        cls, blocks: Iterable[str], source: str, columns: Sequence[Column], options: FileOptions
    ) -> Self:
        cells, separator, lengths = split_cells(blocks, source, columns, options)
        return cls(cells, source, separator, lengths)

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
        fits = _rows_like(cells.iloc[:, len(names) :], ())
        if header is not None and self.lengths is not None:
            longer = self.lengths[rows] > self.lengths[self.filled[header]]
            fits &= ~_slipped(cells.iloc[:, len(names) - 1], longer)
        # In a sheet nothing can have slipped, and a column without a name is a margin note.
        if self.separator != NO_SEPARATOR and not fits.all():
            row = tuple(cells.iloc[fits.argmin()].dropna())
            raise InputError(
                f"Row {fits.argmin() + 1} of {self.source} has more cells than the header's "
                f"{len(names)}: {row!r:.120}. {QUOTE_IT}"
            )
        cells = cells.iloc[:, : len(names)]
        if not fits.all() and not keep_blank:
            noted = _rows_like(cells, ())
            left_out(noted.sum(), self.source, "for holding only a note beside the table")
            cells = _taken(cells, np.flatnonzero(~noted))
        left_out(header or 0, self.source, "above its header")
        # Files that were joined end to end repeat their header.
        if len(names) > 1 and any(names):
            again = _rows_like(cells, names)
            left_out(again.sum(), self.source, "for repeating its header")
            cells = _taken(cells, np.flatnonzero(~again))
            _refuse_other_order(cells, names, self.source)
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
    data: Any,
    columns: Sequence[Column],
    options: FileOptions,
    needs_header: bool = True,
    keep_blank: bool = False,
) -> Table:
    """A file or a frame. A file's header is the row at its top that names the most `columns`.

    With `keep_blank`, a blank row in a table of one column is an empty cell.
    """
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
    if width_of(top[header]) == 1:
        return grid.table(header, keep_blank)
    return _without_totals(grid.table(header))


def _without_totals(table: Table) -> Table:
    """Drops last rows such as "Total,,1250". A text "Total" has a label that others have too."""
    cells, totals = table.cells, []
    for at in range(len(cells) - 1, max(0, len(cells) - 1 - _FOOT_ROWS), -1):
        row = as_text(cells.iloc[at])
        first, *sums = [cell for cell in row if cell]
        above = (cells[place].iloc[:at].eq(cell) for place, cell in row.items() if cell)
        if _is_total(first, sums) and not any(same.any() for same in above):
            totals.append(at)
        elif sums:  # A remark, which has one cell, may follow the totals.
            break
    left_out(len(totals), table.source, "as a total")
    return replace(table, cells=_taken(cells, np.delete(np.arange(len(cells)), totals)))


def _is_total(name: str, sums: list[str]) -> bool:
    """Beside a whole number, "Average" is as likely a review, and "Max" a visitor."""
    names = f"{TOTAL}|{STATISTIC}" if re.search(r"[.,]\d", " ".join(sums)) else TOTAL
    return bool(re.fullmatch(f"({names}):?", name, re.IGNORECASE)) and all(map(looks_numeric, sums))


def _slipped(last: pd.Series, longer: np.ndarray) -> np.ndarray:
    """Where an unquoted separator may have pushed a cell into a last column that can be empty."""
    is_empty = last.isna().to_numpy()
    is_doubtful = 2 * longer.sum() <= len(longer) and (is_empty & ~longer).any()
    return longer & ~is_empty & is_doubtful


def _refuse_other_order(cells: pd.DataFrame, names: Row, source: str) -> None:
    """Files that were joined may have the same columns in different places."""
    if not (suspect := cells[0].isin([name for name in names if name]).to_numpy(bool)).any():
        return
    for number, *row in cells[suspect].fillna("").itertuples(name=None):
        if sorted(map(str.strip, row)) == sorted(names):
            raise InputError(
                f"Row {number + 1} of {source} repeats its header in another order: {row!r:.120}. "
                "Give the joined files separately."
            )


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
