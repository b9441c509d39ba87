"""The shape of the learning rate over one `fit`."""

from typing import Any

import keras

_WARM_UP, _DECAY = 0.01, 0.7
# On JAX each change costs as much as a small model's step.
_CHANGES = 1000


class WarmThenDecay(keras.callbacks.Callback):
    """Raises the rate over the first 1% of the steps, and lowers it to 0 over the last 70%.

    It scales the rate that it finds, so other callbacks may change that too. An optimizer with a
    schedule of its own is left alone.
    """

    checkpointed = ("_step", "_share")

    def on_train_begin(self, logs: Any = None) -> None:
        self._total = self.params["epochs"] * self.params["steps"]
        self._step, self._share = 0, 1.0
        self._is_constant = isinstance(self.model.optimizer.learning_rate, keras.Variable)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        every = -(-self._total // _CHANGES)
        if self._is_constant and self._step % every == 0:
            rising = (self._step + every) / (_WARM_UP * self._total)
            share = min(1.0, rising, (1 - self._step / self._total) / _DECAY)
            optimizer = self.model.optimizer
            optimizer.learning_rate = float(optimizer.learning_rate.numpy()) * share / self._share
            self._share = share
        self._step += 1
