"""Synthetic hourly power use for the demo: a daily cycle, quiet weekends, drift and noise."""

import numpy as np

from seqkit.templates.base import Sample

_DAYS, _TRAINING_DAYS = 70, 56


def synthetic_load() -> Sample:
    rng = np.random.default_rng(0)
    hours = np.arange(24 * _DAYS)
    daytime = np.exp(-(((hours % 24 - 13) / 4.5) ** 2))
    open_ = np.where(hours // 24 % 7 < 5, 1.0, 0.35)
    drift = rng.normal(0, 0.15, len(hours)).cumsum()
    load = 40 + 55 * daytime * open_ + drift + rng.normal(0, 1, len(hours)) * (1 + 3 * daytime)
    times = np.datetime_as_string(np.datetime64("2024-01-01T00:00") + 60 * hours).tolist()
    table = {"time": times, "load": load.round(1).tolist()}
    train = {name: column[: 24 * _TRAINING_DAYS] for name, column in table.items()}
    return Sample(train=(train,), test=(table,), inputs=[table], options={"epochs": 8})
