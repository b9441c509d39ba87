"""The Keras `fit` that is running, as far as a callback needs it to stop and continue it.

Keras shows a callback neither the data nor the other callbacks, so they are read from the frame of
`fit`. Its loop is alike on all backends.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

import keras
from keras.src.trainers.data_adapters import array_data_adapter, data_adapter_utils

from seqkit.errors import InputError

#: The index of its first batch, that of its last, and the iterator that it takes them from.
Step = tuple[int, int, Iterator[Any]]


class Loop:
    """The `fit` that has called a callback.

    Attributes:
        first_epoch, epochs: Its arguments `initial_epoch` and `epochs`.
        dataset: Its data, if that is a `PyDataset`.
        arrays: Its training and validation data, if those are arrays.
        batching: How it deals those arrays.
    """

    def __init__(self) -> None:
        local = next(fits(sys._getframe()), None)
        if local is None:
            raise InputError("Checkpoints need Keras's own fit, and not a loop written by hand.")
        self.model, self.list = local["self"], local["callbacks"]
        self._data = local["epoch_iterator"]
        self.first_epoch, self.epochs = local["initial_epoch"], local["epochs"]
        self._adapter, self._steps = self._data.data_adapter, self._data._enumerate_iterator
        self.dataset: Any = getattr(self._adapter, "py_dataset", None)
        self.arrays, self.batching = None, {}
        if isinstance(self._adapter, array_data_adapter.ArrayDataAdapter):
            training = local["x"], local["y"], local["sample_weight"], local["class_weight"]
            self.arrays = training, local["validation_data"]
            size = int(self._adapter.batch_size)
            self.batching = {"batch_size": size, "shuffle": local["shuffle"]}

    @property
    def callbacks(self) -> list[keras.callbacks.Callback]:
        return self.list.callbacks

    @property
    def steps(self) -> int | None:
        """The batches in an epoch, unless only the end of the data shows that."""
        return self._data.steps_per_epoch or self._adapter.num_batches

    def postpone(self, callback: keras.callbacks.Callback) -> bool:
        """Makes a callback the last. If it was not, the present hook will call it again."""
        calling = self.callbacks
        if calling[-1] is callback:
            return False
        self.list.callbacks = [*(other for other in calling if other is not callback), callback]
        calling.append(callback)
        return True

    def settle(self) -> None:
        """Waits for callbacks on other threads, and on JAX puts the state back in the variables."""
        self.list._flush_futures()
        self.callbacks[-1].model  # noqa: B018

    def build(self) -> None:
        """Makes the variables that TensorFlow leaves to the first step."""
        if keras.backend.backend() == "tensorflow":
            self.model._symbolic_build(data_batch=self._data._get_iterator().element_spec)

    def begin_at(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`, in later fits too until it is set to None."""
        self.model._initial_epoch = epoch

    def intercept(self, epoch: Callable[[], Iterator[Step]] | None) -> None:
        """Has `fit` take each epoch's steps from a generator, which so runs between steps."""
        vars(self._data).pop("_enumerate_iterator", None)
        if epoch:
            self._data._enumerate_iterator = epoch

    def pass_epochs(self, count: int, step: int) -> None:
        """Leaves the data as `count` epochs would. The next one is to go on from `step`."""
        if hasattr(self.dataset, "seek_batch"):
            self.dataset.seek_batch(count * self._data.steps_per_epoch + step)
            return
        for _ in range(count):
            if self.steps is None:
                next(self._steps())
                self._adapter.on_epoch_end()
                continue
            for *_, batches in self._steps():
                if self._data.steps_per_epoch:  # Only then does one iterator span the epochs.
                    self._discard(batches)

    def epoch(self, start: int = 0) -> Iterator[Step]:
        """The steps of the next epoch, from the batch `start` on."""
        for step in self._steps():
            if step[0] >= start:
                yield step
            elif not hasattr(self.dataset, "seek_batch"):
                self._discard(step[2])

    def _discard(self, batches: Iterator[Any]) -> None:
        # From Keras 3.16, JAX gets the batches of one step as one item.
        stacks = hasattr(data_adapter_utils, "super_batch_iterator")
        count = 1 if stacks and keras.backend.backend() == "jax" else self._data.steps_per_execution
        deque(islice(batches, count), maxlen=0)


def is_running(params: Any) -> bool:
    """Whether any thread is within the `fit` that gave its callbacks these `params`."""
    running = (fit for frame in sys._current_frames().values() for fit in fits(frame))
    return any(getattr(fit["callbacks"], "params", None) is params for fit in running)


def fits(frame: FrameType | None) -> Iterator[dict[str, Any]]:
    """The local variables of each Keras `fit` that `frame` runs within, innermost first."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "fit" and module.startswith("keras.src.backend."):
            yield frame.f_locals
        frame = frame.f_back
