"""A subword tokenizer for any language, simple enough to run inside a TFLite graph."""

import io
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Self

import numpy as np

PAD = 0
PUNCTUATION, WHITE_SPACE = string.punctuation.encode(), string.whitespace.encode()
_WORD = re.compile(rb"[^\s%b]+|[%b]" % ((re.escape(PUNCTUATION),) * 2))
_EXACT_WORD = re.compile(rb" ?(?:%b)|\s" % _WORD.pattern)
_BYTES = [bytes([value]) for value in range(256)]
_LONGEST_PIECE = 16  # characters


def normalize(text: str) -> str:
    """NFKC and case folding. Folding can decompose a letter, hence the second pass."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def utf8(text: str) -> bytes:
    """Without NUL characters, since an exported file takes zeros for padding."""
    return text.encode(errors="replace").replace(b"\0", b"")


def unpadded(text: np.ndarray) -> bytes:
    """A text that an exported file has written."""
    return text.tobytes().rstrip(b"\0")


def words(text: str) -> list[bytes]:
    """Normalized UTF-8, cut at ASCII white space and around each ASCII punctuation mark."""
    return _WORD.findall(utf8(normalize(text)))


class Tokenizer:
    """Greedy longest match over the bytes of each word, with a space put before the word.

    Id 0 is padding, ids 1 to 256 are the single bytes and the learned `pieces` follow, so no
    text has an unknown token.

    >>> Tokenizer([" un", "fair"]).encode(["Unfair"])
    [array([257, 258], dtype=int32)]
    """

    def __init__(self, pieces: Sequence[str]) -> None:
        self.pieces = list(pieces)
        self.vocabulary = [b"", *_BYTES, *(piece.encode() for piece in self.pieces)]
        self._ids = {piece: index for index, piece in enumerate(self.vocabulary)}
        self._prefixes = {piece[:end] for piece in self._ids for end in range(len(piece) + 1)}

    def __len__(self) -> int:
        return len(self.vocabulary)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int) -> Self:
        """Learns at most `size` ids by byte-pair encoding. The order of `texts` does not matter."""
        counts = Counter(chain.from_iterable(map(cls._split, set(texts))))
        candidates = cls(_merge_pairs(counts, size))
        # Most steps on the way to a whole word are never the longest match: they get no id.
        uses: Counter[int] = Counter()
        for word, count in counts.items():
            for index in candidates._match(word):
                uses[index] += count
        used = sorted((i for i in uses if i > len(_BYTES)), key=lambda i: (-uses[i], i))
        return cls([candidates.vocabulary[i].decode() for i in used[: size - len(_BYTES) - 1]])

    def encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The int32 ids of each text, at its full length."""
        match = cache(self._match)
        return [
            np.fromiter(chain.from_iterable(map(match, self._split(t))), np.int32) for t in texts
        ]

    @staticmethod
    def _split(text: str) -> Iterable[bytes]:
        return [b" " + word for word in words(text)]

    def _match(self, word: bytes) -> list[int]:
        ids, start = [], 0
        while start < len(word):
            longest = end = start + 1
            while end <= len(word) and (piece := word[start:end]) in self._prefixes:
                if piece in self._ids:
                    longest = end
                end += 1
            ids.append(self._ids[word[start:longest]])
            start = longest
        return ids


class ExactTokenizer(Tokenizer):
    """Keeps case and white space, so the `vocabulary` entries of a text's ids join up to it.

    A word begins with a space only if the text has one there.

    Attributes:
        strings: What each id writes. No text holds a NUL character, so none is written.
    """

    def __init__(self, pieces: Sequence[str]) -> None:
        super().__init__(pieces)
        self.strings = [piece.replace(b"\0", b"") for piece in self.vocabulary]

    @staticmethod
    def _split(text: str) -> Iterable[bytes]:
        return (match[0] for match in _EXACT_WORD.finditer(utf8(text)))


def _merge_pairs(counts: Counter[bytes], size: int) -> list[str]:
    """Byte-pair pieces of more than one byte, from SentencePiece."""
    import sentencepiece  # Only learning needs it, so an exported file runs without.

    # Scripts without spaces give words of any length, and the trainer skips long lines.
    chunks: Counter[str] = Counter()
    for word, count in counts.items():
        for chunk in re.findall(r"[^\x00-\x20\u2581\u2585]{1,256}", word.decode()):
            chunks[chunk] += count
    if not chunks:
        return []
    model = io.BytesIO()
    characters = len(set("".join(chunks)))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{chunk}\t{count}" for chunk, count in sorted(chunks.items())),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size + characters + 4,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentencepiece_length=_LONGEST_PIECE,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    special = 3  # <unk>, <s> and </s>
    pieces = (trained.id_to_piece(i).replace("\u2581", " ") for i in range(special, len(trained)))
    return [piece for piece in pieces if len(piece.encode()) > 1]
