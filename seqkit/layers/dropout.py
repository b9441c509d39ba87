"""Dropout for sequences that draws few random numbers."""

from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.errors import InputError


@keras.saving.register_keras_serializable("seqkit")
class StepDropout(keras.Layer):
    """Drops features of `(batch, steps, features)` with a new mask at each step of each row.

    On a CPU, a random number for each value costs as much as a dense layer. So one is drawn for
    each row and feature, and one for each step and feature. The fraction of their sum is uniform,
    and independent between any two values.
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        if not 0 <= rate < 1:
            raise InputError(f"rate must be at least 0 and less than 1, not {rate!r}.")
        super().__init__(**kwargs)
        self.rate, self.seed = rate, seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        rows, steps, features = ops.shape(inputs)
        shape = (rows + steps, features)
        draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        sums = draws[:rows, None] + draws[None, rows:]
        # 1 where the fraction is at least the rate, and 0 elsewhere.
        kept = ops.floor(sums + (1 - self.rate)) - ops.floor(sums)
        return inputs * ops.cast(kept / (1 - self.rate), inputs.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rate": self.rate, "seed": self.seed}
