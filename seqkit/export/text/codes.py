"""Bytes as int32 codes in a graph. A zero ends every text, so that no tensor is ever empty."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from seqkit.export.text.trie import narrowed


def read(text: tf.Tensor) -> tf.Tensor:
    """An input's codes without its zeros, which pad it, and then the closing zero."""
    codes = tf.cast(text, tf.int32)
    return kept(codes, codes > 0)


def kept(values: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """The `values` that are `wanted`, and then a zero."""
    places = tf.where(tf.concat([wanted, [True]], 0))
    return tf.gather_nd(tf.concat([values, [0]], 0), places)


def unclosed(values: tf.Tensor) -> tf.Tensor:
    """Without the closing zero, unless it is all there is."""
    return values[: tf.maximum(tf.size(values) - 1, 1)]


def written(codes: tf.Tensor) -> tf.Tensor:
    """An output's bytes."""
    return tf.cast(unclosed(codes), tf.uint8)


def looked_up(table: np.ndarray, places: tf.Tensor) -> tf.Tensor:
    """`table[places]`. Integers are widened after the lookup, so the file holds them narrow."""
    found = take(tf.constant(table), places)
    return found if table.dtype == bool else tf.cast(found, tf.int32)


def take(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, places)


def previous(values: tf.Tensor, first: int | bool) -> tf.Tensor:
    """For each place, the value before it."""
    return tf.concat([[first], values[:-1]], 0)


class Strings:
    """Byte strings by their number, stored end to end."""

    def __init__(self, strings: Sequence[bytes]) -> None:
        lengths = np.array([len(string) for string in strings])
        self._bytes = np.frombuffer(b"".join(strings) + b"\0", np.uint8)
        self._starts, self._lengths = narrowed(np.cumsum(lengths) - lengths), narrowed(lengths)
        self.longest = int(lengths.max())

    def rows(self, numbers: tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
        """Each string's codes along a new last axis, cut or padded with zeros to `width`."""
        along = tf.range(width)
        starts, lengths = (looked_up(t, numbers)[..., None] for t in (self._starts, self._lengths))
        return looked_up(
            self._bytes, tf.where(along < lengths, starts + along, len(self._bytes) - 1)
        )

    def joined(self, numbers: tf.Tensor) -> tf.Tensor:
        """The codes of the strings in turn, and the closing zero."""
        width = tf.maximum(tf.reduce_max(looked_up(self._lengths, numbers)), 1)
        codes = tf.reshape(self.rows(numbers, width), [-1])
        return kept(codes, codes > 0)
