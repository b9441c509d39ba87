"""Reads a column of times: dates in their usual spellings, epoch times or plain numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.reading.cells import as_text
from seqkit.data.reading.numbers import fit
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SECOND = 1e6
HOUR, DAY = 3600 * SECOND, 86400 * SECOND

_CLOCK_TIME = r"(\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AaPp][Mm])?|T\d{4,6})"
_OFFSET = _CLOCK_TIME + r"\s*(Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)$"
_DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d),?(.*)$"
_RESPELLINGS: tuple[tuple[str, Any], ...] = (
    (_CLOCK_TIME + r"\s+(?![AP]M)[A-Z]{3,4}$", r"\1"),  # CET and the like name no single offset.
    (r"^[Qq]([1-4])[-/ ]?(\d{4})$", r"\2Q\1"),
    (r"^(\d{4})[-/ ]?[Qq]([1-4])$", lambda m: f"{m[1]}-{3 * int(m[2]) - 2:02}-01"),
    (r"^(\d{4})[-/ ]?[M/](\d\d?)$", r"\1-\2-01"),
    (r"^(\d\d?)[-/.](\d{4})$", r"\2-\1-01"),
    (r"^([A-Za-z]{3})[- ](\d\d)$", r"01-\1-\2"),
    (r"^(\d{4})[-/ ]?W(\d\d)$", r"\1-W\2-1"),
    (r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3"),
)
_WITHIN_HOUR = (
    r"^(?P<hour>[^:]*):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?P<rest>[^:\d.,].*)?$"
)
OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm])?")
_ROWS_AT_ONCE = 1 << 16
_WEEK, _SERIAL_1970 = "%G-W%V-%u", 25569
_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LOOKS_DATED = re.compile(r"\d{1,4}[-/.]\s?(\d\d?|[A-Za-z]{3})[-/.]\s?\d|\b(1[6-9]|2[01])\d\d\b")


@dataclass(frozen=True)
class Times:
    """A time for each row. Dates count microseconds from 1970, which float64 holds exactly.

    Attributes:
        local: What the clock on the wall showed, or the plain number. NaN where unreadable.
        offset: How far that clock was ahead of UTC; 0 where this is unknown.
        kind: "row" for row numbers, "number", "epoch", "local" for dates, or "aware" for dates
            with offsets.
        unit: Microseconds in one unit of an epoch time.
        zone: The time zone, if it is known.
    """

    local: np.ndarray
    offset: np.ndarray
    kind: str
    unit: float = 1.0
    zone: Any = None

    @classmethod
    def of(cls, local: np.ndarray, kind: str, unit: float = 1.0) -> Times:
        return cls(np.asarray(local, float), np.zeros(len(local)), kind, unit)

    def __len__(self) -> int:
        return len(self.local)

    def __getitem__(self, rows: Any) -> Times:
        return replace(self, local=self.local[rows], offset=self.offset[rows])

    @staticmethod
    def joined(parts: Sequence[Times]) -> Times:
        local = np.concatenate([part.local for part in parts])
        return replace(parts[-1], local=local, offset=np.concatenate([p.offset for p in parts]))

    @property
    def dated(self) -> bool:
        return self.kind not in ("row", "number")

    @property
    def absolute(self) -> np.ndarray:
        """Times whose differences are the time that passed."""
        return self.local - self.offset

    @property
    def stated(self) -> np.ndarray:
        """Times without any offset that was inferred, so that two tables can be compared."""
        return self.absolute if self.kind == "aware" else self.local

    def written(self, whole_days: bool = False) -> list[Any]:
        """JSON-ready times: numbers if they came as numbers, and otherwise ISO 8601."""
        if self.kind in ("row", "number", "epoch"):
            numbers = (self.local / self.unit).tolist()
            return [int(n) if n.is_integer() else float(f"{n:.15g}") for n in numbers]
        unit: Any = "us" if (self.local % SECOND).any() else "s"
        if whole_days and self.kind == "local" and not (self.local % DAY).any():
            unit = "D"
        texts = np.datetime_as_string(as_dates(self.local), unit).tolist()
        if self.kind == "local":
            return texts
        minutes = np.rint(self.offset / (60 * SECOND)).astype(int).tolist()
        return [
            f"{text}{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}"
            for text, m in zip(texts, minutes, strict=True)
        ]


def as_dates(microseconds: Any) -> np.ndarray:
    return np.rint(microseconds).astype(np.int64).astype("datetime64[us]")


def as_microseconds(dates: Any) -> np.ndarray:
    dates = np.asarray(dates).astype("datetime64[us]")
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64))


def looks_dated(cell: str) -> bool:
    """Whether a cell holds a date and little else."""
    return bool(_LOOKS_DATED.search(cell)) and not re.search(
        r"[^\W\d]{10}|([^\W\d]{3}\W+){3}", cell
    )


def from_numbers(numbers: np.ndarray) -> Times:
    """Reads 20240131 as a date, 1706659200 as an epoch time, and anything else as it is."""
    import pandas as pd

    known = np.isfinite(numbers)
    middle = abs(np.median(numbers[known])) if known.any() else 0
    form = _DIGITS.get(len(str(int(middle))))
    if form and 18 <= int(str(int(middle))[:2]) <= 21 and not (numbers[known] % 1).any():
        rows, distinct = pd.factorize(numbers[known].astype(np.int64))
        digits = pd.Series(distinct).astype(str)
        dates = pd.to_datetime(digits, format=form, errors="coerce")
        if dates.notna().all() and digits.str.len().nunique() == 1:
            local = np.full(len(numbers), np.nan)
            local[known] = as_microseconds(dates)[rows]
            return Times.of(local, "local")
    for unit in (1e6, 1e3, 1.0, 1e-3):
        if 3e8 < middle * unit / SECOND < 4.2e9:  # From 1979 to 2103.
            return Times.of(np.where(known, np.rint(numbers * unit), np.nan), "epoch", unit)
    return Times.of(np.where(known, numbers, np.nan), "number")


def from_serial_days(numbers: np.ndarray) -> Times | None:
    """Reads a spreadsheet's count of days, if it ends between 1970 and 2100."""
    if not _SERIAL_1970 <= np.nanmax(numbers, initial=0) < _SERIAL_1970 + 130 * 365.25:
        return None
    return Times.of(np.rint((numbers - _SERIAL_1970) * DAY / SECOND) * SECOND, "local")


def from_weeks(numbers: np.ndarray) -> Times | None:
    """Reads 202405 as the Monday of the fifth ISO week, if all of the numbers fit."""
    import pandas as pd

    known = np.isfinite(numbers)
    if not (known.any() and 190001 <= numbers[known].min() <= numbers[known].max() < 220000):
        return None
    weeks, rows = np.unique(numbers, return_inverse=True)
    local = _parsed(pd.Series([f"{n // 100:g}-W{n % 100:02g}-1" for n in weeks]), _WEEK)[rows]
    return None if np.isnan(local[known]).any() else Times.of(local, "local")


def from_dates(column: pd.Series, day_first: bool | None, source: str) -> tuple[Times, bool | None]:
    """Reads dates, as objects or as text. Also returns whether their day came first."""
    import pandas as pd
    import pyarrow as pa

    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "M":
        column = pd.Series(pa.array(column).to_pandas(date_as_object=False))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        local = as_microseconds(column.dt.tz_localize(None))
        offset = local - as_microseconds(column.dt.tz_convert(None))
        return Times(local, offset, "aware", zone=column.dt.tz), None
    if column.dtype.kind == "M":
        return Times.of(as_microseconds(column), "local"), None
    hours, rows, since = _by_hour(column)
    text = pd.Series(hours, dtype=object)
    suffix = text.str.extract(_OFFSET)[1]
    offsets = {name: _offset(name) for name in suffix.dropna().unique()}
    offset = suffix.map(offsets).to_numpy(float) if offsets else np.zeros(len(text))
    if offsets:
        text = text.str.replace(_OFFSET, r"\1", regex=True)
    # Meters that label an hour by its end write midnight as 24:00.
    midnight = text.str.contains(r"[ T]24:00").to_numpy(bool)
    text[midnight] = text[midnight].str.replace("24:00", "00:00", n=1)
    local, settled = _parsed(text, "ISO8601"), None
    if np.isnan(local).any():
        local, settled = _spelt_otherwise(text, local, day_first, source)
    if (bare := np.isnan(offset) & ~np.isnan(local)).any():
        raise InputError(
            f"Some times in {source} have an offset from UTC, and some, such as "
            f"{column.iloc[bare[rows].argmax()]!r}, have none. Write them all in one way."
        )
    local = (local + DAY * midnight)[rows] + since
    return Times(local, offset[rows], "aware" if offsets else "local"), settled


def from_times_of_day(column: pd.Series, source: str) -> np.ndarray:
    """Microseconds from midnight."""
    text = as_text(column)
    dated = ("1970-01-01 " + text).where(fit(text, OF_DAY.pattern), "")
    return from_dates(dated, None, source)[0].local


def _by_hour(column: pd.Series) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The full hours as they are spelt, each time's place among them, and its microseconds since.

    Millions of times fall in a few thousand hours, and only those need their spelling worked out.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    def number(digits: Any) -> np.ndarray:
        digits = pc.utf8_lpad(pc.replace_substring(digits, ",", "."), 1, "0")
        return np.asarray(pc.cast(digits, pa.float64()).fill_null(0))

    places: dict[str, int] = {}
    rows, since = np.empty(len(column), np.int32), np.empty(len(column))
    for start in range(0, len(column), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        text = pa.array(as_text(column.iloc[some]))
        # After anything but a space or a T, the first colon may be that of an offset.
        timed = pc.match_substring_regex(text, r"^[^:]*[ T]\d\d?:")
        parts = pc.extract_regex(pc.if_else(timed, text, None), _WITHIN_HOUR)
        hour, minute, second, rest = (pc.struct_field(parts, at) for at in range(4))
        hours = pc.binary_join_element_wise(hour, rest, pa.scalar(":00", text.type))
        distinct = pc.unique(hours := pc.coalesce(hours, text))
        known = [places.setdefault(each, len(places)) for each in distinct.to_pylist()]
        rows[some] = np.take(known, pc.index_in(hours, distinct))
        since[some] = np.rint((60 * number(minute) + number(second)) * SECOND)
    return list(places), rows, since


def _spelt_otherwise(
    text: pd.Series, local: np.ndarray, day_first: bool | None, source: str
) -> tuple[np.ndarray, bool | None]:
    """Fills in the times that are not in ISO 8601."""
    text = text[np.isnan(local)]
    _refuse_days_without_years(text, source)
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    parts = text.str.extract(_DAY_AND_MONTH).dropna()
    _refuse_half_converted(local[~np.isnan(local)], parts, source)
    local, text = local.copy(), text.drop(parts.index)
    # The general parser invents what is missing, such as today's date for "10:30".
    text = text[text.str.contains(r"\d{4}|\d[- ][A-Za-z]{3,}[- ]\d\d")]
    local[text.index] = _parsed(text, "ISO8601", _WEEK, "%d-%b-%y", "mixed")
    if parts.empty:
        return local, None
    year, leading = parts[2].astype(int), parts[0].astype(int)
    if year.max() <= 31 and 12 < leading.min() <= leading.max() < 28 and year.nunique() > 3:
        raise InputError(
            f"The date {'/'.join(parts.iloc[0, :3])} in {source} may begin or end with its year. "
            "Write years with four digits."
        )
    year = year.where(year > 99, year + np.where(year < 69, 2000, 1900)).astype(str)
    readings = {}
    for first, (day, month) in {True: (0, 1), False: (1, 0)}.items():
        spelt = year + "-" + parts[month].str.zfill(2) + "-" + parts[day].str.zfill(2) + parts[3]
        possible = parts[month].astype(int) <= 12
        readings[first] = np.full(len(parts), np.nan)
        readings[first][possible] = _parsed(
            spelt[possible], "ISO8601", "%Y-%m-%d %I:%M %p", "mixed"
        )
    example = "/".join(parts.iloc[np.argmax(readings[True] != readings[False]), :3])
    settled = _day_comes_first(readings, day_first, f"{example} in {source}")
    local[parts.index] = readings[bool(settled)]
    return local, settled


def _refuse_half_converted(converted: np.ndarray, parts: pd.DataFrame, source: str) -> None:
    """A spreadsheet that expects the other order swaps the dates that it can, and no others."""
    import pandas as pd

    dates = pd.DatetimeIndex(as_dates(converted))
    if parts.empty or (dates.day > 12).any() or (dates.day == dates.month).all():
        return
    if (parts[[0, 1]].astype(int).max(axis=1) > 12).all():
        raise InputError(
            f"{source} mixes dates such as {dates[dates.day != dates.month][0]:%Y-%m-%d}, none "
            f"with a day above 12, and texts such as {'/'.join(parts.iloc[0, :3])}. A spreadsheet "
            "has probably swapped the days and months of the first kind. Use the file that it was "
            "made from, or write all dates in one way."
        )


def _refuse_days_without_years(text: pd.Series, source: str) -> None:
    """In "Jan 24" the number is a year, unless it changes faster than the month does."""
    parts = text.str.extract(r"^([A-Za-z]{3})([- ])(\d\d)$").dropna()
    months = parts[0].to_numpy()
    if (
        len(parts) < 2
        or parts[2].astype(int).max() > 31
        or np.mean(months[1:] == months[:-1]) < 0.5
    ):
        return
    # Dec-22, Dec-23 is how a spreadsheet writes the ends of years.
    if len(set(months)) > 1 or (parts[1] == " ").any():
        raise InputError(
            f"The date {''.join(parts.iloc[0])!r} in {source} seems to be a month and a day, with "
            "no year. Write it as 2024-01-31."
        )


def _day_comes_first(
    readings: dict[bool, np.ndarray], given: bool | None, what: str
) -> bool | None:
    """By which reading is possible, else by the option, else by which is evenly spaced."""
    failures = {first: np.isnan(times).sum() for first, times in readings.items()}
    if failures[True] != failures[False]:
        return bool(failures[True] < failures[False])
    if given is not None or np.array_equal(readings[True], readings[False], equal_nan=True):
        return given

    def density(times: np.ndarray) -> float:
        steps = np.diff(np.unique(times[~np.isnan(times)]))
        return float(np.median(steps) / steps.mean()) if len(steps) > 1 else 1.0

    for first in (True, False):
        if density(readings[first]) > 0.6 and density(readings[not first]) < 0.3:
            return first
    raise InputError(
        f"The date {what} can be read with the day or the month first, and the other dates do "
        "not settle it. Set the option day_first to true or false."
    )


def _parsed(text: pd.Series, *forms: str) -> np.ndarray:
    """Each text in the first form that it fits, and otherwise NaN."""
    import pandas as pd

    times = np.full(len(text), np.nan)
    for form in forms:
        left = np.isnan(times) & text.str.contains(r"\d").to_numpy(bool)
        dates = pd.to_datetime(text[left], format=form, errors="coerce", utc=True)
        times[left] = as_microseconds(dates.dt.tz_convert(None))
    return times


def _offset(name: str) -> float:
    found = re.search(r"([+-])(\d\d?):?(\d\d)?$", name)
    if not found:
        return 0.0
    return float(found[1] + "1") * (int(found[2]) + int(found[3] or 0) / 60) * HOUR
