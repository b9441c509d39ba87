"""Feeds length buckets to `keras.Model.fit`."""

import ctypes
import platform

import keras
import numpy as np

from seqkit.data.batching import Buckets

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class BucketDataset(keras.utils.PyDataset):
    """`Buckets` as a Keras dataset. Pass `shuffle=False` to `fit`: it shuffles itself."""

    def __init__(self, buckets: Buckets) -> None:
        super().__init__()
        self.buckets = buckets
        self._epoch = 0

    def __len__(self) -> int:
        return len(self.buckets)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        if index == 0:
            keep_freed_memory()
        return self.buckets[index]

    def on_epoch_end(self) -> None:
        self._epoch += 1
        self.buckets.shuffle(self._epoch)


def keep_freed_memory() -> None:
    """Undo what TensorFlow does to glibc's allocator each time it starts to read a generator.

    It makes every tensor over 128 kB go back to the system when freed, and the page faults take a
    quarter of a small model's step. These are the limits up to which glibc adapts by itself.
    """
    if keras.backend.backend() == "tensorflow" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
