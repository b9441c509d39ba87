"""Draws one token at a time, in memory that does not grow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqkit.options import Options, option

Step = Callable[[np.ndarray, Any], tuple[np.ndarray, Any]]
"""From a token for each row and a state, to logits `(rows, vocabulary)` and the next state."""


@dataclass(frozen=True, kw_only=True)
class Sampling(Options):
    """How to draw. The temperature applies first, then `top_k`, then `top_p`."""

    length: int = option(100, "The most tokens to generate.", at_least=0, below=10**7)
    temperature: float = option(1.0, "Lower is safer; 0 takes the likeliest token.", at_least=0)
    top_k: int | None = option(None, "Draw among this many likeliest tokens.", at_least=1)
    top_p: float = option(
        1.0, "Draw among the fewest tokens that hold this much probability.", above=0, at_most=1
    )
    seed: int = option(0, "Another seed gives another text.", at_least=0)

    def choose(self, logits: np.ndarray, draw: float) -> int:
        """The token that `draw`, uniform from 0 to 1, picks for one row of logits."""
        if self.temperature == 0:
            return int(logits.argmax())
        weights = np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
        tokens = np.arange(len(weights))
        if self.top_k and self.top_k < len(tokens):
            tokens = np.sort(np.argpartition(-weights, self.top_k)[: self.top_k])
        if self.top_p < 1:
            wanted = self.top_p * weights[tokens].sum()
            # Lighter tokens cannot be among those needed, and leaving them out shortens the sort.
            tokens = tokens[weights[tokens] >= (1 - self.top_p) / len(tokens)]
            tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
            tokens = tokens[: np.searchsorted(np.cumsum(weights[tokens]), wanted) + 1]
        edges = np.cumsum(weights[tokens])
        return int(tokens[np.searchsorted(edges, draw * edges[-1], "right")])


def sample(
    step: Step, tokens: np.ndarray, state: Any, how: Sampling, keys: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yields the tokens that follow `tokens`, one for each row at a time.

    A row's draws come from the seed and its key, so its neighbours never change it.
    """
    rngs = [np.random.default_rng([how.seed, key]) for key in keys]
    for _ in range(how.length):
        logits, state = step(tokens, state)
        tokens = tokens.copy()  # Rows without a key only fill the batch.
        tokens[: len(rngs)] = [how.choose(logits[i], rng.random()) for i, rng in enumerate(rngs)]
        yield tokens[: len(rngs)]
