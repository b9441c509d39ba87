"""What every path is asked to do: one sweep of a cell over a batch of sequences.

At each position in turn: if `reset` is set, the state becomes `fresh`; then, if `mask` is set, the
cell takes a step. At padding the output is the latest one, or zeros.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Options(NamedTuple):
    #: Go from the last position to the first. Outputs stay in the order of the inputs.
    reverse: bool = False
    #: Return the output at every position, as well as the last state.
    sequences: bool = True
    zero_padding: bool = False
    training: bool = False
    unroll: bool = False
    #: For each state, the share of its old value that a step keeps when there is no `keep` mask.
    zoneout: tuple[float, ...] = ()
    #: Whether the first state came from the layer's caller, and not from the cell.
    continues: bool = False


class Tensors(NamedTuple):
    """The first four fields have gradients."""

    #: (batch, steps, features)
    inputs: Any
    #: Each (batch, width).
    state: Sequence[Any]
    weights: Sequence[Any]
    #: Each (1, width). Empty without `reset`.
    fresh: Sequence[Any] = ()
    #: Booleans, (batch, steps).
    mask: Any = None
    reset: Any = None
    #: The input dropout mask, (batch, features).
    scale: Any = None
    #: The recurrent dropout mask, (batch, width).
    noise: Any = None
    #: The zoneout mask: 1 where a unit skips a step. (batch, steps, the widths of the states).
    keep: Any = None

    def map(self, function: Callable[[Any], Any]) -> "Tensors":
        return self.filled(map(function, self.flat()))

    def flat(self) -> list[Any]:
        fields = (self.inputs, *self.state, *self.weights, *self.fresh, *self[4:])
        return [tensor for tensor in fields if tensor is not None]

    def filled(self, tensors: Iterable[Any]) -> "Tensors":
        """The inverse of `flat`."""
        take = iter(tensors).__next__
        inputs = None if self.inputs is None else take()
        state, weights, fresh = ([take() for _ in group] for group in self[1:4])
        return Tensors(
            inputs, state, weights, fresh, *(None if t is None else take() for t in self[4:])
        )

    def differentiable(self, inputs: bool = True) -> "Tensors":
        return Tensors(self.inputs if inputs else None, *self[1:4])
