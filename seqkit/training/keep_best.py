"""Early stopping on a running average of the weights."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from seqkit.errors import SeqkitError

_SAMPLES_PER_EPOCH = 8


class KeepBest(keras.callbacks.Callback):
    """Validates after each epoch, stops when the loss stalls and restores the best weights.

    What is validated and kept is a moving average of the weights, which is less noisy than the
    last step's. Training itself goes on from the unaveraged ones.

    Args:
        validate: Scores the model as it stands. The result must hold "loss", and joins the
            epoch's logs with the prefix "val_", so put this callback before those that read them.
        patience: Epochs in a row without a lower loss after which to stop.
        averaging: Roughly how many epochs the average spans; 0 turns it off.
    """

    def __init__(
        self, validate: Callable[[], dict[str, float]], patience: int, averaging: float = 0.0
    ) -> None:
        super().__init__()
        self.validate, self.patience, self.averaging = validate, patience, averaging

    def on_train_begin(self, logs: Any = None) -> None:
        self.best_loss, self.best_epoch = math.inf, -1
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
            weights = self._read()
            old = self._average or weights
            self._average = [a + rate * (w - a) for a, w in zip(old, weights, strict=True)]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        current = self._read()
        candidate = self._average or current
        self._write(candidate)
        scores = self.validate()
        self._write(current)
        logs.update({f"val_{name}": value for name, value in scores.items()})
        if scores["loss"] < self.best_loss:
            self.best_loss, self.best_epoch, self._best = scores["loss"], epoch, candidate
        elif epoch - self.best_epoch >= self.patience or not math.isfinite(scores["loss"]):
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if not self._best:
            raise SeqkitError("Training diverged: the loss is not finite. Lower learning_rate.")
        self._write(self._best)

    def _read(self) -> list[np.ndarray]:
        return [np.array(weight.numpy()) for weight in self.model.trainable_weights]

    def _write(self, values: list[np.ndarray]) -> None:
        for weight, value in zip(self.model.trainable_weights, values, strict=True):
            weight.assign(value)
