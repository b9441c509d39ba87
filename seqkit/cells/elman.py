"""The plain recurrent cell."""

from collections.abc import Sequence
from typing import Any

import keras

from seqkit.cells.base import Cell, Tensor


@keras.saving.register_keras_serializable("seqkit")
class SimpleRNNCell(Cell):
    """Elman's cell (Finding Structure in Time, 1990).

        h = activation(x W + h U + b)

    Args:
        units: The width of `h`.
        activation: As in Keras.
        use_bias, **kwargs: See `Cell`.
    """

    def __init__(
        self, units: int, activation: Any = "tanh", use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(units, use_bias=use_bias, **kwargs)
        self.activation = keras.activations.get(activation)

    def build(self, input_shape: Sequence[int]) -> None:
        self.add_gates(input_shape, 1)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h = self.activation(self.project(inputs) + state[0] @ self.recurrent_kernel)
        return h, [h]
