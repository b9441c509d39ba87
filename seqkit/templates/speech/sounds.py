"""A clip as mel energies with the place of its word, and ways to make other words of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Seconds: the longest pause in a word and between a command's words, and the margin around it.
_PAUSE, _BETWEEN, _MARGIN = 0.3, 0.8, 0.5
# The share of a clip's energy below which a sound apart is taken for a breath or a click.
_FAINT = 0.05


@dataclass(frozen=True)
class Sound:
    """Mel energies whose loudest frame adds up to 1. The word is `energies[start:end]`."""

    energies: np.ndarray
    start: int
    end: int

    @classmethod
    def find(cls, energies: np.ndarray, frame_rate: float) -> Self:
        """The word is the run of loud frames with the most energy, and strong runs near it."""
        energies = energies / max(energies.sum(axis=1).max(), 1e-20)
        levels = energies.sum(axis=1)
        background = np.quantile(levels, 0.15)
        loud = np.flatnonzero(levels >= min(max(10 * background, 2e-3), 0.1 * levels.max()))
        runs = np.split(loud, np.flatnonzero(np.diff(loud) > _PAUSE * frame_rate) + 1)
        least = min(_FAINT * levels.sum(), max(levels[run].sum() for run in runs))
        phrases: list[np.ndarray] = []
        for run in (run for run in runs if levels[run].sum() >= least):
            is_near = bool(phrases) and run[0] - phrases[-1][-1] <= _BETWEEN * frame_rate
            phrases.append(np.r_[phrases.pop(), run] if is_near else run)
        word = max(phrases, key=lambda run: levels[run].sum())
        start, end, margin = int(word[0]), int(word[-1]) + 1, round(_MARGIN * frame_rate)
        first = max(0, start - margin)
        return cls(energies[first : end + margin].copy(), start - first, end - first)

    @property
    def word(self) -> np.ndarray:
        return self.energies[self.start : self.end]

    def stretched(self, rng: np.random.Generator, most: float) -> "Sound":
        """The same at another tempo, which differs between two parts of the word."""
        knots = np.array([0, rng.uniform(self.start, self.end), len(self.energies)])
        moved = np.cumsum([0, *np.diff(knots) * np.exp(rng.uniform(-most, most, 2))])
        at = np.interp(np.arange(max(1, int(moved[-1]))), moved, knots)
        start, end = np.interp([self.start, self.end], knots, moved).astype(int)
        start = min(start, len(at) - 1)
        return Sound(resampled(self.energies, at), start, max(end, start + 1))

    def reversed(self) -> "Sound":
        length = len(self.energies)
        return Sound(self.energies[::-1], length - self.end, length - self.start)

    def spliced(self, other: "Sound", leave: float, enter: float) -> "Sound":
        """This word up to the share `leave` of it, fading into `other` from its share `enter`."""
        cut = self.start + max(1, round(leave * len(self.word)))
        join = other.start + int(enter * len(other.word))
        first, second = self.energies[:cut], other.energies[join:]
        overlap = min(4, cut - self.start, len(second))
        fade = np.linspace(0, 1, overlap + 2, dtype=np.float32)[1:-1, None]
        both = first[-overlap:] ** (1 - fade) * second[:overlap] ** fade
        energies = np.concatenate([first[:-overlap], both, second[overlap:]])
        return Sound(energies, self.start, cut - overlap + other.end - join)


def resampled(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
    """`rows` at fractional indices."""
    at = np.clip(at, 0, len(rows) - 1)
    below = at.astype(int)
    share = (at - below).astype(np.float32)[:, None]
    return rows[below] * (1 - share) + rows[np.minimum(below + 1, len(rows) - 1)] * share
