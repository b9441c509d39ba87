"""What the tasks that choose one label for each input share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqkit.data.labels import Label, label_key
from seqkit.data.preprocessor import Preprocessor, Run, reads_files
from seqkit.errors import InputError


class Classification(Preprocessor):
    """A preprocessor whose answer is the most probable of `labels`."""

    labels: list[Label]

    @abstractmethod
    def probabilities(self, run: Run, inputs: Any) -> np.ndarray:
        """An array `(inputs, classes)`, with the columns in the order of `labels`."""

    @reads_files
    def predict(self, run: Run, inputs: Any) -> list[Any]:
        return [self.labels[index] for index in self.probabilities(run, inputs).argmax(axis=1)]

    def targets(self, labels: Sequence[Label], rest: int | None = None) -> np.ndarray:
        """Each label's index. One that is not known gets `rest`, or else is refused."""
        classes = {label_key(label): index for index, label in enumerate(self.labels)}
        keys = list(map(label_key, labels))
        if rest is None and (unknown := sorted(set(keys) - set(classes))):
            raise InputError(
                f"The labels {unknown[:10]} were not in the training data, which had "
                f"{self.labels[:20]}. Respell or remove those rows, or train a new model on them."
            )
        return np.array([classes.get(key, rest) for key in keys], np.int32)

    def verdict(self, probabilities: np.ndarray) -> dict[str, Any]:
        """One input's label and the scores behind it, ready for JSON."""
        return {
            "label": self.labels[probabilities.argmax()],
            "probability": float(probabilities.max()),
            "probabilities": dict(zip(map(str, self.labels), probabilities.tolist(), strict=True)),
        }
