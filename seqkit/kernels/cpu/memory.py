"""Working memory that is reused between calls. Fresh pages cost as much as a tenth of a pass."""

import contextlib
import math
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

_LINE = 16
# Copying fewer floats than this takes no longer than aligning them.
_SMALL = 8192


def empty(shape: tuple[int, ...]) -> np.ndarray:
    """Many floats start on a cache line, which TensorFlow needs to adopt them without a copy."""
    if (size := math.prod(shape)) < _SMALL:
        return np.empty(shape, np.float32)
    raw = np.empty(size + _LINE, np.float32)
    start = -raw.ctypes.data // 4 % _LINE
    return raw[start : start + size].reshape(shape)


class Buffer(NamedTuple):
    floats: np.ndarray
    address: int

    def view(self, address: int) -> np.ndarray:
        """The floats from an address on."""
        return self.floats[(address - self.address) // 4 :]


class Pool:
    """Holds no more buffers than were ever in use at once."""

    def __init__(self) -> None:
        self._free: list[Buffer] = []

    def take(self, sizes: Iterable[int]) -> tuple[Buffer, list[int]]:
        """A buffer with parts of so many floats, and the address of each part."""
        *starts, size = accumulate([size + -size % _LINE for size in sizes], initial=0)
        buffer = self._reused(size) or self._new(size)
        return buffer, [buffer.address + 4 * start for start in starts]

    def give(self, buffer: Buffer) -> None:
        self._free.append(buffer)

    def _reused(self, size: int) -> Buffer | None:
        with contextlib.suppress(IndexError):  # Popping is atomic, and looking first would not be.
            if (buffer := self._free.pop()).floats.size >= size:
                return buffer
        return None

    def _new(self, size: int) -> Buffer:
        # Spare room saves growing for each slightly longer batch. Untouched pages take no memory.
        floats = empty((max(_SMALL, size + size // 4),))
        return Buffer(floats, floats.ctypes.data)
