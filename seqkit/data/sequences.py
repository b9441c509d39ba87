"""Sequences as users hold them, read a slice at a time: arrays, lists and files on disk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from os import PathLike
from typing import Any, Self

import numpy as np

from seqkit.data.lanes import Segment
from seqkit.errors import InputError


@dataclass(frozen=True)
class Column:
    """One input, target or weight of all the sequences.

    Attributes:
        source: A list with an array for each sequence, or one array `(sequences, steps, ...)`.
        shape: That of one step.
        form: How it was given: "stream", "list" or "array".
        first, start: The sequence of `source`, and the step of each, at which the column begins.
    """

    source: Any
    lengths: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    form: str
    first: int = 0
    start: int = 0

    @classmethod
    def read(cls, name: str, data: Any, is_stream: bool) -> Self:
        """`data` comes from `as_arrays`."""
        if not (is_stream or isinstance(data, list)):
            if data.ndim < 2:
                raise InputError(f"{name} must have a row of steps for each sequence.")
            lengths = np.full(len(data), data.shape[1])
            return cls(data, lengths, data.shape[2:], _common_type(name, [data]), "array")
        if is_stream and isinstance(data, list):
            if len({array.shape for array in data}) > 1:
                raise InputError(
                    f"The sequences in {name} lack an axis. With one feature, give each the shape "
                    "(steps, 1)."
                )
            data = np.asarray(data)
        arrays = [data] if is_stream else data
        filled = [array for array in arrays if len(array)] or arrays
        if len(shapes := sorted({array.shape[1:] for array in filled})) > 1:
            raise InputError(f"The steps of {name} must have one shape; got {shapes[:5]}.")
        lengths = np.array([len(array) for array in arrays])
        form = "stream" if is_stream else "list"
        return cls(arrays, lengths, shapes[0], _common_type(name, filled), form)

    def steps(self, sequence: int, offset: int, length: int) -> np.ndarray:
        sequence += self.first
        span = slice(self.start + offset, self.start + offset + length)
        return self.source[sequence, span] if self.form == "array" else self.source[sequence][span]

    def gather(self, parts: Iterable[Segment], lanes: int, steps: int) -> np.ndarray:
        """An array `(lanes, steps, ...)` that holds `parts`, and zeros elsewhere."""
        window = np.zeros((lanes, steps, *self.shape), self.dtype)
        for lane, position, sequence, offset, length in parts:
            window[lane, position : position + length] = self.steps(sequence, offset, length)
        return window

    def without_padding(self, value: float) -> np.ndarray:
        """The lengths up to the last step of each sequence that is not all `value`."""

        def length(sequence: int, stop: int) -> int:
            while stop:
                start = max(0, stop - 4096)
                differs = self.steps(sequence, start, stop - start) != value
                if (real := differs.reshape(stop - start, -1).any(axis=1)).any():
                    return start + int(np.flatnonzero(real)[-1]) + 1
                stop = start
            return 0

        return np.array([length(*pair) for pair in enumerate(self.lengths.tolist())])

    def part(self, start: int, stop: int) -> Self:
        """Some steps of a stream, or some of the sequences. Nothing is copied."""
        if self.form == "stream":
            return replace(self, lengths=np.array([stop - start]), start=self.start + start)
        return replace(self, lengths=self.lengths[start:stop], first=self.first + start)


def as_arrays(name: str, data: Any) -> Any:
    """An array, or a list of them. Those on disk stay there."""
    if isinstance(data, list | tuple) and data and not isinstance(data[0], Number | np.generic):
        return [_array(name, item) for item in data]
    if str(getattr(data, "dtype", "")) == "object" and data.ndim == 1:  # A ragged array.
        return as_arrays(name, list(data))
    return _array(name, data)


def rank(data: Any) -> int:
    """The number of axes of what `as_arrays` gave, a list counting as one."""
    return 1 + max(array.ndim for array in data) if isinstance(data, list) else data.ndim


def _array(name: str, data: Any) -> Any:
    try:
        if isinstance(data, str | PathLike):
            data = np.load(data, mmap_mode="r")
        # A frame has a NumPy type too, but is indexed by label.
        lazy = isinstance(getattr(data, "dtype", None), np.dtype) and not hasattr(data, "iloc")
        array = data if lazy else np.asarray(data)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be read as an array or a .npy file: {error}") from error
    if not array.ndim:
        raise InputError(
            f"{name} must be an array, a list of arrays or the path of a .npy file; "
            f"got {type(data).__name__}."
        )
    # Slicing a memory map costs several times as much as slicing a plain view of it.
    return np.asarray(array) if isinstance(array, np.memmap) else array


def _common_type(name: str, arrays: Sequence[Any]) -> np.dtype:
    kinds = {array.dtype for array in arrays}
    if any(kind.kind not in "biufV" for kind in kinds):
        raise InputError(f"{name} must hold numbers; got {sorted(map(str, kinds))}.")
    dtype = np.result_type(*kinds)
    # Not every backend has every small integer type.
    return np.dtype(np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else dtype
