"""The LSTM whose gates see the memory."""

from collections.abc import Sequence

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.cells.lstm import LSTMCell


@keras.saving.register_keras_serializable("seqkit")
class PeepholeLSTMCell(LSTMCell):
    """The LSTM with peepholes (Gers and Schmidhuber 2000), which help it to time events.

        i, f, g, o = split(x W + h U + b)
        c' = sigmoid(f + pf c) c + sigmoid(i + pi c) tanh(g)
        h = sigmoid(o + po c') tanh(c')

    The rows of `peepholes` are `pi`, `pf` and `po`. The arguments are those of `LSTMCell`.
    """

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.peepholes = self.add_weight((3, self.units), "zeros", name="peepholes")

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h, c), gate, p = state, self.recurrent_activation, self.peepholes
        i, f, g, o = ops.split(self.project(inputs) + h @ self.recurrent_kernel, 4, axis=-1)
        c = gate(f + c * p[1]) * c + gate(i + c * p[0]) * self.activation(g)
        h = gate(o + c * p[2]) * self.activation(c)
        return h, [h, c]
