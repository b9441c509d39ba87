"""The Keras parts of `SpeechCommands`: its carried state, its loss and its choice of epoch."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from seqkit.layers.explicit_state import ExplicitState, Piece
from seqkit.training.keep_best import KeepBest

_SMOOTHING = 0.01
_SETTLING = 0.8


class Streamed(ExplicitState):
    """For a model with more samples than steps, which Keras cannot trace at an unknown length."""

    def compute_output_spec(self, inputs: Any, reset: Any, state: Any) -> Any:
        return keras.KerasTensor(self.model.output.shape), keras.KerasTensor(state.shape)


def streamed(model: keras.Model, state_width: int) -> keras.Model:
    """Like `with_state`, with "reset" counting steps and "input" counting samples."""
    inputs = {
        "input": keras.Input((None,), name="input"),
        "reset": keras.Input((None,), dtype="bool", name="reset"),
        "state": keras.Input((state_width,), name="state"),
    }
    outputs = dict(zip(("output", "state"), Streamed(model)(*inputs.values()), strict=True))
    return keras.Model(inputs, outputs, name=model.name)


class Lanes(keras.Model):
    """Trains a network on endless streams: each row starts where the last batch's row ended.

    It takes features and `reset`. Outside training, each row starts afresh.
    """

    def __init__(self, network: keras.Model, rows: int, state_width: int) -> None:
        super().__init__(name=network.name)
        self.network = network
        self.state = self.add_weight((rows, state_width), "zeros", "float32", trainable=False)
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Any:
        features, reset = inputs
        if not training:
            return self.network(features)
        # A copy, because on torch the assignment overwrites what the gradient still needs.
        piece = Piece(ops.copy(self.state.value), reset)
        logits, state = piece.run(self.network, features, training=True)
        self.state.assign(piece.cleaned(ops.stop_gradient(state)))
        return logits


class KeepLate(KeepBest):
    """Chooses among the last fifth of the epochs.

    While the rate is high, the best score on a few speakers is mostly luck.
    """

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch <= _SETTLING * self.params["epochs"]:
            self.best_loss = math.inf


def firing_loss(silence: int) -> Callable[[Any, Any], Any]:
    """A max-pooling loss, with a penalty for firing at the wrong time.

    The targets `(batch, steps)` hold a row's class at the steps where it may fire, and `silence`
    elsewhere. Silence has an evidence of 0, so a word fires where its own is positive.
    """

    def loss(targets: Any, logits: Any) -> Any:
        classes, targets = logits.shape[-1], ops.cast(targets, "int32")
        evidence = logits - logits[:, :, silence : silence + 1]
        quiet = ops.equal(targets, silence)
        label = ops.max(ops.where(quiet, -1, targets), axis=1)
        label = ops.one_hot(ops.where(label < 0, silence, label), classes)
        naming = keras.losses.categorical_crossentropy(
            label, ops.max(evidence, axis=1), from_logits=True, label_smoothing=_SMOOTHING
        )
        words = ops.not_equal(ops.arange(classes), silence)
        stray = ops.where(ops.logical_and(quiet[:, :, None], words), evidence, -1e4)
        return naming + ops.softplus(ops.max(stray, axis=(1, 2)))

    return loss
