"""The forecast task."""

from seqkit.templates.forecast.template import Forecast

__all__ = ["Forecast"]
