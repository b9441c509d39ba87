"""Everything between raw visits and ranked items, except the network."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, islice
from os import PathLike
from typing import Any, Self

import numpy as np

from seqkit.data.clicks.catalogue import Catalogue, best, rank_of
from seqkit.data.clicks.reading import VisitReader, as_visit, split_lines
from seqkit.data.clicks.visits import Id, Visits, as_id
from seqkit.data.notices import warn
from seqkit.data.preprocessor import Preprocessor, Run
from seqkit.data.tables import as_list, is_frame
from seqkit.data.texts import is_iterable
from seqkit.errors import InputError, SeqkitError
from seqkit.options import Options, option

# Clicks are read this many at a time, and no more than so many scores are held at once.
_PIECE, _MOST_SCORES = 128, 2**23
_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, kw_only=True)
class Ranking(Options):
    """The options of `predict`."""

    top: int = option(20, "The most items to return.", at_least=1)
    revisits: bool = option(True, "Whether to return items that the visit has clicked already.")


@dataclass(frozen=True)
class Recommending(Preprocessor):
    """For two networks, which take each click as a row of the latest `memory` items' numbers.

    "read" is a model `with_state`, from those rows to features. "score" maps the features and the
    rows to each item's probability of coming next. A click on an unknown item is not read.
    """

    kind = "recommending"
    Options = Ranking
    verbs = ("visit", "surprises")

    reader: VisitReader
    catalogue: Catalogue
    memory: int
    state_width: int = 0
    feature_width: int = 0

    def predict(self, run: Run, inputs: Any, **options: Any) -> list[list[Id]]:
        records = self.describe(run, inputs, **options)
        if unknown := [item for record in records for item in record["unknown"]]:
            warn(f"Skipped {len(unknown):,} clicks on unknown items, such as {unknown[0]!r}.")
        return [record["items"] for record in records]

    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        how, visits = Ranking.create(options), self._inputs(inputs)
        found = self._following(run, self.catalogue.encode(visits))
        records = []
        for at, (visit, chances) in enumerate(zip(visits, found, strict=True)):
            numbers = list(map(self.catalogue.number, visit))
            ranked = self.ranked(chances, how, numbers)
            items = self.catalogue.decode(ranked, next(iter(visit), None))
            unknown = [item for item, number in zip(visit, numbers, strict=True) if not number]
            record: dict[str, Any] = {} if visits.names is None else {"session": visits.names[at]}
            record |= {"visit": _written(visit), "next": _written(items), "skipped": len(unknown)}
            record |= {"items": items, "probabilities": chances[ranked].tolist()}
            records.append(record | {"unknown": unknown})
        return records

    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        visits = self.catalogue.encode(self.reader.visits(*data))
        if not visits.targets:
            raise InputError("No visit has a second click, so there is nothing to score.")
        if not visits.clicks[visits.steps > 0].any():
            raise InputError(
                f"None of the {visits.targets:,} clicks to score is on a known item, such as "
                f"{self.catalogue.items[0]!r}. Check that the ids are spelt as in training."
            )
        scores = self.scores(run, visits)
        # For each target, the latest known click of its visit.
        places, steps = np.arange(len(visits.clicks)), visits.steps
        latest = np.maximum.accumulate(np.where((visits.clicks > 0) | (steps == 0), places, 0))
        targets, before = visits.clicks[steps > 0], visits.clicks[latest[places[steps > 0] - 1]]
        for name, given in (("popularity_", np.zeros_like(before)), ("next_item_", before)):
            ranks = map(self.catalogue.baseline_rank, targets.tolist(), given.tolist())
            scores |= self._summary(np.fromiter(ranks, float), name)
        return scores | {"targets": len(targets), "unknown_targets": int(np.sum(targets == 0))}

    def scores(self, run: Run, visits: Visits) -> dict[str, float]:
        """The model's own scores on encoded visits. The loss is that of the known targets."""
        places = np.flatnonzero((visits.steps > 0) & (visits.clicks > 0))
        ranks, loss = np.full(visits.targets, np.inf), 0.0
        for at, chances in enumerate(self._following(run, visits, places)):
            target = visits.clicks[places[at]]
            ranks[at] = rank_of(chances, target) if np.isfinite(chances[target]) else np.inf
            loss += _surprise(chances[target]) / len(places)
        return self._summary(ranks) | {"loss": loss}

    def visit(self, run: Run, items: Iterable[Any] = ()) -> "Visit":
        """A visit to update click by click, which begins with `items`."""
        visit = Visit(self, run)
        for item in as_visit(items):
            visit.add(item)
        return visit

    def surprises(self, run: Run, inputs: Any) -> list[list[dict[str, Any]]]:
        """For each click of each visit, what `Visit.add` returns."""
        visits = self._inputs(inputs)
        found = self._following(run, self.catalogue.encode(visits), np.arange(len(visits.clicks)))
        return [[self.judge(item, next(found)) for item in visit] for visit in visits]

    def judge(self, item: Id, chances: np.ndarray) -> dict[str, Any]:
        """How unusual a click is. An unknown item ranks last, and is half as likely as any."""
        number = self.catalogue.number(item)
        surprise = _surprise(chances[number] if number else chances[1:].min() / 2)
        rank = rank_of(chances, number) if number else len(self.catalogue)
        return {"item": item, "surprise": surprise, "rank": rank, "known": bool(number)}

    def ranked(self, chances: np.ndarray, how: Ranking, seen: Iterable[int]) -> np.ndarray:
        """The numbers of the items to recommend."""
        if not np.isfinite(chances).all():
            raise SeqkitError("The model's scores are not finite. Train it again.")
        barred = [] if how.revisits else list(set(seen))
        ranked = best(chances, how.top + len(barred))
        return ranked[~np.isin(ranked, barred)][: how.top]

    def probes(self) -> dict[str, list[dict[str, np.ndarray]]]:
        rng, width = np.random.default_rng(0), self.feature_width
        read, score = [], []
        for length in (1, 75, 9):
            clicks = rng.integers(1, len(self.catalogue), length)
            windows, rows = Visits((), clicks, np.array([length])).recent(self.memory)
            state = rng.uniform(0, 0.5, (1, self.state_width)).astype(np.float32)
            read.append(self.argument(windows[rows], np.arange(length) == 3, state))
            # A query is a unit vector, and a much longer one would magnify rounding.
            features = rng.standard_normal((1, length, width), np.float32) * (2 / math.sqrt(width))
            score.append({"features": features, "recent": windows[rows][None]})
        return {"read": read, "score": score}

    def argument(self, recent: np.ndarray, reset: Any, state: Any = None) -> dict[str, np.ndarray]:
        """What "read" takes."""
        state = np.zeros((1, self.state_width), np.float32) if state is None else state
        return {"input": recent[None], "reset": np.array([reset]), "state": state}

    def get_config(self) -> dict[str, Any]:
        parts = {"reader": asdict(self.reader), "catalogue": self.catalogue.get_config()}
        return vars(self) | parts

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        reader, catalogue = VisitReader(**config["reader"]), config["catalogue"]
        config = config | {"reader": reader, "catalogue": Catalogue.from_config(catalogue)}
        return cls(**config)

    def _inputs(self, inputs: Any) -> Visits:
        """Like the reader's `visits`, except that a `str` is a line."""
        if isinstance(inputs, Visits) or is_frame(inputs):
            return self.reader.visits(inputs)
        given = as_list(inputs) if is_iterable(inputs) else [inputs]
        if given and all(isinstance(one, PathLike) for one in given):
            return self.reader.visits(*given)

        def visits(one: Any) -> Iterable[list[Id]]:
            if isinstance(one, str):
                if self.catalogue.number(one):
                    return [[one]]
                if os.path.isfile(one):
                    raise InputError(
                        f"A string is read as a line of ids, and {one!r} is a file. To read it, "
                        "give a pathlib.Path."
                    )
                return split_lines([one])
            return self.reader.visits(one) if isinstance(one, PathLike) else [as_visit(one)]

        return Visits.of(chain.from_iterable(map(visits, given)))

    def _following(self, run: Run, visits: Visits, places: Any = None) -> Iterator[np.ndarray]:
        """The probabilities before the clicks at `places`, or else at each visit's end."""
        known = visits.keeping(visits.clicks > 0)
        stops = np.cumsum(visits.lengths)
        owners = slice(None) if places is None else np.searchsorted(stops, places, "right")
        read = np.r_[0, np.cumsum(visits.clicks > 0)][stops if places is None else places]
        begun = read > (np.cumsum(known.lengths) - known.lengths)[owners]
        scored = self._scored(run, self._features(run, known, read[begun] - 1), begun.sum())
        return (next(scored) if has_clicks else self.catalogue.opening for has_clicks in begun)

    def _features(self, run: Run, visits: Visits, wanted: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """The features and the row of each wanted click. All visits are read in one lane."""
        (windows, rows), first, state = visits.recent(self.memory), visits.steps == 0, None
        for start in range(0, len(rows), _PIECE):
            piece = np.minimum(start + np.arange(_PIECE), len(rows) - 1)
            recent = windows[rows[piece]]
            result = run(self.argument(recent, first[piece], state), "read")
            state, own = result["state"], slice(*np.searchsorted(wanted, [start, start + _PIECE]))
            steps = wanted[own] - start
            yield from zip(result["output"][0, steps], recent[steps], strict=True)

    def _scored(self, run: Run, pairs: Iterator[Any], count: int) -> Iterator[np.ndarray]:
        # A lone visit is the interactive case, and should not pay for a full chunk.
        size = 1 if count == 1 else max(1, min(_PIECE, _MOST_SCORES // len(self.catalogue)))
        while chunk := list(islice(pairs, size)):
            features, recent = zip(*chunk, *chunk[:1] * (size - len(chunk)), strict=True)
            batch = {"features": np.array([features]), "recent": np.array([recent])}
            yield from run(batch, "score")[0, : len(chunk)]

    def _summary(self, ranks: np.ndarray, prefix: str = "") -> dict[str, float]:
        cutoff = self.catalogue.cutoff
        hits = ranks <= cutoff
        scores = {"recall": hits.mean(), "mrr": (hits / ranks).mean()}
        return {f"{prefix}{name}@{cutoff}": float(value) for name, value in scores.items()}


class Visit:
    """One visit in progress. A click costs the same however many came before it.

    >>> visit = task.visit()
    >>> visit.add("sku-17")["surprise"]
    >>> visit.predict(top=5)
    """

    def __init__(self, task: Recommending, run: Run) -> None:
        self._task, self._run = task, run
        self._recent = np.zeros((1, task.memory), np.int32)
        self._state: Any = None
        self._chances = task.catalogue.opening
        self._first: Id | None = None
        self._seen: set[int] = set()

    def add(self, item: Any) -> dict[str, Any]:
        """Reads a click, and returns how unusual it was: `surprise` in nats, `rank` and `known`."""
        task, item = self._task, as_id(item)
        event = task.judge(item, self._chances)
        self._first = item if self._first is None else self._first
        if number := task.catalogue.number(item):
            recent = np.insert(self._recent[:, :-1], 0, number, axis=1)
            read = self._run(task.argument(recent, [self._state is None], self._state), "read")
            chances = self._run({"features": read["output"], "recent": recent[None]}, "score")
            self._recent, self._state, self._chances = recent, read["state"], chances[0, 0]
            self._seen.add(number)
        return event

    def predict(self, **options: Any) -> list[Id]:
        """The items likeliest to come next. The options are those of the template's `predict`."""
        ranked = self._task.ranked(self._chances, Ranking.create(options), self._seen)
        return self._task.catalogue.decode(ranked, self._first)


def _surprise(chance: Any) -> float:
    return -math.log(max(float(chance), _TINY))


def _written(items: list[Id]) -> str:
    return " ".join(map(str, items))
