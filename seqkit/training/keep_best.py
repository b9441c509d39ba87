"""Early stopping on a running average of the weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from seqkit.errors import SeqkitError
from seqkit.training.state import read, write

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

    checkpointed = ("best_loss", "best_weights", "_last_gain", "_average", "_samples")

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
        self.best_weights: list[np.ndarray] = []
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
            weights = read(self.model.trainable_weights)
            old = self._average or weights
            self._average = [a + rate * (w - a) for a, w in zip(old, weights, strict=True)]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        trained = self.model.trainable_weights
        current = read(trained)
        write(trained, self._average or current)
        scores = self.validate()
        logs.update({f"val_{name}": value for name, value in scores.items()})
        if scores["loss"] < self.best_loss:
            if scores["loss"] < self.best_loss - _LEAST_GAIN:
                self._last_gain = epoch
            self.best_loss = scores["loss"]
            self.best_weights = read(self.model.weights + self.fitted)
        warm = (epoch + 1) * self.params["steps"] >= self.least_steps
        if (warm and epoch - self._last_gain >= self.patience) or not math.isfinite(scores["loss"]):
            self.model.stop_training = True
        write(trained, current)

    def on_train_end(self, logs: Any = None) -> None:
        if not self.best_weights:
            raise SeqkitError("Training diverged: the loss is not finite. Lower learning_rate.")
        self.set_weights(self.best_weights)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Sets the model's weights and then the `fitted` ones, as in `best_weights`."""
        write(self.model.weights + self.fitted, weights)
