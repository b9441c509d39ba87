"""What every cell must do."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.cells import Cell
from seqkit.errors import InputError
from seqkit.export import to_tflite
from seqkit.kernels import backends, use_path
from seqkit.layers import Recurrent
from seqkit.testing.naming import naming

_STEPS = 6
# Full, padded on the right, padded on the left, and with holes.
_MASK = np.array([[1] * 6, [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1], [1, 0, 1, 1, 0, 1]], bool)


def check_cell(
    cell: Cell, features: int = 5, *, export: bool = True, tolerance: float = 1e-4
) -> None:
    """Raises an `AssertionError` that names the first thing which a cell gets wrong.

        def test_my_cell():
            seqkit.testing.check_cell(MyCell(12))

    On the current backend: single steps and chunks equal the whole sequence; padding and batch
    neighbours change nothing; the fast path's gradients equal the portable loop's; and a saved
    model and a TFLite file answer as the cell does.

    Args:
        cell: A new cell. It is built, and its weights are changed.
        features: The width of the inputs to try.
        export: Whether to convert to TFLite, which takes seconds and the [export] extra.
        tolerance: The largest difference allowed, scaled by any value over 1.
    """
    layer = Recurrent(cell, return_sequences=True, return_state=True)
    if cell.built:
        raise InputError("check_cell changes a cell's weights. Pass a new cell, not a built one.")
    layer.build((None, None, features))
    rng = np.random.default_rng(0)
    # A weight that starts at 0 or 1 would hide a mistake in how it is used.
    layer.set_weights([w + rng.normal(0, 0.1, np.shape(w)) for w in layer.get_weights()])
    inputs = rng.normal(size=(len(_MASK), _STEPS, features)).astype("float32")

    for failure, results in _COMPARISONS.items():
        with naming(type(cell), failure):
            for found, expected in results(layer, inputs):
                _compare(found, expected, tolerance)
    if export:
        with naming(type(cell), "it does not export"), tempfile.TemporaryDirectory() as folder:
            to_tflite(_model(layer, features), Path(folder, "cell.tflite"), tolerance=tolerance)


Pairs = Iterator[tuple[Sequence[Any], Sequence[Any]]]


def _steps(layer: Recurrent, inputs: np.ndarray) -> Pairs:
    state, outputs = layer.get_initial_state(len(inputs)), []
    for time in range(_STEPS):
        output, state = layer.cell(inputs[:, time], state)
        outputs.append(output)
    yield [ops.stack(outputs, axis=1), *state], layer(inputs)


def _chunks(layer: Recurrent, inputs: np.ndarray) -> Pairs:
    first, *state = layer(inputs[:, :2])
    second, *state = layer(inputs[:, 2:], initial_state=state)
    yield [ops.concatenate([first, second], axis=1), *state], layer(inputs)


def _padding(layer: Recurrent, inputs: np.ndarray) -> Pairs:
    outputs, *state = as_arrays(layer(np.where(_MASK[..., None], inputs, 1e3), mask=_MASK))
    for row, real in enumerate(_MASK):
        found = [outputs[[row]][:, real], *(tensor[[row]] for tensor in state)]
        yield found, layer(inputs[[row]][:, real])


def _gradients(layer: Recurrent, inputs: np.ndarray) -> Pairs:
    flags = {"mask": ops.array(_MASK), "reset": ops.array(np.eye(len(_MASK), _STEPS, 1) > 0)}
    # A state that the cell has really been in, since not every state is valid.
    arrays = [inputs, *as_arrays(layer(inputs))[1:]]

    def call(inputs: Any, *state: Any) -> Any:
        return layer(inputs, initial_state=state, training=True, **flags)

    found = results_and_gradients(layer, call, arrays)
    with use_path("portable"):
        expected = results_and_gradients(layer, call, arrays)
    yield found, expected


def _saving(layer: Recurrent, inputs: np.ndarray) -> Pairs:
    model, kind = _model(layer, inputs.shape[-1]), type(layer.cell)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "cell.keras"))
        loaded = keras.saving.load_model(path, {keras.saving.get_registered_name(kind): kind})
    yield loaded(inputs), model(inputs)


_COMPARISONS: dict[str, Callable[[Recurrent, np.ndarray], Pairs]] = {
    "single steps differ from the whole sequence": _steps,
    "chunks with carried state differ from the whole sequence": _chunks,
    "padding or batch neighbours change its answers": _padding,
    "its gradients are not finite, or differ between the paths": _gradients,
    "it does not come back from a saved model": _saving,
}


def results_and_gradients(
    layer: keras.Layer, function: Callable[..., Any], arrays: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """`function(*arrays)`, then the gradients for `arrays` and for the layer's weights.

    The loss weights every result with fixed random numbers, so that no error can cancel.
    """

    def loss(*tensors: Any) -> tuple[Any, list[Any]]:
        results, rng = keras.tree.flatten(function(*tensors)), np.random.default_rng(0)
        factors = [ops.array(rng.normal(size=tuple(r.shape)), "float32") for r in results]
        pairs = zip(results, factors, strict=True)
        return sum(ops.sum(ops.cast(r, "float32") * factor) for r, factor in pairs), results

    tensors = [ops.array(array) for array in arrays]
    return as_arrays(backends.current().differentiate(loss, tensors, layer.trainable_variables))


def _model(layer: Recurrent, features: int) -> keras.Model:
    inputs = keras.Input((None, features))
    return keras.Model(inputs, list(layer(inputs)))


def as_arrays(tensors: Any) -> list[np.ndarray]:
    return [ops.convert_to_numpy(ops.cast(t, "float32")) for t in keras.tree.flatten(tensors)]


def _compare(found: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    for a, b in zip(as_arrays(found), as_arrays(expected), strict=True):
        limit = tolerance * max(1, np.abs(b[np.isfinite(b)]).max(initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, equal_nan=False)
