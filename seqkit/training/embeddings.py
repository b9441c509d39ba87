"""Starting embeddings from the training texts themselves."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

_MAX_TOKENS = 3_000_000


def cooccurrences(tokens: np.ndarray, vocabulary_size: int, window: int) -> sparse.csr_array:
    """How often two tokens are within `window` steps, each time by the inverse of the distance."""
    counts = sparse.csr_array((vocabulary_size, vocabulary_size), dtype=np.float32)
    for distance in range(1, window + 1):
        left, right = tokens[:-distance], tokens[distance:]
        real = (left > 0) & (right > 0)
        weights = np.full(real.sum(), 1 / distance, np.float32)
        counts += sparse.csr_array((weights, (left[real], right[real])), shape=counts.shape)
    return counts + counts.T


def cooccurrence_vectors(
    sequences: Sequence[np.ndarray], vocabulary_size: int, size: int, seed: int, window: int = 5
) -> np.ndarray:
    """A `(vocabulary_size, size)` array in which tokens used alike get similar unit vectors.

    It factorizes positive pointwise mutual information between tokens within `window` steps of
    each other. Tokens without neighbours get zeros.
    """
    rng = np.random.default_rng(seed)
    gap = np.zeros(window, np.int32)
    order = rng.permutation(len(sequences))
    tokens = np.concatenate([part for i in order for part in (sequences[i], gap)])[:_MAX_TOKENS]
    counts = cooccurrences(tokens, vocabulary_size, window).tocoo()
    totals = counts.sum(axis=1)
    smoothed = totals**0.75
    expected = totals[counts.row] * smoothed[counts.col] / max(smoothed.sum(), 1)
    counts.data = np.maximum(np.log(counts.data / expected), 0)
    information = counts.tocsr()

    # Subspace iteration: the leading singular vectors, with no trouble when the rank is low.
    basis = rng.standard_normal((vocabulary_size, size), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(information.T @ (information @ basis)).Q
    vectors = information @ basis
    vectors -= vectors.mean(axis=0) * vectors.any(axis=1, keepdims=True)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    return np.pad(vectors, ((0, 0), (0, size - vectors.shape[1])))
