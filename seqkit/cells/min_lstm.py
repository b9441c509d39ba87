"""The LSTM whose gates ignore the state."""

from collections.abc import Sequence

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor


@keras.saving.register_keras_serializable("seqkit")
class MinLSTMCell(Cell):
    """minLSTM (Feng et al. 2024, Were RNNs All We Needed?). Its time loop has no product.

        i, f, n = split(x W + b)
        h = (sigmoid(f) h + sigmoid(i) n) / (sigmoid(f) + sigmoid(i))

    One layer's gates see only the present input, so stack at least two. The arguments are those of
    `Cell`.
    """

    memory_gates = (-1, 1, 0)
    gate_names = ("input", "forget", "candidate")

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 3, recurrent=False)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        i, f, new = ops.split(self.project(inputs), 3, axis=-1)
        # The quotient is taken in logs, since both gates can round to zero.
        share = ops.sigmoid(ops.log_sigmoid(i) - ops.log_sigmoid(f))
        h = state[0] + share * (new - state[0])
        return h, [h]
