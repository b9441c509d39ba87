"""Marks the arithmetic that an exported file must not quantize."""

from contextlib import AbstractContextManager
from typing import Any

import keras

FULL_PRECISION = "full_precision"


def full_precision() -> AbstractContextManager[Any]:
    """Ops that a layer calls in this block stay in float32, with their constants, in any export.

    It is for values that span many orders of magnitude, such as a power spectrum.
    """
    return keras.name_scope(FULL_PRECISION)
