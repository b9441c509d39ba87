"""A translation's text in a graph: `PairReader`'s tidying, and `Sentences` in both directions."""

import tensorflow as tf

from seqkit.data.translation.sentences import Sentences
from seqkit.export.text import codes, spacing, subwords
from seqkit.export.text.spacing import LINE_END, SPACE


def ids(tokenizer: Sentences, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`Sentences.ids` of a normalized text, and whether it is blank."""
    line = spacing.stripped(spacing.tidy(codes.read(text)))
    # The closing zero makes room for the one line end.
    closed = tf.where(line == 0, LINE_END, tf.where(line == LINE_END, SPACE, line))
    framed = tf.concat([[SPACE], closed, [0]], 0)
    return subwords.exact_ids(tokenizer, framed)[:-1], line[0] == 0


def text(tokenizer: Sentences, ids: tf.Tensor) -> tf.Tensor:
    """The bytes of `Sentences.text`."""
    joined = codes.Strings(tokenizer.strings).joined(ids)
    return codes.written(joined[tf.cast(joined[0] == SPACE, tf.int32) :])
