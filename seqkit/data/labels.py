"""Decides which spellings of a label are one class."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

from seqkit.data.tokenizer import normalize
from seqkit.errors import InputError

MAX_CLASSES = 2_000
Label = str | int | float | bool


def label_key(label: Label) -> str:
    """Equal for `Good` and `good`, and for 1, "1" and "1.0"; not for "007" and "7"."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize(str(label)))


def checked_label(label: Any, where: str, content: str) -> Label:
    """The label of the row `where`, which holds `content`."""
    label = label.strip() if isinstance(label, str) else label
    if is_missing(label) or label == "":
        raise InputError(f"{where} has no label ({content}). Label it or remove it.")
    if not isinstance(label, Label):
        raise InputError(f"{where} has the label {label!r:.60}. Use a string or a number.")
    # A frame turns whole numbers into floats at the first chance.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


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
        warnings.warn(f"These spellings are each taken as one label: {merged[:10]}.", stacklevel=2)
    if lone := [same[0] for same in spellings.values() if len(same) == 1 == counts[same[0]]]:
        warnings.warn(f"These labels occur only once; are they typos? {lone[:10]}", stacklevel=2)
    return classes
