"""The grid on which the rows of a series lie, and the times that come after them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqkit.data.reading.times import DAY, HOUR, SECOND, Times, as_dates, as_microseconds
from seqkit.data.timeseries.zones import in_zone
from seqkit.errors import InputError

_MONTH = 365.2425 / 12 * DAY
_UNITS = {"y": 12 * _MONTH, "q": 3 * _MONTH, "mo": _MONTH, "w": 7 * DAY, "d": DAY, "h": HOUR}
_UNITS |= {"min": 60 * SECOND, "s": SECOND, "ms": 1e3, "us": 1.0}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EVERY_DAY, _BUSINESS_DAYS, _A_MONDAY = "1111111", "1111100", 4 * DAY


@dataclass(frozen=True)
class Clock:
    """The step between rows.

    Attributes:
        step: In microseconds if the times are `dated`. A month counts as its mean length.
        weekdays: For daily steps, a 1 for each day from Monday on that is a step.
    """

    step: float
    dated: bool
    weekdays: str = _EVERY_DAY

    @classmethod
    def parse(cls, text: str, dated: bool) -> Self:
        """Reads the option `step`."""
        found = re.fullmatch(r"(\d*\.?\d*)\s*([a-z]*)", text.strip().lower())
        count, unit = (float(found[1].rstrip(".") or 1), found[2]) if found else (0, "")
        if dated and (count, unit) == (1, "b"):
            return cls(DAY, True, _BUSINESS_DAYS)
        if count and (unit in _UNITS if dated else not unit):
            return cls(count * _UNITS.get(unit, 1), dated)
        wanted = (
            "30s, 15min, 1h, 1d, 1b (business days), 1w, 1mo, 1q or 1y" if dated else "1 or 0.5"
        )
        raise InputError(f"For these times, the option step is written as {wanted}; got {text!r}.")

    @classmethod
    def infer(cls, series: Sequence[Times]) -> Self:
        """The step that most rows are apart. Gaps and jitter do not move it."""
        dated = series[0].dated
        steps = np.concatenate([np.diff(np.unique(times.absolute)) for times in series])
        if not len(steps):
            raise InputError("No series has two different times. A forecast needs a history.")
        sizes, counts = np.unique(steps.astype(np.float32), return_counts=True)
        step = sizes[counts.argmax()] if 4 * counts.max() > len(steps) > 3 else np.median(steps)
        near = steps[np.abs(steps / step - 1) < 0.45] if len(steps) > 3 else steps[[steps.argmin()]]
        near = near if len(near) else steps
        months = round(near.mean() / _MONTH)
        if dated and months and abs(near.mean() - months * _MONTH) < 1.6 * DAY:
            days = np.concatenate([_day_of_month(times.local) for times in series])
            if np.ptp(near) > 2 * HOUR or np.ptp(days) == 0:
                return cls(months * _MONTH, True)
        step = _rounded(near, dated)
        if dated and step == DAY:
            days = np.unique(np.concatenate([times.local for times in series]) // DAY)
            present = np.bincount(((days + 3) % 7).astype(int), minlength=7)
            weekdays = "".join("1" if count else "0" for count in present)
            # Four or more days a week, for long enough that the others are not absent by chance.
            if np.sort(present)[3] >= (2 if weekdays == _BUSINESS_DAYS else 6):
                return cls(DAY, True, weekdays)
        return cls(step, dated)

    def __str__(self) -> str:
        if not self.dated:
            return f"{self.step:g}"
        if self.days_off:
            return "one business day"
        whole = (unit for unit, size in _UNITS.items() if _is_whole(self.step / size))
        unit = next(whole, "us")
        return f"{self.step / _UNITS[unit]:g}{unit}"

    @property
    def months(self) -> int:
        """The step in months, or 0 if it is of a fixed length."""
        return round(self.step / _MONTH) if self.dated and _is_whole(self.step / _MONTH) else 0

    @property
    def whole_days(self) -> bool:
        """Whether steps follow the calendar, so that a clock change does not move them."""
        return self.dated and self.step >= DAY

    @property
    def days_off(self) -> list[str]:
        return [day for day, on in zip(_WEEKDAYS, self.weekdays, strict=True) if on == "0"]

    @property
    def seasons(self) -> list[int]:
        """The steps in each cycle of the calendar, the likeliest first."""
        if not self.dated:
            return []
        if self.step == DAY:
            return [self.weekdays.count("1")]
        cycles = [cycle / self.step for cycle in (DAY, 7 * DAY, 364 * DAY, 12 * _MONTH)]
        return [round(steps) for steps in cycles if steps > 1.5 and _is_whole(steps)]

    def off_days(self, times: Times) -> np.ndarray:
        """Which rows fall on a day that is no step."""
        return ~np.is_busday(_days(times.local), self.weekdays)

    def positions(self, times: Times) -> np.ndarray:
        """Each of some sorted times as steps from the first. Two rows may share a step."""
        if self.days_off:
            return np.busday_count(_days(times.local[0]), _days(times.local), self.weekdays)
        exact = (self._ticks(times) - self._ticks(times)[0]) / self.step
        if exact[-1] > 2**60:
            raise InputError(f"The times span too many steps of {self}. Look for a stray one.")
        # Jitter is noise around one grid, but a logger that restarts or drifts moves the grid.
        fixed = np.rint(exact - _phase(exact))
        moving = np.r_[0, np.cumsum(np.rint(np.diff(exact)))]
        best = min(moving, fixed - fixed[0], key=lambda at: np.count_nonzero(np.diff(at) != 1))
        return best.astype(np.int64)

    def floored(self, times: Times) -> Times:
        """The start of the step in which each time lies: the hour, the day, the month."""
        if self.months:
            month = as_dates(times.local).astype("datetime64[M]").astype(int)
            local = as_microseconds((month - month % self.months).astype("datetime64[M]"))
        else:
            start = _A_MONDAY if self.dated else 0
            local = start + np.floor((times.local - start) / self.step + 1e-9) * self.step
        return replace(times, local=local)

    def future(self, times: Times, positions: np.ndarray, count: int) -> Times:
        """The `count` times after the last of `times`."""
        ahead, last = np.arange(1, count + 1), times.local[-1]
        if self.days_off:
            local = as_microseconds(np.busday_offset(_days(last), ahead, weekmask=self.weekdays))
            local = local + last % DAY
        elif self.months:
            local = _months_after(times.local[-24:], ahead * self.months)
        else:
            local = last + self._jitter(times[-25:], positions[-25:]) + ahead * self.step
        offset = np.full(count, times.offset[-1])
        if times.zone is not None:
            absolute = local - offset
            offset = in_zone(absolute, times.zone) - absolute
            local = local if self.whole_days else absolute + offset
        return replace(times, local=local, offset=offset)

    def _ticks(self, times: Times) -> np.ndarray:
        return times.local if self.whole_days else times.absolute

    def _jitter(self, times: Times, positions: np.ndarray) -> float:
        """How far the last row's place on the grid is from its time."""
        ticks = self._ticks(times)
        errors = ticks - ticks[-1] - (positions - positions[-1]) * self.step
        if np.abs(errors[-3:]).max() < 1e-6 * self.step:
            return 0.0
        to_round = (self.step / 2 - times.local[-1]) % self.step - self.step / 2
        middle = float(np.median(errors))
        if self.step <= DAY and abs(to_round - middle) < max(errors.std(), 0.02 * self.step):
            return to_round
        if self.whole_days and not (times.local % DAY).any():
            return round(middle / DAY) * DAY
        last = times.local[-1]
        return round(last + middle, -6) - last if self.dated and self.step > 9 * SECOND else middle


def _rounded(steps: np.ndarray, dated: bool) -> float:
    """The roundest step that is within the uncertainty of these."""
    middle = float(np.median(steps))
    if np.mean(steps == middle) > 0.6 and dated:
        return middle
    mean = float(steps.mean())
    slack = 3 * steps.std() / np.sqrt(len(steps)) + 1e-9 * mean
    sizes = [size for unit, size in _UNITS.items() if unit not in ("y", "q", "mo")]
    for size in sizes if dated else 10.0 ** np.arange(18, -19, -1):
        if (rounded := round(mean / size) * size) and abs(rounded - mean) <= slack:
            return float(f"{rounded:.15g}")
    return mean


def _months_after(recent: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Dates on the day of the month that `recent` keep: a fixed one, or the last or first."""
    month = as_dates(recent).astype("datetime64[M]")
    coming = month[-1] + months
    first, last = coming.astype("datetime64[D]"), (coming + 1).astype("datetime64[D]") - 1
    days, starts = _days(recent), month.astype("datetime64[D]")
    ends = (month + 1).astype("datetime64[D]") - 1
    if (days == ends).all():
        dates = last
    elif (days == np.busday_offset(ends, 0, "backward")).all():
        dates = np.busday_offset(last, 0, "backward")
    elif (days != starts).any() and (days == np.busday_offset(starts, 0, "forward")).all():
        dates = np.busday_offset(first, 0, "forward")
    else:
        dates = np.minimum(first + np.bincount(_day_of_month(recent)).argmax(), last)
    return as_microseconds(dates) + recent[-1] % DAY


def _days(local: np.ndarray) -> np.ndarray:
    return as_dates(local).astype("datetime64[D]")


def _day_of_month(local: np.ndarray) -> np.ndarray:
    """From 0."""
    return (_days(local) - as_dates(local).astype("datetime64[M]")).astype(int)


def _phase(steps: np.ndarray) -> float:
    """The mean of the fractional parts, taken around the circle."""
    return float(np.angle(np.exp(2j * np.pi * (steps % 1)).sum()) / (2 * np.pi))


def _is_whole(number: float) -> bool:
    return number > 0.5 and abs(number - round(number)) < 1e-9
