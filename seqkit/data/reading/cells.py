"""A table's cells as text. Columns of it are held by Arrow, so no cell is a Python object."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TEXT = "string[pyarrow]"
Row = tuple[str, ...]
TOTAL, STATISTIC = "(grand |sub-?)?(totals?|sum|summe|gesamt)", "average|avg|mean|min|max"
SUMMARY = rf"({TOTAL}|{STATISTIC})(\W.*)?"


def written(value: Any) -> str:
    """A typed cell as text that can be read in one way only."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float):
        return str(value)
    # 1.234 could be taken for a thousand and more, and 1.2340 cannot.
    return re.sub(r"(\.\d{3})$", r"\g<1>0", str(value).removesuffix(".0"))


def as_text(column: pd.Series) -> pd.Series:
    """The cells as stripped strings, which are empty where a value is missing."""
    import pandas as pd

    if not isinstance(column.dtype, pd.StringDtype):
        cells = column.astype(object).where(column.notna(), "")
        column = pd.Series(list(map(written, cells)), column.index, TEXT, column.name)
    return column.astype(TEXT).fillna("").str.strip()


def as_ids(column: pd.Series, option: str, source: str) -> pd.Series:
    """Like `as_text`. pandas writes the id 7 as 7.0 in a column that has an empty cell."""
    text = as_text(column)
    if not text.str.contains("[.+]").any():
        return text
    if (rounded := text.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d")).any():
        raise InputError(
            f"The id {text[rounded].iloc[0]} in {source} has lost digits, as long numbers do in a "
            "spreadsheet or as floats. Export the ids again as text, or choose another column "
            f"with the option {option}."
        )
    return text.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def share_of(column: pd.Series, test: Callable[[str], Any]) -> float:
    """The share of a column's first cells that pass a test."""
    cells = as_text(column.iloc[column.notna().to_numpy().nonzero()[0][:50]]).tolist()
    return sum(bool(test(cell)) for cell in cells if cell) / max(1, sum(map(bool, cells)))


def width_of(row: Row) -> int:
    """The cells up to the last that is filled."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)
