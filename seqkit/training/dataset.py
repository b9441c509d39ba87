"""Feeds a template's batches to `keras.Model.fit`."""

import ctypes
import platform
from typing import Any, Protocol

import keras

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Batches(Protocol):
    """The batches of one epoch. Every epoch has the same number of them."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """Inputs, targets and weights."""

    def shuffle(self, epoch: int) -> None:
        """Deals the batches of `epoch`."""

    def sample_inputs(self) -> Any:
        """The inputs of one batch, for `GradientFlow`."""


def fit_batches(
    model: keras.Model, batches: Batches, epochs: int, callbacks: list[keras.callbacks.Callback]
) -> dict[str, list[float]]:
    """Trains a compiled model, and returns each epoch's logs."""
    model.sample_inputs = batches.sample_inputs
    try:
        return model.fit(
            _Dataset(batches), epochs=epochs, shuffle=False, verbose=0, callbacks=callbacks
        ).history
    finally:
        del model.sample_inputs  # It holds the training data.


class _Dataset(keras.utils.PyDataset):
    def __init__(self, batches: Batches) -> None:
        super().__init__()
        self.batches = batches
        self._epoch = 0

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if index == 0:
            keep_freed_memory()
        return self.batches[index]

    def on_epoch_end(self) -> None:
        self._epoch += 1
        self.batches.shuffle(self._epoch)


def keep_freed_memory() -> None:
    """Keeps glibc from handing a step's tensors back to the system, and faulting them in again.

    Those faults take a quarter to a third of a step on torch and TensorFlow. TensorFlow lowers
    these limits each time it starts to read a generator, so every epoch sets them.
    """
    if keras.backend.backend() != "jax" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
