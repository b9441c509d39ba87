"""A plain Keras fit that goes on from a checkpoint ends as an unbroken one does, bit for bit."""

import itertools
import random
import shutil
import signal
from unittest.mock import MagicMock

import keras
import numpy as np
import pytest
from support.stopping import After, Crash, crash, ctrl_c

from seqkit.callbacks import AutoClip, Checkpoint, MLflow
from seqkit.errors import InputError
from seqkit.layers import GRU
from seqkit.training import TruncatedBPTT

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
Y = X.sum(axis=1, keepdims=True)
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def assert_resumes(fit, steps):
    """Keeps the checkpoint that `fit` had after some steps, and resumes from it with new seeds."""
    copying = After(steps + 1, lambda: shutil.copytree("unbroken", "broken"))
    expected = fit([Checkpoint("unbroken", seconds=0), copying])
    weights = [weight.copy() for weight in expected.model.get_weights()]
    random.seed(1)
    np.random.seed(1)
    found = fit([Checkpoint("broken", resume=True), counter := After()])
    assert counter.seen == copying.seen - steps
    assert found.history == expected.history
    np.testing.assert_equal(found.model.get_weights(), weights)
    return found


def linear(**options):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse", **options)
    return model


def test_the_optimizer_dropout_metrics_and_other_callbacks_go_on():
    def fit(callbacks):
        # Without an Input, TensorFlow has no variables until the first step.
        model = keras.Sequential([keras.layers.Dropout(0.3), keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"])
        watch = {"monitor": "loss", "min_delta": 1e9}  # Only the first epoch counts as a gain.
        callbacks += [
            AutoClip(50, window=8),
            keras.callbacks.ReduceLROnPlateau(**watch, patience=2, factor=0.5),
            keras.callbacks.EarlyStopping(**watch, patience=4),
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.9 * rate),
        ]
        shuffle = not (ON_TENSORFLOW and keras.__version__ < "3.16")
        return model.fit(X, Y, 4, epochs=9, verbose=0, shuffle=shuffle, callbacks=callbacks)

    history = assert_resumes(fit, steps=10)
    assert len(history.epoch) == 5


def test_truncated_bptt_goes_on_with_its_carried_state_and_its_order():
    x = np.random.default_rng(0).normal(size=(48, 1)).astype(np.float32)
    model = keras.Sequential([keras.Input((None, 1)), GRU(1, return_sequences=True)])
    trainer = TruncatedBPTT(model, window=4)
    trainer.compile("sgd", "mse")

    def fit(callbacks, x=x):
        return trainer.fit(x, np.roll(x, 1), 2, epochs=3, verbose=0, callbacks=callbacks)

    assert_resumes(fit, steps=8)
    with pytest.raises(InputError, match="the batches changed"):
        fit([Checkpoint("broken", resume=True)], x + 1)


class Shuffled(keras.utils.PyDataset):
    """Draws from NumPy's global generator, for the order and for each batch."""

    num_batches = 4

    def on_epoch_begin(self):
        self.order = np.random.permutation(16).reshape(4, 4)

    def __getitem__(self, index):
        rows = getattr(self, "order", np.zeros((4, 4), int))[index]
        return X[rows] + np.float32(np.random.normal()), Y[rows]


def endless():
    return ((X[i % 13 :][:4], Y[i % 13 :][:4]) for i in itertools.count())


def native():
    """The backend's own kind of shuffled data set."""
    if ON_TENSORFLOW:
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(16, seed=0).batch(4)
    if keras.backend.backend() == "torch":
        from torch.utils.data import DataLoader

        return DataLoader(list(zip(X, Y, strict=True)), 4, shuffle=True)
    return Shuffled()


@pytest.mark.parametrize(("source", "steps", "at_once"), [(native, None, 1), (endless, 6, 2)])
def test_other_sources_go_on_where_they_were(source, steps, at_once):
    if keras.backend.backend() == "torch" and keras.__version__.startswith("3.15"):
        at_once = 1  # It takes no more.

    def fit(callbacks):
        options = {"epochs": 3, "steps_per_epoch": steps, "shuffle": False, "verbose": 0}
        return linear(steps_per_execution=at_once).fit(source(), callbacks=callbacks, **options)

    assert_resumes(fit, steps=7 if steps else 10)


@pytest.mark.once
def test_another_run_is_refused():
    def fit(model, y=Y, resume=True, **options):
        model.fit(X, y, verbose=0, callbacks=[Checkpoint("run", resume=resume)], **options)

    fit(linear())
    slower = linear()
    slower.optimizer.learning_rate = 0.5
    wider = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    wider.compile(keras.optimizers.SGD(0.1), "mse")
    for model, arguments, message in [
        (linear(), {"resume": False}, "checkpoints of an earlier run"),
        (linear(), {"y": -Y}, "the batches changed"),
        (linear(), {"epochs": 2}, "epochs was 1 and is 2"),
        (slower, {"batch_size": 20, "shuffle": False}, "batch_size was 32.*shuffle was True"),
        (slower, {}, "optimizer.learning_rate was 0.1"),
        (wider, {}, "another network"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(model, **arguments)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.once
def test_the_stopped_mlflow_run_is_closed_and_then_continued(monkeypatch):
    model, run = linear(), MagicMock()
    run.return_value.key = "first"
    monkeypatch.setattr("seqkit.callbacks.mlflow.Run", run)

    def fit(*callbacks):
        model.fit(
            X, Y, 4, verbose=0, callbacks=[MLflow(), Checkpoint("run", resume=True), *callbacks]
        )

    with pytest.raises(KeyboardInterrupt):
        fit(After(2, ctrl_c))
    fit()
    assert [call.kwargs["resume"] for call in run.call_args_list] == [None, "first"]
    assert [call.args for call in run.return_value.close.call_args_list] == [("KILLED",), ()]


@pytest.mark.once
def test_the_next_fit_closes_a_failed_fits_run_but_not_a_running_ones(monkeypatch):
    runs = [MagicMock() for _ in range(3)]
    monkeypatch.setattr("seqkit.callbacks.mlflow.Run", MagicMock(side_effect=runs))

    def fit(meanwhile=list):
        action = keras.callbacks.LambdaCallback(on_train_begin=lambda _: meanwhile())
        linear().fit(X, Y, epochs=0, verbose=0, callbacks=[MLflow(), action])

    with pytest.raises(Crash):
        fit(crash)
    fit(fit)
    closed = [[call.args for call in run.close.call_args_list] for run in runs]
    assert closed == [[("KILLED",)], [()], [()]]


@pytest.mark.once
def test_ctrl_c_restores_the_best_weights_and_a_failed_fit_does_not_swallow_it():
    model = linear()
    best = keras.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True)

    def fit(*callbacks):
        model.fit(X, Y, 4, epochs=3, verbose=0, callbacks=[best, *callbacks])

    with pytest.raises(KeyboardInterrupt):
        fit(Checkpoint("run"), After(6, ctrl_c))
    np.testing.assert_equal(model.get_weights(), best.best_weights)
    with pytest.raises(Crash):
        fit(Checkpoint("run", resume=True), After(1))
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
    fit(counter := After())
    assert counter.seen == 12
