"""Everything between raw texts and labels, except the network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from seqkit.data.batching import run_in_batches
from seqkit.data.classification import Classification
from seqkit.data.labels import Label
from seqkit.data.metrics import classification_metrics
from seqkit.data.preprocessor import Run
from seqkit.data.texts import TextReader
from seqkit.data.tokenizer import Tokenizer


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
    verbs = ("probabilities",)

    tokenizer: Tokenizer
    labels: list[Label]
    reader: TextReader

    def examples(self, texts: Sequence[str], labels: Sequence[Label]) -> Examples:
        """Encodes labelled texts."""
        return Examples(self.tokenizer.encode(texts), self.targets(labels))

    def probabilities(self, run: Run, inputs: Any) -> np.ndarray:
        sequences = self.tokenizer.encode(self.reader.unlabelled(inputs))
        if not sequences:
            return np.zeros((0, len(self.labels)), np.float32)
        return run_in_batches(run, sequences)

    def describe(self, run: Run, inputs: Any) -> list[dict[str, Any]]:
        texts = self.reader.unlabelled(inputs)
        return [
            {"text": text, **self.verdict(row)}
            for text, row in zip(texts, self.probabilities(run, texts), strict=True)
        ]

    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        examples = self.examples(*self.reader.labelled(*data))
        predicted = run_in_batches(run, examples.sequences).argmax(axis=1)
        return classification_metrics(examples.targets, predicted)

    def probes(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        lengths = (1, 2, 3, 9, 40, 300)
        probes = [rng.integers(1, len(self.tokenizer), (1, n), np.int32) for n in lengths]
        return [*probes, np.pad(probes[3], ((0, 0), (0, 7))), np.zeros((1, 1), np.int32)]

    def get_config(self) -> dict[str, Any]:
        return {"pieces": self.tokenizer.pieces, "labels": self.labels, **asdict(self.reader)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        reader = TextReader(config["text_column"], config["label_column"], config["quotes"])
        return cls(Tokenizer(config["pieces"]), config["labels"], reader)
