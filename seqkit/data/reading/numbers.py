"""Reads numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from seqkit.data.reading.cells import as_text
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_MISSING = "|[-\u2013\u2014?.]+" + r"|#?n[/.]?a\.?|nan|nat|<na>|null|none|missing|\\n|#[\w/]+[!?]"
# Currency and percent signs, and the spaces and apostrophes that group digits.
_DECORATION = re.compile(r"[$€£¥₹%]|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_SPELT = {
    ".": r"-?(?:(?:[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?",
    ",": r"-?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?",
}
_LOOKS_NUMERIC = re.compile(r"[-+\u2212($€£¥₹\s]*[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?[)%$€£\s]*")


def looks_numeric(cell: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(cell))


def looks_missing(cell: str) -> bool:
    return bool(re.fullmatch(_MISSING, cell, re.IGNORECASE))


def fit(text: pd.Series, pattern: str) -> np.ndarray:
    """Which cells match as a whole, in any letter case. Arrow's patterns have no lookaround."""
    pattern = pattern.replace(r"\d", "[0-9]")  # The only digits that Arrow turns into numbers.
    return text.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(bool)


def look_missing(text: pd.Series) -> np.ndarray:
    return fit(text, _MISSING)


def read_numbers(
    columns: Sequence[pd.Series], decimal: str | None, separator: str, source: str
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Reads the columns of one table, which share their decimal mark.

    Returns:
        For each column its values, NaN where there is none; for each column where its cells are
        text and no number; and the decimal mark, if the cells prove one.
    """
    columns = [c.convert_dtypes() if c.dtype == object else c for c in columns]
    texts = {at: _cleaned(c) for at, c in enumerate(columns) if c.dtype.kind not in "fiub"}
    fits = {at: {mark: fit(texts[at], form) for mark, form in _SPELT.items()} for at in texts}
    proofs = {
        mark: sum(int((found[mark] & ~found[other]).sum()) for found in fits.values())
        for mark, other in (".,", ",.")
    }
    proven = max(proofs, key=proofs.__getitem__) if any(proofs.values()) else None
    numbers, wrong = [], []
    for at, column in enumerate(columns):
        bad = np.zeros(len(column), bool)
        if at in texts:
            where = f"the column {column.name!r} of {source}"
            mark = _mark(texts[at], fits[at], proven, decimal, separator, where)
            good = fits[at][mark]
            digits = texts[at].where(good).str.replace("." if mark == "," else ",", "", regex=False)
            column = digits.str.replace(",", ".", regex=False).astype("float64[pyarrow]")
            bad[~good] = ~look_missing(texts[at][~good])
        numbers.append(column.to_numpy(float, na_value=np.nan))
        wrong.append(bad)
    return numbers, wrong, proven


def _mark(
    text: pd.Series,
    fits: dict[str, np.ndarray],
    proven: str | None,
    given: str | None,
    separator: str,
    where: str,
) -> str:
    """A column's decimal mark: that which the table proves, or else the option's."""
    if proven == "," or (proven and (fits["."] & ~fits[","]).any()):
        return proven
    # 1,234 and 1.234 fit both ways.
    doubtful = text[fits["."] & text.str.contains("[.,]").to_numpy(bool)]
    if doubtful.empty:
        return proven or given or "."
    has_commas = doubtful.str.contains(",").any()
    # Beside 980, 1.250 may well be over a thousand, whatever the other columns hold.
    grouped = not has_commas and fit(text, r"-?[1-9]\d\d").any()
    if mark := given if grouped else proven or given:
        return mark
    # A program that writes the comma as a decimal mark does not also put it between cells.
    if grouped or separator == ";" or (separator != "," and has_commas):
        raise InputError(
            f"{doubtful.iloc[0]!r} in {where} can be read with a decimal point or a decimal "
            "comma, and no other cell settles it. Set the option decimal to point or comma."
        )
    return "."


def _cleaned(column: pd.Series) -> pd.Series:
    """The cells without what decorates a number. Most have nothing, and words need no look."""
    text = as_text(column)
    odd = ~fit(text, r"-?[0-9.,]*(e[+-]?\d+)?|[a-z].*")
    if not odd.any():
        return text
    rows, cells = text[odd].factorize()
    text = text.copy()
    text[odd] = np.array(list(map(_bare, cells.tolist())), object)[rows]
    return text


def _bare(cell: str) -> str:
    cell = _DECORATION.sub("", unicodedata.normalize("NFKC", cell)).strip().replace("\u2212", "-")
    cell = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), cell)
    return re.sub(r"^\((.+)\)$|^(.*\d)-$", r"-\1\2", cell.removeprefix("+"))
