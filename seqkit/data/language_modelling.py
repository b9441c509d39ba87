"""Everything between raw text and a language model's scores or words, except the network."""

import math
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from seqkit import decoding
from seqkit.data.corpus import read_prompts, read_texts
from seqkit.data.preprocessor import Preprocessor, Run
from seqkit.data.vocabulary import VOCABULARIES, Vocabulary
from seqkit.errors import InputError
from seqkit.options import option

# The lengths in which text is read, and the rows of a batch of prompts. Each shape compiles once.
_PIECES, _ROWS = (256, 16, 1), 16
_MANY_UNKNOWN = 0.1


@dataclass(frozen=True, kw_only=True)
class Generation(decoding.Sampling):
    """The options of `generate`."""

    stop: str | None = option(None, "End once this text has been written.")


@dataclass(frozen=True)
class LanguageModelling(Preprocessor):
    """For a network `with_state`, from int32 ids to the logits of each next one.

    Every text is read after a line end, so its first token is predicted too.
    """

    kind = "language-modelling"
    Options = Generation
    verbs = ("generate", "stream", "log_probabilities")
    prose = "text"

    tokens: str
    vocabulary: Vocabulary
    state_width: int = 0

    def encode(self, text: str) -> np.ndarray:
        """The ids that the network reads: a line end, and then the text."""
        return self.vocabulary.encode("\n" + text)

    def log_probabilities(self, run: Run, text: str) -> np.ndarray:
        """The natural logarithm of each token's probability, given those before it."""
        return self._scores(run, self.encode(_one(text)))

    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        texts = [self.encode(text) for text in read_texts(*data)]
        loss = -float(np.concatenate([self._scores(run, ids) for ids in texts]).mean(dtype=float))
        unknown = float(np.mean(np.concatenate([ids[1:] == 0 for ids in texts])))
        if unknown > _MANY_UNKNOWN:
            warnings.warn(
                f"{unknown:.0%} of the tokens are not in the vocabulary. They count as one token, "
                "which flatters the perplexity. With tokens=subword there are none.",
                stacklevel=3,
            )
        return {"perplexity": math.exp(loss), "loss": loss, "unknown": unknown}

    def generate(self, run: Run, prompt: Any = "", **options: Any) -> str:
        """The text that follows one prompt."""
        return "".join(self.stream(run, prompt, **options))

    def stream(self, run: Run, prompt: Any = "", **options: Any) -> Iterator[str]:
        """Like `generate`, a token at a time."""
        return (row for (row,) in self._write(run, [_one(prompt)], Generation.create(options)))

    def predict(self, run: Run, inputs: Any, **options: Any) -> list[str]:
        how, prompts = Generation.create(options), read_prompts(inputs)
        texts: list[str] = []
        for start in range(0, len(prompts), _ROWS):
            batch = prompts[start : start + _ROWS]
            # The first, empty row keeps the columns when nothing is generated.
            texts += map(
                "".join, zip([""] * len(batch), *self._write(run, batch, how), strict=True)
            )
        return texts

    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        prompts = read_prompts(inputs)
        return [
            {"prompt": prompt, "continuation": more, "text": prompt + more}
            for prompt, more in zip(prompts, self.predict(run, prompts, **options), strict=True)
        ]

    def probes(self) -> list[dict[str, np.ndarray]]:
        rng = np.random.default_rng(0)
        states = [None, None, *rng.uniform(0, 0.5, (2, 1, self.state_width)).astype(np.float32)]
        return [
            self._argument(rng.integers(len(self.vocabulary), size=(1, length)), state)
            for length, state in zip((1, 75, 1, 9), states, strict=True)
        ]

    def get_config(self) -> dict[str, Any]:
        pieces = self.vocabulary.pieces
        return {"tokens": self.tokens, "pieces": pieces, "state_width": self.state_width}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        vocabulary = VOCABULARIES[config["tokens"]](config["pieces"])
        return cls(config["tokens"], vocabulary, config["state_width"])

    def _argument(self, ids: np.ndarray, state: np.ndarray | None) -> dict[str, np.ndarray]:
        reset = np.zeros(ids.shape, bool)
        if state is None:
            reset[:, 0], state = True, np.zeros((len(ids), self.state_width), np.float32)
        return {"input": ids.astype(np.int32), "reset": reset, "state": state}

    def _scores(self, run: Run, ids: np.ndarray) -> np.ndarray:
        scores, state, size = np.empty(len(ids) - 1, np.float32), None, _PIECES[0]
        for start in range(0, len(scores), size):
            targets = ids[start + 1 : start + 1 + size]
            result = run(self._argument(np.resize(ids[start : start + size], (1, size)), state))
            logits, state = result["output"][0, : len(targets)], result["state"]
            logits = logits - logits.max(axis=1, keepdims=True)
            chosen = logits[np.arange(len(targets)), targets]
            scores[start : start + size] = chosen - np.log(np.exp(logits, out=logits).sum(axis=1))
        return scores

    def _write(self, run: Run, prompts: list[str], how: Generation) -> Iterator[list[str]]:
        """What each prompt's text gains at each step."""

        def step(tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray]:
            argument = self._argument(tokens[:, None], state)
            result = run(argument | {"reset": unread[:, None].copy()})
            unread[:] = False
            logits = np.array(result["output"][:, 0], np.float32)
            logits[:, 0] = -np.inf  # The unknown token has no text.
            return logits, result["state"]

        # A space belongs to the subword after it, so the model must not see it alone.
        heads = [p.removesuffix(" ") if self.tokens == "subword" else p for p in prompts]
        read = [self._read(run, self.encode(head)) for head in heads]
        read += read[:1] * (_ROWS - len(read) if len(read) > 1 else 0)
        tokens, state, unread = map(np.concatenate, zip(*read, strict=True))
        writers = [
            _Writer(self.vocabulary.decoder(head), prompt[len(head) :], how.stop)
            for head, prompt in zip(heads, prompts, strict=True)
        ]
        keys = [zlib.crc32(prompt.encode(errors="replace")) for prompt in prompts]
        for chosen in decoding.sample(step, tokens, state, how, keys):
            yield [writer.add(token) for writer, token in zip(writers, chosen, strict=True)]
            if all(writer.stopped for writer in writers):
                return

    def _read(self, run: Run, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        """The last token, the state before it, and whether it is the first one too."""
        state, start = None, 0
        for size in _PIECES:
            while start + size < len(ids):
                state = run(self._argument(ids[None, start : start + size], state))["state"]
                start += size
        last = self._argument(ids[None, -1:], state)
        return ids[-1:], last["state"], last["reset"][0]


class _Writer:
    """Turns one row's tokens into text, until it has written `stop`."""

    def __init__(self, decode: Any, given: str, stop: str | None) -> None:
        self.decode, self.given, self.stop = decode, given, stop
        self.stopped, self._recent = False, ""

    def add(self, token: int) -> str:
        text = "" if self.stopped else self.decode(token).removeprefix(self.given)
        self.given = ""
        if self.stop and text:
            before = self._recent[-len(self.stop) :]
            head, found, _ = (before + text).partition(self.stop)
            self.stopped, self._recent = bool(found), head + found
            text = self._recent[len(before) :]
        return text


def _one(prompt: Any) -> str:
    prompts = read_prompts([prompt])
    if len(prompts) != 1:
        raise InputError(f"Give one text, not {len(prompts)}. `predict` takes several prompts.")
    return prompts[0]
