"""Reads a workbook's sheet as cells of text, as if it had been saved as CSV."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.notices import warn
from seqkit.data.reading.cells import TEXT, written
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column, count_named
from seqkit.data.reading.files import opened, suffix
from seqkit.errors import InputError
from seqkit.options import suggest

if TYPE_CHECKING:
    import pandas as pd

MAX_UNPACKED_BYTES = 2_000_000_000
_KEPT_DIGITS = 15


def sheet_cells(path: Path, columns: Sequence[Column], chosen: str | None) -> pd.DataFrame:
    """The sheet `chosen`, or else the only one that is filled or that has `columns`."""
    import pandas as pd
    import python_calamine as calamine

    _check_size(path)
    try:
        with opened(path) as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            if chosen is not None and chosen not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {chosen!r}. {suggest(chosen, book.sheet_names)}"
                )
            shown = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            names = [chosen] if chosen else shown
            merged = suffix(path) != ".ods"  # The library cannot tell for those.
            sheets = {n: book.get_sheet_by_name(n, load_merged_cells=merged) for n in names}
            filled = {name: sheet for name, sheet in sheets.items() if sheet.height}
            rows = _rows(filled[_choose(filled, columns, path)]) if filled else []
    except calamine.CalamineError as error:
        if "limit exceeded" in str(error):
            raise InputError(
                f"{path} has a sheet that is too large: {error}. Delete any stray cell far from "
                "the data, or save the sheet as CSV."
            ) from error
        raise InputError(
            f"{path} is damaged, locked by a password, or not a workbook ({error}). Save it again."
        ) from error
    cells = (list(map(_text, column)) for column in zip(*rows, strict=True))
    return pd.DataFrame({at: pd.array(column, TEXT) for at, column in enumerate(cells)})


def _check_size(path: Path) -> None:
    with opened(path) as file, suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. Save "
                "the sheet as CSV."
            )


def _rows(sheet: Any) -> list[list[Any]]:
    """A merged cell stands in each of its rows, unless they only make one row taller."""
    import python_calamine as calamine

    rows, (top, left) = sheet.to_python(), sheet.start
    with suppress(calamine.MergedCellsNotSupported):
        for (first, column), (last, _) in sheet.merged_cell_ranges:
            first, last, at = first - top, last - top, column - left
            if first >= 0 and 0 <= at < sheet.width:
                for row in rows[first + 1 : last + 1]:
                    if any(cell != "" for cell in row):
                        row[at] = rows[first][at]
    return rows


def _text(cell: Any) -> str | None:
    """A number with more digits than a spreadsheet keeps is spelt as one that has lost them."""
    if isinstance(cell, str):
        return cell or None
    if isinstance(cell, int | float) and abs(cell) >= 10**_KEPT_DIGITS:
        return np.format_float_scientific(cell, trim="0")
    return written(cell)


def _choose(sheets: dict[Any, Any], columns: Sequence[Column], path: Path) -> str:
    if len(sheets) == 1:
        return next(iter(sheets))
    fitting = [
        name
        for name, sheet in sheets.items()
        if any(
            count_named(columns, row) == len(columns)
            for row in sheet.to_python(nrows=MAX_TITLE_ROWS)
        )
    ]
    if len(fitting) != 1:
        raise InputError(
            f"{path} has several sheets that could hold the data: {fitting or list(sheets)}. "
            "Name one with the option sheet."
        )
    others = [name for name in sheets if name not in fitting]
    warn(f"Read the sheet {fitting[0]!r} of {path}, and not {others}. The option sheet names one.")
    return fitting[0]
