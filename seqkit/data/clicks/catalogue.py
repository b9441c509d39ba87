"""The items that a model knows, and the counts of training clicks that its baselines need."""

import base64
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqkit.data.clicks.visits import Id, Visits

_ARRAYS = ("counts", "starts", "followers")


@dataclass(frozen=True)
class Catalogue:
    """Numbers the items from 1, the most clicked first. 0 is for padding and unknown items.

    Attributes:
        counts, starts: By number, the clicks on each item, and those that began a visit.
        followers: For each item, the `cutoff` that most often came next, and then zeros.
    """

    items: list[Id]
    counts: np.ndarray
    starts: np.ndarray
    followers: np.ndarray

    @classmethod
    def learn(cls, visits: Visits, cutoff: int) -> Self:
        # An id is its text, so 7 is "7" and is not "007". The first spelling is kept.
        spellings = {str(item): item for item in reversed(visits.ids)}
        totals: Counter[str] = Counter()
        for item, count in zip(visits.ids, np.bincount(visits.clicks).tolist(), strict=False):
            totals[str(item)] += count
        items = [spellings[text] for text, count in totals.most_common() if count]
        size, blank = len(items) + 1, cls(items, *np.zeros((3, 0)))
        clicks, first = blank.encode(visits).clicks.astype(np.int64), visits.steps == 0
        counts, starts = (np.bincount(part, minlength=size) for part in (clicks, clicks[first]))
        pairs, times = np.unique((clicks[:-1] * size + clicks[1:])[~first[1:]], return_counts=True)
        before, after = np.divmod(pairs, size)
        # As one key, it is nearly in order already.
        after = after[np.argsort(before * (times.max(initial=0) + 1) - times, kind="stable")]
        rank = np.arange(len(before)) - np.searchsorted(before, before)
        followers, kept = np.zeros((size, cutoff), np.int32), rank < cutoff
        followers[before[kept], rank[kept]] = after[kept]
        return cls(items, counts, starts, followers)

    def __len__(self) -> int:
        """The items, and one for the number 0."""
        return len(self.items) + 1

    @property
    def cutoff(self) -> int:
        return self.followers.shape[1]

    def number(self, item: Id) -> int:
        return self._numbers.get(str(item), 0)

    def encode(self, visits: Visits) -> Visits:
        """The same visits, with each click as its item's number."""
        numbers = np.array([self.number(item) for item in visits.ids], np.int32)
        return replace(visits, ids=range(len(self)), clicks=numbers[visits.clicks])

    def decode(self, numbers: np.ndarray, like: Id | None) -> list[Id]:
        """The items' ids. If all ids are integers or their texts, they take the type of `like`."""
        items = [self.items[number - 1] for number in numbers.tolist()]
        return list(map(type(like), items)) if like is not None and self._are_integers else items

    @cached_property
    def opening(self) -> np.ndarray:
        """The probability of each item as a visit's first, smoothed by popularity (Witten-Bell)."""
        smoothed = self.starts + np.count_nonzero(self.starts) * self.counts / self.counts.sum()
        return (smoothed / smoothed.sum()).astype(np.float32)

    def baseline_rank(self, target: int, after: int = 0) -> float:
        """The rank of `target` among the followers of an item, and then the most popular items.

        Nothing follows the number 0, so that gives the rank by popularity alone.
        """
        ranked = [*dict.fromkeys([0, *self.followers[after].tolist(), *range(self.cutoff + 1)])]
        return ranked.index(target) if target and target in ranked else np.inf

    def get_config(self) -> dict[str, Any]:
        # As JSON numbers, these would take more room than the network.
        packed = {name: zlib.compress(getattr(self, name).astype("<i4").data) for name in _ARRAYS}
        return {"items": self.items} | {k: base64.b64encode(v).decode() for k, v in packed.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        counts, starts, followers = (
            np.frombuffer(zlib.decompress(base64.b64decode(config[name])), "<i4")
            for name in _ARRAYS
        )
        return cls(config["items"], counts, starts, followers.reshape(len(counts), -1))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {str(item): number for number, item in enumerate(self.items, 1)}

    @cached_property
    def _are_integers(self) -> bool:
        try:
            return all(str(int(text)) == text for text in self._numbers)
        except ValueError:
            return False


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """The numbers of the `count` best items, best first. Of equals, the lower number wins."""
    count = min(count, len(scores) - 1)
    found = 1 + np.flatnonzero(scores[1:] >= np.partition(scores[1:], -count)[-count])
    return found[np.argsort(-scores[found], kind="stable")[:count]]


def rank_of(scores: np.ndarray, target: int) -> int:
    """The place of an item in the order of `best`, from 1."""
    ahead = scores[1:target] >= scores[target], scores[target:] > scores[target]
    return 1 + int(sum(map(np.count_nonzero, ahead)))
