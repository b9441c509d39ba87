"""Tells the owner of some data what was found in it, and handled."""

import warnings

from seqkit.errors import DataWarning


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
