"""The probabilities of a visit's next click, from the Keras model or from an exported file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from seqkit.data.clicks.catalogue import Catalogue
from seqkit.data.clicks.visits import Id, Visits, spelling
from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Run

# Clicks are read this many at a time, and no more than so many scores are held at once.
_PIECE, _MOST_SCORES = 128, 2**23


class Network(ABC):
    """Each answer has a probability for each item's number. An unknown item changes nothing."""

    @abstractmethod
    def after(self, visits: Visits) -> Iterator[np.ndarray]:
        """The answer at the end of each encoded visit."""

    @abstractmethod
    def before(self, visits: Visits, places: np.ndarray) -> Iterator[np.ndarray]:
        """The answer before each of some clicks of encoded visits. Their `places` ascend."""

    @abstractmethod
    def begin(self) -> Callable[[Id], np.ndarray]:
        """A new visit, as a function that reads a click and gives the answer after it."""


@dataclass(frozen=True)
class InFile(Network):
    """Calls the signatures "predict" and "step", which take ids as bytes."""

    file: Exported
    catalogue: Catalogue

    def after(self, visits: Visits) -> Iterator[np.ndarray]:
        for numbers in visits:
            items = b"\0".join(spelling(self._item(number)) for number in numbers)
            yield self.file.call("predict", items=items)["probabilities"]

    def before(self, visits: Visits, places: np.ndarray) -> Iterator[np.ndarray]:
        starts, done = places - visits.steps[places], -1
        for start, place in zip(starts.tolist(), places.tolist(), strict=True):
            if start > done:
                read, chances, done = self.begin(), self.catalogue.opening, start
            for number in visits.clicks[done:place].tolist():
                chances = read(self._item(number))
            done = place
            yield chances

    def begin(self) -> Callable[[Id], np.ndarray]:
        stream = self.file.new_stream()
        (width,) = self.file.signatures["step"]["inputs"][0]["shape"]

        def read(item: Id) -> np.ndarray:
            return stream.call(item=spelling(item)[:width].ljust(width, b"\0"))["probabilities"]

        return read

    def _item(self, number: Any) -> Id:
        return self.catalogue.items[number - 1] if number else ""


@dataclass(frozen=True)
class InKeras(Network):
    """Runs two models, which take each click as a row of the latest `memory` items' numbers.

    "read" is a model `with_state`, from those rows to features. Its first piece is given no state.
    "score" maps the features and the rows to the probabilities.
    """

    run: Run
    catalogue: Catalogue
    memory: int

    def after(self, visits: Visits) -> Iterator[np.ndarray]:
        return self._at(visits, np.cumsum(visits.lengths), np.arange(len(visits)))

    def before(self, visits: Visits, places: np.ndarray) -> Iterator[np.ndarray]:
        return self._at(visits, places, np.searchsorted(np.cumsum(visits.lengths), places, "right"))

    def begin(self) -> Callable[[Id], np.ndarray]:
        recent, state, chances = np.zeros((1, self.memory), np.int32), None, self.catalogue.opening

        def read(item: Id) -> np.ndarray:
            nonlocal recent, state, chances
            if number := self.catalogue.number(item):
                row = np.insert(recent[:, :-1], 0, number, axis=1)
                features, carried = self._read(row, [state is None], state)
                scored = self.run({"features": features, "recent": row[None]}, "score")
                recent, state, chances = row, carried, scored[0, 0]
            return chances

        return read

    def _at(self, visits: Visits, places: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
        """The answers of the visits `owners`, once the clicks before `places` have been read."""
        known = visits.keeping(visits.clicks > 0)
        read = np.r_[0, np.cumsum(visits.clicks > 0)][places]
        begun = read > (np.cumsum(known.lengths) - known.lengths)[owners]
        scored = self._scored(self._features(known, read[begun] - 1), begun.sum())
        return (next(scored) if has_clicks else self.catalogue.opening for has_clicks in begun)

    def _read(self, recent: np.ndarray, reset: Any, state: Any) -> tuple[np.ndarray, np.ndarray]:
        batch = {"input": recent[None], "reset": np.array([reset])}
        result = self.run(batch if state is None else batch | {"state": state}, "read")
        return result["output"], result["state"]

    def _features(self, visits: Visits, wanted: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """The features and the row of each wanted click. All visits are read in one lane."""
        (windows, rows), first, state = visits.recent(self.memory), visits.steps == 0, None
        for start in range(0, len(rows), _PIECE):
            piece = np.minimum(start + np.arange(_PIECE), len(rows) - 1)
            recent = windows[rows[piece]]
            features, state = self._read(recent, first[piece], state)
            steps = wanted[slice(*np.searchsorted(wanted, [start, start + _PIECE]))] - start
            yield from zip(features[0, steps], recent[steps], strict=True)

    def _scored(self, pairs: Iterator[Any], count: int) -> Iterator[np.ndarray]:
        # A lone visit is the interactive case, and should not pay for a full chunk.
        size = 1 if count == 1 else max(1, min(_PIECE, _MOST_SCORES // len(self.catalogue)))
        while chunk := list(islice(pairs, size)):
            features, recent = zip(*chunk, *chunk[:1] * (size - len(chunk)), strict=True)
            batch = {"features": np.array([features]), "recent": np.array([recent])}
            yield from self.run(batch, "score")[0, : len(chunk)]
