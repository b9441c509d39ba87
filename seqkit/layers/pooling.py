"""Pooling over time that ignores padding."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="seqkit")
class MaxPooling(keras.layers.Layer):
    """The largest value of each feature over the real steps, or zero if there are none.

    Keras's `GlobalMaxPooling1D` ignores the mask. Maps `(batch, steps, features)` to
    `(batch, features)`.

    >>> MaxPooling()(ops.array([[[1.0], [9.0]]]), mask=ops.array([[True, False]]))  # [[1.0]]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.input_spec = keras.InputSpec(ndim=3)

    def call(self, inputs: Any, mask: Any = None, training: bool = False) -> Any:
        if mask is None:
            return ops.max(inputs, axis=1)
        pool = _max_with_cheap_gradient if training else _max
        largest = pool(inputs, ops.expand_dims(mask, -1))
        return ops.where(ops.any(mask, axis=1, keepdims=True), largest, 0.0)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[2])


def _masked(values: Any, mask: Any) -> Any:
    # The lowest finite float16, since an infinity does not survive quantization.
    return ops.where(mask, values, -65504.0)


def _max(values: Any, mask: Any) -> Any:
    return ops.max(_masked(values, mask), axis=1)


def _max_with_cheap_gradient(values: Any, mask: Any) -> Any:
    """Gives each tied step the whole gradient. Counting ties to share it out takes extra passes."""

    @ops.custom_gradient
    def pool(values: Any) -> tuple[Any, Any]:
        masked = _masked(values, mask)
        largest = ops.max(masked, axis=1)

        def gradient(*arguments: Any, upstream: Any = None) -> Any:
            upstream = arguments[0] if upstream is None else upstream  # torch passes a keyword.
            chosen = ops.equal(masked, ops.expand_dims(largest, 1))
            return ops.where(chosen, ops.expand_dims(upstream, 1), ops.zeros((), values.dtype))

        return largest, gradient

    return pool(values)
