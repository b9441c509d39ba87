"""The LSTM with an exponential input gate."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor

# The log of an empty memory. It is finite, in float16 too, so that no gradient meets an infinity.
_EMPTY = -1e4


@keras.saving.register_keras_serializable("seqkit")
class SLSTMCell(Cell):
    """sLSTM (Beck et al. 2024, xLSTM), with one head. A strong input can replace all it remembers.

        i, f, z, o = split(x W + h U + b)
        c = sigmoid(f) c + exp(i) tanh(z)
        n = sigmoid(f) n + exp(i)
        h = sigmoid(o) c / n

    The state is `[h, c, n, m]`, where `c` and `n` are stored divided by `exp(m)`. That stabilizer
    changes no output, and keeps `n` at 1 or more and every exponential at 1 or less. The arguments
    are those of `Cell`.
    """

    memory_gates = (-1, 1, 0, 0)
    gate_names = ("input", "forget", "candidate", "output")
    # c and n mean nothing without the m of the same step.
    takes_zoneout = False

    @property
    def state_size(self) -> Sequence[int]:
        return [self.units] * 4

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        h, c, n, m = super().get_initial_state(batch_size)
        return [h, c, n, m + _EMPTY]

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 4, open_gate=1)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h, c, n, m = state
        i, f, z, o = ops.split(self.project(inputs) + h @ self.recurrent_kernel, 4, axis=-1)
        f = ops.log_sigmoid(f) + m
        m = ops.stop_gradient(ops.maximum(f, i))
        i, f = ops.exp(i - m), ops.exp(f - m)
        c, n = f * c + i * ops.tanh(z), f * n + i
        h = ops.sigmoid(o) * c / n
        return h, [h, c, n, m]
