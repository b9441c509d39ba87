"""The layer-normalized LSTM."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.cells.lstm import LSTMCell


@keras.saving.register_keras_serializable("seqkit")
class LayerNormLSTMCell(LSTMCell):
    """The LSTM with layer normalization (Ba et al. 2016), which steadies long or deep models.

        i, f, g, o = split(norm(x W) ax + norm(h U) ah + b)
        c = sigmoid(f) c + sigmoid(i) tanh(g)
        h = sigmoid(o) tanh(norm(c) ac + bc)

    The paper gives each of the first two norms a bias too. Those only add to `b`, so `b` stands for
    all three.

    Args:
        units: The width of `h` and `c`.
        epsilon: Added to each variance.
        **kwargs: See `LSTMCell`.
    """

    def __init__(self, units: int, *, epsilon: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.gate_gains = self.add_weight((2, 4 * self.units), "ones", name="gate_gains")
        self.memory_gain = self.add_weight((self.units,), "ones", name="memory_gain")
        self.memory_bias = self.add_weight((self.units,), "zeros", name="memory_bias")

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h, c), gate = state, self.recurrent_activation
        gates = self._norm(inputs @ self.kernel) * self.gate_gains[0]
        gates = gates + self._norm(h @ self.recurrent_kernel) * self.gate_gains[1]
        i, f, g, o = ops.split(gates + self.bias if self.use_bias else gates, 4, axis=-1)
        c = gate(f) * c + gate(i) * self.activation(g)
        h = gate(o) * self.activation(self._norm(c) * self.memory_gain + self.memory_bias)
        return h, [h, c]

    def _norm(self, x: Tensor) -> Tensor:
        centered = x - ops.mean(x, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
        return centered * ops.rsqrt(variance + self.epsilon)
