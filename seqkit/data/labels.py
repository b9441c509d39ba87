"""Decides which spellings of a label are one class."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from seqkit.data.notices import incomplete, warn
from seqkit.data.reading.columns import Column
from seqkit.data.reading.values import is_missing
from seqkit.data.tokenizer import normalize
from seqkit.errors import InputError

MAX_CLASSES = 2_000
Label = str | int | float | bool
# What programs write where they failed. "NA" and "null" may be labels.
_NO_LABEL = {"", "NaN", "#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_NAMES = ("label", "labels", "sentiment", "class", "category", "target", "polarity")


@lru_cache(MAX_CLASSES, typed=True)
def label_key(label: Label) -> str:
    """Equal for `Good` and `good`, and for 1, "1.0" and "1E+00"; not for "007" and "7"."""
    key = normalize(str(label))
    key = str(float(key)) if re.fullmatch(r"-?\d(\.\d+)?e[-+]\d\d", key) else key
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def label_column(chosen: str | None, *others: str) -> Column:
    return Column("label_column", (*_NAMES, *others), chosen)


def labelled_rows(cells: list[Any], source: str) -> tuple[list[bool], list[Label]]:
    """Which rows have a label, and those labels. The others are counted."""
    labels = [_label(cell, row, source) for row, cell in enumerate(cells, 1)]
    kept = [label is not None for label in labels]
    remedy = "Label or remove them, or check the option label_column."
    incomplete(~np.array(kept, bool), source, "a label", remedy)
    return kept, [label for label in labels if label is not None]


def _label(cell: Any, row: int, source: str) -> Label | None:
    if isinstance(cell, str):
        return None if (cell := cell.strip()) in _NO_LABEL else cell
    if is_missing(cell):
        return None
    if not isinstance(cell, Label):
        raise InputError(
            f"Row {row} of {source} has the label {cell!r:.60}. Use a string or a number."
        )
    # A frame turns whole numbers into floats at the first chance.
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def find_classes(labels: Iterable[Label]) -> list[Label]:
    """The distinct classes, sorted, each in its most frequent spelling."""
    counts = Counter(labels)
    spellings: dict[str, list[Label]] = {}
    for label, _ in counts.most_common():
        spellings.setdefault(label_key(label), []).append(label)
    classes = sorted((same[0] for same in spellings.values()), key=lambda c: (type(c) is str, c))
    if len(classes) < 2:
        raise InputError(f"Every row has the label {classes[0]!r}. Give at least two classes.")
    total = counts.total()
    if len(classes) > MAX_CLASSES or len(classes) > max(20, total // 2):
        raise InputError(
            f"There are {len(classes):,} classes in {total:,} rows, such as {classes[:3]!r:.100}. "
            f"The limit is {MAX_CLASSES:,}, with two rows a class. Is label_column the right one?"
        )
    if merged := [same for same in spellings.values() if len(same) > 1]:
        warn(f"These spellings are each taken as one label: {merged[:10]}.")
    if lone := [same[0] for same in spellings.values() if len(same) == 1 == counts[same[0]]]:
        warn(f"These labels occur only once; are they typos? {lone[:10]}")
    return classes
