"""Words, characters and subwords that turn back into text, for models that write."""

import codecs
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Self

import numpy as np

from seqkit.data.tokenizer import ExactTokenizer

UNKNOWN = "<unk>"


class Vocabulary(ABC):
    """Id 0 stands for any token that is not among `pieces`. A line end is a token."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self.pieces = list(pieces)

    @classmethod
    @abstractmethod
    def learn(cls, text: str, size: int) -> Self:
        """At most `size` ids."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, text: str) -> np.ndarray:
        """int32 ids."""

    @abstractmethod
    def decoder(self, before: str = "") -> Callable[[int], str]:
        """A function that is given each id in turn, and returns what it adds to the text."""

    def lost(self, text: str) -> float:
        """The share of a text's tokens that are unknown, line ends and its own marks aside."""
        return 0.0

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(map(self.decoder(), ids))


class Characters(Vocabulary):
    """The most frequent Unicode characters."""

    def __init__(self, pieces: Sequence[str]) -> None:
        super().__init__(pieces)
        self._ids = {piece: index for index, piece in enumerate(self.pieces, 1)}

    @classmethod
    def learn(cls, text: str, size: int) -> Self:
        counts = cls._count(text)
        del counts["\n"]
        return cls(["\n", *sorted(counts, key=lambda piece: (-counts[piece], piece))][: size - 1])

    def __len__(self) -> int:
        return len(self.pieces) + 1

    def encode(self, text: str) -> np.ndarray:
        return np.fromiter(map(self._ids.get, self._split(text), repeat(0)), np.int32)

    def decoder(self, before: str = "") -> Callable[[int], str]:
        return lambda index: self.pieces[index - 1] if index else "\ufffd"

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

    def decoder(self, before: str = "") -> Callable[[int], str]:
        def add(index: int) -> str:
            nonlocal before
            word = self.pieces[index - 1] if index else UNKNOWN
            joins = word == "\n" or not before or before[-1].isspace()
            before = word
            return word if joins else f" {word}"

        return add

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
        self._tokenizer = ExactTokenizer(pieces)

    @classmethod
    def learn(cls, text: str, size: int) -> Self:
        return cls(ExactTokenizer.learn(text.split("\n"), size).pieces)

    def __len__(self) -> int:
        return len(self._tokenizer)

    def encode(self, text: str) -> np.ndarray:
        return self._tokenizer.encode([text])[0]

    def decoder(self, before: str = "") -> Callable[[int], str]:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        return lambda index: decode(self._tokenizer.vocabulary[index])


VOCABULARIES: dict[str, type[Vocabulary]] = {"word": Words, "char": Characters, "subword": Subwords}
