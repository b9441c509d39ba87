"""What `Recurrent` and `Bidirectional` share: their call signature and their masks."""

from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.errors import InputError


class SequenceLayer(keras.Layer):
    """A layer that sweeps over time. Subclasses define `sweep`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.input_spec = keras.InputSpec(ndim=3)

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor = None,
        training: bool | None = False,
        reset: Tensor = None,
        sequences_mask: Tensor = None,
    ) -> Any:
        # Once a call has a second tensor, Keras passes the attached mask under this other name.
        mask = sequences_mask if mask is None else mask
        if isinstance(mask, list | tuple) and (mask[0] is None or ops.is_tensor(mask[0])):
            mask = mask[0]  # One for each result of the layer before, as Keras allows.
        state = None if initial_state is None else keras.tree.flatten(initial_state)
        mask, reset = _flags("mask", mask, sequences), _flags("reset", reset, sequences)
        return self.sweep(sequences, state, mask, reset, bool(training))

    def sweep(
        self,
        sequences: Tensor,
        state: list[Tensor] | None,
        mask: Tensor,
        reset: Tensor,
        training: bool,
    ) -> Any:
        raise NotImplementedError

    def reset_state(self) -> None:
        raise NotImplementedError

    def reset_states(self) -> None:
        """Keras's other name for `reset_state`."""
        self.reset_state()


def require_shape(name: str, tensor: Tensor, expected: tuple[Any, ...]) -> None:
    """Compare the sizes that are known. Broadcasting would hide a mistake on some paths only."""
    shape = tuple(tensor.shape)
    known = [(a, b) for a, b in zip(shape, expected, strict=False) if None not in (a, b)]
    if len(shape) != len(expected) or any(a != b for a, b in known):
        raise InputError(f"{name} must have shape {expected}, but has shape {shape}.")


def _flags(name: str, flags: Tensor, sequences: Tensor) -> Tensor:
    if flags is None:
        return None
    flags = ops.convert_to_tensor(flags)
    if len(flags.shape) == 3 and flags.shape[-1] == 1:
        flags = flags[:, :, 0]
    require_shape(name, flags, tuple(sequences.shape[:2]))
    return ops.cast(flags, "bool")
