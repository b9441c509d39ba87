"""Finds out, by calling it, whether a model can be read a window at a time, and what it gives."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from seqkit.errors import InputError
from seqkit.layers.explicit_state import Piece, declared_inputs
from seqkit.training.examples import Examples

_HALF = 3


class Probe(NamedTuple):
    #: Whether the model has one output for a sequence, and not one for each step.
    at_end: bool
    #: Whether it has more than one output.
    several: bool
    #: Whether an output at each step is a plain number, with no axis of its own.
    scalars: list[bool]
    state_width: int


def probe(model: keras.Model, examples: Examples) -> Probe:
    """Refuses a model in which one step reaches another by any way but a recurrent layer.

    The same steps are given after two different pasts, and before a future, with a reset between.
    """
    rng = np.random.default_rng(0)
    sequences = rng.choice(np.flatnonzero(examples.lengths), 4 * _HALF)
    places = list(zip(sequences, rng.integers(examples.lengths[sequences]), strict=True))

    def call(half: int) -> tuple[Any, Any]:
        def rows(column: Any) -> Any:
            steps = np.concatenate(
                [column.steps(*place, 1) for place in places], dtype=column.dtype
            )
            a, b, c = np.split(steps[: 3 * half], 3)
            return ops.convert_to_tensor(np.stack([[*a, *b], [*c, *b], [*b, *c]]))

        inputs = tree.map_structure(rows, examples.inputs)
        if not declared_inputs(model):
            model(inputs)  # Building may call a layer twice.
        reset = np.tile(np.arange(2 * half) == half, (3, 1))
        return Piece(None, ops.convert_to_tensor(reset)).run(model, inputs)

    outputs, state = call(_HALF)
    flat = tree.flatten(outputs)
    by_step = [output.shape[1:2] == (2 * _HALF,) for output in flat]
    if any(fits and len(output.shape) == 2 for fits, output in zip(by_step, flat, strict=True)):
        # That may be the number of features, by chance.
        pairs = zip(flat, tree.flatten(call(_HALF + 1)[0]), strict=True)
        by_step = [a.shape[1:2] != b.shape[1:2] for a, b in pairs]
    if any(by_step) != all(by_step):
        raise InputError(
            "The model must have all its outputs at each step, or all at the end. To score one "
            "only at the end, return its sequence and give its other steps a sample_weight of 0."
        )
    for output in flat:
        precision = 1e-5 if keras.backend.standardize_dtype(output.dtype)[-2:] != "16" else 2e-2
        values = ops.convert_to_numpy(ops.cast(ops.stop_gradient(output), "float32"))
        same = values[:2]
        if all(by_step):
            same = np.stack([*values[:2, _HALF:], values[2, :_HALF]])
        allowed = 0.02 * np.ptp(values, axis=0).max() + precision * np.abs(values).max()
        if np.ptp(same, axis=0).max() > allowed:
            raise InputError(
                f"In the model {model.name!r}, steps meet outside seqkit's recurrent layers, so "
                "windows would change its outputs. Take out convolutions, pooling and attention "
                "over time, and replace Keras's recurrent layers with seqkit.accelerate(model)."
            )
    scalars = [len(output.shape) == 1 + all(by_step) for output in flat]
    return Probe(not any(by_step), len(flat) > 1, scalars, state.shape[1])
