"""Callbacks that end a training early, and a comparison of how two trainings ended."""

import signal

import keras
from numpy.testing import assert_array_equal

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.


class Crash(Exception):
    """Stands for any failure that leaves no time to save."""


def crash():
    raise Crash


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


class After(keras.callbacks.Callback):
    """Counts the steps that it sees, and calls `action` after one of them."""

    def __init__(self, steps=None, action=crash):
        super().__init__()
        self.steps, self.action, self.seen = steps, action, 0

    def on_train_batch_end(self, batch, logs=None):
        self.seen += 1
        if self.seen == self.steps:
            self.action()


def assert_same_weights(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
