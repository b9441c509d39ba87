"""The base of all cells."""

import inspect
import random
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import constraints, initializers, ops, regularizers

from seqkit.errors import InputError

#: A tensor of the current backend, or a symbolic one.
Tensor = Any


def positive_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


class Cell(keras.Layer):
    """One step of a recurrence. `seqkit.layers.Recurrent` runs it over time.

    A cell creates its weights in `build`, as attributes, and writes `step` in `keras.ops`. If its
    state is not one vector of zeros, it also defines `state_size` or `get_initial_state`.
    Constructor arguments that are stored under their own names are saved with the model.

        class LeakyCell(Cell):
            def build(self, input_shape):
                self.add_gates(input_shape, 1)

            def step(self, inputs, state):
                (h,) = state
                h = 0.9 * h + 0.1 * ops.tanh(self.project(inputs) + h @ self.recurrent_kernel)
                return h, [h]

    Args:
        units: The width of the output.
        use_bias: Whether `add_gates` creates a bias.
        chrono: The longest dependency to expect, in steps. The biases of `memory_gates` then start
            with time scales spread up to it (Tallec and Ollivier 2018).
        kernel_initializer, recurrent_initializer, bias_initializer: As in Keras, for the weights
            that `add_gates` creates. So are the three regularizers and the three constraints.
    """

    #: For each gate: 1 if opening it keeps the memory, -1 if it overwrites it, or else 0.
    memory_gates: ClassVar[tuple[int, ...]] = ()
    #: What `GradientFlow` calls each block of `units` columns that `add_gates` creates.
    gate_names: ClassVar[tuple[str, ...]] = ()
    #: Whether each unit of each state may skip a step without the others.
    takes_zoneout: ClassVar[bool] = True

    def __init__(
        self,
        units: int,
        *,
        use_bias: bool = True,
        chrono: int | None = None,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = positive_integer("units", units)
        self.use_bias = use_bias
        if chrono is not None and not (self.memory_gates and use_bias):
            name = type(self).__name__
            raise InputError(f"chrono needs memory_gates and a bias, which this {name} lacks.")
        if chrono is not None and positive_integer("chrono", chrono) < 2:
            raise InputError(f"chrono must be at least 2 steps, not {chrono}.")
        self.chrono = chrono
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    @cached_property
    def state_size(self) -> Sequence[int]:
        """The width of each state. A subclass may override this, or assign to it."""
        return [self.units]

    @cached_property
    def output_size(self) -> int:
        return self.units

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """The state before the first step, and after a reset."""
        dtype = self.compute_dtype
        return [ops.zeros((batch_size, width), dtype) for width in self.state_size]

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """From inputs `(batch, features)` and the state, the output and the new state."""
        raise NotImplementedError(f"{type(self).__name__} must define step(inputs, state).")

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        weights = [ops.convert_to_tensor(weight) for weight in self.named_weights().values()]
        return self.bind(weights).step(inputs, keras.tree.flatten(states))

    def add_gates(
        self,
        input_shape: Sequence[int],
        gates: int,
        *,
        recurrent: bool = True,
        open_gate: int | None = None,
        bias_rows: int = 1,
    ) -> None:
        """Create `kernel`, `recurrent_kernel` and `bias`, with `units` columns for each gate.

        Args:
            recurrent: Whether to create `recurrent_kernel`, which multiplies the first state.
            open_gate: The index of a gate whose bias starts at 1.
            bias_rows: More than 1 makes the bias a matrix.
        """
        width = gates * self.units
        self.kernel = self.add_kernel("kernel", input_shape[-1], width)
        if recurrent:
            rows = self.state_size[0]
            self.recurrent_kernel = self._add("recurrent_kernel", "recurrent", (rows, width))
        self.bias: Tensor = None
        if self.use_bias:
            shape = (width,) if bias_rows == 1 else (bias_rows, width)
            self.bias = self._add("bias", "bias", shape, partial(self._first_bias, open_gate))

    def add_kernel(self, name: str, rows: int, columns: int) -> Any:
        """A matrix with the initializer, regularizer and constraint of `kernel`."""
        return self._add(name, "kernel", (rows, columns))

    def _first_bias(self, open_gate: int | None, shape: Sequence[int], dtype: Any = None) -> Tensor:
        bias = self.bias_initializer(shape, dtype=dtype)
        starts = {} if open_gate is None else {open_gate: np.ones(self.units)}
        if self.chrono:
            # Seeded from `random`, as Keras's own initializers are.
            rng = np.random.default_rng(random.getrandbits(64))
            scales = np.log(rng.uniform(1, self.chrono - 1, self.units))
            starts = {gate: sign * scales for gate, sign in enumerate(self.memory_gates) if sign}
        if not starts:
            return bias
        values = np.full(shape, np.nan)
        for gate, start in starts.items():
            values.flat[gate * self.units : (gate + 1) * self.units] = start
        return ops.where(np.isnan(values), bias, ops.array(values, dtype))

    def _add(self, name: str, kind: str, shape: Sequence[int], initializer: Any = None) -> Any:
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer or getattr(self, f"{kind}_initializer"),
            regularizer=getattr(self, f"{kind}_regularizer"),
            constraint=getattr(self, f"{kind}_constraint"),
        )

    def project(self, inputs: Tensor) -> Tensor:
        """`inputs @ kernel + bias`."""
        projected = ops.matmul(inputs, self.kernel)
        return projected + self.bias if self.use_bias else projected

    def named_weights(self) -> dict[str, Any]:
        """The weights that are attributes of this cell."""
        return {name: v for name, v in vars(self).items() if isinstance(v, keras.Variable)}

    def bind(self, weights: Sequence[Tensor]) -> Self:
        """A view of this cell in which tensors stand in for `named_weights`."""
        view = object.__new__(type(self))
        view.__dict__.update(vars(self))
        view.__dict__.update(zip(self.named_weights(), weights, strict=True))
        return view

    @classmethod
    @cache
    def option_names(cls) -> list[str]:
        """The constructor's arguments, apart from those that every Keras layer has."""
        return list(
            {
                name: None
                for owner in cls.__mro__
                if issubclass(owner, Cell)
                for name, parameter in inspect.signature(owner.__init__).parameters.items()
                if name != "self" and parameter.kind not in _VARIADIC
            }
        )

    def get_config(self) -> dict[str, Any]:
        # A subclass that takes no **kwargs fixes its parents' options itself.
        accepted = inspect.signature(type(self).__init__).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in accepted.values())
        config = super().get_config()
        for name in self.option_names():
            if not hasattr(self, name):
                raise InputError(
                    f"To be saved or copied, {type(self).__name__} must keep its argument {name} "
                    f"as self.{name}."
                )
            value = getattr(self, name)
            is_function = inspect.isfunction(value)
            serialize = keras.activations.serialize if is_function else _serialize
            config[name] = serialize(value)
        return {name: value for name, value in config.items() if takes_all or name in accepted}


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _serialize(value: Any) -> Any:
    # Keras would wrap a tuple in a dictionary that only its own loader undoes.
    return value if isinstance(value, tuple | list) else keras.saving.serialize_keras_object(value)
