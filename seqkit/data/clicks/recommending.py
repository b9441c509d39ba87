"""Everything between raw visits and ranked items, except the network."""

import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import chain
from os import PathLike
from typing import Any, Self

import numpy as np

from seqkit.data.clicks.catalogue import Catalogue, best, rank_of
from seqkit.data.clicks.logs import VisitOptions
from seqkit.data.clicks.networks import InFile, InKeras, Network
from seqkit.data.clicks.reading import VisitReader, as_visit, split_lines
from seqkit.data.clicks.visits import Id, Visits, as_id
from seqkit.data.exported import Exported
from seqkit.data.notices import warn
from seqkit.data.preprocessor import Preprocessor, Run, reads_files
from seqkit.data.reading.values import as_inputs, is_frame
from seqkit.errors import InputError, SeqkitError
from seqkit.options import Options, option

_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, kw_only=True)
class Ranking(Options):
    """The options of `predict`."""

    top: int = option(20, "The most items to return.", at_least=1)
    revisits: bool = option(True, "Whether to return items that the visit has clicked already.")


@dataclass(frozen=True)
class Recommending(Preprocessor):
    """For a network that gives each item's probability of coming next, after a visit's clicks.

    It sees the latest `memory` items at each click. A click on an unknown item is not read.
    """

    kind = "recommending"
    Options, Reading = Ranking, VisitOptions
    verbs = ("visit", "surprises")

    reader: VisitReader
    catalogue: Catalogue
    memory: int

    def predict(self, run: Run, inputs: Any, **options: Any) -> list[list[Id]]:
        records = self.describe(run, inputs, **options)
        if unknown := [item for record in records for item in record["unknown"]]:
            warn(f"Skipped {len(unknown):,} clicks on unknown items, such as {unknown[0]!r}.")
        return [record["items"] for record in records]

    @reads_files
    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        how, visits = Ranking.create(options), self._inputs(inputs)
        found = self._network(run).after(self.catalogue.encode(visits))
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

    def scorable(self, visits: Visits) -> Visits:
        """The same encoded visits, unless they have no known target."""
        if not visits.targets:
            raise InputError("No visit has a second click, so there is nothing to score.")
        if not visits.clicks[visits.steps > 0].any():
            raise InputError(
                f"None of the {visits.targets:,} clicks to score is on a known item, such as "
                f"{self.catalogue.items[0]!r}. Check that the ids are spelt as in training."
            )
        return visits

    @reads_files
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        visits = self.scorable(self.catalogue.encode(self.reader.visits(*data)))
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
        for at, chances in enumerate(self._network(run).before(visits, places)):
            target = visits.clicks[places[at]]
            ranks[at] = rank_of(chances, target) if np.isfinite(chances[target]) else np.inf
            loss += _surprise(chances[target]) / len(places)
        return self._summary(ranks) | {"loss": loss}

    def visit(self, run: Run, items: Iterable[Any] = ()) -> "Visit":
        """A visit to update click by click, which begins with `items`."""
        visit = Visit(self, self._network(run))
        for item in as_visit(items):
            visit.add(item)
        return visit

    def surprises(self, run: Run, inputs: Any) -> list[list[dict[str, Any]]]:
        """For each click of each visit, what `Visit.add` returns."""
        visits = self._inputs(inputs)
        places = np.arange(len(visits.clicks))
        found = self._network(run).before(self.catalogue.encode(visits), places)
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

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        clicks = np.random.default_rng(0).integers(1, len(self.catalogue), 2 * self.memory + 6)
        clicks[[0, 3]], clicks[-1] = 0, clicks[-3]
        visits = Visits(range(len(self.catalogue)), clicks, np.r_[1, 5, 2 * self.memory])
        network = self._network(run)
        steps = network.before(visits, np.r_[2:6, len(clicks) - 1])
        return {"predict": np.stack([*network.after(visits)]), "step": np.stack([*steps])}

    def for_apps(self) -> dict[str, Any]:
        return {"item_count": len(self.catalogue.items)}

    def get_config(self) -> dict[str, Any]:
        parts = {"reader": asdict(self.reader), "catalogue": self.catalogue.get_config()}
        return vars(self) | parts

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        catalogue = Catalogue.from_config(config["catalogue"])
        return cls(VisitReader(**config["reader"]), catalogue, config["memory"])

    def _network(self, run: Run) -> Network:
        if isinstance(run, Exported):
            return InFile(run, self.catalogue)
        return InKeras(run, self.catalogue, self.memory)

    def _inputs(self, inputs: Any) -> Visits:
        """Like the reader's `visits`, except that a `str` is a line."""
        if isinstance(inputs, Visits) or is_frame(inputs):
            return self.reader.visits(inputs)
        given = as_inputs(inputs)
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

    def __init__(self, task: Recommending, network: Network) -> None:
        self._task, self._read = task, network.begin()
        self._chances = task.catalogue.opening
        self._first: Id | None = None
        self._seen: set[int] = set()

    def add(self, item: Any) -> dict[str, Any]:
        """Reads a click, and returns how unusual it was: `surprise` in nats, `rank` and `known`."""
        task, item = self._task, as_id(item)
        event = task.judge(item, self._chances)
        self._first = item if self._first is None else self._first
        self._chances = self._read(item)
        self._seen.add(task.catalogue.number(item))
        return event

    def predict(self, **options: Any) -> list[Id]:
        """The items likeliest to come next. The options are those of the template's `predict`."""
        ranked = self._task.ranked(self._chances, Ranking.create(options), self._seen)
        return self._task.catalogue.decode(ranked, self._first)


def _surprise(chance: Any) -> float:
    return -math.log(max(float(chance), _TINY))


def _written(items: list[Id]) -> str:
    return " ".join(map(str, items))
