"""Working memory that is reused between calls. Fresh pages cost as much as a tenth of a pass."""

import threading

import numpy as np

_LINE = 64


def empty(shape: tuple[int, ...]) -> np.ndarray:
    """Floats that start on a cache line, which TensorFlow needs to adopt them without a copy."""
    size = 4 * int(np.prod(shape))
    raw = np.empty(size + _LINE, np.uint8)
    start = -raw.ctypes.data % _LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


class Layout:
    """Plans the parts of one buffer, in floats."""

    def __init__(self) -> None:
        self.size = 0

    def add(self, floats: int) -> int:
        start = self.size
        self.size += -(-floats // 16) * 16
        return start


class Pool:
    """Holds no more buffers than were ever in use at once."""

    def __init__(self) -> None:
        self._free: list[np.ndarray] = []
        self._lock = threading.Lock()

    def take(self, floats: int) -> np.ndarray:
        with self._lock:
            buffer = self._free.pop() if self._free else None
        if buffer is not None and buffer.size >= floats:
            return buffer
        del buffer
        # Spare room saves growing for each slightly longer batch. Untouched pages take no memory.
        return empty((floats + floats // 4,))

    def give(self, buffer: np.ndarray) -> None:
        with self._lock:
            self._free.append(buffer)
