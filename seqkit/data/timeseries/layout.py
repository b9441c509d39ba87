"""The options that describe a table of series."""

from dataclasses import dataclass

from seqkit.data.reading.options import TimeOptions
from seqkit.data.timeseries.zones import find_zone
from seqkit.options import option

_MERGES = ("refuse", "mean", "sum", "first", "last")


@dataclass(frozen=True, kw_only=True)
class Layout(TimeOptions):
    """How a table is laid out and spelt."""

    series_column: str | None = option(None, "The columns that tell series apart, if unusual.")
    value_columns: str | None = option(None, "The columns to forecast. By default all numbers.")
    decimal: str | None = option(None, "The decimal mark, if in doubt.", choices=("point", "comma"))
    timezone: str | None = option(None, "The zone of local times, as in Europe/Berlin.")
    duplicates: str = option("refuse", "How to settle rows with one time.", choices=_MERGES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timezone:
            find_zone(self.timezone)
