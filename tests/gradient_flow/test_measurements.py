"""What GradientFlow measures, against closed forms and NumPy in float64."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from keras import ops
from scipy.special import expit
from support.batches import awkward_mask, normal, randomize
from support.cells import Nested

from seqkit.callbacks import GradientFlow
from seqkit.callbacks.gradient_flow.probe import directions
from seqkit.cells import Cell
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, SimpleRNN

STEPS = 112


@pytest.fixture(scope="module")
def linear():
    """Measures h = x + factor * h Q, for an orthogonal Q. The norm is then factor ** distance."""
    x, mask, reset = keras.Input((None, 3)), *(keras.Input((None,), dtype="bool") for _ in "mr")
    layer = SimpleRNN(3, None, use_bias=False, name="linear")
    model = keras.Model([x, mask, reset], layer(x, mask=mask, reset=reset))
    rotation = np.linalg.qr(normal(3, 3).astype(float))[0]
    flow, real = GradientFlow(), np.ones((4, STEPS), bool)

    def measure(factor, value=0.0, mask=real, reset=~real):
        layer.set_weights([np.eye(3), factor * rotation])
        inputs = np.where(mask[:, :, None], value, np.full(3, np.nan)).astype("float32")
        flow.sample = [inputs, mask, reset]
        return flow.measure(model)

    return measure


@pytest.mark.parametrize(
    ("factor", "verdict", "horizon", "words"),
    [
        (1e-3 / 2, "vanishes", 0, "about 0 steps back"),  # To 1e-366, beyond float64.
        (0.8, "vanishes", 30, "vanish, to 0.00099 of their size 31 steps back"),
        (1.0, "holds", STEPS - 1, "at least 111 steps back"),
        (1e25, "explodes", STEPS - 1, "explode in 4 of 4 rows, to 1e+2775 times"),
    ],
)
def test_a_linear_cell_follows_its_closed_form(linear, factor, verdict, horizon, words):
    report = linear(factor)
    layer = report.layers["linear"]
    expected = np.arange(STEPS) * np.log10(factor)
    for found in (layer.log10_norm, layer.log10_lowest, layer.log10_highest):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
    assert (layer.verdict, report.horizon, layer.gates) == (verdict, horizon, {})
    assert layer.singular_value == pytest.approx(factor, rel=1e-5)
    assert words in str(report)


def test_a_state_that_overflows_is_followed_from_its_last_finite_step(linear):
    report = linear(1e4, value=1.0)
    layer = report.layers["linear"]
    np.testing.assert_allclose(layer.log10_norm, 4 * np.arange(10), atol=1e-4)
    assert (layer.verdict, layer.overflowed) == ("explodes", 4)
    assert "state is not finite in 4 of 4 rows" in str(report)


@pytest.mark.once
@pytest.mark.parametrize(("factor", "verdict"), [(np.nan, "explodes"), (0.0, "vanishes")])
def test_broken_weights_are_reported_and_drawn(linear, factor, verdict, tmp_path):
    report = linear(factor)
    assert (report.layers["linear"].verdict, report.horizon) == (verdict, 0)
    assert report.layers["linear"].singular_value == pytest.approx(factor, nan_ok=True)
    report.plot().savefig(tmp_path / "flow.png", dpi=20)


@pytest.mark.once
@given(arrays(bool, (4, STEPS)).filter(np.any), arrays(bool, (4, STEPS)))
def test_distance_counts_real_steps_back_to_the_latest_reset(linear, mask, reset):
    lengths = []
    for row, restarts in zip(mask, reset, strict=True):
        running = length = 0
        for real, restart in zip(row, restarts, strict=True):
            running = running * (not restart) + real
            length = running if real else length
        lengths.append(length)
    layer = linear(0.5, 1.0, mask, reset).layers["linear"]
    distances = np.arange(max(lengths))
    assert layer.rows.tolist() == [sum(n > d for n in lengths) for d in distances]
    np.testing.assert_allclose(layer.log10_norm, distances * np.log10(0.5), atol=1e-4)


def lstm(weights, x, state):
    (kernel, recurrent, bias), (h, c) = weights, np.split(state, 2)
    i, f, g, o = np.split(x @ kernel + h @ recurrent + bias, 4)
    gates = {"input": expit(i), "forget": expit(f), "output": expit(o)}
    c = gates["forget"] * c + gates["input"] * np.tanh(g)
    return np.r_[gates["output"] * np.tanh(c), c], gates


def zoned_gru(weights, x, h):
    kernel, recurrent, bias = weights
    given, recalled = np.split(x @ kernel + bias[0], 3), np.split(h @ recurrent + bias[1], 3)
    z, r = expit(given[0] + recalled[0]), expit(given[1] + recalled[1])
    new = z * h + (1 - z) * np.tanh(given[2] + r * recalled[2])
    return 0.2 * h + 0.8 * new, {"update": z, "reset": r}


def normalized_elman(weights, x, h):
    kernel, recurrent, bias, gain, shift = weights
    z = x @ kernel + h @ recurrent + bias
    return np.tanh((z - z.mean()) / np.sqrt(z.var() + 1e-3) * gain + shift), {}


def assert_matches(found, layer, step, sequences):
    """Compares with central differences, and returns the layer's outputs."""
    weights = [weight.astype(float) for weight in layer.get_weights()]
    units, width = layer.cell.units, sum(layer.cell.state_size)

    def run(sequence, state):
        steps = []
        for x in sequence:
            steps.append(step(weights, x, state))
            state = steps[-1][0]
        return steps

    runs = [run(sequence, np.zeros(width)) for sequence in sequences]
    norms = [[] for _ in range(max(map(len, sequences)) - 1)]
    for sequence, steps, aim in zip(sequences, runs, directions(len(runs), units), strict=True):
        for at, (state, _) in enumerate(steps[:-1]):
            ends = [
                [run(sequence[at + 1 :], state + sign * nudge)[-1][0][:units] for sign in (1, -1)]
                for nudge in 1e-6 * np.eye(width)
            ]
            gradient = [(up - down) @ aim / 2e-6 for up, down in ends]
            norms[len(steps) - 2 - at].append(np.linalg.norm(gradient))
    for name, share in (("log10_lowest", 0), ("log10_norm", 0.5), ("log10_highest", 1)):
        expected = np.log10([1, *(np.quantile(n, share, method="higher") for n in norms)])
        np.testing.assert_allclose(getattr(found, name), expected, atol=1e-3, err_msg=name)

    gates = [opened for steps in runs for _, opened in steps]
    assert list(found.gates) == list(gates[0])
    for name, gate in found.gates.items():
        values = np.array([opened[name] for opened in gates])
        expected = values.mean(), (values < 0.1).mean(), (values > 0.9).mean()
        assert gate == pytest.approx(expected, abs=1e-5)
    blocks = np.split(weights[1], weights[1].shape[1] // units, axis=1)
    largest = [np.linalg.svd(matrix, compute_uv=False)[0] for matrix in (weights[1], *blocks)]
    assert [found.singular_value, *found.block_singular_values.values()] == pytest.approx(largest)
    return [np.reshape([state[:units] for state, _ in steps], (-1, units)) for steps in runs]


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(9, 3, mask_zero=True)
        self.both = Bidirectional(LSTM(3, dropout=0.5, return_sequences=True, name="words"))
        self.inner = keras.Sequential([GRU(4, zoneout=0.2, name="top")])

    def call(self, inputs):
        return self.inner(self.both(self.embedding(inputs["tokens"])))


def test_every_layer_of_a_nested_model_over_padded_tokens_matches_numpy():
    tokens = np.random.default_rng(0).integers(1, 9, (5, 7)) * awkward_mask()
    model = Tagger()
    model({"tokens": tokens})
    randomize(model)
    table = 3 * normal(9, 3)  # Large, so that some gates saturate.
    model.embedding.set_weights([table])
    layers = GradientFlow({"tokens": tokens}).measure(model).layers
    assert list(layers) == ["forward_words", "backward_words", "top"]
    assert layers["top"].rows.tolist() == [4, 4, 3, 2, 2, 1, 1]
    assert all(gate.closed and gate.open for gate in layers["forward_words"].gates.values())

    rows = [table[row[row > 0]].astype(float) for row in tokens]
    ahead = assert_matches(layers["forward_words"], model.both.forward_layer, lstm, rows)
    backwards = [row[::-1] for row in rows]
    behind = assert_matches(layers["backward_words"], model.both.backward_layer, lstm, backwards)
    joined = [np.hstack([a, b[::-1]]) for a, b in zip(ahead, behind, strict=True)]
    assert_matches(layers["top"], model.inner.layers[0], zoned_gru, joined)


def test_a_layer_inside_the_step_is_read_as_it_stands():
    x, layer = normal(2, 4, 3), Recurrent(Nested(4), name="nested")
    model, flow = keras.Sequential([keras.Input((4, 3)), layer]), GradientFlow(x)
    for seed in (0, 1):
        randomize(layer, seed)
        assert_matches(flow.measure(model).layers["nested"], layer, normalized_elman, x)


class Untraceable(Cell):
    """Its output is not its state."""

    def step(self, inputs, state):
        h = 0.5 * state[0] + inputs
        return 3 * h + 0 * keras.activations.mish(ops.stop_gradient(h)), [h]


def test_a_shared_cell_that_cannot_be_traced_in_half_precision():
    layer = Recurrent(Untraceable(2, dtype="mixed_float16"), name="shared")
    inputs = [keras.Input((None, 2)) for _ in "ab"]
    model = keras.Model(inputs, [layer(part) for part in inputs])
    found = GradientFlow([normal(2, 30, 2), normal(1, 2, 2)]).measure(model).layers["shared"]
    assert found.rows.tolist() == [3, 3, *[2] * 28]
    np.testing.assert_allclose(10**found.log10_norm, [1, *3 * 0.5 ** np.arange(1, 30)], rtol=0.02)
    assert (found.singular_value, found.gates) == (None, {})
