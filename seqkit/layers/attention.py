"""Lets each step of one sequence read the steps of another."""

import math
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Tensor, positive_integer


@keras.saving.register_keras_serializable("seqkit")
class Attention(keras.Layer):
    """Scaled dot-product attention with several heads, and no weights of its own.

        context, weights = Attention(4)(queries, keys, values, allowed)

    Keys and values `(batch, positions, features)` are projected once, outside, however many
    steps read them. `queries` are `(batch, steps, features)`, or have several consecutive rows
    for each row of keys, as the beams of a search do. `allowed` is boolean, and broadcasts to the
    shape of `weights`: `(batch, queries of that row, positions)`, the mean of the heads.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = positive_integer("heads", heads)
        self.supports_masking = self.built = True

    def call(self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Any:
        def by_head(x: Tensor) -> Tensor:
            shape = (ops.shape(keys)[0], -1, self.heads, x.shape[-1] // self.heads)
            return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))

        scaled = queries / math.sqrt(keys.shape[-1] // self.heads)
        scores = ops.matmul(by_head(scaled), ops.swapaxes(by_head(keys), 2, 3))
        scores = ops.where(ops.expand_dims(allowed, 1), ops.cast(scores, "float32"), -1e9)
        weights = ops.cast(ops.softmax(scores), values.dtype)
        context = ops.transpose(ops.matmul(weights, by_head(values)), (0, 2, 1, 3))
        shape = (*ops.shape(queries)[:2], values.shape[-1])
        return ops.reshape(context, shape), ops.mean(weights, axis=1)

    def compute_output_spec(self, queries: Any, keys: Any, values: Any, allowed: Any) -> Any:
        shapes = (*queries.shape[:2], values.shape[-1]), (keys.shape[0], None, keys.shape[1])
        return tuple(keras.KerasTensor(shape, self.compute_dtype) for shape in shapes)

    def compute_mask(self, inputs: Any, mask: Tensor) -> Any:
        return [mask, None]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}
