"""Everything between raw sentences and their translations, except the network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Preprocessor, Run, reads_files
from seqkit.data.tokenizer import PAD, unpadded, utf8
from seqkit.data.translation.decoders import MAX_TOKENS, Decoder, decoders
from seqkit.data.translation.packing import END
from seqkit.data.translation.pairs import PairOptions, PairReader
from seqkit.data.translation.sentences import Sentences
from seqkit.decoding import Hypothesis, Search, beam_search
from seqkit.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Scores(dict[str, float]):
    """BLEU and chrF, with sacreBLEU's `signatures`, which say how each was computed."""

    signatures: dict[str, str]


@dataclass(frozen=True)
class Translating(Preprocessor):
    """For a network in the two parts "encode" and "decode_step".

    Attributes:
        ratio: Target tokens for each source token in the training data.
    """

    kind = "translating"
    Options = EvaluationOptions = Search
    Reading = PairOptions
    verbs = ("n_best", "attention", "plot_attention")

    source: Sentences
    target: Sentences
    reader: PairReader
    ratio: float = 1.0

    @reads_files
    def n_best(self, run: Run, inputs: Any, **options: Any) -> list[list[tuple[str, float]]]:
        """For each input, up to `n_best` different translations with their scores, best first."""
        how = Search.create({"n_best": 5} | options)
        lists = []
        for hypotheses in self._search(run, self.reader.sources(inputs), how):
            # Several sequences of subwords can spell one text.
            best: dict[str, float] = {}
            for tokens, score in hypotheses:
                best.setdefault(self._text(run, tokens), score)
            lists.append(list(best.items())[: how.n_best])
        return lists

    def predict(self, run: Run, inputs: Any, **options: Any) -> list[str]:
        return [best[0][0] for best in self.n_best(run, inputs, **{"n_best": 1} | options)]

    @reads_files
    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        """A record for each input, or for each of its `n_best`."""
        sources = self.reader.sources(inputs)
        lists = self.n_best(run, sources, **{"n_best": 1} | options)
        return [
            {"source": source, "translation": text, "score": score}
            for source, best in zip(sources, lists, strict=True)
            for text, score in best
        ]

    @reads_files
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
        (source,) = self._ids(run, sentences)
        steps = self._follow(run, sentences[0], np.array([[END, *tokens]]))
        weights = [attention[0, : len(source)] for _, attention in steps]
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

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        rng, pieces = np.random.default_rng(0), [*self.source.pieces, "É", "日", " ?"]
        (sentence,) = self.reader.sources("".join(rng.choice(pieces, 12)))
        tokens = rng.integers(END + 1, len(self.target), (Search().beam, 8))
        tokens[:, 0] = END
        scores, attention = map(np.stack, zip(*self._follow(run, sentence, tokens), strict=True))
        (ids,) = self._ids(run, [sentence])
        return {
            "log_probabilities": scores,
            "attention": attention[..., : len(ids)],
            "ids": ids,
            "text": np.array(list(utf8(self._text(run, tokens.ravel().tolist())))),
        }

    def for_apps(self) -> dict[str, Any]:
        return {"start": END, "end": END, "normalization": "NFC"}

    def get_config(self) -> dict[str, Any]:
        pieces = {"source": self.source.pieces, "target": self.target.pieces}
        return pieces | {"reader": asdict(self.reader), "ratio": self.ratio}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        source, target = Sentences(config["source"]), Sentences(config["target"])
        return cls(source, target, PairReader(**config["reader"]), config["ratio"])

    def _ids(self, run: Run, sentences: list[str]) -> list[np.ndarray]:
        if isinstance(run, Exported):
            return [run.call("tokenize", text=utf8(sentence))["ids"] for sentence in sentences]
        return self.source.ids(sentences)

    def _text(self, run: Run, ids: list[int]) -> str:
        if isinstance(run, Exported):
            written = run.call("detokenize", ids=[*ids, END])["text"]
            return unpadded(written).decode(errors="replace")
        return self.target.text(ids)

    def _decoders(self, run: Run, sentences: list[str], how: Search) -> Iterator[Decoder]:
        distinct = [sentence for sentence in dict.fromkeys(sentences) if sentence]
        sources = dict(zip(distinct, self._ids(run, distinct), strict=True))
        for sentence, ids in sources.items():
            if len(ids) > MAX_TOKENS:
                raise InputError(
                    f"Input {sentences.index(sentence) + 1} has {len(ids):,} subwords, and the "
                    f"limit is {MAX_TOKENS:,}. Split it into sentences."
                )
        return decoders(run, sources, self.ratio, how)

    def _search(self, run: Run, sentences: list[str], how: Search) -> list[list[Hypothesis]]:
        found = {"": [Hypothesis([], 0.0)]}
        for decoder in self._decoders(run, sentences, how):
            results = beam_search(
                decoder,
                np.zeros(len(decoder.limits), int),
                decoder.limits,
                how,
                start=END,
                end=END,
                banned=[PAD],
                shortest=1,
                slots=decoder.slots,
            )
            if not all(results):
                raise InputError("The model's outputs are not finite. Train it again.")
            found.update(zip(decoder.sentences, results, strict=True))
        return [found[sentence] for sentence in sentences]

    def _follow(self, run: Run, sentence: str, tokens: np.ndarray) -> Iterator[Any]:
        """Each step's log-probabilities and attention, for beams that read the rows of `tokens`."""
        (decoder,) = self._decoders(run, [sentence], Search())
        parents = np.zeros((1, len(tokens)), int)
        for column in tokens.T.astype(np.int32):
            scores, parents = decoder(column[None], parents, np.zeros(1, int))
            yield scores[0], decoder.attention[0]


def _bleu_tokenizer(references: Sequence[str]) -> str:
    """sacreBLEU's default, unless the language is written without spaces."""
    text = "".join(references)
    spaceless = sum("\u0e00" <= c <= "\u109f" or "\u3040" <= c <= "\u9fff" for c in text)
    return "char" if 2 * spaceless > len(text) else "13a"
