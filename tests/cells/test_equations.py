"""Each cell against its paper's equations, written again in NumPy in float64."""

import numpy as np
import pytest
from scipy.special import expit as sigmoid
from support.batches import normal, randomize
from support.gradients import assert_close, numpy

import seqkit
from seqkit import cells
from seqkit.layers import Recurrent


def gates(w, x, h, count):
    return np.split(x @ w["kernel"] + h @ w["recurrent_kernel"] + w["bias"], count, axis=-1)


def peephole(w, x, h, c):
    (i, f, g, o), (pi, pf, po) = gates(w, x, h, 4), w["peepholes"]
    c = sigmoid(f + pf * c) * c + sigmoid(i + pi * c) * np.tanh(g)
    return sigmoid(o + po * c) * np.tanh(c), c


def projected(w, x, h, c):
    i, f, g, o = gates(w, x, h, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return (sigmoid(o) * np.tanh(c)) @ w["projection_kernel"], c


def layer_norm(w, x, h, c):
    def norm(z, gain):
        return gain * (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-3)

    total = norm(x @ w["kernel"], w["gate_gains"][0]) + w["bias"]
    i, f, g, o = np.split(total + norm(h @ w["recurrent_kernel"], w["gate_gains"][1]), 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(norm(c, w["memory_gain"]) + w["memory_bias"]), c


def min_gru(w, x, h):
    z, new = np.split(x @ w["kernel"] + w["bias"], 2, axis=-1)
    return ((1 - sigmoid(z)) * h + sigmoid(z) * new,)


def min_lstm(w, x, h):
    i, f, new = np.split(x @ w["kernel"] + w["bias"], 3, axis=-1)
    i, f = sigmoid(i), sigmoid(f)
    return (f / (f + i) * h + i / (f + i) * new,)


def slstm(w, x, h, c, n, unused):
    """Without the stabilizer, which must change nothing."""
    i, f, z, o = gates(w, x, h, 4)
    c, n = sigmoid(f) * c + np.exp(i) * np.tanh(z), sigmoid(f) * n + np.exp(i)
    return sigmoid(o) * c / n, c, n, unused


EQUATIONS = {
    cells.PeepholeLSTMCell: peephole,
    cells.ProjectedLSTMCell: projected,
    cells.LayerNormLSTMCell: layer_norm,
    cells.MinGRUCell: min_gru,
    cells.MinLSTMCell: min_lstm,
    cells.SLSTMCell: slstm,
}


def assert_follows(cell, x, tolerance=1e-4):
    weights = {name: w.numpy().astype("float64") for name, w in cell.named_weights().items()}
    state, expected = [np.zeros((len(x), width)) for width in cell.state_size], []
    for now in x.transpose(1, 0, 2):
        state = EQUATIONS[type(cell)](weights, now, *state)
        expected.append(state[0])
    found = numpy(Recurrent(cell, return_sequences=True)(x))
    assert_close(found, [np.stack(expected, axis=1)], tolerance)


def built(cell):
    cell.build((None, 5))
    return cell


@pytest.mark.parametrize("path", ["auto", "portable"])
@pytest.mark.parametrize("kind", EQUATIONS)
def test_equations(kind, path):
    with seqkit.kernels.use_path(path):
        assert_follows(randomize(built(kind(19))), normal(3, 9, 5))


@pytest.mark.parametrize("kind", [cells.SLSTMCell, cells.MinLSTMCell])
def test_gates_far_beyond_the_range_of_float32(kind):
    assert_follows(randomize(built(kind(19))), 60 * normal(3, 9, 5), 1e-3)


@pytest.mark.once
@pytest.mark.parametrize("kind", [cells.MinGRUCell, cells.MinLSTMCell])
def test_minimal_cells_stay_accurate_over_100_000_steps(kind):
    assert_follows(built(kind(8, chrono=50_000)), normal(1, 100_000, 5) + 1, 2e-5)
