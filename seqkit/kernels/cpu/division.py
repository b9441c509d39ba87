"""Divides a batch among threads.

Sequences never interact, so *groups* of them run with no waiting at all. When there are too few
to go round, a *team* of threads shares each of a group's products by columns.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from seqkit.kernels.cpu import threads

# All in multiplications. Below these, handing work to another core takes longer than doing it.
_LEAST_FOR_A_THREAD = 1_000_000
LEAST_FOR_A_MEMBER = 50_000
# With fewer rows, a product spends its time reading weights, which a team would share out.
_LEAST_ROWS = 4
# More sequences than this at once push each step's values out of the cache.
_MOST_ROWS = 128


class Division(NamedTuple):
    #: Row numbers, longest sequence first. The groups run `leaders` at a time.
    groups: list[np.ndarray]
    leaders: int
    #: Threads for each leader, itself included.
    team: int


def divide(lengths: np.ndarray, step_cost: int, product_cost: int) -> Division:
    """The costs are those of one row: its whole step, and its largest product in the loop."""
    order, batch = (-lengths).argsort(kind="stable"), len(lengths)
    worthwhile = int(lengths.sum()) * step_cost // _LEAST_FOR_A_THREAD
    count = min(worthwhile, threads.available()) if worthwhile > 1 else 1
    largest_team = max(1, product_cost // LEAST_FOR_A_MEMBER)
    leaders = max(1, min(count, batch, max(batch // _LEAST_ROWS, count // largest_team)))
    team = min(count // leaders, largest_team)
    return Division([order[ranks] for ranks in _deal(batch, leaders)], leaders, team)


@lru_cache(maxsize=256)
def _deal(batch: int, leaders: int) -> list[np.ndarray]:
    """The ranks by length that go to each group. Dealing there and back evens out the work."""
    groups = []
    for wave in np.array_split(np.arange(batch), -(-batch // (leaders * _MOST_ROWS))):
        turn = np.arange(len(wave)) % (2 * leaders)
        owner = np.minimum(turn, 2 * leaders - 1 - turn)
        groups += [wave[owner == leader] for leader in range(leaders)]
    return groups
