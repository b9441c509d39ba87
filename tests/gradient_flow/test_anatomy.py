"""Gates and recurrent matrices are found in a cell's step, with no help from the cell."""

import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import expit
from support.batches import normal, randomize
from support.cells import Cumulative, Joined, MinimalGated, Normalized, Stateless

from seqkit import cells
from seqkit.callbacks import GradientFlow
from seqkit.kernels import anatomy
from seqkit.kernels.trace import Variant, trace
from seqkit.layers import Recurrent

pytestmark = pytest.mark.once

FOUR = ["input", "forget", "candidate", "output"]
THREE = ["input", "forget", "output"]


class Coupled(cells.LSTMCell):
    """Fewer blocks than its parent has names for, and one sigmoid for two gates."""

    def build(self, input_shape):
        self.add_gates(input_shape, 3)

    def step(self, inputs, state):
        z = self.project(inputs) + state[0] @ self.recurrent_kernel
        keep, show = ops.split(ops.sigmoid(z[:, self.units :]), 2, axis=-1)
        c = state[1] + (1 - keep) * (ops.tanh(z[:, : self.units]) - state[1])
        return show * c, [show * c, c]


class Apart(cells.Cell):
    """A gate that is a layer, and one that reads only a weight."""

    def build(self, input_shape):
        self.leak = self.add_weight((self.units,))
        self.dense = keras.layers.Dense(self.units, "sigmoid")
        self.dense.build(input_shape)

    def step(self, inputs, state):
        h = ops.sigmoid(self.leak) * state[0] + self.dense(inputs) * inputs
        return h, [h]


@pytest.mark.parametrize(
    ("cell", "gates", "blocks"),
    [
        (cells.SimpleRNNCell(4, "sigmoid"), [], ["block_0"]),
        (cells.LSTMCell(4, recurrent_activation="hard_sigmoid"), THREE, FOUR),
        (cells.LSTMCell(4, "sigmoid"), ["input", "forget", "gate_1", *FOUR[2:]], FOUR),
        (cells.PeepholeLSTMCell(4), THREE, FOUR),
        (cells.ProjectedLSTMCell(4), THREE, FOUR),
        (cells.LayerNormLSTMCell(4), THREE, FOUR),
        (cells.SLSTMCell(4), THREE, FOUR),
        (
            cells.GRUCell(4, reset_after=False),
            ["update", "reset"],
            ["update", "reset", "candidate"],
        ),
        (cells.MinGRUCell(4), ["update"], []),
        (cells.MinLSTMCell(4), ["input"], []),
        (MinimalGated(4), ["gate_0"], ["block_0", "block_1"]),
        (Coupled(4), ["gate_1", "gate_2"], ["block_0", "block_1", "block_2"]),
        (Stateless(4), ["gate_0", "gate_1"], []),
        (Normalized(4), [], ["block_0"]),
        (Cumulative(4), [], ["block_0"]),
        (Joined(4), [], ["matrix", "matrix_2"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_names(cell, gates, blocks):
    # Random initializers would each be compiled.
    cell.kernel_initializer = cell.recurrent_initializer = keras.initializers.Zeros()
    cell.build((None, 5))
    assert list(anatomy.gates(cell, trace(cell, 5, Variant()))) == gates
    assert list(anatomy.recurrent_blocks(cell, 5)) == blocks


def test_values_in_cells_that_have_their_own_layout():
    x, inputs = normal(2, 5, 3), keras.Input((5, 3))
    apart, joined = Recurrent(Apart(3), name="apart"), Recurrent(Joined(4), name="joined")
    model = randomize(keras.Model(inputs, [apart(inputs), joined(inputs)]))
    layers = GradientFlow(x).measure(model).layers
    (leak, kernel, bias), (matrix,) = apart.get_weights(), joined.get_weights()
    means = [gate.mean for gate in layers["apart"].gates.values()]
    assert means == pytest.approx([expit(leak).mean(), expit(x @ kernel + bias).mean()], abs=1e-6)
    expected = [np.linalg.norm(rows, 2) for rows in (matrix[3:7], matrix[7:])]
    assert list(layers["joined"].block_singular_values.values()) == pytest.approx(expected)
    assert layers["joined"].singular_value == pytest.approx(max(expected))
