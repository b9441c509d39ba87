"""Tells the owner of some data what was found in it, and handled."""

import sys
import warnings
from collections.abc import Sequence

import numpy as np

from seqkit.errors import DataWarning, InputError

_MOST_LEFT_OUT = 0.5


def warn(message: str) -> None:
    """A `DataWarning` at the user's own line, however deep in seqkit it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("seqkit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


def report(names: Sequence[str], what: str) -> None:
    """Warns of the files or inputs that something happened to, with their number."""
    if names:
        shown = "; ".join(names[:3]) + ("; ..." if len(names) > 3 else "")
        warn(f"{what}: {len(names):,} ({shown})")


def left_out(count: int, source: str, why: str) -> None:
    """Counts rows that held something, and are not data."""
    if count:
        warn(f"Left out {count:,} row{'s' if count > 1 else ''} of {source} {why}.")


def incomplete(lacking: np.ndarray, source: str, what: str, remedy: str) -> None:
    """Counts the rows that lack `what`. If most do, the wrong column is being read."""
    if count := int(lacking.sum()):
        problem = (
            f"{count:,} of the {len(lacking):,} rows of {source} lack {what}, such as row "
            f"{lacking.argmax() + 1}."
        )
        if count > _MOST_LEFT_OUT * len(lacking):
            raise InputError(f"{problem} {remedy}")
        warn(f"{problem} They are left out.")
