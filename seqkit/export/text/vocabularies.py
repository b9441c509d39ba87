"""A language model's words, characters or subwords in a graph, in both directions."""

import tensorflow as tf

from seqkit.data.vocabulary import Subwords, Vocabulary, Words
from seqkit.export.text import codes, spacing, subwords
from seqkit.export.text.codes import kept, previous, take
from seqkit.export.text.spacing import LINE_END
from seqkit.export.text.trie import Trie


def ids(vocabulary: Vocabulary, text: tf.Tensor) -> tf.Tensor:
    """`LanguageModelling.encode` of a normalized text, once it is tidy."""
    line = tf.concat([[LINE_END], spacing.tidy(codes.read(text))], 0)
    if isinstance(vocabulary, Words):
        blank = spacing.blank(line)
        edges = blank | previous(blank, True)
        return _whole(vocabulary, line, edges, (edges & ~blank) | (line == LINE_END))
    if isinstance(vocabulary, Subwords):
        return subwords.exact_ids(vocabulary.tokenizer, line)[:-1]
    edges = (line < 0x80) | (line >= 0xC0)  # Bytes in between continue a character.
    return _whole(vocabulary, line, edges, edges & (line > 0))


def text(vocabulary: Vocabulary, ids: tf.Tensor) -> tf.Tensor:
    """`Vocabulary.spelled`."""
    strings, nothing = codes.Strings([*vocabulary.strings, b"", b" "]), len(vocabulary)
    numbers = tf.where(tf.range(tf.size(ids)) > 0, ids, nothing)
    if isinstance(vocabulary, Words):
        is_word = ids != vocabulary.line_end
        gaps = nothing + tf.cast(is_word & previous(is_word, False), tf.int32)
        numbers = tf.reshape(tf.stack([gaps, numbers], 1), [-1])
    return codes.written(strings.joined(numbers))


def _whole(
    vocabulary: Vocabulary, line: tf.Tensor, edges: tf.Tensor, starts: tf.Tensor
) -> tf.Tensor:
    """For each of the `starts`, the id of the piece that reaches the next edge, or else 0."""
    trie = Trie.of({piece.encode(): index for index, piece in enumerate(vocabulary.pieces, 1)})
    found, lengths = subwords.longest(trie, line, edges)
    ends = tf.minimum(tf.range(tf.size(line)) + lengths, tf.size(line) - 1)
    return kept(tf.where(take(edges, ends), found, 0), starts)[:-1]
