"""A language model's network with its vocabulary: on Keras, or behind a file's signatures."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqkit.data.exported import Exported, Stream
from seqkit.data.preprocessor import Run
from seqkit.data.tokenizer import unpadded, utf8
from seqkit.data.vocabulary import Vocabulary
from seqkit.decoding.sampling import Step

# The lengths in which text is read, and the rows of a batch of prompts. Each shape compiles once.
_PIECES, ROWS = (256, 16, 1), 16
# The lines that a file tokenizes in one call, which takes many times their size in memory.
_LINES = 256


class Network(ABC):
    """All that a `LanguageModelling` needs of it."""

    @abstractmethod
    def encode(self, text: str) -> np.ndarray:
        """A line end's id, and then the text's."""

    @abstractmethod
    def spelled(self, ids: Sequence[int]) -> bytes:
        """As in `Vocabulary`."""

    @abstractmethod
    def logits(self, ids: np.ndarray, stepwise: bool) -> Iterator[np.ndarray]:
        """Those after each of `ids`, some rows at a time. `stepwise` picks a file's "step"."""

    @abstractmethod
    def begin(self, prompts: Sequence[np.ndarray]) -> tuple[Step, np.ndarray, Any]:
        """What `decoding.sample` needs: a step, each prompt's last id, and the state before it."""


class KerasNetwork(Network):
    """`run` is a model `with_state`, which takes a batch without "state" to have zeros there."""

    def __init__(self, run: Run, vocabulary: Vocabulary) -> None:
        self._run, self._vocabulary = run, vocabulary

    def encode(self, text: str) -> np.ndarray:
        return self._vocabulary.after_line_end(text)

    def spelled(self, ids: Sequence[int]) -> bytes:
        return self._vocabulary.spelled(ids)

    def logits(self, ids: np.ndarray, stepwise: bool) -> Iterator[np.ndarray]:
        state = None
        for piece in _pieces(ids):
            result = self._read(np.resize(piece, (1, _PIECES[0])), state)
            state = result["state"]
            yield result["output"][0, : len(piece)]

    def begin(self, prompts: Sequence[np.ndarray]) -> tuple[Step, np.ndarray, Any]:
        read = [(ids[-1], self._state_after(ids[:-1])) for ids in prompts]
        read += read[:1] * (ROWS - len(read) if len(read) > 1 else 0)
        tokens, states = zip(*read, strict=True)
        unread = np.array([[state is None] for state in states])
        # The reset wipes whichever state stands in for a missing one.
        spare = next((state for state in states if state is not None), None)
        rows: list[Any] = [spare if state is None else state for state in states]

        def step(tokens: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
            result = self._read(tokens[:, None], state, unread.copy())
            unread[:] = False
            return result["output"][:, 0], result["state"]

        return step, np.array(tokens), None if spare is None else np.concatenate(rows)

    def _state_after(self, ids: np.ndarray) -> np.ndarray | None:
        state = None
        for size in _PIECES:
            while len(ids) >= size:
                state, ids = self._read(ids[None, :size], state)["state"], ids[size:]
        return state

    def _read(self, ids: np.ndarray, state: Any, reset: np.ndarray | None = None) -> Any:
        if reset is None:
            reset = np.zeros(ids.shape, bool)
            reset[:, 0] = state is None
        carried = {} if state is None else {"state": state}
        return self._run({"input": ids.astype(np.int32), "reset": reset, **carried})


class FileNetwork(Network):
    """Calls the signatures as an app does."""

    def __init__(self, file: Exported) -> None:
        self._file = file

    def encode(self, text: str) -> np.ndarray:
        # Each call begins with the line end that was cut out before it.
        blocks = (b"\n".join(lines) for lines in _pieces(utf8(text).split(b"\n"), _LINES))
        return np.concatenate([self._file.call("tokenize", text=block)["ids"] for block in blocks])

    def spelled(self, ids: Sequence[int]) -> bytes:
        return unpadded(self._file.call("detokenize", ids=ids)["text"])

    def logits(self, ids: np.ndarray, stepwise: bool) -> Iterator[np.ndarray]:
        stream = self._file.new_stream()
        if stepwise:
            return (stream.call(token=token)["logits"] for token in ids[:, None])
        return (stream.call("read", tokens=x, last=[len(x)])["logits"] for x in _pieces(ids))

    def begin(self, prompts: Sequence[np.ndarray]) -> tuple[Step, np.ndarray, Any]:
        streams = [self._file.new_stream() for _ in prompts]
        for stream, ids in zip(streams, prompts, strict=True):
            for piece in _pieces(ids[:-1]):
                stream.call("read", tokens=piece, last=[1])

        def step(tokens: np.ndarray, streams: list[Stream]) -> tuple[np.ndarray, Any]:
            pairs = zip(streams, tokens[:, None], strict=True)
            return np.concatenate([s.call(token=token)["logits"] for s, token in pairs]), streams

        return step, np.array([ids[-1] for ids in prompts]), streams


def _pieces(items: Any, size: int = _PIECES[0]) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))
