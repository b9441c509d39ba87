"""Lets each step of one sequence read the steps of another."""

import math
from typing import Any

import keras
import numpy as np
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
        rows, width = ops.shape(keys)[0], keys.shape[-1]
        scaled = ops.reshape(queries / math.sqrt(width // self.heads), (rows, -1, width))
        attend = self._one_step if queries.shape[1] == 1 else self._many_steps
        context, weights = attend(scaled, keys, values, ops.expand_dims(allowed, 1))
        shape = (*ops.shape(queries)[:2], values.shape[-1])
        return ops.reshape(context, shape), ops.mean(weights, axis=1)

    def _many_steps(self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Any:
        def by_head(x: Tensor) -> Tensor:
            shape = (ops.shape(x)[0], -1, self.heads, x.shape[-1] // self.heads)
            return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))

        scores = ops.matmul(by_head(queries), ops.swapaxes(by_head(keys), 2, 3))
        weights = _softmax(scores, allowed)
        return ops.transpose(ops.matmul(weights, by_head(values)), (0, 2, 1, 3)), weights

    def _one_step(self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Any:
        """Each head reads whole keys through a masked query, which spares copying them by head."""

        def own(x: Tensor) -> Tensor:
            features = np.eye(self.heads).repeat(x.shape[-1] // self.heads, axis=1)
            return x * ops.array(features[:, None], x.dtype)

        rows, positions, width = ops.shape(keys)
        masked = ops.reshape(own(queries[:, None]), (rows, -1, width))
        scores = ops.matmul(masked, ops.swapaxes(keys, 1, 2))
        weights = _softmax(ops.reshape(scores, (rows, self.heads, -1, positions)), allowed)
        read = ops.matmul(ops.reshape(weights, (rows, -1, positions)), values)
        read = ops.reshape(read, (rows, self.heads, -1, values.shape[-1]))
        return ops.sum(own(read), axis=1), weights

    def compute_output_spec(self, queries: Any, keys: Any, values: Any, allowed: Any) -> Any:
        shapes = (*queries.shape[:2], values.shape[-1]), (keys.shape[0], None, keys.shape[1])
        return tuple(keras.KerasTensor(shape, self.compute_dtype) for shape in shapes)

    def compute_mask(self, inputs: Any, mask: Tensor) -> Any:
        return [mask, None]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


def _softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    weights = ops.softmax(ops.where(allowed, ops.cast(scores, "float32"), -1e9))
    return ops.cast(weights, scores.dtype)
