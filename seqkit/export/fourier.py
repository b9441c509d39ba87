"""The Fourier transform as small matrix products, since tflite-micro has no op for it."""

from collections.abc import Callable
from math import isqrt
from typing import Any

import numpy as np
import tensorflow as tf

from seqkit.layers import full_precision

Complex = tuple[Any, Any]


def rfft(x: Any, fft_length: int | None = None) -> Complex:
    """`keras.ops.rfft`, by one round of Cooley and Tukey's method.

    The samples are laid out in rows. Each column is transformed, each entry is turned by its own
    angle, and each row is transformed. For 512 samples the constants take 10 kB, and not 1 MB.
    """
    x = tf.convert_to_tensor(x)
    length = fft_length or x.shape[-1]
    rows = max(n for n in range(1, isqrt(length) + 1) if length % n == 0)
    columns, bins = length // rows, length // 2 + 1
    kept = -(-bins // rows)
    with full_precision():
        x = x[..., :length] if x.shape[-1] > length else x
        padded = tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, length - x.shape[-1]]])
        grid = _flipped(padded, rows, columns)
        parts = tuple(grid @ part for part in _roots(rows, rows, rows))
        parts = tuple(tf.reshape(part, (-1, columns, rows)) for part in parts)
        parts = _product(tf.multiply, parts, _roots(columns, rows, length))
        parts = tuple(_flipped(part, columns, rows) for part in parts)
        parts = _product(tf.matmul, parts, _roots(columns, kept, columns))
        shape = tf.concat([tf.shape(x)[:-1], [kept * rows]], 0)
        real, imaginary = (tf.reshape(_flipped(p, rows, kept), shape)[..., :bins] for p in parts)
    return real, imaginary


def _flipped(x: Any, rows: int, columns: int) -> Any:
    """Transposes each run of `rows * columns` values, and stacks the results as one matrix."""
    return tf.reshape(tf.transpose(tf.reshape(x, (-1, rows, columns)), (0, 2, 1)), (-1, rows))


def _roots(rows: int, columns: int, period: int) -> Complex:
    roots = np.exp(-2j * np.pi * np.outer(np.arange(rows), np.arange(columns)) / period)
    return roots.real.astype(np.float32), roots.imag.astype(np.float32)


def _product(times: Callable[[Any, Any], Any], a: Any, b: Complex) -> Complex:
    return times(a[0], b[0]) - times(a[1], b[1]), times(a[0], b[1]) + times(a[1], b[0])
