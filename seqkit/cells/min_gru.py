"""The GRU whose gate ignores the state."""

from collections.abc import Sequence

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor


@keras.saving.register_keras_serializable("seqkit")
class MinGRUCell(Cell):
    """minGRU (Feng et al. 2024, Were RNNs All We Needed?). Its time loop has no product.

        z, n = split(x W + b)
        h = (1 - sigmoid(z)) h + sigmoid(z) n

    One layer's gates see only the present input, so stack at least two. The arguments are those of
    `Cell`.
    """

    memory_gates = (-1, 0)
    gate_names = ("update", "candidate")

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 2, recurrent=False)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        z, new = ops.split(self.project(inputs), 2, axis=-1)
        # Not (1 - z) h + z n: for a gate near 0, rounding 1 - z would build up over the steps.
        h = state[0] + ops.sigmoid(z) * (new - state[0])
        return h, [h]
