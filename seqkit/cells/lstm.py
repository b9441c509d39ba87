"""Long short-term memory."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor


@keras.saving.register_keras_serializable("seqkit")
class LSTMCell(Cell):
    """The LSTM (Hochreiter and Schmidhuber 1997) with a forget gate (Gers et al. 2000).

        i, f, g, o = split(x W + h U + b)
        c = sigmoid(f) c + sigmoid(i) tanh(g)
        h = sigmoid(o) tanh(c)

    The state is `[h, c]`.

    Args:
        units: The width of `h` and `c`.
        activation, recurrent_activation: What stand for tanh and sigmoid above.
        unit_forget_bias: Start the forget gate's bias at 1, so that the cell begins by remembering.
        use_bias, **kwargs: See `Cell`.
    """

    memory_gates = (-1, 1, 0, 0)
    gate_names = ("input", "forget", "candidate", "output")

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, use_bias=use_bias, **kwargs)
        self.activation = keras.activations.get(activation)
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    @property
    def state_size(self) -> Sequence[int]:
        return [self.units, self.units]

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 4, open_gate=1 if self.unit_forget_bias else None)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h, c = state
        gate = self.recurrent_activation
        i, f, g, o = ops.split(self.project(inputs) + h @ self.recurrent_kernel, 4, axis=-1)
        c = gate(f) * c + gate(i) * self.activation(g)
        h = gate(o) * self.activation(c)
        return h, [h, c]
