"""The gated recurrent unit."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor


@keras.saving.register_keras_serializable("seqkit")
class GRUCell(Cell):
    """The GRU (Cho et al. 2014).

        z = sigmoid(x Wz + h Uz + bz)
        r = sigmoid(x Wr + h Ur + br)
        n = tanh(x Wn + bn + r (h Un + b'n))    with reset_after
        n = tanh(x Wn + bn + (r h) Un)          without
        h = z h + (1 - z) n

    Args:
        units: The width of `h`.
        activation, recurrent_activation: What stand for tanh and sigmoid above.
        reset_after: Apply the reset gate after the product, as cuDNN and torch do. The bias then
            has two rows, for the inputs and for the state.
        use_bias, **kwargs: See `Cell`.
    """

    memory_gates = (1, 0, 0)
    gate_names = ("update", "reset", "candidate")

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, use_bias=use_bias, **kwargs)
        self.activation = keras.activations.get(activation)
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.reset_after = reset_after

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 3, bias_rows=2 if self.reset_after else 1)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h,), gates = state, 2 * self.units
        if self.reset_after:
            given, recalled = inputs @ self.kernel, h @ self.recurrent_kernel
            if self.use_bias:
                given, recalled = given + self.bias[0], recalled + self.bias[1]
        else:
            given, recalled = self.project(inputs), h @ self.recurrent_kernel[:, :gates]
        z, r = ops.split(given[:, :gates] + recalled[:, :gates], 2, axis=-1)
        z, r = self.recurrent_activation(z), self.recurrent_activation(r)
        if self.reset_after:
            recalled = r * recalled[:, gates:]
        else:
            recalled = (r * h) @ self.recurrent_kernel[:, gates:]
        h = z * h + (1 - z) * self.activation(given[:, gates:] + recalled)
        return h, [h]
