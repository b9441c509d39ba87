"""Shares the sequences of a batch among threads. Sequences never interact, so threads never wait."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

from seqkit.errors import InputError

# Waking a thread takes about as long as this many multiplications.
_LEAST_WORK = 8_000_000
# More sequences than this at once push each step's values out of the cache.
_MOST_ROWS = 128


def available() -> int:
    if setting := os.environ.get("SEQKIT_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"SEQKIT_NUM_THREADS must be a positive integer, not {setting!r}.")
        return int(setting)
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def divide(lengths: np.ndarray, cost: int) -> list[list[np.ndarray]]:
    """For each thread, groups of row numbers, longest first. `cost` is that of one real step."""
    order = np.argsort(-lengths, kind="stable")
    useful = min(len(order), int(lengths.sum()) * cost // _LEAST_WORK)
    count = min(useful, available()) if useful > 1 else 1
    shares = [order]
    if count > 1:
        # Dealing there and back evens out the lengths.
        turn = np.arange(len(order)) % (2 * count)
        owner = np.minimum(turn, 2 * count - 1 - turn)
        shares = [order[owner == thread] for thread in range(count)]
    return [
        [share[at : at + size] for at in range(0, len(share), size)]
        for share in shares
        if len(share) and (size := -(-len(share) // -(-len(share) // _MOST_ROWS)))
    ]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process, because threads do not survive a fork.
    return ThreadPoolExecutor(max_workers=os.cpu_count(), thread_name_prefix="seqkit")


def run(tasks: Sequence[Callable[[], None]]) -> None:
    """Run the first task here and the rest beside it."""
    others = [_pool(os.getpid()).submit(task) for task in tasks[1:]]
    try:
        for task in tasks[:1]:
            task()
        for other in others:
            other.result()
    except BaseException:
        # On Ctrl-C too: the others are writing to memory that the caller is about to free.
        wait(others)
        raise
