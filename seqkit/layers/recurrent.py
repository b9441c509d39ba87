"""The layer that runs any cell over time."""

import inspect
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor
from seqkit.errors import InputError
from seqkit.kernels import Path, engine
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.trace import Variant
from seqkit.layers import carry
from seqkit.layers.base import SequenceLayer, require_shape
from seqkit.layers.noise import Noise


@keras.saving.register_keras_serializable("seqkit")
class Recurrent(SequenceLayer):
    """Runs a cell over `(batch, steps, features)`, on the fastest path that the cell fits.

        layer = Recurrent(LSTMCell(64), return_sequences=True, return_state=True)
        outputs, h, c = layer(sequences, initial_state=[h, c], mask=mask, reset=reset)

    `mask` and `reset` are booleans of shape `(batch, steps)`. Where `mask` is false the step is
    skipped: the state is kept and the latest output repeats. Where `reset` is true a new sequence
    begins, from the cell's own initial state, and no gradient crosses the boundary.

    Args:
        cell: A `seqkit.cells.Cell`.
        return_sequences: Return the output at every step, not only at the last real one.
        return_state: Return the last state after the output.
        go_backwards: Read the steps in reverse. Outputs, and their mask, come in that order.
        stateful: Start each batch from the state in which the one before it ended.
        unroll: On the portable path, repeat the step in the graph in place of a loop.
        zero_output_for_mask: Output zeros at masked steps.
        dropout: The share of input features to drop in training, the same ones at every step.
        recurrent_dropout: Likewise for the state where it meets `recurrent_kernel`.
        weight_dropout: The share of `recurrent_kernel` to drop for each batch (Merity et al. 2018).
        zoneout: The chance that a unit of the state skips a step in training (Krueger et al.
            2017): one rate, or one for each state. At other times it keeps that share of its value.
        seed: For all of these.
    """

    def __init__(
        self,
        cell: Cell,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        weight_dropout: float = 0.0,
        zoneout: float | Sequence[float] = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(cell, Cell):
            raise InputError(f"cell must be an instance of seqkit.cells.Cell, not {cell!r}.")
        noise = Noise.checked(cell, dropout, recurrent_dropout, weight_dropout, zoneout=zoneout)
        super().__init__(**{"dtype": cell.dtype_policy, "trainable": cell.trainable, **kwargs})
        self.cell = cell
        self.return_sequences = return_sequences
        self.return_state = return_state
        self.go_backwards = go_backwards
        self.stateful = stateful
        self.unroll = unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.dropout = dropout
        self.recurrent_dropout = recurrent_dropout
        self.weight_dropout = weight_dropout
        self.zoneout = list(noise.zoneout)
        self.seed = seed
        if any(noise):
            self.seed_generator = keras.random.SeedGenerator(seed)
        # Out of Keras's sight, so that the state is not among the weights: see `variables`.
        self._carried = SimpleNamespace(state=[])
        if not kwargs.get("trainable", True):
            cell.trainable = False

    def build(self, sequences_shape: Sequence[Any], initial_state_shape: Any = None) -> None:
        batch, _, features = sequences_shape
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: features})
        if not self.cell.built:
            self.cell.build((batch, features))
        if len(self.cell.variables) > len(self.cell.weights):
            raise InputError(
                f"{type(self.cell).__name__} holds a source of random numbers, which a time loop "
                "cannot carry on every backend. Use the dropout and zoneout options of the layer."
            )
        if not all(layer.built for layer in self.cell._flatten_layers()):
            # Its sublayers must have their weights before any are trained or loaded.
            self.cell(ops.zeros((1, features), self.compute_dtype), self.get_initial_state(1))
        self._noise().require_fit(self.cell, features)
        if self.stateful and not self._carried.state:
            if batch is None:
                raise InputError(
                    "stateful=True needs a fixed batch size: use keras.Input(batch_shape=...), "
                    "or pass the state yourself with initial_state and return_state."
                )
            self._carried.state = [
                keras.Variable(
                    lambda shape, dtype, i=index: ops.cast(self.get_initial_state(batch)[i], dtype),
                    (batch, width),
                    dtype=self.variable_dtype,
                    trainable=False,
                    name=f"state_{index}",
                )
                for index, width in enumerate(self.cell.state_size)
            ]

    @property
    def states(self) -> list[Any] | None:
        """The variables in which a stateful layer keeps its state."""
        return self._carried.state or None

    @property
    def variables(self) -> list[Any]:
        # JAX's trainer carries only what is listed here from one batch to the next.
        return super().variables + self._carried.state

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        return _tensors(self.cell.get_initial_state(batch_size), self.compute_dtype)

    def reset_state(self) -> None:
        """Return a stateful layer to the cell's initial state."""
        if state := self._carried.state:
            self._keep(self.get_initial_state(state[0].shape[0]))

    def path(self) -> Path:
        """The path that this layer takes if it is called here on a sequence, and why."""
        if not self.built:
            raise InputError(f"Call or build the layer {self.name!r} before asking for its path.")
        inputs = ops.zeros((1, 2, self.input_spec.axes[-1]), self.compute_dtype)
        return engine.choose(
            self.cell, inputs, Variant(bool(self.recurrent_dropout), tuple(self.zoneout))
        )

    def sweep(
        self,
        sequences: Tensor,
        state: list[Tensor] | None,
        mask: Tensor,
        reset: Tensor,
        training: bool,
    ) -> Any:
        output, state = self.run(sequences, state, mask, reset, training)
        if self.go_backwards and self.return_sequences:
            output = ops.flip(output, axis=1)
        return (output, *state) if self.return_state else output

    def run(
        self,
        sequences: Tensor,
        state: list[Tensor] | None,
        mask: Tensor,
        reset: Tensor,
        training: bool,
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, in the order of the inputs whatever the direction, and the last state."""
        sequences, *weights = _tensors(
            [sequences, *self.cell.named_weights().values()], self.compute_dtype
        )
        if self.unroll and sequences.shape[1] is None:
            raise InputError("unroll=True needs a known number of steps.")
        if reset is not None and self.go_backwards:
            reset = _boundaries_from_behind(reset, mask)
        fresh = [] if reset is None else self.get_initial_state(1)
        given = Tensors(sequences, self._first_state(state, sequences), weights, fresh, mask, reset)
        if training and any(noise := self._noise()):
            given = noise.apply(self.cell, given, self.seed_generator)
        options = Options(
            self.go_backwards,
            self.return_sequences,
            self.zero_output_for_mask,
            training,
            self.unroll,
            tuple(self.zoneout),
            continues=state is not None,
        )
        outputs, last, state = carry.sweep(self, given, options)
        if self.stateful:
            self._keep(state)
        return outputs if self.return_sequences else last, state

    def _first_state(self, state: list[Tensor] | None, sequences: Tensor) -> list[Tensor]:
        name, widths = "initial_state", self.cell.state_size
        if state is None and not self.stateful:
            return self.get_initial_state(ops.shape(sequences)[0])
        if state is None:
            # A copy, because on torch `_keep` overwrites what the gradient still needs.
            state = [ops.copy(variable.value) for variable in self._carried.state]
            name = "With stateful=True every batch must have one size. The kept state"
        if len(state) != len(widths):
            raise InputError(f"initial_state must be {len(widths)} tensors, not {len(state)}.")
        state = _tensors(state, self.compute_dtype)
        for tensor, width in zip(state, widths, strict=True):
            require_shape(name, tensor, (sequences.shape[0], width))
        return state

    def _keep(self, state: Sequence[Tensor]) -> None:
        for variable, value in zip(self._carried.state, state, strict=True):
            variable.assign(ops.cast(ops.stop_gradient(value), self.variable_dtype))

    def _noise(self) -> Noise:
        return Noise(self.dropout, self.recurrent_dropout, self.weight_dropout, tuple(self.zoneout))

    def compute_output_shape(self, sequences_shape: Sequence[Any]) -> Any:
        leading = sequences_shape[: 2 if self.return_sequences else 1]
        output = (*leading, self.cell.output_size)
        state = [(sequences_shape[0], width) for width in self.cell.state_size]
        return (output, *state) if self.return_state else output

    def compute_mask(self, sequences: Tensor, mask: Tensor) -> Any:
        if mask is None or not self.return_sequences:
            return None
        mask = ops.flip(mask, axis=1) if self.go_backwards else mask
        return [mask, *[None] * len(self.cell.state_size)] if self.return_state else mask

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in OPTIONS}
        cell = keras.saving.serialize_keras_object(self.cell)
        return {**super().get_config(), **options, "cell": cell}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "cell": keras.saving.deserialize_keras_object(config["cell"])})


OPTIONS = tuple(inspect.signature(Recurrent.__init__).parameters)[2:-1]


def _tensors(values: Sequence[Any], dtype: str) -> list[Tensor]:
    values = [value.value if isinstance(value, keras.Variable) else value for value in values]
    # Converting is slow enough to show on one short sequence, even when there is nothing to do.
    return [
        value
        if ops.is_tensor(value) and keras.backend.standardize_dtype(value.dtype) == dtype
        else ops.cast(ops.convert_to_tensor(value), dtype)
        for value in values
    ]


def _boundaries_from_behind(reset: Tensor, mask: Tensor) -> Tensor:
    """Move each flag from the first step of a sequence to the last step of the one before."""
    reset = ops.concatenate([reset[:, 1:], ops.zeros_like(reset[:, :1])], axis=1)
    if mask is None:
        return reset
    # Leading padding is not a sequence, and a reset there would lose the last state.
    return ops.logical_and(reset, ops.cumsum(ops.cast(mask, "int32"), axis=1) > 0)
