"""A model's training step, rebuilt so that each optimizer's gradients pass a screen first.

Each module here defines a `Step`. Its state is one float32 vector for each optimizer, and is no
variable of the model or the optimizer, so those save and load as they always do.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.errors import InputError

Tensor = Any
#: From the step, an optimizer, its state, the gradients and their variables, to whether to
#: update, the gradients to update with, and the new state.
Screen = Callable[["Step", Any, Tensor, list[Tensor], list[Any]], tuple[Any, list[Tensor], Tensor]]
#: Entries scaled by this can be squared in float32, however large they were.
SHRINK = 2.0**-80


def current() -> type["Step"]:
    return importlib.import_module(f"{__name__}.{keras.backend.backend()}").Step


def build_step(model: keras.Model, screen: Screen) -> "Step":
    return current()(model, screen)


def optimizers_of(model: keras.Model) -> list[Any]:
    """Those among the model's attributes, alone or in a list or dict."""
    held = [item for value in vars(model).values() for item in _items(value)]
    return list({id(o): o for o in held if isinstance(o, keras.Optimizer)}.values())


class Step(ABC):
    """Stands in for a model's `train_function`, and lends the screen its arithmetic.

    After a step whose update was refused, weights that the forward pass wrote get their old values
    back. After any step, so do the non-finite entries of float variables that are not weights.
    """

    #: Computes on the state and on scalars. Only what NumPy and `keras.ops` share may be used.
    maths: Any = ops
    #: The method of an optimizer that a `train_step` calls.
    entry = "apply"

    def __init__(self, model: keras.Model, screen: Screen) -> None:
        self.model, self.screen = model, screen
        self.plain = model.train_function
        self.optimizers = optimizers_of(model)
        self._hooks = [partial(self._hook, index) for index in range(len(self.optimizers))]
        self._methods = [getattr(optimizer, self.entry) for optimizer in self.optimizers]
        self._inside = self._reached = False

    @staticmethod
    def random_state() -> list[np.ndarray]:
        """That of the backend's own generators, if Keras's layers draw from any."""
        return []

    @staticmethod
    def set_random_state(state: Sequence[np.ndarray] | int) -> None:
        """Takes what `random_state` gave, or a seed."""
        return

    @abstractmethod
    def load(self, state: Sequence[np.ndarray]) -> None:
        """Sets the state from which the next call starts."""

    @abstractmethod
    def __call__(self, *arguments: Any) -> tuple[Any, dict[str, Any], Sequence[Tensor]]:
        """Trains; returns what `train_function` would, the logs within that, and the new state."""

    @abstractmethod
    def apply(self, index: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `method`, the `entry` of optimizer `index`, if and as the screen says."""

    @abstractmethod
    def squares(self, tensors: list[Tensor]) -> Any:
        """The sum of the squares of all entries."""

    def scalar(self, value: Any) -> Any:
        """A number or a scalar tensor, for `maths`."""
        return ops.cast(value, "float32")

    def stack(self, scalars: Sequence[Any]) -> Tensor:
        return ops.stack(list(scalars))

    def unstack(self, vector: Tensor) -> list[Any]:
        return ops.unstack(vector)

    def pick(self, vector: Tensor, place: Any) -> Any:
        """One entry. `place` is a whole number, though a float."""
        return vector[ops.cast(place, "int32")]

    def select(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        """`where`, for a scalar condition."""
        return ops.where(condition, chosen, otherwise)

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return ops.cond(condition, then, otherwise)

    def split(self, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        """A gradient's values, widened, and if it is sparse, the distinct rows that they fill."""
        return self.widen(gradient), None

    def join(self, values: Tensor, rows: Tensor | None, gradient: Tensor) -> Tensor:
        """The reverse of `split`."""
        return values if values.dtype == gradient.dtype else ops.cast(values, gradient.dtype)

    def widen(self, tensor: Tensor) -> Tensor:
        """In at least float32, since 16 bits hold neither the squares nor the factors."""
        return ops.cast(tensor, "float32") if "16" in str(tensor.dtype) else tensor

    def norm(self, tensors: list[Tensor]) -> Any:
        """The norm of all entries together, even if its square overflows."""
        norm = ops.sqrt(self.squares(tensors))
        return self.branch(
            norm < np.inf,
            lambda: norm,
            lambda: ops.sqrt(self.squares(self.scale(tensors, SHRINK))) / SHRINK,
        )

    def scale(self, tensors: list[Tensor], factor: Any) -> list[Tensor]:
        return [tensor * ops.cast(factor, tensor.dtype) for tensor in tensors]

    def rescale(self, tensors: list[Tensor], factor: Any) -> list[Tensor]:
        """Like `scale`, but may overwrite the tensors."""
        return self.scale(tensors, factor)

    def clamp(self, tensors: list[Tensor], limit: Any) -> tuple[list[Tensor], Any]:
        """The tensors with each entry within `limit` of zero, and whether that changed any."""
        peaks = [ops.cast(ops.max(ops.abs(tensor)), "float32") for tensor in tensors]
        bounds = [ops.cast(limit, tensor.dtype) for tensor in tensors]
        clamped = [ops.clip(t, -bound, bound) for t, bound in zip(tensors, bounds, strict=True)]
        return clamped, ops.max(ops.stack(peaks)) > limit

    def unit_norms(self, tensors: list[Tensor], axes: list[tuple[int, ...]]) -> Tensor:
        """The norms over each tensor's `axes`, end to end in one vector for `maths`."""
        sums = [ops.sum(ops.square(t), over) for t, over in zip(tensors, axes, strict=True)]
        return ops.sqrt(ops.concatenate([ops.reshape(ops.cast(s, "float32"), [-1]) for s in sums]))

    def scale_units(
        self, tensors: list[Tensor], axes: list[tuple[int, ...]], factors: Tensor
    ) -> list[Tensor]:
        """Multiplies each unit by its factor, in the order of `unit_norms`."""
        scaled, start = [], 0
        for tensor, over in zip(tensors, axes, strict=True):
            shape = unit_shape(ops.shape(tensor), over)
            end = start + next((size for axis, size in enumerate(shape) if axis not in over), 1)
            scaled.append(tensor * ops.cast(ops.reshape(factors[start:end], shape), tensor.dtype))
            start = end
        return scaled

    def watched(self) -> tuple[list[Any], list[Any]]:
        """The weights that a forward pass may write, and the floats that are not weights."""
        # Frozen weights may be most of a model, and no step changes them.
        frozen = {
            id(v) for layer in self.model._flatten_layers() for v in layer._trainable_variables
        }
        weights = {id(weight) for weight in self.model.weights}
        others = [v for v in self.model.non_trainable_variables if id(v) not in frozen]
        return (
            [v for v in others if id(v) in weights],
            [v for v in others if id(v) not in weights and "float" in v.dtype],
        )

    def compile(self, train_step: Callable[..., Any]) -> Callable[..., Any]:
        """The function that the model makes from `train_step`, with its own compile options."""
        with Shadow([self.model], "train_step", [train_step]):
            self.model.make_train_function(force=True)
        function, self.model.train_function = self.model.train_function, self.plain
        return function

    def screened(self, train_step: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `train_step` with the screen in front of the optimizers, and only meanwhile."""
        self._inside = self._reached = False
        with Shadow(self.optimizers, self.entry, self._hooks):
            result = train_step(*arguments)
        if not self._reached and self.model.trainable_weights:
            raise InputError(
                f"The gradients of {self.model.name!r} cannot be clipped: its train_step must pass "
                f"them to `{self.entry}` of a Keras optimizer that is an attribute of the model."
            )
        return result

    def _hook(self, index: int, *args: Any, **kwargs: Any) -> Any:
        if self._inside:  # One optimizer is calling another that it wraps.
            return self._methods[index](*args, **kwargs)
        self._inside = self._reached = True
        result = self.apply(index, self._methods[index], *args, **kwargs)
        self._inside = False
        return result


def updated_variables(optimizer: Any, given: Sequence[Any] | None = None) -> list[Any]:
    """The variables of a call to an optimizer, which is built for them if need be."""
    if given is None:
        return optimizer._trainable_variables
    if not optimizer.built:
        with keras.name_scope(optimizer.name, caller=optimizer):
            optimizer.build(list(given))
        optimizer.built = True
    return list(given)


def skips_by_itself(optimizer: Any) -> bool:
    """Whether the optimizer must see even a refused gradient, and will not apply it."""
    return isinstance(optimizer, keras.optimizers.LossScaleOptimizer)


def unit_shape(shape: Sequence[Any], axes: tuple[int, ...]) -> list[Any]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


class Shadow:
    """While entered, hides a method of each owner behind a value, unseen by Keras's tracking."""

    def __init__(self, owners: Sequence[Any], name: str, values: Sequence[Any]) -> None:
        self._name = name
        self._places = [
            (vars(owner), value, vars(owner).get(name))
            for owner, value in zip(owners, values, strict=True)
        ]

    def __enter__(self) -> None:
        for attributes, value, _ in self._places:
            attributes[self._name] = value

    def __exit__(self, *error: object) -> None:
        for attributes, _, before in self._places:
            attributes[self._name] = before
            if before is None:
                del attributes[self._name]


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]
