"""Two ways to lay tensors out: by time for a loop, and side by side in one matrix."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from keras import ops


def by_time(tensor: Any, reverse: bool) -> Any:
    """`(batch, steps, ...)` as `(steps, batch, ...)`, in the order in which the steps are taken."""
    return ops.swapaxes(ops.flip(tensor, 1) if reverse else tensor, 0, 1)


def joined(tensors: Sequence[Any]) -> Any:
    """Matrices side by side, in float32."""
    return ops.concatenate([ops.cast(tensor, "float32") for tensor in tensors], axis=1)


def columns(tensor: Any, widths: Iterable[int], first: int = 0) -> list[Any]:
    """Undoes `joined`, from the column `first` on."""
    return [tensor[:, start:stop] for start, stop in pairwise(accumulate(widths, initial=first))]
