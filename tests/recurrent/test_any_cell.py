"""Every path gives what calling a cell's step in a Python loop gives."""

import keras
import numpy as np
import pytest
from keras import ops
from support import cells
from support.batches import awkward_mask, normal, randomize
from support.gradients import assert_close, numpy, results_and_gradients

import seqkit
from seqkit.cells import Cell, LSTMCell, SimpleRNNCell
from seqkit.errors import InputError
from seqkit.layers import Recurrent

STEPS = 4
MASK = awkward_mask(STEPS)
RESET = np.arange(STEPS) == np.array([2, 3, 0, 1, 1])[:, None]


def built(cell, features=5, **options):
    layer = Recurrent(cell, return_sequences=True, return_state=True, **options)
    layer.build((None, None, features))
    return randomize(layer)


def by_hand(cell, inputs):
    fresh = [*cell.get_initial_state(1), ops.zeros((1, cell.output_size))]
    state, outputs = [ops.tile(tensor, (len(MASK), 1)) for tensor in fresh], []
    for time in range(STEPS):
        state = [ops.where(RESET[:, [time]], a, b) for a, b in zip(fresh, state, strict=True)]
        output, new = cell(inputs[:, time], state[:-1])
        state = [
            ops.where(MASK[:, [time]], a, b) for a, b in zip([*new, output], state, strict=True)
        ]
        outputs.append(state[-1])
    return ops.stack(outputs, axis=1), *state[:-1]


def assert_matches_the_step(layer):
    flags = {"mask": ops.array(MASK), "reset": ops.array(RESET), "training": True}
    arrays = [normal(len(MASK), STEPS, 5)]
    assert_close(
        results_and_gradients(layer, lambda x: layer(x, **flags), arrays),
        results_and_gradients(layer, lambda x: by_hand(layer.cell, x), arrays),
    )


@pytest.mark.parametrize(
    "kind", [LSTMCell, cells.MinimalGated, cells.Normalized, cells.Joined, cells.Stateless]
)
def test_cells_that_fit_the_kernel(kind, path):
    layer = built(kind(21))
    assert layer.path().name == path
    assert_matches_the_step(layer)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: cells.Cumulative(6), "uses Cumsum"),
        (lambda: cells.Nested(6), "uses a layer"),
        (lambda: SimpleRNNCell(6, lambda x: ops.clip(x, -1.0, 1 - ops.sigmoid(x))), "gives Clip"),
        (lambda: SimpleRNNCell(6, lambda x: ops.concatenate([x, x[:, 6:]], -1)), "empty tensor"),
        (lambda: SimpleRNNCell(6, "mish"), "symbolic tensors|uses Mish"),
    ],
)
def test_other_cells_take_the_portable_loop_and_say_why(make, reason):
    layer = built(make())
    assert layer.path().name == "portable"
    assert_matches_the_step(layer)
    with seqkit.kernels.use_path("cpu"), pytest.raises(InputError, match=reason):
        layer(normal(1, 2, 5))


class Elementwise(Cell):
    """Applies many functions to the inputs, side by side."""

    def __init__(self, functions):
        super().__init__(len(functions) * 3)
        self.functions = tuple(functions)

    def step(self, inputs, state):
        h = ops.concatenate([function(inputs) for function in self.functions], axis=-1)
        return h, [h]


ACTIVATIONS = "elu exponential hard_sigmoid hard_tanh leaky_relu log_sigmoid relu relu6"
ACTIVATIONS += " selu sigmoid silu softplus softsign tanh"
FUNCTIONS = [
    *map(keras.activations.get, ACTIVATIONS.split()),
    *(
        ops.abs,
        ops.absolute,
        ops.expm1,
        ops.negative,
        ops.hard_silu,
        ops.reciprocal,
        ops.relu,
        ops.square,
    ),
    lambda x: keras.activations.relu(x, negative_slope=0.1, max_value=2.0, threshold=0.5),
    lambda x: ops.gelu(x, approximate=True),
    lambda x: ops.log(x * x) + ops.sqrt(x**2 + 1) * ops.rsqrt(x**4 + 1),
    lambda x: ops.maximum(x, 0.3) * ops.minimum(x, -x / 2) + ops.clip(x, -0.5, 1.0),
    lambda x: ops.where(x > 1, x**3, 1 - x) + ops.where(x <= -1, ops.ones_like(x), x),
    lambda x: ops.where(x >= 2, ops.zeros_like(x), x) * ops.where(x < 0, 2.0, x),
    lambda x: ops.stop_gradient(x) * ops.divide(x, 3.0),
]


def test_every_elementwise_operation_and_its_gradient():
    layer = Recurrent(Elementwise(FUNCTIONS), return_sequences=True)
    arrays = [3 * normal(4, 25, 3)]
    with seqkit.kernels.use_path("cpu"):
        found = results_and_gradients(layer, layer, arrays)
    expected = results_and_gradients(layer, lambda x: layer.cell.step(x, [])[0], arrays)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (ops.exp, np.exp),
        (ops.expm1, np.expm1),
        (ops.log, np.log),
        (ops.tanh, np.tanh),
        (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (ops.softplus, lambda x: np.logaddexp(0, x)),
        (ops.relu, lambda x: np.maximum(x, 0)),
    ],
)
@pytest.mark.once
def test_functions_are_accurate_at_every_scale_and_keep_nan(function, reference):
    sizes = np.concatenate([np.geomspace(1e-30, 85, 2995), [0, 200, 1e30, np.inf, np.nan]])
    x = np.stack([sizes, -sizes]).astype("float32").reshape(2, -1, 3)
    with seqkit.kernels.use_path("cpu"), np.errstate(all="ignore"):
        (found,) = numpy(Recurrent(Elementwise([function]), return_sequences=True)(x))
        expected = reference(x.astype("float64")).astype("float32")
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-37)


def test_a_cell_also_runs_in_the_keras_layer():
    layer, x = built(cells.MinimalGated(6)), normal(2, 3, 5)
    assert_close(numpy(keras.layers.RNN(layer.cell, return_sequences=True)(x)), numpy(layer(x)[0]))


def test_a_cell_with_a_layer_has_all_its_weights_once_built():
    assert len(built(cells.Nested(3)).weights) == 5


def test_a_cell_that_draws_random_numbers_is_refused():
    cell = SimpleRNNCell(3)
    cell.drop = keras.layers.Dropout(0.5)
    with pytest.raises(InputError, match="source of random numbers"):
        built(cell)


def test_a_step_of_the_wrong_width_is_named():
    class Narrow(SimpleRNNCell):
        def step(self, inputs, state):
            return state[0][:, :2], state

    with pytest.raises(InputError, match=r"Narrow.step must return .* \[\(2,\), \(3,\)\]"):
        Recurrent(Narrow(3))(normal(1, 2, 5))
