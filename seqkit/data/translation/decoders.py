"""The step of a translation's search, on the Keras models or on a file's signatures."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seqkit.data.batching import pad
from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Run
from seqkit.data.tokenizer import utf8
from seqkit.decoding import Search

MAX_TOKENS = 1024
# Few sizes, since each is compiled. More slots share a step's overhead, but idle at the end.
_SLOTS, _LENGTHS = {1: 1, 32: 8, 768: 64, math.inf: 128}, (64, 256, MAX_TOKENS)
_USUAL_BEAMS = Search().beam
# A step's memory grows with slots, beams and length. None takes more than the largest usual one.
_MOST_READ = max(_SLOTS.values()) * _USUAL_BEAMS * min(_LENGTHS)


def most_tokens(length: Any, ratio: float) -> Any:
    """Ten more than twice the expected number. In integers, so that a file counts alike."""
    return 10 + length * round(2 * ratio * 256) // 256


class Decoder(ABC):
    """A `BeamStep` that keeps the network's state. The search's state is only each beam's number.

    Attributes:
        limits: The most tokens to write for each of `sentences`.
        attention: The latest step's weights, `(slots, beams, positions)`.
    """

    sentences: Sequence[str]
    limits: np.ndarray
    attention: np.ndarray
    slots = 1

    def __call__(self, tokens: np.ndarray, parents: np.ndarray, inputs: np.ndarray) -> Any:
        scores, self.attention = self._step(tokens, parents, inputs)
        return scores, np.broadcast_to(np.arange(tokens.shape[1]), tokens.shape)

    @abstractmethod
    def _step(self, tokens: np.ndarray, parents: np.ndarray, inputs: np.ndarray) -> Any:
        """The log-probabilities and the attention, once each beam `parents` has read a token."""


class FileDecoder(Decoder):
    """One sentence, as an app translates it."""

    def __init__(self, file: Exported, sentence: str) -> None:
        self._file, self._state, self.sentences = file, file.first_state(), [sentence]
        self._memory = file.call("encode", text=utf8(sentence))
        self.limits = self._memory.pop("limit")

    def _step(self, tokens: np.ndarray, parents: np.ndarray, inputs: np.ndarray) -> Any:
        state = {name: part[parents[0]] for name, part in self._state.items()}
        result = self._file.call("decode_step", tokens=tokens[0], **self._memory, **state)
        self._state = {name: result[name] for name in state}
        return result["log_probabilities"][None], result["attention"][None]


class BatchDecoder(Decoder):
    """Sentences of one padded length. Each is encoded just before its turn, so memory is flat."""

    def __init__(
        self, run: Run, sources: Mapping[str, np.ndarray], length: int, ratio: float, how: Search
    ) -> None:
        # The longest first, so that the last slots to be busy are soon done.
        self.sentences = sorted(sources, key=lambda sentence: -len(sources[sentence]))
        ids = [sources[sentence] for sentence in self.sentences]
        self.limits = most_tokens(np.array(list(map(len, ids))), ratio)
        slots = next(size for most, size in _SLOTS.items() if len(ids) <= most)
        beams = max(how.beam, how.n_best, _USUAL_BEAMS)
        self.slots = max(1, min(slots, _MOST_READ // (beams * length)))
        self._run, self._latest, self._encoded = run, -1, self._encode(ids, length)
        self._memory: dict[str, np.ndarray] = {}
        self._state: np.ndarray | None = None

    def _step(self, tokens: np.ndarray, parents: np.ndarray, inputs: np.ndarray) -> Any:
        for slot in np.flatnonzero(inputs > self._latest):
            self._latest += 1
            for name, row in next(self._encoded).items():
                if name not in self._memory:
                    self._memory[name] = np.zeros((self.slots, *row.shape), row.dtype)
                self._memory[name][slot] = row
        # A slot's later sentences need no first state, since their first token resets it.
        state = self._memory["state"] if self._state is None else self._state
        now = {"tokens": tokens, "state": state[np.arange(self.slots)[:, None], parents]}
        result = self._run(self._memory | now, "decode_step")
        self._state = result["state"]
        return result["log_probabilities"], result["attention"]

    def _encode(self, sources: Sequence[np.ndarray], length: int) -> Iterator[Any]:
        for start in range(0, len(sources), self.slots):
            batch = {"source": pad(sources[start : start + self.slots], self.slots, length)}
            batch |= self._run(batch, "encode")
            for row in range(self.slots):
                yield {name: array[row] for name, array in batch.items()}


def decoders(
    run: Run, sources: Mapping[str, np.ndarray], ratio: float, how: Search
) -> Iterator[Decoder]:
    """Between them they hold each sentence of `sources`, which gives its ids."""
    if isinstance(run, Exported):
        return (FileDecoder(run, sentence) for sentence in sources)
    groups: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for sentence, ids in sources.items():
        groups[next(length for length in _LENGTHS if len(ids) <= length)][sentence] = ids
    return (BatchDecoder(run, group, length, ratio, how) for length, group in groups.items())
