"""Words, characters and subwords that turn back into text, for models that write."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Self

import numpy as np

from seqkit.data.tokenizer import ExactTokenizer, utf8

UNKNOWN = "<unk>"


class Vocabulary(ABC):
    """Id 0 stands for any token that is not among `pieces`. A line end is a token.

    Attributes:
        strings: The UTF-8 that each id writes.
    """

    strings: list[bytes]

    def __init__(self, pieces: Sequence[str]) -> None:
        self.pieces = list(pieces)

    @classmethod
    @abstractmethod
    def learn(cls, text: str, size: int) -> Self:
        """At most `size` ids."""

    def __len__(self) -> int:
        return len(self.strings)

    @abstractmethod
    def encode(self, text: str) -> np.ndarray:
        """int32 ids."""

    def after_line_end(self, text: str) -> np.ndarray:
        """The ids of a line end, and then of the text."""
        return self.encode("\n" + text)

    @property
    def line_end(self) -> int:
        return int(self.after_line_end("")[0])

    def spelled(self, ids: Sequence[int]) -> bytes:
        """What the other ids add to a text that ends with the first."""
        return b"".join(self.strings[index] for index in ids[1:])

    def lost(self, text: str) -> float:
        """The share of a text's tokens that are unknown, line ends and its own marks aside."""
        return 0.0

    def decode(self, ids: Iterable[int]) -> str:
        return self.spelled([self.line_end, *ids]).decode(errors="replace")


class Characters(Vocabulary):
    """The most frequent Unicode characters."""

    _unknown = "\ufffd"

    def __init__(self, pieces: Sequence[str]) -> None:
        super().__init__(pieces)
        self._ids = {piece: index for index, piece in enumerate(self.pieces, 1)}
        self.strings = list(map(utf8, [self._unknown, *self.pieces]))

    @classmethod
    def learn(cls, text: str, size: int) -> Self:
        counts = cls._count(text)
        del counts["\n"]
        return cls(["\n", *sorted(counts, key=lambda piece: (-counts[piece], piece))][: size - 1])

    def encode(self, text: str) -> np.ndarray:
        return np.fromiter(map(self._ids.get, self._split(text), repeat(0)), np.int32)

    def lost(self, text: str) -> float:
        counts = Counter(self._split(text))
        del counts["\n"], counts[UNKNOWN]
        return sum(n for piece, n in counts.items() if piece not in self._ids) / (
            counts.total() or 1
        )

    @classmethod
    def _count(cls, text: str) -> Counter[str]:
        return Counter(cls._split(text))

    @staticmethod
    def _split(text: str) -> Iterator[str]:
        return iter(text)


class Words(Characters):
    """The most frequent runs of characters between white space, exactly as they are written."""

    _unknown = UNKNOWN

    def spelled(self, ids: Sequence[int]) -> bytes:
        end = self.line_end
        return b"".join(b" " * (end not in pair) + self.strings[pair[1]] for pair in pairwise(ids))

    @classmethod
    def _count(cls, text: str) -> Counter[str]:
        counts = Counter(cls._split(text))
        # Words seen once teach the model how likely a new one is, unless the text marks its own.
        least = 1 if counts.pop(UNKNOWN, 0) else 2
        return Counter({word: count for word, count in counts.items() if count >= least})

    @staticmethod
    def _split(text: str) -> Iterator[str]:
        for line in re.finditer(r"([^\n]*)(\n?)", text):
            yield from line[1].split()
            yield from line[2]


class Subwords(Vocabulary):
    """Byte-pair pieces and the 256 bytes, so nothing is unknown and decoding is exact."""

    def __init__(self, pieces: Sequence[str]) -> None:
        super().__init__(pieces)
        self.tokenizer = ExactTokenizer(pieces)
        self.strings = self.tokenizer.strings

    @classmethod
    def learn(cls, text: str, size: int) -> Self:
        return cls(ExactTokenizer.learn(text.split("\n"), size).pieces)

    def encode(self, text: str) -> np.ndarray:
        return self.tokenizer.encode([text])[0]


VOCABULARIES: dict[str, type[Vocabulary]] = {"word": Words, "char": Characters, "subword": Subwords}
