"""Early stopping on a running average of the weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from seqkit.errors import SeqkitError

_SAMPLES_PER_EPOCH = 8
_LEAST_GAIN = 1e-3


class KeepBest(keras.callbacks.Callback):
    """Validates after each epoch, stops when the loss stalls and restores the best weights.

    What is validated and kept is a moving average of the weights, which is less noisy than the
    last step's. Training itself goes on from the unaveraged ones.

    Args:
        validate: Scores the model as it stands. The result must hold "loss", and joins the
            epoch's logs with the prefix "val_", so put this callback before those that read them.
        patience: Epochs in a row without a clearly lower loss after which to stop.
        averaging: Roughly how many epochs the average spans; 0 turns it off.
        fitted: Variables that `validate` sets. They are restored with the best weights.
        least_steps: Steps before which a stall is not a reason to stop.
    """

    def __init__(
        self,
        validate: Callable[[], dict[str, float]],
        patience: int,
        averaging: float = 0.0,
        fitted: Sequence[keras.Variable] = (),
        least_steps: int = 0,
    ) -> None:
        super().__init__()
        self.validate, self.patience, self.averaging = validate, patience, averaging
        self.fitted, self.least_steps = list(fitted), least_steps

    def on_train_begin(self, logs: Any = None) -> None:
        self.best_loss, self._last_gain = math.inf, -1
        self._best: list[np.ndarray] = []
        self._average: list[np.ndarray] = []
        self._samples = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = self.params["steps"]
        # Reading the weights at every step would cost as much as the step.
        due = (batch + 1) * _SAMPLES_PER_EPOCH // steps > batch * _SAMPLES_PER_EPOCH // steps
        if self.averaging and due:
            self._samples += 1
            span = self.averaging * min(steps, _SAMPLES_PER_EPOCH)
            # Early on, a long average would mostly remember the untrained weights.
            rate = min(1.0, max(1 / span, 2 / (self._samples + 1)))
            weights = _read(self.model.trainable_weights)
            old = self._average or weights
            self._average = [a + rate * (w - a) for a, w in zip(old, weights, strict=True)]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        trained = self.model.trainable_weights
        current = _read(trained)
        _write(trained, self._average or current)
        scores = self.validate()
        logs.update({f"val_{name}": value for name, value in scores.items()})
        if scores["loss"] < self.best_loss:
            if scores["loss"] < self.best_loss - _LEAST_GAIN:
                self._last_gain = epoch
            self.best_loss, self._best = scores["loss"], _read(self.model.weights + self.fitted)
        warm = (epoch + 1) * self.params["steps"] >= self.least_steps
        if (warm and epoch - self._last_gain >= self.patience) or not math.isfinite(scores["loss"]):
            self.model.stop_training = True
        _write(trained, current)

    def on_train_end(self, logs: Any = None) -> None:
        if not self._best:
            raise SeqkitError("Training diverged: the loss is not finite. Lower learning_rate.")
        _write(self.model.weights + self.fitted, self._best)


def _read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy().copy() for variable in variables]


def _write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    # A copy, since a backend may share an array's memory and then update it in place.
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value.copy())
