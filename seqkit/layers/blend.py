"""Joins the logits of several classifiers."""

from typing import Any

import keras


@keras.saving.register_keras_serializable(package="seqkit")
class Blend(keras.layers.Layer):
    """A weighted sum of tensors of one shape. The weights, `shares`, start as a plain mean.

    >>> Blend()([keras.ops.array([2.0]), keras.ops.array([4.0])])  # [3.0]
    """

    def build(self, input_shape: list[tuple]) -> None:
        count = len(input_shape)
        self.shares = self.add_weight(
            shape=(count,), initializer=keras.initializers.Constant(1 / count), name="shares"
        )

    def call(self, inputs: list[Any]) -> Any:
        return sum(self.shares[index] * tensor for index, tensor in enumerate(inputs))

    def compute_output_shape(self, input_shape: list[tuple]) -> tuple:
        return input_shape[0]
