"""Clock changes: local times in which an hour repeats or is missing."""

from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from seqkit.data.reading.times import HOUR, Times, as_dates, as_microseconds
from seqkit.errors import InputError

# One zone for each widely used rule. Chicago, say, changes at the same local times as New York.
_RULES = (
    "Europe/Berlin",
    "America/New_York",
    "Europe/London",
    "Europe/Helsinki",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/Santiago",
    "Asia/Jerusalem",
)


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"The option timezone must name a time zone, such as Europe/Berlin; got {name!r}."
        ) from error


def in_zone(absolute: np.ndarray, zone: Any) -> np.ndarray:
    """What the clocks of `zone` show at these times."""
    import pandas as pd

    dates = pd.DatetimeIndex(as_dates(absolute), tz="UTC")
    return as_microseconds(dates.tz_convert(zone).tz_localize(None))


def with_clock_changes(times: Times, name: str | None, source: str) -> Times:
    """One series' times with their offsets, from the zone `name` or the rule that they follow."""
    if name and times.kind == "aware":
        local = in_zone(times.absolute, zone := find_zone(name))
        return replace(times, local=local, offset=local - times.absolute, zone=zone)
    steps = np.diff(np.unique(times.local))
    step = np.median(steps) if len(steps) else HOUR
    if times.kind != "local" or step > (20 if name else 1.2) * HOUR:
        return times
    if name:
        zoned = _localized(times, find_zone(name), step)
        if (skipped := np.isnan(zoned.offset)).any():
            raise InputError(
                f"{source} has the time {times[skipped].written()[0]}, which the clocks of {name} "
                "skipped. Correct it, or change the option timezone."
            )
        return zoned

    def breaks(candidate: Times) -> float:
        steps = np.rint(np.diff(np.sort(candidate.absolute)) / step)
        return np.inf if np.isnan(steps).any() else int((steps != 1).sum())

    if not breaks(times):
        return times
    return min([times, *(_localized(times, ZoneInfo(z), step) for z in _RULES)], key=breaks)


def _localized(times: Times, zone: ZoneInfo, step: float) -> Times:
    import pandas as pd

    # Of two rows with one time, the earlier in the table is from before the change.
    newest_first = times.local[0] > times.local[-1]
    again = pd.Index(np.rint(times.local / step)).duplicated("last" if newest_first else "first")
    dates = pd.DatetimeIndex(as_dates(times.local))
    absolute = dates.tz_localize(zone, ambiguous=~again, nonexistent="NaT").tz_convert(None)
    return replace(times, offset=times.local - as_microseconds(absolute), zone=zone)
