"""`TruncatedBPTT` against backpropagation written out in NumPy, and against unchunked runs."""

import h5py
import keras
import numpy as np
import pytest
from support.cells import Normalized

from seqkit.callbacks import ClipByNorm
from seqkit.errors import InputError
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, SimpleRNN, with_state
from seqkit.training import TruncatedBPTT

RNG = np.random.default_rng(0)
LENGTHS = (1, 7, 8, 23)
X = [RNG.standard_normal((n, 2)).astype("float32") for n in LENGTHS]
Y = [RNG.standard_normal((n, 3)).astype("float32") for n in LENGTHS]
QUIET = {"verbose": 0}
RATE = 0.1


def model_of(*layers, steps=None):
    return keras.Sequential([keras.Input((steps, 2)), *layers])


def trainer_of(model, window, stride=None, rate=RATE, loss="mse", **options):
    trainer = TruncatedBPTT(model, window, stride)
    trainer.compile(keras.optimizers.SGD(rate), loss, **options)
    return trainer


def elman(weights, x, h=0.0):
    states = [np.zeros(3) + h]
    for step in x:
        states.append(np.tanh(step @ weights[0] + states[-1] @ weights[1] + weights[2]))
    return np.array(states)


def updated(weights, pieces):
    """One SGD step on the mean squared error. A piece is (x, first state, {step: target})."""
    gradients, count = [np.zeros(w.shape) for w in weights], sum(len(p[2]) for p in pieces)
    for x, first, targets in pieces:
        h, back = elman(weights, x, first), np.zeros(3)
        for t in reversed(range(len(x))):
            if t in targets:
                back = back + 2 * (h[t + 1] - targets[t]) / (3 * count)
            inner = back * (1 - h[t + 1] ** 2)
            for gradient, left in zip(gradients, (x[t, :, None], h[t, :, None], 1), strict=True):
                gradient += left * inner
            back = weights[1] @ inner
    return [w - RATE * g for w, g in zip(weights, gradients, strict=True)]


def assert_all_close(found, expected):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, atol=2e-5)


@pytest.mark.parametrize("stride", [8, 3])
def test_consecutive_windows_carry_state_and_no_gradient_crosses_an_edge(stride):
    model, x, y = model_of(SimpleRNN(3, return_sequences=True)), X[3], Y[3]
    weights, known = model.get_weights(), {0: 0.0}
    for stop in range(stride, len(x) + stride, stride):
        first = max(0, stop - 8)
        states = elman(weights, x[first:stop], known[first])
        known |= dict(enumerate(states, first))
        scored = {t - first: y[t] for t in range(stop - stride, min(stop, len(x)))}
        weights = updated(weights, [(x[first:stop], known[first], scored)])
    trainer_of(model, 8, stride).fit(x, y, **QUIET)
    assert_all_close(model.get_weights(), weights)


def test_a_window_as_long_as_the_sequences_is_full_bptt():
    model = model_of(SimpleRNN(3, return_sequences=True), steps=100)
    pieces = [(x, 0.0, dict(enumerate(y))) for x, y in zip(X, Y, strict=True)]
    expected = updated(model.get_weights(), pieces)
    trainer_of(model, 23).fit(X, Y, **QUIET)
    assert_all_close(model.get_weights(), expected)


def test_targets_at_the_end_get_a_whole_window_and_one_update_for_each_batch():
    model = model_of(SimpleRNN(3))
    x, y = [*X[1:], X[0], X[0][:0]], RNG.standard_normal((5, 3))
    weights = model.get_weights()
    for rows in ((0, 1, 2), (3, 4)):
        first = {row: elman(weights, x[row][:-4])[-1] for row in rows}
        pieces = [(x[r][-4:], first[r], {min(3, len(x[r]) - 1): y[r]}) for r in rows]
        weights = updated(weights, pieces)
    trainer = trainer_of(model, 4)
    history = trainer.fit(x, y, 3, shuffle=False, validation_data=(x, y), **QUIET).history
    assert_all_close(model.get_weights(), weights)
    expected = np.array([elman(weights, sequence)[-1] for sequence in x])
    assert_all_close([trainer.predict(x, batch_size=3, **QUIET)], [expected])
    assert history["val_loss"] == pytest.approx([np.mean((expected - y) ** 2)], rel=1e-4)


@pytest.fixture(scope="module")
def frozen():
    """Stacked and shared layers, a learned initial state and an output that is not a state."""
    shared = GRU(4, return_sequences=True)
    inputs = keras.Input((None, 2))
    x = Recurrent(Normalized(2), return_sequences=True)(inputs)
    x = LSTM(5, return_sequences=True)(shared(shared(x)))
    model = keras.Model(inputs, keras.layers.Dense(3)(x))
    padded = np.stack([np.pad(x, ((0, 23 - len(x)), (0, 0))) for x in X])
    whole = [row[:n] for row, n in zip(model.predict_on_batch(padded), LENGTHS, strict=True)]
    metrics = {"metrics": [keras.metrics.RootMeanSquaredError()], "weighted_metrics": ["mae"]}
    return trainer_of(model, 8, rate=0.0, **metrics), whole


def test_outputs_equal_an_unchunked_run_and_each_target_counts_once(frozen):
    trainer, whole = frozen
    weights = [RNG.uniform(0, 2, (n, 1)).astype("float32") for n in LENGTHS]
    errors, w = np.concatenate(whole) - np.concatenate(Y), np.concatenate(weights)[:, 0]
    expected = {
        "loss": np.mean(w[:, None] * errors**2),
        "root_mean_squared_error": np.sqrt(np.mean(errors**2)),
        "mae": np.average(np.abs(errors).mean(axis=1), weights=w),
    }
    assert_all_close(trainer.predict(X, batch_size=2, **QUIET), whole)
    scores = trainer.evaluate(X, Y, 2, sample_weight=weights, return_dict=True, **QUIET)
    assert scores == pytest.approx(expected, rel=1e-4)
    history = trainer.fit(X, Y, 2, epochs=2, sample_weight=weights, **QUIET).history
    for name, value in expected.items():
        assert history[name] == pytest.approx([value] * 2, rel=1e-4)


def test_a_stream_is_never_cut_for_prediction_and_may_lie_on_disk(frozen):
    trainer, whole = frozen
    np.save("x.npy", X[3])
    with h5py.File("x.h5", "w") as file:
        for x in (X[3], "x.npy", file.create_dataset("x", data=X[3])):
            assert_all_close([trainer.predict(x, batch_size=2, **QUIET)], whole[3:])


def test_validation_split_holds_out_the_last_sequences(frozen):
    trainer, whole = frozen
    history = trainer.fit(X, Y, 2, validation_split=0.5, **QUIET).history
    errors = [(a - b) ** 2 for a, b in zip(whole, Y, strict=True)]
    expected = [np.concatenate(part).mean() for part in (errors[:2], errors[2:])]
    assert history["loss"] + history["val_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_model_with_explicit_state_reads_a_piece_at_a_time(frozen):
    stepper, outputs = with_state(frozen[0].model), []
    state = np.full((1, stepper.input["state"].shape[1]), 9, "float32")
    for start in range(0, 20, 5):
        reset = np.arange(start, start + 5)[None] == 0
        step = {"input": X[3][None, start : start + 5], "reset": reset, "state": state}
        output, state = map(stepper.predict_on_batch(step).get, ("output", "state"))
        outputs.append(output[0])
    assert_all_close([np.concatenate(outputs)], [frozen[1][3][:20]])


def test_no_sequence_is_dropped_and_validation_has_its_own_state():
    x, y = RNG.standard_normal((10, 12, 2)), RNG.standard_normal((10, 12, 3))
    model = model_of(SimpleRNN(3, return_sequences=True))
    trainer, start, results = trainer_of(model, 4), model.get_weights(), []
    # Epochs that end in mid-sequence, so that training needs its state after each validation.
    for validation in (None, (x[:3] + 1, y[:3])):
        model.set_weights(start)
        options = {"steps_per_epoch": 2, "shuffle": False, "validation_data": validation}
        trainer.fit(x, y, 4, epochs=4, **options, **QUIET)
        results.append([*model.get_weights(), trainer.state])
    assert_all_close(*results)
    for count, lanes in ((1, 4), (3, 4), (10, 4), (10, 40)):
        expected = np.array([elman(model.get_weights(), row)[1:] for row in x[:count]])
        assert_all_close([trainer.predict(x[:count], lanes, **QUIET)], [expected])
    assert_all_close([trainer.state], results[1][-1:])

    trainer.save("trainer.keras")
    loaded = keras.saving.load_model("trainer.keras")
    assert int(loaded.optimizer.iterations) == 16
    assert_all_close([loaded.predict(x, **QUIET)], [expected])


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(3, 8, mask_zero=True)
        self.gru, self.head = GRU(8, return_sequences=True), keras.layers.Dense(3)

    def call(self, inputs):
        return self.head(self.gru(self.embedding(inputs)))


def test_a_subclassed_model_learns_from_across_an_edge_and_its_mask_is_respected():
    keras.utils.set_random_seed(0)
    x = RNG.integers(1, 3, 1500)
    y = np.roll(x, 1)
    x[::50], y[::50], y[1::50] = 0, 0, x[np.arange(0, 1500, 50) - 1]
    trainer = TruncatedBPTT(Tagger(), window=2, stride=1)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"])
    history = trainer.fit(x, y, 16, validation_split=0.1, **QUIET).history
    assert history["val_accuracy"][0] > 0.99  # All but the first step, whose past is cut off.


def test_several_inputs_and_outputs_and_batch_normalization_see_no_padding():
    a, b = keras.Input((None, 2), name="a"), keras.Input((None, 3), name="b")
    normalization = keras.layers.BatchNormalization(momentum=0.0)
    h = normalization(SimpleRNN(3, return_sequences=True, name="rnn")(a))
    model = keras.Model([a, b], {"sum": h + b, "first": h[:, :, 0]})
    states = np.concatenate([elman(model.get_layer("rnn").get_weights(), x)[1:] for x in X])
    trainer = trainer_of(model, 23, rate=0.0, loss={"sum": "mse", "first": "mae"})
    trainer.fit({"a": X, "b": Y}, {"sum": Y, "first": [y[:, 0] for y in Y]}, **QUIET)
    np.testing.assert_allclose(normalization.moving_mean.numpy(), states.mean(axis=0), atol=1e-5)
    expected = (states - states.mean(axis=0)) / np.sqrt(states.var(axis=0) + 1e-3)
    outputs = trainer.predict([X, Y], **QUIET)
    found = [np.concatenate(outputs[name]) for name in ("sum", "first")]
    assert_all_close(found, [expected + np.concatenate(Y), expected[:, 0]])
    y = {"sum": Y, "first": [y[:, 0] for y in Y]}
    scores = trainer.evaluate([X, Y], y, batch_size=1, return_dict=True, **QUIET)
    assert scores["sum_loss"] == pytest.approx(np.mean(expected**2), rel=1e-4)


def test_trailing_padding_does_not_use_up_the_last_window():
    model = model_of(keras.layers.Masking(), SimpleRNN(3))
    weights, y = model.get_weights(), Y[3][:1]
    expected = updated(weights, [(X[1], 0.0, {6: y[0]})])
    trainer_of(model, 8).fit(np.pad(X[1], ((0, 30), (0, 0)))[None], y, **QUIET)
    assert_all_close(model.get_weights(), expected)


def test_a_lane_that_is_not_finite_starts_afresh_under_loss_scaling():
    layer = LSTM(3, return_sequences=True, dtype="mixed_float16")
    trainer = TruncatedBPTT(model_of(layer), 4)
    trainer.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 8.0), "mse")
    x = RNG.standard_normal((2, 12, 2))
    x[0, -1] = np.nan
    trainer.fit(x, np.zeros((2, 12, 3)), shuffle=False, **QUIET)
    assert not trainer.state[0].any() and np.isfinite(trainer.state).all()
    assert trainer.state[1].all() and all(np.isfinite(w).all() for w in layer.get_weights())


def test_a_step_that_is_not_finite_leaves_weights_optimizer_and_state_clean():
    model = model_of(SimpleRNN(3, return_sequences=True))
    x, y = X[3][:12].copy(), Y[3][:12]
    x[5] = np.nan
    weights = model.get_weights()
    for steps in (slice(4), slice(8, 12)):  # The second window is skipped, and forgotten.
        weights = updated(weights, [(x[steps], 0.0, dict(enumerate(y[steps])))])
    trainer = trainer_of(model, 4)
    history = trainer.fit(x, y, callbacks=[ClipByNorm(1e3)], **QUIET).history
    assert history["skipped_steps"] == [1] and int(trainer.optimizer.iterations) == 2
    assert_all_close(model.get_weights(), weights)


def test_padding_brings_no_infinity_into_the_loss_or_a_gradient():
    def relative(y, output):
        return keras.ops.mean(((y - output) / y) ** 2, axis=-1)

    model = model_of(
        keras.layers.Lambda(keras.ops.log),
        keras.layers.Dense(2),
        SimpleRNN(3, return_sequences=True),
        keras.layers.Lambda(lambda h: h / keras.ops.norm(h, axis=-1, keepdims=True)),
    )
    x, y = ([np.abs(array) + 1 for array in arrays] for arrays in (X, Y))
    loss = trainer_of(model, 8, 4, loss=relative).fit(x, y, **QUIET).history["loss"]
    assert np.isfinite(loss) and all(np.isfinite(w).all() for w in model.get_weights())


@pytest.mark.parametrize("kind", ["loss", "metrics"])
def test_a_mean_over_the_whole_window_is_refused(kind):
    def mean(y, output):
        return keras.ops.mean((y - output) ** 2)

    trainer = trainer_of(model_of(SimpleRNN(3, return_sequences=True)), 8, **{kind: [mean]})
    with pytest.raises(Exception, match="must give a value for each target"):
        trainer.evaluate(X, Y, **QUIET)


@pytest.mark.once
@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [keras.layers.Conv1D(2, 2, dilation_rate=8), GRU(2)], "steps meet outside"),
        (lambda: [keras.layers.Conv1D(2, 2, 1, "causal", dilation_rate=99), GRU(2)], "steps meet"),
        (lambda: [Bidirectional(GRU(2, return_sequences=True))], "reads backwards"),
        (lambda: [keras.layers.GRU(2, return_sequences=True)], "seqkit.accelerate"),
        (lambda: [keras.layers.Conv1D(2, 2, padding="causal"), GRU(2)], "steps meet outside"),
        (
            lambda: [GRU(2, return_sequences=True), keras.layers.GlobalAveragePooling1D()],
            "steps meet outside",
        ),
    ],
)
def test_a_model_that_windows_would_change_is_refused(layers, message):
    with pytest.raises(InputError, match=message):
        TruncatedBPTT(model_of(*layers()), 4).predict(np.zeros((200, 2)))


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X, "y": Y[::-1]}, "Sequence 0 has 1 steps, and 23 values"),
        ({"x": [x[:, 0] for x in X], "y": Y}, "lack an axis"),
        ({"x": X}, "needs targets"),
        ({"x": X, "y": Y[1:]}, "must have 4 sequences; got 3"),
        ({"x": X, "y": np.zeros(4)}, "return_sequences=False"),
        ({"x": Y, "y": Y}, r"must be a stream \(steps, 2\)"),
        ({"x": [X[0], Y[0]], "y": Y}, "one shape"),
        ({"x": X[3][:0], "y": Y[3][:0]}, "no steps"),
        ({"x": "missing.npy", "y": Y[3]}, "missing.npy"),
        ({"x": iter(X), "y": Y}, "list of arrays"),
        ({"x": X[:1], "y": Y[:1], "validation_split": 0.5}, "leaves one part empty"),
        ({"x": X, "y": Y, "batch_size": 0}, "batch_size must be a positive integer"),
    ],
)
def test_bad_data_is_refused(frozen, arguments, message):
    with pytest.raises(InputError, match=message):
        frozen[0].fit(**arguments)
