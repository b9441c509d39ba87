"""Finds the numbers of whole strings, such as items' ids, in a graph without a loop."""

from collections.abc import Sequence
from itertools import count
from math import isqrt

import numpy as np
import tensorflow as tf

from seqkit.export.text.codes import Strings, kept, looked_up, previous, take
from seqkit.export.text.trie import narrowed

# Strings that count up fall unevenly under some hashes, so the best of a few is taken.
_TRIES = 4


class Lookup:
    """Numbers distinct strings from 1. They are not empty, and hold no zero byte.

    A linear hash of a query picks a bucket. Each string from there on, for as many as the fullest
    bucket holds, is spelt out and compared, so the answer never depends on the hash.

    Attributes:
        width: The codes in a query: one more than in any string, to tell a longer text from it.
        depth: The strings that a query is compared with.
    """

    def __init__(self, strings: Sequence[bytes]) -> None:
        self.strings = Strings([b"", *strings])
        self.width = self.strings.longest + 1
        # Modulo a prime above any byte, two strings share a bucket only by chance.
        self._modulus = _prime_from(max(256, len(strings) // 2))
        lengths = np.array([len(string) for string in strings])
        starts, codes = np.cumsum(lengths) - lengths, np.frombuffer(b"".join(strings), np.uint8)
        places = np.arange(len(codes)) - np.repeat(starts, lengths)

        def buckets(factors: np.ndarray) -> np.ndarray:
            return np.add.reduceat(factors[places] * codes, starts) % self._modulus

        tries = np.random.default_rng(0).integers(1, self._modulus, (_TRIES, self.width))
        self._factors = min(tries, key=lambda factors: np.bincount(buckets(factors)).max())
        found = buckets(self._factors)
        sizes = np.bincount(found, minlength=self._modulus)
        self.depth = int(sizes.max())
        self._firsts = narrowed(np.cumsum(sizes) - sizes)
        self._members = narrowed(np.pad(1 + np.argsort(found, kind="stable"), (0, self.depth)))

    def numbers(self, queries: tf.Tensor) -> tf.Tensor:
        """The number of each row of `width` codes that is padded with zeros, or else 0."""
        # In 32 bits, the sum would overflow.
        hashes = tf.reduce_sum(tf.cast(queries, tf.int64) * self._factors, axis=1, keepdims=True)
        first = looked_up(self._firsts, tf.cast(hashes % self._modulus, tf.int32))
        candidates = looked_up(self._members, first + tf.range(self.depth))
        wanted = tf.expand_dims(tf.cast(queries, tf.int32), 1)
        same = self.strings.rows(candidates, self.width) == wanted
        return tf.reduce_max(candidates * tf.cast(tf.reduce_all(same, axis=2), tf.int32), axis=1)

    def split(self, text: tf.Tensor) -> tf.Tensor:
        """A query for each string between the zeros of a text, and then an empty one."""
        codes = tf.concat([tf.cast(text, tf.int32), [0]], 0)
        places, real, follows = tf.range(tf.size(codes)), codes > 0, previous(codes, 0) > 0
        starts, ends = kept(places, real & ~follows), kept(places, follows & ~real)
        # A place beyond a string's end reads the last zero.
        wanted = starts[:, None] + tf.range(self.width)
        return take(codes, tf.where(wanted < ends[:, None], wanted, tf.size(text)))


def _prime_from(least: int) -> int:
    return next(n for n in count(least) if all(n % d for d in range(2, isqrt(n) + 1)))
