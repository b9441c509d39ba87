"""Everything between raw text and a language model's scores or words, except the network."""

import codecs
import math
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from seqkit import decoding
from seqkit.data.corpus import read_prompts, read_texts
from seqkit.data.exported import Exported
from seqkit.data.language_networks import ROWS, FileNetwork, KerasNetwork, Network
from seqkit.data.notices import warn
from seqkit.data.preprocessor import Preprocessor, Run, reads_files
from seqkit.data.texts import TextOptions
from seqkit.data.vocabulary import VOCABULARIES, Vocabulary
from seqkit.errors import InputError
from seqkit.options import option

_MANY_UNKNOWN = 0.1


@dataclass(frozen=True, kw_only=True)
class Generation(decoding.Sampling):
    """The options of `generate`."""

    stop: str | None = option(None, "End once this text has been written.")


@dataclass(frozen=True)
class LanguageModelling(Preprocessor):
    """For a network from int32 ids to the logits of each next one.

    Every text is read after a line end, so its first token is predicted too.
    """

    kind = "language-modelling"
    Options, Reading = Generation, TextOptions
    verbs = ("generate", "stream", "log_probabilities")
    prose = "text"

    tokens: str
    vocabulary: Vocabulary
    reader: TextOptions = field(default_factory=TextOptions)

    def encode(self, text: str) -> np.ndarray:
        """The ids that the network reads: a line end, and then the text."""
        return self.vocabulary.after_line_end(text)

    def log_probabilities(self, run: Run, text: str, *, stepwise: bool = False) -> np.ndarray:
        """The natural logarithm of each token's probability, given those before it.

        Args:
            stepwise: Whether a file reads the text through "step", as it does when it writes.
        """
        network = self._network(run)
        return _scores(network, network.encode(_one(text)), stepwise)

    @reads_files
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        network = self._network(run)
        texts = [network.encode(text) for text in read_texts(*data, options=self.reader)]
        loss = -float(np.concatenate([_scores(network, ids) for ids in texts]).mean(dtype=float))
        unknown = float(np.mean(np.concatenate([ids[1:] == 0 for ids in texts])))
        if unknown > _MANY_UNKNOWN:
            warn(
                f"{unknown:.0%} of the tokens are not in the vocabulary. They count as one token, "
                "which flatters the perplexity. With tokens=subword there are none."
            )
        return {"perplexity": math.exp(loss), "loss": loss, "unknown": unknown}

    def generate(self, run: Run, prompt: Any = "", **options: Any) -> str:
        """The text that follows one prompt."""
        return "".join(self.stream(run, prompt, **options))

    def stream(self, run: Run, prompt: Any = "", **options: Any) -> Iterator[str]:
        """Like `generate`, a token at a time."""
        return (row for (row,) in self._write(run, [_one(prompt)], Generation.create(options)))

    @reads_files
    def predict(self, run: Run, inputs: Any, **options: Any) -> list[str]:
        how, prompts = Generation.create(options), read_prompts(inputs, self.reader)
        texts: list[str] = []
        for start in range(0, len(prompts), ROWS):
            batch = prompts[start : start + ROWS]
            # The first, empty row keeps the columns when nothing is generated.
            texts += map(
                "".join, zip([""] * len(batch), *self._write(run, batch, how), strict=True)
            )
        return texts

    @reads_files
    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        prompts = read_prompts(inputs, self.reader)
        return [
            {"prompt": prompt, "continuation": more, "text": prompt + more}
            for prompt, more in zip(prompts, self.predict(run, prompts, **options), strict=True)
        ]

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        network, rng = self._network(run), np.random.default_rng(0)
        text = self.vocabulary.decode(rng.integers(len(self.vocabulary), size=40))
        ids = network.encode(_one(f"{text} É\n日 ?"))
        return {
            "ids": ids,
            "text": np.array(list(network.spelled(ids.tolist()))),
            "read": np.concatenate(list(network.logits(ids, stepwise=False))),
            "step": np.concatenate(list(network.logits(ids, stepwise=True))),
        }

    def for_apps(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "line_end": self.vocabulary.line_end, "normalization": "NFC"}

    def get_config(self) -> dict[str, Any]:
        reader = asdict(self.reader)
        return {"tokens": self.tokens, "pieces": self.vocabulary.pieces, "reader": reader}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        vocabulary = VOCABULARIES[config["tokens"]](config["pieces"])
        return cls(config["tokens"], vocabulary, TextOptions(**config["reader"]))

    def _network(self, run: Run) -> Network:
        if isinstance(run, Exported):
            return FileNetwork(run)
        return KerasNetwork(run, self.vocabulary)

    def _write(self, run: Run, prompts: list[str], how: Generation) -> Iterator[list[str]]:
        """What each prompt's text gains at each step."""

        def known(tokens: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
            logits, state = step(tokens, state)
            logits = np.array(logits, np.float32)
            logits[:, 0] = -np.inf  # The unknown token has no text.
            return logits, state

        # A space belongs to the subword after it, so the model must not see it alone.
        heads = [p.removesuffix(" ") if self.tokens == "subword" else p for p in prompts]
        network = self._network(run)
        step, tokens, state = network.begin([network.encode(head) for head in heads])
        writers = [
            _Writer(network, token, self._has_gap(prompt), how.stop)
            for token, prompt in zip(tokens, prompts, strict=False)
        ]
        keys = [zlib.crc32(prompt.encode()) for prompt in prompts]
        for chosen in decoding.sample(known, tokens, state, how, keys):
            yield [writer.add(token) for writer, token in zip(writers, chosen, strict=True)]
            if all(writer.stopped for writer in writers):
                return

    def _has_gap(self, prompt: str) -> bool:
        """Whether a prompt already ends with the space that the next token may bring."""
        if self.tokens == "word":
            return prompt[-1:].isspace()
        return self.tokens == "subword" and prompt.endswith(" ")


class _Writer:
    """Turns one row's tokens into text, until it has written `stop`."""

    def __init__(self, network: Network, latest: int, has_gap: bool, stop: str | None) -> None:
        self.stop, self.stopped, self._recent = stop, False, ""
        self._network, self._latest, self._given = network, latest, b" " * has_gap
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def add(self, token: int) -> str:
        if self.stopped:
            return ""
        text = self._decode(self._network.spelled([self._latest, token]).removeprefix(self._given))
        self._latest, self._given = token, b""
        if self.stop and text:
            before = self._recent[-len(self.stop) :]
            head, found, _ = (before + text).partition(self.stop)
            self.stopped, self._recent = bool(found), head + found
            text = self._recent[len(before) :]
        return text


def _scores(network: Network, ids: np.ndarray, stepwise: bool = False) -> np.ndarray:
    scores, start = np.empty(len(ids) - 1, np.float32), 0
    for logits in network.logits(ids[:-1], stepwise):
        now, start = slice(start, start + len(logits)), start + len(logits)
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), ids[1:][now]]
        scores[now] = chosen - np.log(np.exp(logits, out=logits).sum(axis=1))
    return scores


def _one(prompt: Any) -> str:
    prompts = read_prompts([prompt])
    if len(prompts) != 1:
        raise InputError(f"Give one text, not {len(prompts)}. `predict` takes several prompts.")
    return prompts[0]
