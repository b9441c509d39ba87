"""The time loops of an exported file.

LiteRT copies whatever a loop's body writes to, once in each iteration. One buffer for all of the
outputs would make the time quadratic in the length. So the loops are nested: each fills a buffer
of at most 32 parts, and the loop around it copies that into a larger one.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from keras import tree

# It becomes the builtin DYNAMIC_UPDATE_SLICE, which no public function does.
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from seqkit.kernels.backends import Advance

BLOCKS = (32**3, 32**2, 32)


def scan(advance: Advance, state: list[Any], sequences: Any) -> tuple[list[Any], Any]:
    """The backends' `scan`, for the converter only: TensorFlow cannot run or differentiate it."""
    flat = tree.flatten(sequences)

    def step(state: list[Any], flat: list[Any], time: Any) -> tuple[list[Any], Any]:
        now = tree.pack_sequence_as(sequences, [tf.gather(tensor, time) for tensor in flat])
        new_state, output = advance(state, now)
        for new, old in zip(new_state, state, strict=True):
            new.set_shape(old.shape)
        return new_state, output

    # Only its shape and type are used, so the converter drops this step.
    _, example = step(state, flat, 0)
    if example is None:
        steps = tf.shape(flat[0])[0]
        _, state = tf.while_loop(
            lambda time, _: time < steps,
            lambda time, state: (time + 1, step(state, flat, time)[0]),
            (0, state),
        )
        return state, None
    shape = example.shape if example.shape.is_fully_defined() else tf.shape(example)

    def sweep(state: list[Any], flat: list[Any], blocks: Sequence[int]) -> tuple[list[Any], Any]:
        steps, stride = tf.shape(flat[0])[0], blocks[0] if blocks else 1

        def body(time: Any, state: list[Any], outputs: Any) -> tuple[Any, list[Any], Any]:
            if blocks:
                state, part = sweep(state, [x[time : time + stride] for x in flat], blocks[1:])
            else:
                state, output = step(state, flat, time)
                part = tf.expand_dims(output, 0)
            written = dynamic_update_slice(
                outputs, part, tf.stack([time] + [0] * example.shape.rank)
            )
            written.set_shape(outputs.shape)
            return time + stride, state, written

        outputs = tf.zeros(tf.concat([[steps], shape], 0), example.dtype)
        outputs.set_shape([flat[0].shape[0], *example.shape])
        return tf.while_loop(lambda time, *_: time < steps, body, (0, state, outputs))[1:]

    length = flat[0].shape[0]
    return sweep(state, flat, [size for size in BLOCKS if length is None or size < length])


def time_distributed(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """`TimeDistributed.call`, with time folded into the batch.

    The converter reduces Keras's own version to its first step when the length is unknown.
    """

    def folded(tensor: Any) -> Any:
        result = tf.reshape(tensor, tf.concat([[-1], tf.shape(tensor)[2:]], 0))
        result.set_shape([None, *tensor.shape[2:]])
        return result

    takes_mask = mask is not None and "mask" in inspect.signature(self.layer.call).parameters
    options = {"mask": folded(mask)} if takes_mask else {}
    outputs = self.layer(folded(inputs), training=training, **options)
    result = tf.reshape(outputs, tf.concat([tf.shape(inputs)[:2], tf.shape(outputs)[1:]], 0))
    result.set_shape([*inputs.shape[:2], *outputs.shape[1:]])
    return result
