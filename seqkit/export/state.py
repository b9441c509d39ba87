"""What a signature carries from one call to the next, as tensors with names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.kernels import engine
from seqkit.kernels.sweep import Options, Tensors
from seqkit.layers import carry
from seqkit.layers.explicit_state import declared_inputs, first_carried, require_causal


class State:
    """The state during one call. Without `given`, that call begins a stream.

        count = state.read("count", np.zeros(1, np.float32), "Steps so far.")
        state.write("count", count + 1)
        outputs = state.run(model, inputs)      # adds "state_0", "state_1", ...

    Attributes:
        first: For each part, a function that makes its value at the start of a stream.
        old, new: The parts before the call, and after it.
    """

    def __init__(self, given: Mapping[str, Tensor] | None = None) -> None:
        self.first: dict[str, Callable[[], Any]] = {}
        self.descriptions: dict[str, str] = {}
        self.old: dict[str, Tensor] = {}
        self.new: dict[str, Tensor] = {}
        self._given, self._numbered = given, 0

    def read(self, name: str, first: np.ndarray | Callable[[], Any], description: str) -> Tensor:
        """Declares a part, and returns its value before this call."""
        self.first[name] = first if callable(first) else partial(ops.convert_to_tensor, first)
        self.descriptions[name] = description
        self.old[name] = self.first[name]() if self._given is None else self._given[name]
        self.new[name] = self.old[name]
        return self.old[name]

    def write(self, name: str, value: Tensor) -> None:
        self.new[name] = ops.cast(value, self.old[name].dtype)

    def undo_unless(self, condition: Tensor) -> None:
        """Where a boolean scalar is false, takes back all that has been written so far."""
        self.new = {n: ops.where(condition, new, self.old[n]) for n, new in self.new.items()}

    def run(self, model: keras.Model, inputs: Any) -> Any:
        """The model's outputs for the next steps of its sequences."""
        # `call` lets a model that was declared with one length take a piece of another.
        function = model.call if declared_inputs(model) else model
        with carry.intercept(self._sweep), ExitStack() as stack:
            for layer in model._flatten_layers():
                if remembers(layer):
                    stack.enter_context(self._remembering(layer))
            return function(inputs, training=False)

    def _numbered_part(self, first: Callable[[], Any], description: str) -> str:
        # Layers' own names would depend on what else the process has built.
        name, self._numbered = f"state_{self._numbered}", self._numbered + 1
        self.read(name, lambda: ops.cast(first(), "float32"), description)
        return name

    def _sweep(self, layer: Any, given: Tensors, options: Options) -> tuple[Any, Any, list[Any]]:
        require_causal(layer, options.continues)
        fresh, kind = partial(first_carried, layer, given.inputs.shape[-1]), type(layer.cell)
        names = [
            self._numbered_part(partial(_item, fresh, index), f"Part {index} of a {kind.__name__}.")
            for index in range(len(fresh()))
        ]
        parts = [ops.cast(self.old[name], layer.compute_dtype) for name in names]
        outputs, last, state = engine.run(layer.cell, given._replace(state=parts), options)
        for name, part in zip(names, [*state, last], strict=False):
            self.write(name, part)
        return outputs, last, state

    @contextmanager
    def _remembering(self, layer: Any) -> Iterator[None]:
        """Gives a causal convolution its earlier inputs, where it would pad with zeros."""
        reach = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)

        def call(inputs: Tensor) -> Tensor:
            zeros = partial(ops.zeros, (1, reach, inputs.shape[-1]))
            name = self._numbered_part(zeros, "The latest inputs of a convolution.")
            joined = ops.concatenate([ops.cast(self.old[name], inputs.dtype), inputs], axis=1)
            self.write(name, joined[:, -reach:])
            layer.padding = "valid"
            try:
                return own(joined)
            finally:
                layer.padding = "causal"

        own, layer.call = layer.call, call
        try:
            yield
        finally:
            layer.call = own


def remembers(layer: keras.Layer) -> bool:
    """Whether a layer is a convolution that `State` can run a step at a time."""
    return (
        isinstance(layer, keras.layers.Conv1D)
        and (layer.padding, layer.strides, layer.data_format) == ("causal", (1,), "channels_last")
        and layer.kernel_size != (1,)
    )


def _item(make: Callable[[], list[Tensor]], index: int) -> Tensor:
    return make()[index]
