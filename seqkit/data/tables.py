"""Reads named columns from table files and data frames."""

import glob
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from seqkit.errors import InputError

MAX_ROW_BYTES = 8_000_000
_MAX_TITLE_ROWS = 20
_COMPRESSED = (".gz", ".zst")
_LINE_END = re.compile(r"[\r\n]")
_NO_QUOTES = "If its quotation marks are just text, set the option quotes=false."
# With ignore_errors, DuckDB takes the separator that fits the most rows. While reading with
# null_padding it takes the one that gives the most columns, which is often a text's comma.
_SNIFF = f"""
    SELECT Delimiter FROM sniff_csv(
        $1, quote = $2, escape = $2, comment = '', header = false, all_varchar = true,
        ignore_errors = true, max_line_size = {MAX_ROW_BYTES}
    )
"""

Row = tuple[str | None, ...]


@dataclass(frozen=True)
class Column:
    """A column to find: by the name `chosen` through `option`, or else by a `usual` name."""

    option: str
    usual: Sequence[str]
    chosen: str | None = None

    def matches(self, names: Sequence[Any]) -> list[int]:
        """The places of the names that fit, whatever their case and separators.

        The first usual name wins outright. Among the others, order says nothing about the data.
        """
        if self.chosen is not None and self.chosen in names:
            return [place for place, name in enumerate(names) if name == self.chosen]
        for group in [[self.chosen]] if self.chosen else [self.usual[:1], self.usual[1:]]:
            wanted = set(map(plain, group))
            if found := [at for at, name in enumerate(names) if plain(name) in wanted]:
                return found
        return []

    def find(self, names: Sequence[Any], source: str) -> int:
        found = self.matches(names)
        if len(found) > 1:
            raise InputError(
                f"{source} has several columns that could be the {self.chosen or self.usual[0]!r} "
                f"column: {[names[at] for at in found]}. Give the exact name of one as the option "
                f"{self.option}, or rename the others."
            )
        if not found:
            shown = [str(name)[:40] for name in names if name is not None]
            raise InputError(
                f"{source} has no column {self.chosen or self.usual[0]!r}; its columns are "
                f"{shown}. Name them in a header row, or choose one with the option {self.option}."
            )
        return found[0]


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas or Polars frame, or a dict of columns."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def read_columns(table: Any, columns: Sequence[Column], quotes: bool = True) -> list[list[Any]]:
    """The values of each column. A file's cells stay text, with None for an empty one.

    Blank rows of a file, and title rows above its header, are not data.
    """
    if is_frame(table):
        names = list(table if isinstance(table, Mapping) else table.columns)
        return [as_list(table[names[column.find(names, "The data frame")]]) for column in columns]
    header, rows, _ = read_table(Path(table), columns, quotes)
    places = [column.find(header, str(table)) for column in columns]
    return [[row[place] for row in rows] for place in places]


def read_table(
    path: Path, columns: Sequence[Column], quotes: bool = True
) -> tuple[Row, list[Row], str]:
    """The header, rows and separator of a file that has `columns`."""
    rows, separator = _read_rows(path, quotes)
    top = rows[:_MAX_TITLE_ROWS]
    start = max(range(len(top)), key=lambda at: sum(bool(c.matches(top[at])) for c in columns))
    header, rows = rows[start], rows[start + 1 :]
    for column in columns:
        if not column.matches(header):
            column.find(header, str(path))  # Its error says more than any about the rows.
    width = _width(header)
    if width == 1 < len(header):
        # One column has no separator to find, so DuckDB took a mark within the texts for one.
        rows, separator = _read_rows(path, quotes, "\t" if _is_tsv(path) else ",")
        rows = rows[start + 1 :]
    rows = _body(header, rows, str(path))
    _refuse_merged_rows(rows, width, separator, str(path))
    return header, rows, separator


def read_measurements(
    path: Path, time: Column, is_data: Callable[[Row], bool], is_header: Callable[[Row, Row], bool]
) -> tuple[Row, list[Row], str]:
    """The header, rows and separator of a file of numbers, whose column names are not known.

    The header is the fullest row above the data, and is all None if there is no such row.
    """
    rows, separator = _read_rows(path, True)
    if separator == ",":
        # Decimal commas can outnumber the true separator, which then stays inside the cells.
        for other in ";\t|":
            split = sum(any(other in cell for cell in row if cell) for row in rows[:200])
            if 2 * split > len(rows[:200]):
                rows, separator = _read_rows(path, True, other)
                break
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in rows[:200]]
    usual = sorted(filled)[len(filled) // 2]
    # A title such as "Exported,2024-05-01" looks like data too, but a fuller row of names follows.
    names = [
        at for at, row in enumerate(rows[:_MAX_TITLE_ROWS]) if time.matches(row) or not is_data(row)
    ]
    first = next((at for at, n in enumerate(filled) if n >= usual and at not in names), 0)
    above = [at for at in names if at < first or (filled[at] >= usual > 1 and at <= first + 5)]
    # Not by its filled cells, since pandas writes ",load" above an index and a column.
    width = max(_width(rows[at]) for at in above or [first])
    top = first - 1 if first and not rows[first - 1][0] else first
    unnamed = usual > 1 and (width == 1 or not above)
    if unnamed and top + 1 < len(rows) and is_header(rows[top], rows[top + 1]):
        above = [top]
    elif width == 1 and (usual == 1 or separator == ","):
        return *_one_column(path, is_data), "\t"
    if not above:
        return (None,) * max(map(_width, rows)), rows, separator
    # The first of equals, since units may follow the names.
    start = max(above, key=lambda at: (filled[at], bool(time.matches(rows[at]))))
    header = rows[start][: _width(rows[start])]
    return header, _body(rows[start], rows[start + 1 :], str(path)), separator


def as_list(values: Any) -> list[Any]:
    """Plain Python values from a list, an array or a frame's column."""
    if hasattr(values, "isna"):  # pandas has several kinds of missing value.
        values = values.astype(object).where(~values.isna(), None)
    return [value.item() if getattr(value, "ndim", None) == 0 else value for value in values]


def _read_rows(
    path: Path, quotes: bool, separator: str | None = None, keep_blank: bool = False
) -> tuple[list[Row], str]:
    """The rows that are not blank, and the separator between their cells."""
    import duckdb  # Slow to import, and not needed to predict from strings.

    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    quote = '"' if quotes else ""
    try:
        try:
            rows, separator = _parse(path, quote, separator)
        except duckdb.InvalidInputException:
            # DuckDB takes one kind of line end, and a file that was added to often has two.
            content = path.read_bytes()
            if b"\r" not in content or path.suffix in _COMPRESSED:
                raise
            with tempfile.TemporaryDirectory() as folder:
                copy = Path(folder, path.name)
                copy.write_bytes(re.sub(rb"\r\r?\n|\r", b"\n", content))
                rows, separator = _parse(copy, quote, separator)
    except duckdb.Error as error:
        detail = re.split("\nPossible|\nThe search space", str(error))[0].strip().split("\n")
        raise InputError(
            f"{path} cannot be read as a table. Save it as UTF-8 CSV or TSV, with a header row, "
            f"paired quotes and rows of under {MAX_ROW_BYTES:,} bytes. "
            f"{_NO_QUOTES} DuckDB said: {' '.join(line[:120] for line in detail[:4])}"
        ) from error
    rows = [row for row in rows if keep_blank or any(cell and cell.strip() for cell in row)]
    if not rows:
        raise InputError(f"{path} is empty. It needs a header row and rows of data.")
    if _is_tsv(path):
        # Most TSV writers do not quote, so two stray marks would swallow the rows between them.
        for cell in (cell for row in rows for cell in row if cell):
            if "\n" in cell and "\t" in cell:
                raise InputError(
                    f"{path} has a quoted cell that seems to span rows: {cell!r:.80}. "
                    f"{_NO_QUOTES} Otherwise save it as CSV."
                )
    return rows, separator


def _parse(path: Path, quote: str, separator: str | None) -> tuple[list[Row], str]:
    import duckdb

    pattern = glob.escape(str(path.absolute()))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        # DuckDB finds the separator and no more: its other guesses can drop or change rows.
        if separator is None:
            [(separator,)] = database.execute(_SNIFF, [pattern, quote]).fetchall()
        table = database.read_csv(
            pattern,
            sep=separator,
            header=False,
            all_varchar=True,
            quotechar=quote,
            escapechar=quote,
            comment="",
            null_padding=True,
            parallel=False,
            hive_partitioning=False,
            max_line_size=MAX_ROW_BYTES,
        )
        return table.fetchall(), separator


def _one_column(path: Path, is_data: Callable[[Row], bool]) -> tuple[Row, list[Row]]:
    """Here a blank line is an empty cell, and a comma is part of a number."""
    rows = [row[:1] for row in _read_rows(path, True, "\t", keep_blank=True)[0]]
    data = [at for at, row in enumerate(rows) if is_data(row)] or [len(rows)]
    titles = [row for row in rows[: data[0]] if row[0]]
    end = max(at for at, row in enumerate(rows) if row[0]) + 1
    return titles[-1] if titles else (None,), rows[data[0] : end]


def _width(row: Row) -> int:
    return max(place for place, cell in enumerate(row) if cell) + 1


def _body(header: Row, rows: Sequence[Row], source: str) -> list[Row]:
    """The rows below a header, checked against its width."""
    width = _width(header)
    for number, row in enumerate(rows, 1):
        if any(row[width:]):
            raise InputError(
                f"Row {number} of {source} has more cells than the header's {width}: {row!r:.120}. "
                "Put texts that contain a separator in double quotes."
            )
    # Files that were joined end to end repeat their header.
    return [row for row in rows if width == 1 or row[:width] != header[:width]]


def _refuse_merged_rows(rows: Sequence[Row], width: int, separator: str, source: str) -> None:
    """Finds rows that a stray opening quote and a later one have made into one cell.

    That is valid CSV, and honest texts hold line ends and separators too. What tells them apart
    is that each swallowed line has a full row's cells, with a label or an id in its place.
    """

    @cache
    def values(place: int) -> set[str | None]:
        return {row[place] for row in rows} - {None, ""}

    @cache
    def holds_numbers(place: int) -> bool:
        return all(str(value).isdigit() for value in values(place)) and bool(values(place))

    for number, row in enumerate(rows, 1):
        for at, cell in enumerate(row[:width]):
            if not cell or separator not in cell or not _LINE_END.search(cell):
                continue
            written = separator.join(value or "" for value in row[:width])
            lines = [line.split(separator) for line in _LINE_END.split(written) if line.strip()]
            if len(lines) < 2 or any(len(line) < width for line in lines):
                continue
            for place in set(range(width)) - {at}:
                # Count from the side away from the text, and skip the line that is the row's own.
                inner, index = (lines[1:], place) if place < at else (lines[:-1], place - width)
                found = [line[index] for line in inner]
                repeats = 2 * sum(value in values(place) for value in found) >= len(found)
                ids = len(found) > 1 and all(map(str.isdigit, found)) and holds_numbers(place)
                if repeats or ids:
                    raise InputError(
                        f"Row {number} of {source} has a quoted cell that seems to span "
                        f"{len(lines)} rows: {cell!r:.80}. {_NO_QUOTES} If it is one text, read "
                        "the table yourself and pass a data frame."
                    )


def _is_tsv(path: Path) -> bool:
    return ".tsv" in path.name.lower()


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())
