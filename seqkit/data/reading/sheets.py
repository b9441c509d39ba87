"""Reads a workbook's sheet as cells of text, as if it had been saved as CSV."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqkit.data.notices import warn
from seqkit.data.reading.cells import TEXT, written
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column, count_named
from seqkit.data.reading.files import opened
from seqkit.errors import InputError
from seqkit.options import suggest

if TYPE_CHECKING:
    import pandas as pd


def sheet_cells(path: Path, columns: Sequence[Column], chosen: str | None) -> pd.DataFrame:
    """The sheet `chosen`, or else the only one that is filled or that has `columns`."""
    import pandas as pd
    import python_calamine as calamine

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
            sheets = {n: book.get_sheet_by_name(n, load_merged_cells=False) for n in names}
            rows = _choose({n: s for n, s in sheets.items() if s.height}, columns, path)
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is damaged, locked by a password, or not a workbook ({error}). Save it again."
        ) from error
    cells = ([written(cell) or None for cell in column] for column in zip(*rows, strict=True))
    return pd.DataFrame({at: pd.array(column, TEXT) for at, column in enumerate(cells)})


def _choose(sheets: dict[Any, Any], columns: Sequence[Column], path: Path) -> list[list[Any]]:
    if len(sheets) < 2:
        return [row for sheet in sheets.values() for row in sheet.to_python()]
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
    return sheets[fitting[0]].to_python()
