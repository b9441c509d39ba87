"""Scores for predicted answers."""

import numpy as np


def classification_metrics(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur in either array of class indices."""
    occurrences = np.bincount(np.concatenate([true, predicted]))
    hits = np.bincount(true[true == predicted], minlength=len(occurrences))
    present = occurrences > 0
    return {
        "accuracy": float(np.mean(true == predicted)),
        "macro_f1": float(np.mean(2 * hits[present] / occurrences[present])),
    }


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def cross_entropy(true: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean negative log probability of the true class."""
    return float(-np.log(np.maximum(probabilities[np.arange(len(true)), true], 1e-30)).mean())
