"""The LSTM with a narrow output."""

from collections.abc import Sequence
from typing import Any

import keras

from seqkit.cells.base import Tensor, positive_integer
from seqkit.cells.lstm import LSTMCell


@keras.saving.register_keras_serializable("seqkit")
class ProjectedLSTMCell(LSTMCell):
    """The LSTM with a projection (Sak et al. 2014): a large memory for few weights.

        h = (sigmoid(o) tanh(c)) P

    The rest is as in `LSTMCell`, without peepholes, like `torch.nn.LSTM(proj_size=...)`.

    Args:
        units: The width of `c`.
        projection: The width of `h`, and so of the output. By default half of `units`.
        **kwargs: See `LSTMCell`.
    """

    def __init__(self, units: int, projection: int | None = None, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        width = (self.units + 1) // 2 if projection is None else projection
        self.projection = positive_integer("projection", width)

    @property
    def state_size(self) -> Sequence[int]:
        return [self.projection, self.units]

    @property
    def output_size(self) -> int:
        return self.projection

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.projection_kernel = self.add_kernel("projection_kernel", self.units, self.projection)

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        wide, (_, c) = super().step(inputs, state)
        h = wide @ self.projection_kernel
        return h, [h, c]
