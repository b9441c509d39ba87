"""Splits CSV and its relatives into cells of text, with DuckDB."""

from __future__ import annotations

import csv
import glob
import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column, count_named
from seqkit.data.reading.files import MAX_ROW_BYTES, with_line_feeds, within_limit
from seqkit.data.reading.options import FileOptions
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

#: The separator of a table of one column, whose commas are text.
NO_SEPARATOR = "\x1f"
# Commas come last, since texts and decimal numbers are full of them.
SEPARATORS = "\t;|,"
# DuckDB drops all that follows a quote which is never closed. This last row shows whether it has.
_END = "\x04end"
_NEVER = "\x04null"
_HEAD_ROWS = 200
MAX_COLUMNS = 16_384
_NO_QUOTES = "If its quotation marks are just text, set the option quotes=false."
QUOTE_IT = "Put texts that contain a separator in double quotes, or set the option separator."


def split_cells(
    blocks: Iterable[str], source: str, columns: Sequence[Column], options: FileOptions
) -> tuple[pd.DataFrame, str, np.ndarray]:
    """Every row's cells, the separator, and how many cells each row spells out, empty ones too.

    `columns` are those that a header may name.
    """
    import duckdb
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    quote = '"' if options.quotes else ""
    with tempfile.TemporaryDirectory() as folder:
        # DuckDB takes one encoding and one kind of line end.
        copy, head = Path(folder, "table.csv"), ""
        with copy.open("w", encoding="utf-8", errors="replace", newline="") as file:
            for block in map(with_line_feeds, within_limit(blocks, source)):
                head = head or block
                file.write(block)
            file.write(f"\n{_END}\n")
        separator = options.mark or _separator(head, quote, columns)
        # One column to spare shows a row that is too long.
        width = max(map(len, _first_rows(head, separator, quote)), default=1) + 1
        width = 1 if separator == NO_SEPARATOR else width
        if width - 1 > MAX_COLUMNS:
            raise InputError(
                f"{source} has a row of {width - 1:,} cells, and the limit is {MAX_COLUMNS:,}. "
                f"{QUOTE_IT}"
            )
        try:
            with _database().cursor() as database:
                # Nothing is left to its guesses, which can drop or change rows.
                rows = database.read_csv(
                    glob.escape(str(copy)),
                    auto_detect=False,
                    columns={f"c{place}": "VARCHAR" for place in range(width)},
                    sep=separator,
                    header=False,
                    quotechar=quote,
                    escapechar=quote,
                    null_padding=True,
                    # This tells an empty cell from padding. A lone column would lose its blanks.
                    na_values=[_NEVER if width > 1 else ""],
                    parallel=False,
                    hive_partitioning=False,
                    max_line_size=MAX_ROW_BYTES,
                )
                table = rows.to_arrow_table()
        except duckdb.Error as error:
            raise InputError(_refusal(str(error), source)) from error
    if table[0][-1:].to_pylist() != [_END]:
        raise InputError(
            f"{source} does not have paired quotes: one that opens after its first {len(table):,} "
            f"rows is never closed. {_NO_QUOTES}"
        )
    table, lengths = table[:-1], np.zeros(len(table) - 1, np.int16)
    for column in table.columns:
        lengths += column.is_valid().to_numpy()
    table = pa.table(
        [pc.if_else(pc.equal(c, ""), None, c) for c in table.columns], table.schema.names
    )
    cells = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    return cells.set_axis(range(width), axis=1), separator, lengths


def refuse_merged_rows(cells: pd.DataFrame, separator: str, source: str) -> None:
    """Finds rows that a stray opening quote and a later one have made into one cell.

    That is valid CSV, and honest texts hold line ends and separators too. What tells them apart
    is that each swallowed line has a full row's cells, with a label or an id in its place.
    """
    width = cells.shape[1]

    @cache
    def values(place: int) -> set[str]:
        return set(cells[place].dropna().unique().tolist())

    @cache
    def holds_numbers(place: int) -> bool:
        return all(map(str.isdigit, values(place))) and bool(values(place))

    def are_rows(lines: list[list[str]], at: int) -> bool:
        if len(lines) < 2 or any(len(line) < width for line in lines):
            return False
        for place in set(range(width)) - {at}:
            # Count from the side away from the text, and skip the line that is the row's own.
            inner, index = (lines[1:], place) if place < at else (lines[:-1], place - width)
            found = [line[index] for line in inner]
            repeats = 2 * sum(value in values(place) for value in found) >= len(found)
            if repeats or (
                len(found) > 1 and all(map(str.isdigit, found)) and holds_numbers(place)
            ):
                return True
        return False

    for at in range(width):
        if not (has_lines := cells[at].str.contains("\n", regex=False, na=False)).any():
            continue
        broken = cells[has_lines]
        broken = broken[broken[at].str.contains(separator, regex=False)].fillna("")
        for number, *row in broken.itertuples(name=None):
            lines = [x.split(separator) for x in separator.join(row).split("\n") if x.strip()]
            # Most TSV writers do not quote, so there any such cell is suspect.
            if separator == "\t" or are_rows(lines, at):
                raise InputError(
                    f"Row {number + 1} of {source} has a quoted cell that seems to span "
                    f"{len(lines)} rows: {row[at]!r:.80}. {_NO_QUOTES} If it is one text, save the "
                    "table as xlsx, or pass a data frame."
                )


@cache
def _database() -> Any:
    """An empty one, which downloads nothing. To start it takes longer than to read most files."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def _separator(head: str, quote: str, columns: Sequence[Column]) -> str:
    """The one that shows a header with the wanted names, or else that most rows have."""

    def fit(separator: str) -> tuple[int, float, bool]:
        rows = _first_rows(head, separator, quote)
        split = [row for row in rows if len(row) > 1 or separator == NO_SEPARATOR]
        named = max((count_named(columns, row) for row in split[:MAX_TITLE_ROWS]), default=0)
        # In a single column, a text may hold a column's name between commas. Its rows are ragged.
        widths = Counter(map(len, split)).values()
        is_even = named > 0 and max(widths) > 0.8 * len(split)
        return named, min(0.5, len(split) / max(1, len(rows))), is_even

    return max([*SEPARATORS, NO_SEPARATOR], key=fit)


def _first_rows(head: str, separator: str, quote: str) -> list[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    rows = []
    with suppress(csv.Error):  # A very long cell ends the look.
        for row in csv.reader(io.StringIO(head), delimiter=separator, quoting=quoting):
            rows += [row] if any(map(str.strip, row)) else []
            if len(rows) == _HEAD_ROWS:
                break
    return rows


def _refusal(error: str, source: str) -> str:
    """DuckDB's complaint, with the options that are seqkit's."""
    line = re.search(r"Line: (\d+)(?:\nOriginal Line: \n?(.{0,80}))?", error)
    where = f"Line {line[1]} of {source} ({line[2] or ''!r})" if line else source
    if "line size" in error:
        return f"{where} is over the limit of {MAX_ROW_BYTES:,} bytes in a row. {_NO_QUOTES}"
    if "Number of Columns" in error:
        return f"{where} has more cells than the header. {QUOTE_IT}"
    if "unterminated quote" in error:
        return f"{where} does not have paired quotes around its cells. {_NO_QUOTES}"
    return f"{where} cannot be read as a table: {error:.200}"
