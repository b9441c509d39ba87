"""Line ends and white space in a graph, as Python treats them. Texts are codes."""

import tensorflow as tf

from seqkit.export.text.codes import kept, previous
from seqkit.export.text.subwords import longest
from seqkit.export.text.trie import Trie

LINE_END, SPACE, _RETURN = b"\n \r"
# Unicode has none beyond U+3000.
_SPACES = [space.encode() for space in map(chr, range(0x3001)) if space.isspace()]


def tidy(codes: tf.Tensor) -> tf.Tensor:
    """`corpus.tidy` of a normalized text: one kind of line end."""
    doubled = (codes == LINE_END) & (previous(codes, 0) == _RETURN)
    return kept(tf.where(codes == _RETURN, LINE_END, codes), ~doubled & (codes > 0))


def blank(codes: tf.Tensor) -> tf.Tensor:
    """Whether each code is the closing zero, or part of what `str.isspace` takes for a space."""
    trie = Trie.of({space: len(space) for space in _SPACES})
    sizes = longest(trie, codes, codes == 0)[0]
    before = previous(sizes, 0)
    return (codes == 0) | (sizes > 0) | (before > 1) | (previous(before, 0) > 2)


def stripped(codes: tf.Tensor) -> tf.Tensor:
    """`str.strip`."""
    real = tf.cast(~blank(codes), tf.int32)
    return kept(codes, (tf.cumsum(real) > 0) & (tf.cumsum(real, reverse=True) > 0))
