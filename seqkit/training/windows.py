"""The windows of truncated BPTT, as Keras datasets."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from keras import tree

from seqkit.data import lanes
from seqkit.data.fingerprint import fingerprint
from seqkit.data.lanes import Layout
from seqkit.data.sequences import Column
from seqkit.training.dataset import keep_freed_memory
from seqkit.training.examples import Examples

# A forward pass keeps nothing for a gradient, so it can read this many windows at once.
_WINDOWS_AT_ONCE = 4
_COMPARED = 16


class Windows(keras.utils.PyDataset):
    """`count` windows make a pass over the examples. Each depends only on its index.

    Attributes:
        lanes: The rows of each window.
        start: If set, the dataset goes on for ever, from this window of the first pass.
    """

    count: int
    lanes: int

    def __init__(self, examples: Examples, window: int, seed: int | None) -> None:
        super().__init__()
        self.examples, self.window, self.seed = examples, window, seed
        self.start: int | None = None
        self._passed = 0

    @property
    def num_batches(self) -> int | None:
        return self.count if self.start is None else None

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if index == 0:
            keep_freed_memory()
        *batch, weights = self.batch(*self._place(index), restart=index + self._passed == 0)
        batch.append(_map(lambda w: w[:, 0] if w.shape[1:] == (1,) else w, weights))
        given = 3 if self.examples.weights is not None else 1 + (self.examples.targets is not None)
        return tuple(batch[:given])

    def seek_batch(self, index: int) -> None:
        """Begins with this window, whose carried state a checkpoint has restored."""
        self._passed = index

    def fingerprint(self) -> str:
        """Of the lengths and some windows, since the data may be far larger than memory."""
        places = np.unique(np.linspace(0, self.count - 1, _COMPARED, dtype=int)).tolist()
        return fingerprint([self.examples.lengths, *(self.batch(0, at, False) for at in places)])

    def batch(self, epoch: int, index: int, restart: bool) -> tuple[Any, Any, Any]:
        """The model's argument, and the targets and weights with a row for each output."""
        raise NotImplementedError

    def earlier(self, index: int) -> Iterator[dict[str, Any]]:
        """What the model must read, without learning from it, before a window."""
        return iter(())

    def arranged(self, outputs: np.ndarray) -> Any:
        """One pass's outputs, in the form and order of the inputs."""
        raise NotImplementedError

    def _place(self, index: int) -> tuple[int, int]:
        return divmod(index + self._passed + (self.start or 0), self.count)

    def _rng(self, epoch: int) -> np.random.Generator | None:
        return None if self.seed is None else np.random.default_rng([self.seed, epoch])

    def _read(self, layout: Layout, first: int, stop: int, restart: bool) -> tuple[Any, Any]:
        """The model's argument for some positions, and a function that reads other columns."""
        shape = layout.lanes, stop - first
        real, reset, parts = np.zeros(shape, bool), np.zeros(shape, bool), []
        for part, begins in layout.window(first, stop):
            real[part.lane, part.position : part.position + part.length] = True
            reset[part.lane, part.position] = begins
            parts.append(part)
        reset[:, 0] |= restart

        # Zeros could give an infinity, which no mask undoes. So padding is a copy of a real step,
        # and each lane takes one step at least, whose output the recurrent layers then repeat.
        running = real | (np.arange(shape[1]) == 0)

        def gather(column: Column) -> np.ndarray:
            window = column.gather(parts, *shape)
            if parts and not real.all():
                window[~real] = window[parts[0].lane, parts[0].position]
            return window

        flags = {"real": real, "running": running, "reset": reset}
        return {"inputs": _map(gather, self.examples.inputs), **flags}, gather


class StepWindows(Windows):
    """For a target at each step. The last `stride` steps of each window are scored."""

    def __init__(
        self, examples: Examples, window: int, stride: int, most: int, seed: int | None = None
    ) -> None:
        super().__init__(examples, window, seed)
        self.stride, self._most = stride, most
        if examples.form != "stream":
            self._packing = lanes.Packing(examples.lengths, most, stride, self._rng(0))
        self._layout = lru_cache(2)(self._lay_out)
        self.lanes = self._layout(0).lanes
        self.count = -(-self._layout(0).stop // stride)

    def batch(self, epoch: int, index: int, restart: bool) -> tuple[Any, Any, Any]:
        stop = (index + 1) * self.stride
        argument, gather = self._read(self._layout(epoch), stop - self.window, stop, restart)
        if overlap := self.window - self.stride:
            argument["scored"] = argument["real"] & (np.arange(self.window) >= overlap)
        scores = self.examples.targets, self.examples.weights
        return argument, *_map(lambda c: gather(c).reshape(-1, *c.shape), scores)

    def arranged(self, outputs: np.ndarray) -> Any:
        shape = outputs.shape[1:]
        by_lane = outputs.reshape(self.count, self.lanes, self.window, *shape).swapaxes(0, 1)
        results = [outputs[:0].copy()] * len(self.examples.lengths)
        for lane, position, sequence, _, length in self._layout(0):
            results[sequence] = by_lane[(lane, *divmod(position + np.arange(length), self.window))]
        form = self.examples.form
        return results[0] if form == "stream" else np.stack(results) if form == "array" else results

    def _lay_out(self, epoch: int) -> Layout:
        rng = self._rng(epoch)
        if self.examples.form != "stream":
            return self._packing.layout(rng)
        length = int(self.examples.lengths[0])
        return lanes.cut(length, self._most, self.stride, int(rng.integers(length)) if rng else 0)


class EndWindows(Windows):
    """For a target at the end. Each window holds the last steps of one batch of sequences."""

    def __init__(self, examples: Examples, window: int, most: int, seed: int | None = None) -> None:
        super().__init__(examples, window, seed)
        self.lanes = min(most, len(examples.lengths))
        self.count = -(-len(examples.lengths) // self.lanes)
        self._order = lru_cache(2)(self._shuffled)

    def batch(self, epoch: int, index: int, restart: bool) -> tuple[Any, Any, Any]:
        rows, scored = self._rows(epoch, index)
        layout = lanes.align_ends(rows, self.examples.lengths)
        argument, _ = self._read(layout, -self.window, 0, restart=layout.first >= -self.window)
        argument["reset"][:, -1] |= self.examples.lengths[rows] == 0
        scores = self.examples.targets, self.examples.weights
        return argument | {"scored": scored}, *_map(lambda values: values[rows], scores)

    def earlier(self, index: int) -> Iterator[dict[str, Any]]:
        rows, scored = self._rows(*self._place(index))
        layout, span = lanes.align_ends(rows, self.examples.lengths), _WINDOWS_AT_ONCE * self.window
        for stop in reversed(range(-self.window, layout.first, -span)):
            argument, _ = self._read(layout, stop - span, stop, restart=stop - span <= layout.first)
            yield argument | {"scored": scored}

    def arranged(self, outputs: np.ndarray) -> Any:
        return outputs[: len(self.examples.lengths)]

    def _rows(self, epoch: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A short batch is filled with copies that are not scored, so all have one shape."""
        rows = self._order(epoch)[index * self.lanes :][: self.lanes]
        return np.resize(rows, self.lanes), np.arange(self.lanes) < len(rows)

    def _shuffled(self, epoch: int) -> np.ndarray:
        rng, count = self._rng(epoch), len(self.examples.lengths)
        return rng.permutation(count) if rng else np.arange(count)


def _map(function: Any, structure: Any) -> Any:
    return tree.map_structure(lambda leaf: None if leaf is None else function(leaf), structure)
