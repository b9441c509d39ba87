"""Visits as one stream of clicks, and the ids of items as their owners write them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from seqkit.errors import InputError

Id = int | str
_EXACT_FLOATS = 2**53


@dataclass(frozen=True)
class Visits:
    """Visits, each with its clicks in order.

    Attributes:
        ids: The distinct items.
        clicks: The place in `ids` of each click, visit after visit.
        lengths: The clicks in each visit.
        names: Each visit's own id, if they come from a log.
    """

    ids: Sequence[Id]
    clicks: np.ndarray
    lengths: np.ndarray
    names: Sequence[Id] | None = None

    @classmethod
    def of(cls, visits: Iterable[Sequence[Id]], names: Sequence[Id] | None = None) -> Visits:
        places: dict[Id, int] = {}
        clicks, lengths = [], []
        for visit in visits:
            clicks += [places.setdefault(item, len(places)) for item in visit]
            lengths.append(len(visit))
        return cls(list(places), np.array(clicks, np.int32), np.array(lengths, np.int64), names)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[list[Id]]:
        """Each visit as a list of ids."""
        for start, stop in pairwise([0, *np.cumsum(self.lengths).tolist()]):
            yield [self.ids[place] for place in self.clicks[start:stop].tolist()]

    @property
    def steps(self) -> np.ndarray:
        """For each click, how many came before it in its visit."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.clicks)) - np.repeat(starts, self.lengths)

    @property
    def targets(self) -> int:
        """The number of clicks that follow another."""
        return len(self.clicks) - int(np.count_nonzero(self.lengths))

    def keeping(self, kept: np.ndarray) -> Visits:
        """Only the clicks that are marked. A visit that loses all of its own stays, empty."""
        owners = np.repeat(np.arange(len(self)), self.lengths)
        lengths = np.bincount(owners[kept], minlength=len(self))
        return replace(self, clicks=self.clicks[kept], lengths=lengths)

    def with_targets(self) -> Visits:
        """Only the visits of at least two clicks."""
        long = self.lengths > 1
        return Visits(self.ids, self.clicks[np.repeat(long, self.lengths)], self.lengths[long])

    def split(self, share: float) -> tuple[Visits, Visits]:
        """The older visits, and the newest, which hold about `share` of the clicks.

        A visit too long to lie on one side is cut, and both parts hold the click at the cut.
        """
        ends, total = np.cumsum(self.lengths), len(self.clicks)
        size = max(1, round(share * total))
        edge = int(ends[np.abs(ends - (total - size)).argmin()])
        whole = 0 < edge < total and abs(total - size - edge) <= max(size / 2, 8)
        edge = edge if whole else total - size
        start = edge if whole or edge in ends else max(0, edge - 1)
        older = np.diff([0, *ends[ends < edge], edge])
        newer = np.diff([start, *ends[ends > start]])
        return (
            Visits(self.ids, self.clicks[:edge], older),
            Visits(self.ids, self.clicks[start:], newer),
        )

    def cut(self, longest: int) -> Visits:
        """In parts of at most `longest` targets. The click that ends a part begins the next."""
        steps = self.steps
        again = (steps > 0) & (steps % longest == 0) & (np.roll(steps, -1) > 0)
        begins = np.insert((steps == 0) | again, np.flatnonzero(again), False)
        lengths = np.diff(np.flatnonzero(begins), append=len(begins))
        return Visits(self.ids, np.repeat(self.clicks, 1 + again), lengths)

    def recent(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of `width` clicks, and the row of each click.

        A click's row holds it, then those before it in its visit, latest first, and then zeros.
        The rows of a visit follow each other, and all are views of one padded stream.
        """
        rows = np.repeat(np.arange(len(self)), self.lengths) * (width - 1)
        rows += np.arange(len(rows))
        padded = np.zeros(rows.max(initial=0) + width, np.int32)
        padded[rows + width - 1] = self.clicks
        return np.lib.stride_tricks.sliding_window_view(padded, width)[:, ::-1], rows


def spelling(item: Id) -> bytes:
    """An id as an exported file takes it. Zeros are padding, so a NUL is written as Java does."""
    return str(item).encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def as_id(value: Any) -> Id:
    """A plain string or integer. pandas turns integers into floats beside a missing value."""
    if isinstance(value, str) and value:
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    # Beyond this, and sooner in float32, a float has lost some of the id's digits.
    if whole and abs(value) < _EXACT_FLOATS and np.spacing(abs(value)) <= 1:
        return int(value)
    raise InputError(
        f"An id must be an integer, or a string that is not empty; got {value!r:.60}. "
        "Convert the ids to strings, and leave out missing ones."
    )
