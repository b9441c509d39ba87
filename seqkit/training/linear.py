"""Fits the convex parts of a classifier directly, which takes seconds and has no step size."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special
from scipy.optimize import minimize

from seqkit.layers.ngrams import MAX_SLOTS, NgramScores

_MAX_HASHED_WEIGHTS = 2**21
_SPELLING_WEIGHT = 0.5


def choose_slots(sequences: Sequence[np.ndarray], classes: int) -> int:
    """Hash slots for about twice the distinct token pairs, or fewer if classes are many."""
    tokens = np.concatenate(sequences).astype(np.int64)
    pairs = len(np.unique(tokens[:-1] * MAX_SLOTS + tokens[1:]))
    wanted = min(2 * pairs, MAX_SLOTS, _MAX_HASHED_WEIGHTS // (classes - 1))
    return 2 ** round(np.log2(max(wanted, 1024))) - 1  # Odd, so that every bit of an id counts.


def ngram_features(layer: NgramScores, sequences: Sequence[np.ndarray]) -> sparse.csr_array:
    """The matrix that, times the layer's table, gives its logits."""
    lengths = np.array([len(sequence) for sequence in sequences])
    starts = np.concatenate([[0], np.cumsum(lengths)])
    tokens = np.concatenate(sequences)
    steps = np.arange(len(tokens)) - np.repeat(starts[:-1], lengths)
    shifted = [np.where(steps >= k, np.roll(tokens, k), 0) for k in range(layer.order)]
    columns = np.stack(list(layer.rows(shifted)), axis=1).ravel()
    values = np.repeat(np.maximum(lengths, 1).astype(np.float32) ** -0.5, lengths * layer.order)
    shape = (len(sequences), layer.table.shape[0])
    return sparse.csr_array((values, columns, starts * layer.order), shape=shape)


def ngram_logits(layer: NgramScores, features: sparse.csr_array) -> np.ndarray:
    """What the layer returns for the sequences behind `features`."""
    table, bias = layer.get_weights()
    return np.pad(features @ table + bias, ((0, 0), (1, 0)))


def fit_ngrams(
    layer: NgramScores,
    sequences: Sequence[np.ndarray],
    targets: np.ndarray,
    vocabulary: Sequence[bytes],
    prior_variance: float = 10.0,
) -> None:
    """Logistic regression on features scaled by how rare and how one-sided they are.

    The scale is the inverse document frequency times the root of the naive Bayes log-count ratio,
    as in NBSVM. Tokens that are spelt alike also share weights, which are folded into the table
    afterwards. The prior is centred on the layer's present weights, so that further training
    keeps what was learned.
    """
    classes = layer.classes
    features = ngram_features(layer, sequences)
    offset = ngram_logits(layer, features)
    truth = np.zeros((len(targets), classes), np.float32)
    truth[np.arange(len(targets)), targets] = 1
    basis = _spelling_basis(vocabulary, features.shape[1])

    occurrences = features.copy()
    occurrences.sum_duplicates()
    occurrences.data[:] = 1
    counts = (basis > 0).T @ (occurrences.T @ truth)
    seen = np.flatnonzero(counts.any(axis=1))
    basis, counts = basis[:, seen], counts[seen].astype(np.float32)
    inside, outside = counts + 1, counts.sum(axis=1, keepdims=True) - counts + 1
    ratio = np.log(inside / inside.sum(axis=0)) - np.log(outside / outside.sum(axis=0))
    rarity = 1 + np.log(
        (len(targets) + 1) / counts.sum(axis=1, keepdims=True).clip(1, len(targets))
    )
    scale = np.sqrt(np.abs(ratio)) * rarity
    # Unit length on average, so that one prior suits short and long texts.
    energy = np.bincount(features.indices, features.data**2, features.shape[1])
    energy = (energy @ basis.power(2) @ scale**2).mean() / len(targets)
    scale *= float(np.sqrt(prior_variance / max(energy, 1e-6)))

    def unpack(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = flat.astype(np.float32).reshape(-1, classes)
        return values[1:], basis @ (values[1:] * scale), values[0]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, table, bias = unpack(flat)
        logs = special.log_softmax(features @ table + bias + offset, axis=1)
        errors = np.exp(logs) - truth
        gradient = np.vstack([errors.sum(0), basis.T @ (features.T @ errors) * scale + weights])
        loss = -np.sum(logs * truth, dtype=float) + np.sum(weights**2, dtype=float) / 2
        return loss, gradient.ravel()

    start = np.zeros((len(seen) + 1) * classes)
    options = {"maxiter": 50, "maxcor": 5, "ftol": 1e-5}
    _, *changes = unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
    layer.set_weights(
        [
            old + change[..., 1:] - change[..., :1]
            for old, change in zip(layer.get_weights(), changes, strict=True)
        ]
    )


def fit_shares(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Weights for logits `(paths, rows, classes)` whose sum predicts `targets` best.

    They are drawn towards a plain mean, which is what a few rows can justify.
    """
    mean = np.full(len(logits), 1 / len(logits))
    rows, strength = np.arange(len(targets)), 10.0
    logits = logits.astype(np.float64)

    def objective(shares: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(np.tensordot(shares, logits, 1), axis=1)
        errors = np.exp(logs)
        errors[rows, targets] -= 1
        loss = -logs[rows, targets].sum() + strength * np.sum((shares - mean) ** 2)
        return loss, np.tensordot(logits, errors, 2) + 2 * strength * (shares - mean)

    return minimize(objective, mean, jac=True, bounds=[(0, None)] * len(mean)).x


def _spelling_basis(vocabulary: Sequence[bytes], rows: int) -> sparse.csc_array:
    """Maps weights to table rows: one of its own for each, and one for each character n-gram."""
    columns: dict[str, int] = {}
    entries = [
        (token, columns.setdefault(piece[start : start + size], len(columns)))
        for token, piece in enumerate(piece.decode(errors="replace") for piece in vocabulary)
        for size in (3, 4, 5)
        for start in range(len(piece) - size + 1)
    ]
    values = np.full(len(entries), _SPELLING_WEIGHT, np.float32)
    places = np.array(entries, np.int32).reshape(-1, 2).T
    shared = sparse.csc_array((values, tuple(places)), shape=(rows, len(columns)))
    return sparse.hstack([sparse.eye_array(rows, dtype=np.float32), shared], format="csc")
