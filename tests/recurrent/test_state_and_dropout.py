import keras
import numpy as np
import pytest
from keras import ops
from support import cells
from support.batches import normal, randomize
from support.gradients import assert_close, numpy, results_and_gradients

import seqkit
from seqkit.errors import InputError
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, SimpleRNN


def stateful_model(**options):
    layer = LSTM(4, return_sequences=True, **options)
    return randomize(keras.Sequential([keras.Input(batch_shape=(2, None, 3)), layer]))


def test_stateful_carries_through_predict_and_fit_until_reset(path):
    model, x = stateful_model(stateful=True), normal(2, 6, 3)
    whole = stateful_model().predict(x, verbose=0)
    windows = np.concatenate([x[:, :2], x[:, 2:4]])

    found = model.predict(windows, batch_size=2, verbose=0)
    assert_close([found[:2], found[2:]], [whole[:, :2], whole[:, 2:4]])
    assert_close([model.predict(x[:, 4:], verbose=0)], [whole[:, 4:]])

    model.layers[0].reset_state()
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(windows, windows[..., :1], batch_size=2, shuffle=False, verbose=0)
    assert_close([model.predict(x[:, 4:], verbose=0)], [whole[:, 4:]])
    assert len(model.get_weights()) == 3


def test_stateful_refuses_another_batch_size():
    layer = Bidirectional(GRU(2, stateful=True))
    layer(normal(2, 3, 1))
    assert len(layer.states) == 2
    with pytest.raises(InputError, match="every batch must have one size"):
        layer(normal(3, 3, 1))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_carries_a_state_of_one_dtype(policy, path):
    inputs = [keras.Input(shape) for shape in ((None, 3), (4,), (4,))]
    full, half = (LSTM(4, return_state=True, dtype=dtype) for dtype in ("float32", policy))
    model = keras.Model(inputs, half(inputs[0], initial_state=inputs[1:]))
    x, state = normal(2, 9, 3), [np.zeros((2, 4), "float32")] * 2
    full.build(x.shape)
    half.set_weights(randomize(full).get_weights())
    for window in np.split(x, 3, axis=1):
        output, *state = model([ops.convert_to_tensor(t) for t in (window, *state)])
        dtypes = {keras.backend.standardize_dtype(tensor.dtype) for tensor in (output, *state)}
        assert dtypes == {policy.removeprefix("mixed_")}
    assert_close(numpy([output, *state]), numpy(full(x)), 3e-2)
    assert_close(*(results_and_gradients(layer, layer, [x]) for layer in (half, full)), 5e-2)


def test_float64_stays_on_the_portable_path():
    layer = GRU(2, dtype="float64")
    layer.build((None, None, 1))
    wide = keras.backend.standardize_dtype(ops.zeros(1, "float64").dtype) == "float64"
    assert ("float64" in layer.path().reason) == wide


@pytest.mark.parametrize("reset_after", [True, False])
def test_a_gru_stays_bounded_under_heavy_dropout(reset_after, path):
    options = {"dropout": 0.5, "recurrent_dropout": 0.5, "reset_after": reset_after}
    layer, x = GRU(8, return_sequences=True, **options), 3 * normal(2, 1000, 3)
    layer.build(x.shape)
    run = keras.Sequential([layer])
    first, second = numpy([run(x, training=True), run(x[:, :5], training=True)])
    assert np.abs(first).max() <= 1
    assert np.abs(first[:, :5] - second).max() > 1e-3
    assert_close(numpy(run(x[:, :5])), numpy(run(x[:, :5], training=False)), 0)


@pytest.mark.parametrize("kind", ["dropout", "recurrent_dropout"])
def test_a_dropout_mask_has_its_rate_and_is_fixed_within_a_sequence(kind, path):
    # With identity matrices, each step multiplies by the mask and does nothing else.
    layer = SimpleRNN(40, None, use_bias=False, return_sequences=True, seed=1, **{kind: 0.2})
    ones = np.ones((50, 3, 40), "float32")
    layer.build(ones.shape)
    recurrent = kind == "recurrent_dropout"
    layer.set_weights([np.eye(40) * (not recurrent), np.eye(40) * recurrent])
    (outputs,) = numpy(layer(ones, initial_state=ones[:, 0], training=True))
    mask = outputs[:, :1]
    assert set(np.unique(mask)) == {0, 1.25} and (mask == 0).mean() == pytest.approx(0.2, abs=0.03)
    assert (mask[0] != mask[1]).any()
    assert_close([outputs], [mask ** np.array([1, 2, 3] if recurrent else [1] * 3)[:, None]])


@pytest.mark.parametrize("kind", [seqkit.cells.LSTMCell, cells.MinimalGated])
def test_gradients_under_dropout_agree_between_the_paths(kind):
    def measure(path):
        layer = Recurrent(kind(18), True, dropout=0.3, recurrent_dropout=0.3, seed=2)
        layer.build((None, None, 3))
        with seqkit.kernels.use_path(path):
            call = lambda x: layer(x, training=True)  # noqa: E731
            return results_and_gradients(randomize(layer), call, [normal(4, 5, 3)])

    assert_close(measure("auto"), measure("portable"))


def test_recurrent_dropout_needs_a_recurrent_kernel():
    with pytest.raises(InputError, match="Stateless cannot take recurrent_dropout"):
        Recurrent(cells.Stateless(2), recurrent_dropout=0.1).build((None, None, 1))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: LSTM(0), "units must be a positive integer"),
        (lambda: GRU(2, dropout=1.5), "dropout must be at least 0 and less than 1"),
        (lambda: Recurrent(keras.layers.GRUCell(2)), "seqkit.cells.Cell"),
        (lambda: Bidirectional(keras.layers.GRU(2)), "a layer from seqkit.layers"),
        (lambda: Bidirectional(GRU(2), "max"), "merge_mode must be one of"),
        (lambda: Bidirectional(GRU(2), backward_layer=GRU(2)), "must differ in go_backwards"),
        (lambda: LSTM(2)(normal(2, 3, 1), initial_state=normal(2, 2)), "must be 2 tensors, not 1"),
        (lambda: GRU(2)(normal(2, 3, 1), initial_state=normal(1, 2)), r"shape \(2, 2\)"),
        (lambda: GRU(2)(normal(2, 3, 1), mask=np.ones((2, 4))), r"mask must have shape \(2, 3\)"),
        (lambda: GRU(2, stateful=True)(keras.Input((3, 1))), "needs a fixed batch size"),
        (lambda: GRU(2).path(), "before asking for its path"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
