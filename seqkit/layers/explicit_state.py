"""Any model on seqkit's layers as a function `(inputs, state) -> (outputs, state)`."""

from dataclasses import dataclass, field
from typing import Any, Self

import keras
from keras import ops
from keras.src.backend.common.masking import set_keras_mask

from seqkit.cells.base import Tensor
from seqkit.errors import InputError
from seqkit.kernels import engine
from seqkit.kernels.layouts import columns, joined
from seqkit.kernels.sweep import Options, Tensors
from seqkit.layers import carry
from seqkit.layers.recurrent import Recurrent


@dataclass
class Piece:
    """One call of a model on a piece of longer sequences.

    The state is one float32 matrix `(batch, width)`: the states of the recurrent layers side by
    side, in the order in which they are called. A layer that is called twice has two.

    Attributes:
        state: The state before the piece; None for the cells' initial state.
        reset, running: Booleans `(batch, steps)`: where a sequence begins, and the steps to take.
        keep: The number of steps after which the new state is taken. By default all.
        real: If given, a mask for the other layers, such as those that normalize a batch.
    """

    state: Tensor
    reset: Tensor
    running: Tensor = None
    keep: int | None = None
    real: Tensor = None
    _kept: list[Tensor] = field(default_factory=list)
    _fresh: list[Tensor] = field(default_factory=list)

    def run(self, model: keras.Model, inputs: Any, training: bool = False) -> tuple[Any, Tensor]:
        """The model's outputs, and the new state."""
        for tensor in keras.tree.flatten(inputs) if self.real is not None else ():
            set_keras_mask(tensor, self.real)
        # `call` lets a model that was declared with one length take a piece of another.
        function = model.call if declared_inputs(model) else model
        with carry.intercept(self._sweep):
            outputs = function(inputs, training=training)
        if not self._kept:
            raise InputError(
                f"The model {model.name!r} calls no layer from seqkit.layers, so it has no state "
                "to carry. If it has Keras's recurrent layers, use seqkit.accelerate(model)."
            )
        return outputs, joined(self._kept)

    def cleaned(self, state: Tensor) -> Tensor:
        """`state`, with the cells' initial state in place of each row that is not finite."""
        finite = ops.all(ops.isfinite(state), axis=1, keepdims=True)
        return ops.where(finite, state, joined(self._fresh))

    def _sweep(self, layer: Any, given: Tensors, options: Options) -> tuple[Any, Any, list[Any]]:
        require_causal(layer, options.continues)
        if len({given.inputs.shape[1], self.reset.shape[1]} - {None}) > 1:
            raise InputError(
                f"The layers before {layer.name!r} change the number of steps, so steps meet "
                "outside the recurrent layers. Resample the data instead."
            )
        cell, dtype, fresh = (
            layer.cell,
            layer.compute_dtype,
            first_carried(layer, given.inputs.shape[-1]),
        )
        state = given.state
        if self.state is not None:
            used = sum(part.shape[-1] for part in self._fresh)
            parts = columns(self.state, (part.shape[-1] for part in fresh), used)
            state = [ops.cast(part, dtype) for part in parts]
        own_mask, mask = given.mask, _both(ops.logical_and, given.mask, self.running)
        reset = _both(ops.logical_or, given.reset, self.reset)
        given = given._replace(state=state, fresh=fresh, mask=mask, reset=reset)

        first = given if self.keep is None else _during(given, slice(self.keep))
        outputs, last, state = engine.run(cell, first, options)
        kept = [*state, last][: len(fresh)]
        if self.keep is not None:
            rest = _during(given, slice(self.keep, None))._replace(state=kept)
            more, last, state = engine.run(cell, rest, options)
            outputs = ops.concatenate([outputs, more], axis=1) if options.sequences else None
        if self.real is not None and options.sequences:
            set_keras_mask(outputs, _both(ops.logical_and, own_mask, self.real))
        self._kept += kept
        self._fresh += fresh
        return outputs, last, state


@keras.saving.register_keras_serializable("seqkit")
class ExplicitState(keras.Layer):
    """A model as a layer from inputs, reset flags and a state, to outputs and the next state."""

    def __init__(self, model: keras.Model, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        # Here too, since Keras would bury an error that arises while it finds the shapes.
        for layer in model._flatten_layers():
            if isinstance(layer, Recurrent):
                require_causal(layer)
        self.model = model
        self.built = True

    def call(self, inputs: Any, reset: Tensor, state: Tensor = None, training: bool = False) -> Any:
        return Piece(state, reset).run(self.model, inputs, training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"model": keras.saving.serialize_keras_object(self.model)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})


def with_state(model: keras.Model) -> keras.Model:
    """`model`, with the same weights, as a model that reads its sequences a piece at a time.

    It maps a dict of "input", "reset" and "state" to a dict of "output" and "state". To begin, pass
    a state of zeros and set `reset` at the first step. After that, pass back the latest state.

    >>> with_state(model).predict_on_batch({"input": piece, "reset": reset, "state": state})
    """
    declared = declared_inputs(model)
    if len(declared) != 1:
        raise InputError(f"with_state needs a model with one keras.Input; got {len(declared)}.")
    layer = ExplicitState(model)
    steps = keras.Input((None, *declared[0].shape[2:]), dtype=declared[0].dtype, name="input")
    reset = keras.Input((None,), dtype="bool", name="reset")
    state = keras.Input(layer(steps, reset)[1].shape[1:], dtype="float32", name="state")
    outputs = dict(zip(("output", "state"), layer(steps, reset, state), strict=True))
    return keras.Model({"input": steps, "reset": reset, "state": state}, outputs, name=model.name)


def declared_inputs(model: keras.Model) -> list[keras.KerasTensor]:
    """Empty for a subclassed model, and for a Sequential one that has not been built."""
    return list(getattr(model, "inputs", None) or ())


def carried_width(layer: Any) -> int:
    """The columns that one call of a built recurrent layer takes in a `Piece`'s state."""
    return sum(part.shape[-1] for part in first_carried(layer, layer.input_spec.axes[-1]))


def first_carried(layer: Any, features: int) -> list[Tensor]:
    """One row of all that a layer carries, as it is when a sequence begins."""
    fresh = layer.get_initial_state(1)
    # Over padding a layer repeats its latest output, which some cells' state does not hold.
    if engine.has_own_output(layer.cell, features):
        fresh.append(ops.zeros((1, layer.cell.output_size), layer.compute_dtype))
    return fresh


def why_not_causal(layer: Any, continues: bool = False) -> str | bool:
    """What keeps a recurrent layer from carrying a state, as the rest of a sentence."""
    return (
        (layer.go_backwards and "reads backwards, which needs the whole sequence")
        or (layer.stateful and "has stateful=True, and so keeps a state of its own")
        or (continues and "is given an initial_state, which would replace it")
    )


def require_causal(layer: Any, continues: bool = False) -> None:
    if problem := why_not_causal(layer, continues):
        raise InputError(f"No state can be carried for the layer {layer.name!r}: it {problem}.")


def _both(combine: Any, first: Tensor, second: Tensor) -> Tensor:
    return second if first is None else first if second is None else combine(first, second)


def _during(given: Tensors, steps: slice) -> Tensors:
    by_step = {name: getattr(given, name) for name in ("inputs", "mask", "reset", "keep")}
    return given._replace(**{name: t[:, steps] for name, t in by_step.items() if t is not None})
