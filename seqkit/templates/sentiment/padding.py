"""Hides the padding's embedding from encoders that do not read the mask."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable(package="seqkit")
class ZeroPadded(keras.layers.Layer):
    """Zeroes `(batch, steps, features)` at padded steps, and passes the mask on.

    A convolution then sees the same beyond a text's end, however far its batch is padded.
    """

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return inputs
        return ops.where(ops.expand_dims(mask, -1), inputs, ops.zeros_like(inputs))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return None
        # Empty texts and a batch's filler rows keep one zero step, or averaging would give 0 / 0.
        empty = ops.logical_not(ops.any(mask, axis=1, keepdims=True))
        return ops.concatenate([ops.logical_or(mask[:, :1], empty), mask[:, 1:]], axis=1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


def warn_if_padding_counts(network: keras.Model, sequences: Sequence[np.ndarray]) -> None:
    """Tries a user's encoder with and without padding, once training has moved its biases."""
    if not any(isinstance(layer, ZeroPadded) for layer in network.layers):
        return
    # Both lengths are ones that prediction uses, so any working encoder accepts them.
    ids = np.resize(max(sequences, key=len), (1, 64))
    whole, padded = (network.predict_on_batch(np.pad(ids, ((0, 0), (0, n)))) for n in (0, 192))
    tolerance = 1e-3 if network.compute_dtype == "float32" else 5e-2
    if not np.allclose(whole, padded, rtol=tolerance, atol=tolerance):
        warnings.warn(
            "The encoder's output depends on how far a text is padded. A layer such as Conv1D "
            "drops the mask: zero the padded steps after it, and pass the mask to later layers.",
            stacklevel=2,
        )
