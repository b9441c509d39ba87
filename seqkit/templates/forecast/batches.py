"""Random windows to train on."""

from typing import Any

import numpy as np

from seqkit.data.timeseries.windows import Batch, Windows

# After a nearly flat window, a target can be any number of its units away. A quantile loss has
# the same gradient wherever beyond the forecast that is.
_FARTHEST = 50.0
_SHORTENED = 0.03


def scaled_targets(windows: Windows, index: np.ndarray, batch: Batch) -> np.ndarray:
    """Targets in the network's units, NaN where there is none."""
    return np.clip(batch.scaled(windows.targets(index)), -_FARTHEST, _FARTHEST).astype(np.float32)


class WindowBatches:
    """Batches of inputs, targets, and weights that are 0 for missing targets."""

    def __init__(self, windows: Windows, batch_size: int, mirror: bool, seed: int) -> None:
        self.windows, self.batch_size, self.mirror, self.seed = windows, batch_size, mirror, seed
        self._epoch = 0

    def __len__(self) -> int:
        # Neighbouring windows are nearly alike, so half of them are as good as a whole pass.
        return min(max(len(self.windows) // (2 * self.batch_size), 60), 1000)

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        rng = np.random.default_rng([self.seed, self._epoch, number])
        index = rng.integers(len(self.windows), size=self.batch_size)
        past = self.windows.past(index)
        # A few windows lose their start, as a short history would.
        for row in np.flatnonzero(rng.random(len(index)) < _SHORTENED):
            past[row, : -round(self.windows.lookback ** rng.random())] = np.nan
        batch = self.windows.batch(index, past)
        targets = scaled_targets(self.windows, index, batch)
        if self.mirror:
            # The network then cannot learn the direction in which the training period drifted.
            signs = rng.choice(np.array([-1, 1], np.float32), (len(index), 1))
            batch.inputs["history"] *= signs
            targets *= signs
        return batch.inputs, np.nan_to_num(targets), (~np.isnan(targets)).astype(np.float32)

    def shuffle(self, epoch: int) -> None:
        self._epoch = epoch

    def sample_inputs(self) -> dict[str, np.ndarray]:
        return self[0][0]
