"""The options of `Forecast`."""

import math
from dataclasses import dataclass

from seqkit.data.timeseries.layout import Layout
from seqkit.data.timeseries.series import SeriesReader
from seqkit.errors import InputError
from seqkit.options import option
from seqkit.templates.config import Config


@dataclass(frozen=True, kw_only=True)
class ForecastConfig(Layout, Config):
    """The options of `Forecast`. From Python, one that lists things also takes a list."""

    epochs: int = option(30, "The most epochs, each a random draw of windows.", at_least=1)
    patience: int = option(3, "Stop after this many epochs without improvement.", at_least=1)
    learning_rate: float = option(3e-3, "The optimizer's step size.", above=0)
    horizon: int | None = option(None, "Steps to forecast. By default a season.", at_least=1)
    lookback: int | None = option(
        None, "Steps of history to read. By default up to 8 horizons or seasons.", at_least=2
    )
    quantiles: str = option("0.1,0.9", "The levels to forecast beside the median.")
    season: int | None = option(
        None, "Steps in the main cycle; 1 for none. By default found from the data.", at_least=1
    )
    step: str | None = option(None, "The time between rows, as in 15min. By default inferred.")
    units: int | None = option(
        None, "Units of each recurrent layer. By default 32 to 96, by the data's size.", at_least=1
    )
    members: int | None = option(
        None, "Networks to average. By default 1 to 4, by the data's size.", at_least=1, below=33
    )
    dropout: float = option(0.2, "The share of features dropped in training.", at_least=0, below=1)
    recurrent_dropout: float = option(0.3, "The same for the encoder's state.", at_least=0, below=1)
    mirror: bool = option(True, "Turn half of the training windows upside down.")
    linear: bool = option(True, "Blend a linear forecast with the network's.")
    batch_size: int | None = option(
        None, "Windows in a batch. By default 32 to 128, by the data's size.", at_least=1
    )

    def __post_init__(self) -> None:
        if isinstance(self.quantiles, list | tuple):
            object.__setattr__(self, "quantiles", ",".join(map(str, self.quantiles)))
        if isinstance(self.step, int | float):
            object.__setattr__(self, "step", str(self.step))
        super().__post_init__()
        if not 0 < self.levels[0] < 0.5 < self.levels[-1] < 1:
            raise InputError(
                "The option quantiles must list levels between 0 and 1 on both sides of 0.5, as in "
                f"0.05,0.25,0.75,0.95; got {self.quantiles!r}."
            )

    @property
    def levels(self) -> list[float]:
        """The quantiles' levels in order, with the median. Empty text or words give only that."""
        try:
            levels = {float(level) for level in self.quantiles.split(",")}
        except ValueError:
            return [0.5]
        return sorted({0.5, *levels}) if all(map(math.isfinite, levels)) else [0.5]

    @property
    def reader(self) -> SeriesReader:
        return SeriesReader(Layout.of(self), self.step)
