"""Reads numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_MISSING = r"|[-\u2013\u2014?.]+|#?n[/.]?a\.?|nan|nat|<na>|null|none|missing|\\n|#[\w/]+[!?]"
# Currency and percent signs, and the spaces and apostrophes that group digits.
_DECORATION = r"[$€£¥₹%]|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))"
_SPELT = {
    ".": r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?",
    ",": r"[+-]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?",
}
_LOOKS_NUMERIC = re.compile(r"[-+\u2212($€£¥₹\s]*[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?[)%$€£\s]*")


def looks_numeric(cell: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(cell))


def looks_missing(cell: str) -> bool:
    return bool(re.fullmatch(_MISSING, cell, re.IGNORECASE))


def as_text(column: pd.Series) -> pd.Series:
    """The cells as stripped strings, which are empty where a value is missing."""
    return column.astype(object).where(column.notna(), "").astype(str).str.strip()


def read_numbers(
    columns: Sequence[pd.Series], decimal: str | None, separator: str, source: str
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Reads the columns of one table, which share their decimal mark.

    Returns:
        For each column its values, NaN where there is none; for each column where its cells are
        text and no number; and the decimal mark, if the cells prove one.
    """
    plain = [_plain(column) for column in columns]
    texts = {at: _cleaned(columns[at]) for at, values in enumerate(plain) if values is None}
    fits = {
        at: {mark: text.str.fullmatch(form).to_numpy(bool) for mark, form in _SPELT.items()}
        for at, text in texts.items()
    }
    proofs = {
        mark: sum(int((fit[mark] & ~fit[other]).sum()) for fit in fits.values())
        for mark, other in (".,", ",.")
    }
    for column, values in zip(columns, plain, strict=True):
        if values is not None and column.dtype.kind not in "fiub":
            proofs["."] += int((np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0).sum())
    proven = max(proofs, key=proofs.__getitem__) if any(proofs.values()) else None
    mark = proven or decimal
    for at, text in texts.items():
        # 1,234 and 1.234 fit both ways. A program that writes the comma as a decimal mark does
        # not also put it between cells.
        doubtful = text[fits[at]["."] & text.str.contains("[.,]")]
        unusual = separator == ";" or (separator != "," and doubtful.str.contains(",").any())
        if mark is None and len(doubtful) and unusual:
            raise InputError(
                f"{doubtful.iloc[0]!r} in the column {columns[at].name!r} of {source} can be read "
                "with a decimal point or a decimal comma, and no other cell settles it. Set the "
                "option decimal to point or comma."
            )
    numbers, wrong = [], []
    for at, values in enumerate(plain):
        bad = np.zeros(len(columns[at]), bool)
        if values is None:
            fit, values = fits[at][mark or "."], np.full(len(bad), np.nan)
            digits = texts[at][fit].str.replace("." if mark == "," else ",", "", regex=False)
            values[fit] = digits.str.replace(",", ".", regex=False).to_numpy(object).astype(float)
            bad = ~fit & ~texts[at].str.fullmatch(_MISSING, case=False).to_numpy(bool)
        numbers.append(values)
        wrong.append(bad)
    return numbers, wrong, proven


def _plain(column: pd.Series) -> np.ndarray | None:
    """The column's values, if they can be read in one way only and need no cleaning."""
    if column.dtype.kind in "fiub":
        return column.to_numpy(float, na_value=np.nan)
    cells = column.to_numpy(object, na_value=np.nan)
    try:
        values = cells.astype(float)
    except (TypeError, ValueError):
        return None
    dotted = (cell for cell in cells if isinstance(cell, str) and "." in cell)
    grouped = [re.fullmatch(_SPELT[","], cell.strip()) for cell in islice(dotted, 500)]
    return None if grouped and all(grouped) else values


def _cleaned(column: pd.Series) -> pd.Series:
    text = as_text(column).astype(object).str.normalize("NFKC")
    text = text.str.replace(_DECORATION, "", regex=True).str.strip()
    text = text.str.replace("\u2212", "-", regex=False)
    return text.str.replace(r"^\((.+)\)$|^(.*\d)-$", r"-\1\2", regex=True)
