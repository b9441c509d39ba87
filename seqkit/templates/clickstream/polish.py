"""Two corrections to a trained table of items, which need only counts of the encoded visits."""

from collections.abc import Callable, Sequence

import numpy as np

from seqkit.data.clicks.visits import Visits
from seqkit.templates.clickstream.layers import Items
from seqkit.training.embeddings import cooccurrences

Correction = Callable[[Items, Visits], None]
_NEIGHBOURS = 5  # clicks
# The share of the clicks over which a click's weight in the trend falls by a factor of e.
_LATELY = 0.1


def smooth(items: Items, visits: Visits, weight: float) -> None:
    """Turns each vector towards those of the items clicked near it. A rare item's own is noisy."""
    apart = np.insert(visits.clicks, np.repeat(np.cumsum(visits.lengths), _NEIGHBOURS), 0)
    counts, vectors = cooccurrences(apart, items.tokens, _NEIGHBOURS), items.embeddings.numpy()
    own = _unit(vectors)
    others = _unit(counts @ own - counts.diagonal()[:, None] * own)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    items.embeddings.assign(lengths * _unit(own + weight * others))


def follow_trend(items: Items, visits: Visits, weight: float) -> None:
    """Favours the items whose share of the clicks has lately risen."""
    recency = np.exp(np.linspace(-1, 0, len(visits.clicks)) / _LATELY)
    lately = np.bincount(visits.clicks, recency, items.tokens)
    usually = recency.mean() * np.bincount(visits.clicks, minlength=items.tokens)
    items.bias.assign(items.bias.numpy() + weight * np.log((lately + 1) / (usually + 1)))


def helpful(
    corrections: Sequence[Correction], items: Items, visits: Visits, loss: Callable[[], float]
) -> list[Correction]:
    """Those that lower `loss`, each after the ones chosen before it. The table ends as it was."""
    if not corrections:
        return []
    chosen: list[Correction] = []
    original, least = [weight.copy() for weight in items.get_weights()], loss()
    for correction in corrections:
        for each in (*chosen, correction):
            each(items, visits)
        if (found := loss()) < least:
            chosen, least = [*chosen, correction], found
        items.set_weights([weight.copy() for weight in original])
    return chosen


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3)
