"""`Tokenizer` and `ExactTokenizer` in a graph. Texts are codes, as `codes.read` gives them."""

from typing import Any

import numpy as np
import tensorflow as tf

from seqkit.data.tokenizer import PUNCTUATION, WHITE_SPACE, Tokenizer
from seqkit.export.text.codes import kept, looked_up, previous, take
from seqkit.export.text.trie import Trie

_LETTER, _MARK, _BLANK, _SPACE = 0, 1, 2, ord(" ")
_KINDS = np.zeros(256, np.uint8)
_KINDS[list(PUNCTUATION)], _KINDS[[0, *WHITE_SPACE]] = _MARK, _BLANK
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)


def folded_ids(tokenizer: Tokenizer, codes: tf.Tensor) -> tf.Tensor:
    """`Tokenizer.encode` of a normalized text, and then a zero. It folds ASCII's case itself."""
    kinds = looked_up(_KINDS, codes)
    real = kinds != _BLANK
    begins = real & (kinds + previous(kinds, _BLANK) > _LETTER)
    spaced = tf.stack([tf.where(begins, _SPACE, 0), tf.where(real, looked_up(_LOWER, codes), 0)], 1)
    codes = kept(spaced := tf.reshape(spaced, [-1]), spaced > 0)
    return _greedy(tokenizer, codes, codes == _SPACE)


def exact_ids(tokenizer: Tokenizer, codes: tf.Tensor) -> tf.Tensor:
    """`ExactTokenizer.encode`, and then a zero."""
    kinds = looked_up(_KINDS, codes)
    changes = (kinds + previous(kinds, _BLANK) > _LETTER) & (previous(codes, 0) != _SPACE)
    return _greedy(tokenizer, codes, changes | (kinds == _BLANK))


def longest(trie: Trie, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """At each place, the value and the length of the longest string there. Without one, 0 and 1.

    No string reaches into a word that `begins` later. All places walk the trie together, so the
    loop turns once for each byte of the longest match.
    """

    def deeper(depth: Any, ahead: Any, nodes: Any, values: Any, lengths: Any) -> tuple[Any, ...]:
        ahead = tf.concat([ahead[1:], [0]], 0)
        slots = looked_up(trie.base, nodes) + ahead
        nodes = tf.where(looked_up(trie.label, slots) == ahead, slots, 0)
        found = looked_up(trie.value, nodes)
        values, lengths = tf.where(found > 0, found, values), tf.where(found > 0, depth, lengths)
        return depth + 1, ahead, nodes, values, lengths

    first = 2, tf.where(begins, 0, codes), codes, looked_up(trie.value, codes), tf.ones_like(codes)
    return tf.while_loop(lambda _, __, nodes, *___: tf.reduce_max(nodes) > 0, deeper, first)[3:]


def _greedy(tokenizer: Tokenizer, codes: tf.Tensor, begins: tf.Tensor) -> tf.Tensor:
    trie = Trie.of({piece: index for index, piece in enumerate(tokenizer.vocabulary)})
    ids, lengths = longest(trie, codes, begins)
    end = tf.size(codes) - 1

    # Each match says where the next begins. Following that chain one link at a time would be
    # slow, so each turn doubles both the path and the links' reach.
    def doubled(path: tf.Tensor, links: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.concat([path, take(links, path)], 0), take(links, links)

    path, _ = tf.while_loop(
        lambda path, _: tf.reduce_max(path) < end,
        doubled,
        (tf.zeros(1, tf.int32), tf.minimum(tf.range(end + 1) + lengths, end)),
        shape_invariants=(tf.TensorShape([None]),) * 2,
    )
    return kept(take(ids, path), path < end)
