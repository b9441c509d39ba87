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
        self._logs: dict[str, float] | None = None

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

    @property
    def logs(self) -> dict[str, float]:
        """The `LOGS`, over the epoch so far and all optimizers."""
        if self._logs is None:
            norms = updates = clipped = skipped = 0.0
            for tally in self.tallies:
                norms += tally.mean_norm * tally.updates
                updates += tally.updates
                clipped += tally.clipped
                skipped += tally.skipped
            norm = math.nan if skipped and not updates else norms / max(updates, 1)
            self._logs = dict(zip(LOGS, (norm, clipped / max(updates, 1), skipped), strict=True))
        return self._logs


class Logged:
    """An entry of a step's logs. Keras makes it a float before any callback sees it."""

    def __init__(self, report: Report, name: str) -> None:
        self._report, self._name = report, name

    def __float__(self) -> float:
        return self._report.logs[self._name]
