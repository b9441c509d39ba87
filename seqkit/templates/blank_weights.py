"""Skips drawing the random weights that a saved model replaces.

On JAX each shape of them costs a compilation, and together they take most of the time to load.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from keras.src.backend.common.variables import Variable
from keras.src.initializers.random_initializers import RandomInitializer

# A context variable, since another thread may be building a model to train.
_blank = ContextVar("blank", default=False)
_initialize = Variable._initialize_with_initializer


@contextmanager
def blank_weights() -> Iterator[None]:
    """Weights that are made in this block with one of Keras's random initializers are zeros."""
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


def _initialize_or_skip(variable: Variable, initializer: Any) -> None:
    skips = _blank.get() and isinstance(initializer, RandomInitializer)
    _initialize(variable, np.zeros if skips else initializer)


Variable._initialize_with_initializer = _initialize_or_skip
