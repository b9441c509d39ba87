"""All that the engine needs from a backend. Each module here defines:

scan(step, state, sequences)   the time loop of the portable path
obstacle(inputs)               why CPU kernels cannot run here and now, or None
is_compiling(inputs)           whether operations on `inputs` join a graph, and do not run now
call(operation, tensors)       a CPU kernel, as a differentiable operation of the backend
product(inputs, matrix)        `ops.matmul` with a matrix, in the quickest way
differentiate(loss, ...)       the gradients that `seqkit.testing` compares
observer(function, variables)  a compiled function that looks at a model and leaves it unchanged
pull_back(function, ...)       the gradient of one step, also inside `scan`
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import keras
from keras import ops, tree

#: From the state and one position of each sequence, to the new state and an output or None.
Advance = Callable[[list[Any], Any], tuple[list[Any], Any]]

_EXPORTERS = (
    "keras.src.export",
    "jax._src.export",
    "jax.experimental.jax2tf",
    "tensorflow.lite",
    "tensorflow.python.saved_model",
)


def current() -> Any:
    return _load(keras.backend.backend())


@cache
def _load(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def is_exporting() -> bool:
    """Whether the graph being traced will be saved. It must not call back into this process."""
    # No exporter announces itself, so look for one among the callers.
    frame: Any = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(_EXPORTERS):
        frame = frame.f_back
    return frame is not None


def unrolled_scan(advance: Advance, state: list[Any], sequences: Any) -> tuple[list[Any], Any]:
    """A scan in Python, over the leading axis of every tensor in `sequences`."""
    outputs = []
    for now in zip(*map(ops.unstack, tree.flatten(sequences)), strict=True):
        state, output = advance(state, tree.pack_sequence_as(sequences, now))
        outputs.append(output)
    return state, None if outputs[0] is None else ops.stack(outputs)
