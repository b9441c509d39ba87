"""The clipping state on its way to the host, and the logs that are read from it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqkit.callbacks.clipping.screen import HEAD, Tally

LOGS = ("gradient_norm", "clipped_share", "skipped_steps")


class Report:
    """The state after a step, fetched only when asked for, since JAX runs ahead of Python."""

    def __init__(self, state: Sequence[Any]) -> None:
        self._state = state
        self._tallies: list[Tally] | None = None

    @property
    def state(self) -> list[np.ndarray]:
        return [np.array(vector, np.float32) for vector in self._state]

    @property
    def tallies(self) -> list[Tally]:
        if self._tallies is None:
            self._tallies = [Tally(*np.asarray(vector)[:HEAD].tolist()) for vector in self._state]
        return self._tallies

    @property
    def run(self) -> float:
        """The longest run of skipped steps that any optimizer is in."""
        return max(tally.run for tally in self.tallies)

    def log(self, name: str) -> float:
        """One of `LOGS`, over the epoch so far and all optimizers."""
        tallies = self.tallies
        if name == "skipped_steps":
            return sum(tally.skipped for tally in tallies)
        updates = sum(tally.updates for tally in tallies)
        if name == "clipped_share":
            return sum(tally.clipped for tally in tallies) / max(updates, 1)
        if not updates and self.log("skipped_steps"):
            return math.nan
        return sum(tally.mean_norm * tally.updates for tally in tallies) / max(updates, 1)


class Logged:
    """An entry of a step's logs. Keras makes it a float before any callback sees it."""

    def __init__(self, report: Report, name: str) -> None:
        self._report, self._name = report, name

    def __float__(self) -> float:
        return self._report.log(self._name)
