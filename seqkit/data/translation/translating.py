"""Everything between raw sentences and their translations, except the network."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqkit.data.batching import pad
from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Preprocessor, Run
from seqkit.data.tokenizer import PAD, ExactTokenizer
from seqkit.data.translation.packing import END
from seqkit.data.translation.pairs import PairReader
from seqkit.decoding import Hypothesis, Search, beam_search
from seqkit.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TOKENS = 1024
# Few sizes, since each is compiled. More slots share a step's overhead, but idle at the end.
_SLOTS = {1: 1, 32: 8, 768: 64, math.inf: 128}


class Scores(dict[str, float]):
    """BLEU and chrF, with sacreBLEU's `signatures`, which say how each was computed."""

    signatures: dict[str, str]


class Sentences(ExactTokenizer):
    """Reads a space before a sentence, so that its first word is like any other."""

    def ids(self, sentences: Iterable[str]) -> list[np.ndarray]:
        """Each ends with `END`."""
        return self.encode(f" {sentence}\n" for sentence in sentences)

    def text(self, ids: Iterable[int]) -> str:
        joined = b"".join(self.vocabulary[index] for index in ids if index != END)
        return joined.decode(errors="replace").removeprefix(" ")


@dataclass(frozen=True)
class Translating(Preprocessor):
    """For a network with the signatures "encode" and "decode_step".

    Attributes:
        ratio: Target tokens for each source token in the training data.
        state_width, memory_width: The last axes of "state", and of "keys" and "values".
    """

    kind = "translating"
    Options = EvaluationOptions = Search
    verbs = ("n_best", "attention", "plot_attention")

    source: Sentences
    target: Sentences
    reader: PairReader
    ratio: float = 1.0
    state_width: int = 0
    memory_width: int = 0

    def n_best(self, run: Run, inputs: Any, **options: Any) -> list[list[tuple[str, float]]]:
        """For each input, up to `n_best` different translations with their scores, best first."""
        how = Search.create({"n_best": 5} | options)
        lists = []
        for hypotheses in self._search(run, self.reader.sources(inputs), how):
            # Several sequences of subwords can spell one text.
            best: dict[str, float] = {}
            for tokens, score in hypotheses:
                best.setdefault(self.target.text(tokens), score)
            lists.append(list(best.items())[: how.n_best])
        return lists

    def predict(self, run: Run, inputs: Any, **options: Any) -> list[str]:
        return [best[0][0] for best in self.n_best(run, inputs, **{"n_best": 1} | options)]

    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        """A record for each input, or for each of its `n_best`."""
        sources = self.reader.sources(inputs)
        lists = self.n_best(run, sources, **{"n_best": 1} | options)
        return [
            {"source": source, "translation": text, "score": score}
            for source, best in zip(sources, lists, strict=True)
            for text, score in best
        ]

    def evaluate(self, run: Run, *data: Any, **options: Any) -> Scores:
        from sacrebleu.metrics import BLEU, CHRF

        sources, references = zip(*self.reader.pairs(*data), strict=True)
        translations = self.predict(run, sources, **options)
        metrics = {"bleu": BLEU(tokenize=_bleu_tokenizer(references)), "chrf": CHRF()}
        scores = Scores(
            (name, metric.corpus_score(translations, [references]).score)
            for name, metric in metrics.items()
        )
        scores.signatures = {name: str(metric.get_signature()) for name, metric in metrics.items()}
        return scores

    def attention(
        self, run: Run, sentence: str, **options: Any
    ) -> tuple[list[str], list[str], np.ndarray]:
        """A sentence's subwords, its translation's, and the weights `(translation, source)`."""
        sentences = self.reader.sources([sentence])
        if len(sentences) != 1 or not sentences[0]:
            raise InputError(f"Give one sentence that is not blank; got {sentence!r:.60}.")
        tokens = self._search(run, sentences, Search.create(options))[0][0].tokens
        (source,) = self.source.ids(sentences)
        padded = pad([source], 1, _padded_length(len(source)))
        given = {"source": padded, **run({"source": padded}, "encode")}
        state, weights = np.zeros((1, 1, self.state_width), np.float32), []
        for token in (END, *tokens):
            now = {"tokens": np.full((1, 1), token, np.int32), "state": state}
            result = run(given | now, "decode_step")
            state = result["state"]
            weights.append(result["attention"][0, 0, : len(source)])
        labels = (
            [side.text([index]).strip() for index in ids] + ["<end>"]
            for side, ids in ((self.source, source[:-1]), (self.target, tokens))
        )
        return next(labels), next(labels), np.array(weights)

    def plot_attention(self, run: Run, sentence: str, **options: Any) -> Figure:
        """Which subwords of a sentence the decoder read for each one that it wrote."""
        from matplotlib.figure import Figure

        source, target, weights = self.attention(run, sentence, **options)
        size = [min(30, 1.5 + 0.28 * len(labels)) for labels in (source, target)]
        figure = Figure((size[0], size[1]), layout="constrained")
        axes = figure.subplots()
        axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(source)), source, rotation=90, parse_math=False)
        axes.set_yticks(range(len(target)), target, parse_math=False)
        axes.xaxis.tick_top()
        return figure

    def probes(self) -> dict[str, list[Any]]:
        rng = np.random.default_rng(0)
        sources = [rng.integers(END + 1, len(self.source), (1, n), np.int32) for n in (2, 9, 75)]
        sources[-1][:, -5:] = 0

        def step(source: np.ndarray, beams: int) -> dict[str, np.ndarray]:
            tokens = rng.integers(1, len(self.target), (1, beams), np.int32)
            tokens[0, 0] = END
            keys, values = rng.standard_normal((2, *source.shape, self.memory_width), np.float32)
            state = rng.uniform(0, 0.5, (1, beams, self.state_width)).astype(np.float32)
            return dict(source=source, keys=keys, values=values, tokens=tokens, state=state)

        return {
            "encode": [{"source": source} for source in sources],
            "decode_step": list(map(step, sources, (1, 5, 3))),
        }

    def get_config(self) -> dict[str, Any]:
        pieces = {"source": self.source.pieces, "target": self.target.pieces}
        return vars(self) | pieces | {"reader": asdict(self.reader)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {side: Sentences(config[side]) for side in ("source", "target")}
        parts["reader"] = PairReader(**config["reader"])
        return cls(**config | parts)

    def _search(self, run: Run, sentences: list[str], how: Search) -> list[list[Hypothesis]]:
        distinct = [sentence for sentence in dict.fromkeys(sentences) if sentence]
        groups = defaultdict(list)
        for sentence, ids in zip(distinct, self.source.ids(distinct), strict=True):
            if len(ids) > MAX_TOKENS:
                raise InputError(
                    f"Input {sentences.index(sentence) + 1} has {len(ids):,} subwords, and the "
                    f"limit is {MAX_TOKENS:,}. Split it into sentences."
                )
            groups[_padded_length(len(ids))].append((sentence, ids))
        found = {"": [Hypothesis([], 0.0)]}
        for length, members in groups.items():
            # The longest first, so that the last slots to be busy are soon done.
            texts, sources = zip(*sorted(members, key=lambda m: -len(m[1])), strict=True)
            slots = 1 if isinstance(run, Exported) else _slots(len(texts), length, how)
            results = beam_search(
                _Decoder(run, sources, slots, length),
                np.broadcast_to(np.float32(0), (len(sources), self.state_width)),
                np.array([10 + int(2 * self.ratio * len(ids)) for ids in sources]),
                how,
                start=END,
                end=END,
                banned=[PAD],
                shortest=1,
                slots=slots,
            )
            if not all(results):
                raise InputError("The model's outputs are not finite. Train it again.")
            found.update(zip(texts, results, strict=True))
        return [found[sentence] for sentence in sentences]


class _Decoder:
    """A `BeamStep`. It encodes each source shortly before its turn, so memory stays flat."""

    def __init__(self, run: Run, sources: Sequence[np.ndarray], slots: int, length: int) -> None:
        self.run, self._latest = run, -1
        self._encoded = self._encode(sources, slots, length)
        self._memory: dict[str, np.ndarray] = {}

    def __call__(self, tokens: np.ndarray, state: np.ndarray, inputs: np.ndarray) -> Any:
        for slot in np.flatnonzero(inputs > self._latest):
            self._latest += 1
            for name, row in next(self._encoded).items():
                if name not in self._memory:
                    self._memory[name] = np.zeros((len(inputs), *row.shape), row.dtype)
                self._memory[name][slot] = row
        result = self.run(self._memory | {"tokens": tokens, "state": state}, "decode_step")
        return result["log_probabilities"], result["state"]

    def _encode(self, sources: Sequence[np.ndarray], rows: int, length: int) -> Iterator[Any]:
        for start in range(0, len(sources), rows):
            batch = {"source": pad(sources[start : start + rows], rows, length)}
            batch |= self.run(batch, "encode")
            for row in range(rows):
                yield {name: array[row] for name, array in batch.items()}


def _slots(sentences: int, length: int, how: Search) -> int:
    """How many sentences to search at once. Long ones and wide beams get fewer, for memory."""
    slots = next(size for most, size in _SLOTS.items() if sentences <= most)
    return max(1, min(slots, 128 * 5 * 64 // (max(how.beam, how.n_best, 5) * length)))


def _padded_length(length: int) -> int:
    return next(size for size in (64, 256, MAX_TOKENS) if length <= size)


def _bleu_tokenizer(references: Sequence[str]) -> str:
    """sacreBLEU's default, unless the language is written without spaces."""
    text = "".join(references)
    spaceless = sum("\u0e00" <= c <= "\u109f" or "\u3040" <= c <= "\u9fff" for c in text)
    return "char" if 2 * spaceless > len(text) else "13a"
