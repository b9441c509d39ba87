"""A clipping callback among models, other callbacks and other fits."""

import warnings

import keras
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal
from support.dictated import Dictated, dictated, fit, flat, lengths, output, updates, with_norms

from seqkit.callbacks import ClipByNorm, ClipByValue
from seqkit.errors import InputError
from seqkit.layers import GRU

BACKEND = keras.backend.backend()
LONG = with_norms(100, 100)


@pytest.fixture(scope="module")
def model():
    model = dictated()
    fit(model, LONG)  # Traced before it meets a callback.
    return model


@pytest.fixture(scope="module")
def clip():
    return ClipByNorm(1.0, patience=3)


def failing(hook, error):
    def fail(*_, **__):
        raise error

    return keras.callbacks.LambdaCallback(**{hook: fail})


def test_clipping_ends_with_its_fit(model, clip):
    assert_allclose(lengths(updates(model, LONG, clip)), 1, rtol=1e-5)
    assert_allclose(updates(model, LONG), LONG)
    assert list(model.history.history) == ["loss"]


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end"])
def test_an_interrupted_fit_leaves_nothing_behind(model, clip, hook):
    for following, length in ([], 100), ([clip], 1):
        with pytest.raises(KeyboardInterrupt):
            fit(model, LONG, clip, failing(hook, KeyboardInterrupt))
        assert_allclose(lengths(updates(model, LONG, *following)), length, rtol=1e-5)


def test_another_callback_replaces_one_whose_fit_failed(model, clip):
    with pytest.raises(ZeroDivisionError):
        fit(model, LONG, clip, failing("on_epoch_end", ZeroDivisionError))
    assert_allclose(lengths(updates(model, LONG, ClipByNorm(7.0))), 7, rtol=1e-5)


def test_two_at_once_are_refused(model, clip):
    with pytest.raises(InputError, match="got ClipByNorm and ClipByValue"):
        fit(model, LONG, clip, ClipByValue(1.0))
    assert_allclose(updates(model, LONG), LONG)


def test_evaluation_and_prediction_are_left_alone(model, clip):
    history = fit(model, LONG, clip, validation_data=(LONG, np.zeros(2)), validation_batch_size=2)
    assert [name for name in history if name.startswith("val_")] == ["val_loss"]
    expected = LONG @ flat(model.weights)
    scores = model.evaluate(LONG, np.zeros(2), verbose=0, callbacks=[clip], return_dict=True)
    assert scores == pytest.approx({"loss": expected.mean()}, rel=1e-4)
    assert_allclose(model.predict(LONG, verbose=0, callbacks=[clip])[:, 0], expected, rtol=1e-4)


def test_only_an_unbroken_run_of_bad_steps_stops_training(model, clip):
    nan = np.nan
    with pytest.warns(RuntimeWarning, match="not finite in 3 steps in a row"):
        seen = updates(model, with_norms(nan, nan, 1, nan, nan, nan, 1, 1), clip)
    assert_allclose(lengths(seen), [0, 0, 1, 0, 0, 0], rtol=1e-5)
    assert "3 steps" in clip.stopped
    with pytest.warns(RuntimeWarning):
        history = fit(model, with_norms(nan, nan), clip, epochs=5)
    assert history["skipped_steps"] == [2, 1]
    assert np.isnan(history["gradient_norm"]).all()
    assert len(fit(model, LONG, clip, epochs=2)["loss"]) == 2
    assert clip.stopped is None


def test_checkpoints_and_backups_hold_the_whole_optimizer():
    model, clip = dictated(keras.optimizers.SGD(1.0, momentum=0.5)), ClipByNorm(1.0)
    backup = keras.callbacks.BackupAndRestore("backup")
    checkpoint = keras.callbacks.ModelCheckpoint("model.keras", save_freq=2)
    with pytest.raises(KeyboardInterrupt):
        fit(model, LONG, clip, backup, checkpoint, failing("on_epoch_end", KeyboardInterrupt))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Skipping variable loading")
        loaded = keras.saving.load_model("model.keras")
    variables = model.weights + model.optimizer.variables
    assert_array_equal(flat(loaded.weights + loaded.optimizer.variables), flat(variables))
    for variable in variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))
    fit(model, LONG, clip, keras.callbacks.BackupAndRestore("backup"), epochs=2)
    expected = np.array([1.875, 1.75, 1.5, 1]) @ np.tile(LONG / 100, (2, 1))
    assert_allclose(-flat(model.weights), expected, atol=1e-5)


class Stateful(keras.Model):
    """Subclassed, so that on TensorFlow nothing is built before the first step."""

    def __init__(self):
        super().__init__()
        self.recurrent = GRU(3, stateful=True)
        self.normalize = keras.layers.BatchNormalization(momentum=0.5)

    def call(self, x, training=False):
        return self.normalize(self.recurrent(x), training=training)


def test_an_infinite_gradient_leaves_weights_optimizer_and_carried_state_clean():
    model, clip = Stateful(), ClipByNorm(1.0)
    model.compile("adam", "mse")
    x, y = np.random.default_rng(0).standard_normal((2, 2, 3, 3), np.float32)

    def step(x, y):
        model.fit(x, y[:, 0], 2, verbose=0, shuffle=False, callbacks=[clip])
        return flat(model.weights + model.optimizer.variables), model.recurrent.states[
            0
        ].numpy().copy()

    weights, first = step(x, y)
    assert model.normalize.moving_mean.numpy().all()
    after, second = step(x, y * np.inf)
    assert_array_equal(after, weights)
    assert (second != first).all()
    x[0, 1] = np.nan
    after, third = step(x, y)
    assert_array_equal(after, weights)
    assert_array_equal(third[0], second[0])
    assert np.isfinite(third).all()
    assert (third[1] != second[1]).all()


class OwnStep(keras.Model):
    """Takes its data as the gradient, and reports the last batch's largest entry."""

    def __init__(self, own_optimizer):
        super().__init__()
        self.dictated = Dictated()
        self(LONG)
        self.compile(keras.optimizers.SGD(1.0), output)
        if own_optimizer:
            self.extra = [keras.optimizers.SGD(2.0)]

    def call(self, x):
        return self.dictated(x)

    def train_step(self, *arguments):
        x = arguments[-1][0][0]
        gradients = [ops.reshape(x[:6], (3, 2)), x[6:8], ops.reshape(x[8:], (4, 2))]
        if BACKEND == "jax":
            weights, others, slots, metrics = arguments[0]
            weights, slots = self.optimizer.stateless_apply(slots, gradients, weights)
            return {"peak": ops.max(x)}, (weights, others, slots, metrics)
        for optimizer in self.optimizer, *getattr(self, "extra", ()):
            optimizer.apply_gradients(zip(gradients, self.weights, strict=True))
        return {"peak": ops.max(x)}


def test_a_custom_train_step_is_clipped_in_each_of_its_optimizers():
    # JAX's trainer carries the variables of one optimizer only.
    model = OwnStep(own_optimizer=BACKEND != "jax")
    seen = updates(model, LONG, ClipByNorm(1.0))
    assert_allclose(seen, LONG / 100 * (1 if BACKEND == "jax" else 3), rtol=1e-5)
    assert model.history.history["peak"] == [LONG[-1].max()]


def test_a_train_step_that_bypasses_the_optimizer_is_refused():
    class Bypass(OwnStep):
        def train_step(self, *arguments):
            return ({}, arguments[0]) if BACKEND == "jax" else {}

    with pytest.raises(InputError, match="cannot be clipped"):
        fit(Bypass(own_optimizer=False), LONG, ClipByNorm(1.0))
