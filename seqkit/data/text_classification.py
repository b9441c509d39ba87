"""Everything between raw texts and labels, except the network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from seqkit.data.batching import run_in_batches
from seqkit.data.classification import Classification
from seqkit.data.exported import Exported
from seqkit.data.labels import Label
from seqkit.data.metrics import classification_metrics
from seqkit.data.preprocessor import Run, reads_files
from seqkit.data.texts import LabelledTextOptions, TextReader
from seqkit.data.tokenizer import Tokenizer, normalize, utf8


@dataclass(frozen=True)
class Examples:
    """Token ids and class indices."""

    sequences: list[np.ndarray]
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.sequences)


@dataclass(frozen=True)
class TextClassification(Classification):
    """For a network from int32 ids `(batch, steps)`, padded with 0, to class probabilities."""

    kind = "text-classification"
    Reading = LabelledTextOptions
    verbs = ("probabilities",)

    tokenizer: Tokenizer
    labels: list[Label]
    reader: TextReader

    def examples(self, texts: Sequence[str], labels: Sequence[Label]) -> Examples:
        """Encodes labelled texts."""
        return Examples(self.tokenizer.encode(texts), self.targets(labels))

    def probabilities(self, run: Run, inputs: Any) -> np.ndarray:
        return self._probabilities(run, self.reader.unlabelled(inputs))

    @reads_files
    def describe(self, run: Run, inputs: Any) -> list[dict[str, Any]]:
        texts = self.reader.unlabelled(inputs)
        return [
            {"text": text, **self.verdict(row)}
            for text, row in zip(texts, self.probabilities(run, texts), strict=True)
        ]

    @reads_files
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        texts, labels = self.reader.labelled(*data)
        targets = self.targets(labels)
        return classification_metrics(targets, self._probabilities(run, texts).argmax(axis=1))

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        rng, pieces = np.random.default_rng(0), [*self.tokenizer.pieces, "É", "日", " ?"]
        texts = ["".join(rng.choice(pieces, count)) for count in (0, 1, 2, 3, 9, *[20] * 8, 40)]
        return {"probabilities": self._probabilities(run, texts)}

    def for_apps(self) -> dict[str, Any]:
        return {"labels": self.labels, "normalization": "NFKC, case folding, NFKC"}

    def get_config(self) -> dict[str, Any]:
        reader = asdict(self.reader)
        return {"pieces": self.tokenizer.pieces, "labels": self.labels, "reader": reader}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(Tokenizer(config["pieces"]), config["labels"], TextReader(**config["reader"]))

    def _probabilities(self, run: Run, texts: Sequence[str]) -> np.ndarray:
        if not texts:
            return np.zeros((0, len(self.labels)), np.float32)
        if isinstance(run, Exported):
            outputs = (run.call("predict", text=utf8(normalize(text))) for text in texts)
            return np.stack([output["probabilities"] for output in outputs])
        return run_in_batches(run, self.tokenizer.encode(texts))
