"""Ends a `fit` in good order when it is interrupted."""

import signal
from collections.abc import Iterator
from typing import Any

import keras

from seqkit.training import state
from seqkit.training.loop import Loop, Step
from seqkit.training.signals import HeldSignals


class Interruptible(keras.callbacks.Callback):
    """On Ctrl-C, ends the step, puts back the best weights, and then raises `KeyboardInterrupt`.

    It acts after all other callbacks, wherever it is in their list.

    Attributes:
        history: Each finished epoch's logs, in the fit that chose the best weights.
        has_trained: Whether any step was taken.
    """

    _signals: tuple[int, ...] = (signal.SIGINT,)

    def __init__(self) -> None:
        super().__init__()
        self.has_trained = False
        self._history: Any = keras.callbacks.History()
        self._keepers: list[Any] = []
        self._loop: Any = None

    @property
    def history(self) -> dict[str, list[float]]:
        return self._history.history

    def on_train_begin(self, logs: Any = None) -> None:
        self.close()
        loop = Loop()
        if loop.postpone(self):
            return
        self._loop, self._held = loop, HeldSignals(loop, self._signals)
        keepers = [each for each in loop.callbacks if hasattr(each, "best_weights")]
        if keepers or not self._keepers:
            self._keepers, self._history = keepers, self.model.history
        loop.intercept(self._epoch)

    def on_train_end(self, logs: Any = None) -> None:
        self.close()
        if error := self._held.pending:
            raise error

    def restore_best(self) -> bool:
        """Gives the model the weights that early stopping holds. False if it has none yet."""
        keepers = [keeper for keeper in self._keepers if keeper.best_weights]
        for keeper in keepers:
            getattr(keeper, "set_weights", keeper.model.set_weights)(keeper.best_weights)
        return bool(keepers)

    def close(self) -> None:
        """Lets go of the signals and the data. A fit that ends or is interrupted does that."""
        loop, self._loop = self._loop, None
        if loop:
            self._held.release()
            loop.intercept(None)

    def _epoch(self) -> Iterator[Step]:
        for step in self._steps():
            self._between(step[0])
            yield step
            self.has_trained = True

    def _steps(self) -> Iterator[Step]:
        return self._loop.epoch()

    def _between(self, step: int) -> None:
        if error := self._held.pending:
            self._before_stop(step)
            self._loop.settle()
            self.restore_best()
            self.close()
            raise error

    def _before_stop(self, step: int) -> None:
        """The last moment at which the variables are those that training would go on from."""


class Spare(keras.callbacks.Callback):
    """Copies those of a model's variables that a `fit` does not train.

    JAX takes over the memory of a call's variables, so an interrupt within one leaves them empty.
    """

    def __init__(self, whole: keras.Model) -> None:
        super().__init__()
        self._whole = whole
        self._values: dict[int, Any] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        if keras.backend.backend() == "jax":
            trained = set(map(id, self.model.trainable_variables))
            others = [v for v in self._whole.variables if id(v) not in trained]
            self._values = dict(zip(map(id, others), state.read(others), strict=True))

    def mend(self) -> bool:
        """Fills the emptied variables that it can. True if that leaves none."""
        on_jax = self._whole.variables if keras.backend.backend() == "jax" else []
        lost = [v for v in on_jax if v._value is None or v._value.is_deleted()]
        known = [v for v in lost if id(v) in self._values]
        state.write(known, [self._values[id(v)] for v in known])
        return len(known) == len(lost)
