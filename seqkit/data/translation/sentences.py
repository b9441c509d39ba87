"""One language's subwords."""

from collections.abc import Iterable, Sequence

import numpy as np

from seqkit.data.tokenizer import ExactTokenizer
from seqkit.data.translation.packing import END


class Sentences(ExactTokenizer):
    """Reads a space before a sentence, so that its first word is like any other."""

    def __init__(self, pieces: Sequence[str]) -> None:
        super().__init__(pieces)
        self.strings[END] = b""

    def ids(self, sentences: Iterable[str]) -> list[np.ndarray]:
        """Each ends with `END`."""
        return self.encode(f" {sentence}\n" for sentence in sentences)

    def text(self, ids: Iterable[int]) -> str:
        joined = b"".join(self.strings[index] for index in ids)
        return joined.decode(errors="replace").removeprefix(" ")
