"""Reading a sequence in both directions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.errors import InputError
from seqkit.kernels import Path
from seqkit.layers.base import SequenceLayer
from seqkit.layers.recurrent import Recurrent

_MERGES: dict[str | None, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], axis=-1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


@keras.saving.register_keras_serializable("seqkit")
class Bidirectional(SequenceLayer):
    """`keras.layers.Bidirectional`, for seqkit's layers. Its outputs are zero at masked steps.

        Bidirectional(GRU(96, return_sequences=True))

    It is called like `Recurrent`. The state is the forward layer's, then the backward layer's.
    A `reset` separates two sequences in both directions.

    Args:
        layer: A seqkit recurrent layer, which is copied for each direction.
        merge_mode: "concat", "sum", "mul", "ave", or None to return both outputs.
        weights: Initial values: the forward layer's, then the backward layer's.
        backward_layer: Used in place of the second copy. It must have `go_backwards=True`.
    """

    def __init__(
        self,
        layer: Recurrent,
        merge_mode: str | None = "concat",
        weights: Sequence[Any] | None = None,
        backward_layer: Recurrent | None = None,
        **kwargs: Any,
    ) -> None:
        for name, given in (("layer", layer), ("backward_layer", backward_layer or layer)):
            if not isinstance(given, Recurrent):
                raise InputError(f"{name} must be a layer from seqkit.layers, not {given!r}.")
        if merge_mode not in _MERGES:
            raise InputError(f"merge_mode must be one of {list(_MERGES)}, not {merge_mode!r}.")
        super().__init__(**{"dtype": layer.dtype_policy, **kwargs})
        self.merge_mode = merge_mode
        self.forward_layer = _copy(layer, "forward_")
        self.backward_layer = backward_layer or _copy(layer, "backward_", go_backwards=True)
        self._first_weights = None if weights is None else iter(weights)

        forward, backward = self.directions
        if forward.go_backwards == backward.go_backwards:
            raise InputError("layer and backward_layer must differ in go_backwards.")
        for name in ("stateful", "return_sequences", "return_state"):
            if getattr(forward, name) != getattr(backward, name):
                raise InputError(f"layer and backward_layer must agree in {name}.")
        widths = [direction.cell.output_size for direction in self.directions]
        if merge_mode not in ("concat", None) and widths[0] != widths[1]:
            raise InputError(f"merge_mode={merge_mode!r} needs equal widths, not {widths}.")
        self.stateful = layer.stateful
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state
        forward.zero_output_for_mask = backward.zero_output_for_mask = layer.return_sequences
        if not kwargs.get("trainable", True):
            forward.trainable = backward.trainable = False

    @property
    def directions(self) -> tuple[Recurrent, Recurrent]:
        return self.forward_layer, self.backward_layer

    @property
    def states(self) -> list[Any] | None:
        return [state for layer in self.directions for state in layer.states or ()] or None

    def build(self, sequences_shape: Sequence[Any], initial_state_shape: Any = None) -> None:
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: sequences_shape[-1]})
        for layer in self.directions:
            if not layer.built:
                layer.build(sequences_shape)
        if self._first_weights is not None:
            self.set_weights(list(self._first_weights))
            self._first_weights = None

    def reset_state(self) -> None:
        for layer in self.directions:
            layer.reset_state()

    def path(self) -> Path:
        """The slower of the two directions' paths."""
        paths = [layer.path() for layer in self.directions]
        return max(paths, key=lambda path: path.name == "portable")

    def sweep(
        self,
        sequences: Tensor,
        state: list[Tensor] | None,
        mask: Tensor,
        reset: Tensor,
        training: bool,
    ) -> Any:
        count = len(self.forward_layer.cell.state_size)
        halves = (None, None) if state is None else (state[:count], state[count:])
        outputs, last = [], []
        for layer, first in zip(self.directions, halves, strict=True):
            output, final = layer.run(sequences, first, mask, reset, training)
            outputs.append(ops.cast(output, self.compute_dtype))
            last += final
            if layer.activity_regularizer is not None:  # `run` goes around Keras's own hook.
                penalty = layer.activity_regularizer(output)
                self.add_loss(penalty / ops.cast(ops.shape(output)[0], penalty.dtype))
        return self._results(_MERGES[self.merge_mode](*outputs), last)

    def _results(self, outputs: list[Any], state: list[Any]) -> Any:
        results = (*outputs, *state) if self.return_state else tuple(outputs)
        return results[0] if len(results) == 1 else results

    def compute_output_shape(self, sequences_shape: Sequence[Any]) -> Any:
        leading = sequences_shape[: 2 if self.return_sequences else 1]
        widths = [layer.cell.output_size for layer in self.directions]
        widths = {"concat": [sum(widths)], None: widths}.get(self.merge_mode, widths[:1])
        state = [(leading[0], w) for layer in self.directions for w in layer.cell.state_size]
        return self._results([(*leading, width) for width in widths], state)

    def compute_mask(self, sequences: Tensor, mask: Tensor) -> Any:
        if mask is None or not self.return_sequences:
            return None
        state = [None for layer in self.directions for _ in layer.cell.state_size]
        return self._results([mask] * (1 if self.merge_mode else 2), state)

    def get_config(self) -> dict[str, Any]:
        forward, backward = map(keras.saving.serialize_keras_object, self.directions)
        own = {"layer": forward, "backward_layer": backward, "merge_mode": self.merge_mode}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        restore = keras.saving.deserialize_keras_object
        return cls(**config | {name: restore(config[name]) for name in ("layer", "backward_layer")})


def _copy(layer: Recurrent, prefix: str, **changes: Any) -> Recurrent:
    config = layer.get_config() | changes | {"name": prefix + layer.name.removeprefix("forward_")}
    # The layer is at hand, so its cell and activations need not be registered with Keras.
    options = [layer.cell, *(getattr(layer.cell, name) for name in layer.cell.option_names())]
    known = [value if inspect.isfunction(value) else type(value) for value in options]
    with keras.saving.custom_object_scope({keras.saving.get_registered_name(k): k for k in known}):
        return type(layer).from_config(config)
