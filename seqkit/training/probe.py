"""Finds out, by calling it, whether a model can be read a window at a time, and what it gives."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from seqkit.data.sequences import Column
from seqkit.errors import InputError
from seqkit.kernels import backends
from seqkit.layers.explicit_state import Piece, declared_inputs
from seqkit.training.examples import Examples

# The shared steps are few, since a recurrent layer would forget a difference at their start.
_PAST, _SHARED = 64, 3


class Probe(NamedTuple):
    #: Whether the model has one output for a sequence, and not one for each step.
    at_end: bool
    #: For each output, whether it is a plain number, with no axis of its own.
    scalars: list[bool]
    state_width: int
    normalizes_batches: bool


def probe(model: keras.Model, examples: Examples) -> Probe:
    """Refuses a model in which one step reaches another by any way but a recurrent layer.

    The same steps are given after two different pasts and a reset, and before a future.
    """
    rng = np.random.default_rng(0)
    inputs = tree.map_structure(lambda column: _trial(column, rng), examples.inputs)
    reset = ops.convert_to_tensor(np.tile(np.arange(_PAST + _SHARED) == _PAST, (3, 1)))
    if not declared_inputs(model):
        model(inputs)  # Building may call a layer twice.
    layers = model._flatten_layers()
    if any(map(_outreaches_trial, layers)):
        raise _mixes_steps(model)

    def call(inputs: Any, reset: Any) -> Any:
        outputs, state = Piece(None, reset).run(model, inputs)
        shorter = tree.map_structure(lambda tensor: tensor[:, 1:], inputs)
        others, _ = Piece(None, reset[:, 1:]).run(model, shorter)
        flat, others = tree.flatten(outputs), tree.flatten(others)
        by_step[:] = [a.shape[1:2] != b.shape[1:2] for a, b in zip(flat, others, strict=True)]
        return [ops.cast(output, "float32") for output in flat], state

    by_step: list[bool] = []
    outputs, state = backends.current().observer(call, model.variables)(inputs, reset)
    if any(by_step) != all(by_step):
        raise InputError(
            "The model must have all its outputs at each step, or all at the end. To score one "
            "only at the end, return its sequence and give its other steps a sample_weight of 0."
        )
    precision = 2e-2 if any(layer.compute_dtype.endswith("16") for layer in layers) else 5e-5
    for values in map(ops.convert_to_numpy, outputs):
        same = values[:2]
        if all(by_step):
            if values.shape[1] != _PAST + _SHARED:
                raise _mixes_steps(model)
            same = np.stack([*values[:2, _PAST:], values[2, :_SHARED]])
        if np.ptp(same, axis=0).max() > precision * np.abs(values).max():
            raise _mixes_steps(model)
    return Probe(
        at_end=not any(by_step),
        scalars=[len(output.shape) == 1 + all(by_step) for output in outputs],
        state_width=state.shape[1],
        normalizes_batches=any(isinstance(x, keras.layers.BatchNormalization) for x in layers),
    )


def _trial(column: Column, rng: np.random.Generator) -> Any:
    """Three rows of steps that the model can take, and that differ even if the data hardly does."""
    most = max(1, min(512, 2**16 // math.prod(column.shape)))
    blocks = []
    for sequence in rng.choice(np.flatnonzero(column.lengths), 8):
        length = min(most, column.lengths[sequence])
        offset = rng.integers(column.lengths[sequence] - length + 1)
        blocks.append(column.steps(sequence, offset, length))
    steps = np.concatenate(blocks, dtype=column.dtype)
    if column.dtype.kind == "f":
        # Under a half, so that ids that are kept as floats stay the same.
        steps = (steps + rng.uniform(0, 0.4, steps.shape)).astype(column.dtype)
    else:
        steps = np.unique(steps, axis=0)
    a, c, b = np.split(rng.choice(steps, 2 * _PAST + _SHARED), [_PAST, 2 * _PAST])
    return ops.convert_to_tensor(np.stack([[*a, *b], [*c, *b], [*b, *c]]))


def _outreaches_trial(layer: keras.Layer) -> bool:
    sizes, rates = (tree.flatten(getattr(layer, n, ())) for n in ("kernel_size", "dilation_rate"))
    return any(size > 1 and rate > _PAST for size, rate in zip(sizes, rates, strict=False))


def _mixes_steps(model: keras.Model) -> InputError:
    return InputError(
        f"In the model {model.name!r}, steps meet outside seqkit's recurrent layers, so windows "
        "would change its outputs. Take out convolutions, pooling and attention over time, and "
        "replace Keras's recurrent layers with seqkit.accelerate(model)."
    )
