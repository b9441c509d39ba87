"""F1 of `Forecast.anomalies` over the labelled windows of NAB, beside a rolling z-score.

SEQKIT_DATA=/path/to/data python benchmarks/anomaly_quality.py

The folder holds nab/data and nab/labels, from the Numenta Anomaly Benchmark.
"""

import argparse
import json
import os
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from seqkit.data.timeseries import anomalies
from seqkit.templates import Forecast

OPENING = 0.15
Z_WINDOWS = (12, 24, 48, 96, 288, 576, 1152, 2016, 4032, 8064, 10**6)
THRESHOLDS = np.geomspace(1, 100, 200)
Scores = dict[str, pd.Series]


def read(folder: Path) -> tuple[Scores, dict[str, list]]:
    """Each series, with repeated timestamps averaged, and its labelled windows."""
    labels = json.loads((folder / "labels" / "combined_windows.json").read_text())
    series = {
        name: pd.read_csv(folder / "data" / name, parse_dates=["timestamp"])
        .groupby("timestamp")["value"]
        .mean()
        for name in sorted(labels)
    }
    return series, {name: [pd.to_datetime(w) for w in labels[name]] for name in series}


def opening(values: pd.Series) -> pd.Series:
    return values.iloc[: int(OPENING * len(values))]


def train(series: Scores, options: dict) -> dict[str, Forecast]:
    """One model for each sampling step, trained on the openings of those series together."""
    groups = defaultdict(dict)
    for name, values in series.items():
        groups[values.index.diff().median()][name] = opening(values)
    tasks = {}
    for group in groups.values():
        table = pd.concat(group, names=["series"]).reset_index()
        task = Forecast(duplicates="mean", track=False, progress=False, **options).fit(table)
        tasks |= dict.fromkeys(group, task)
    return tasks


def model_scores(task: Forecast, name: str, values: pd.Series) -> pd.Series:
    points = pd.DataFrame(task.anomalies(values.reset_index().assign(series=name), threshold=0))
    return points["score"].set_axis(pd.to_datetime(points["time"]))


def last_value_scores(task: Forecast, values: pd.Series) -> pd.Series:
    """The same score with the last value for a forecast, which shows what the model adds."""
    errors = values.diff().abs().to_numpy()[:, None]
    sizes = task.preprocessor.lookback, task.preprocessor.season
    made = anomalies.scores(errors, np.arange(len(values)), *sizes)
    return pd.Series(made[:, 0], values.index)


def z_scores(values: pd.Series, window: int) -> pd.Series:
    past = values.shift().rolling(window, min_periods=12)
    # Rounding leaves a constant stretch with a tiny deviation and a tiny difference.
    return (values - past.mean()).abs() / (past.std() + 1e-9 * past.mean().abs() + 1e-12)


def counts(scores: pd.Series, values: pd.Series, windows: list, thresholds, quiet: int):
    """For each threshold: the windows found, the windows missed, and the false alarms.

    The `quiet` - 1 rows after a false alarm cannot raise another.
    """
    start = opening(values).index[-1]
    scores = scores.reindex(values.index[values.index > start]).fillna(0)
    inside = [(scores.index >= a) & (scores.index <= b) for a, b in windows if b > start]
    peaks = np.array([scores[rows].max() for rows in inside])
    outside = scores.to_numpy() * ~np.any([np.zeros(len(scores), bool), *inside], axis=0)
    result = []
    for threshold in thresholds:
        flagged, alarms, at = np.flatnonzero(outside >= threshold), 0, 0
        while quiet > 1 and at < len(flagged):
            alarms, at = alarms + 1, flagged.searchsorted(flagged[at] + quiet)
        found = (peaks >= threshold).sum()
        result.append((found, len(peaks) - found, alarms if quiet > 1 else len(flagged)))
    return np.array(result)


def f1(tally: np.ndarray) -> np.ndarray:
    return 2 * tally[..., 0] / (2 * tally[..., 0] + tally[..., 1] + tally[..., 2])


def report(series: Scores, labels: dict, methods: dict[str, dict[str, Scores]], quiet: int) -> bool:
    """Prints a table, and returns whether the first method beats the second both ways."""
    names = list(series)
    halves = {"design": names[::2], "other": names[1::2], "all": names}
    thresholds = np.r_[anomalies.THRESHOLD, THRESHOLDS]
    print(f"\nA false alarm covers {quiet} rows.\n")
    print("| Method | Chosen on | Threshold | Design half | Other half | All | Found | False |")
    print("|---|---|---|---|---|---|---|---|")
    results = []
    for method, variants in methods.items():
        tallies = {}
        for variant, scores in variants.items():
            each = {n: counts(scores[n], series[n], labels[n], thresholds, quiet) for n in names}
            tallies[variant] = {half: sum(each[n] for n in part) for half, part in halves.items()}
        choices = {}
        for half in ("design", "all"):
            variant = max(tallies, key=lambda key: f1(tallies[key][half]).max())
            choices[half] = variant, f1(tallies[variant][half]).argmax()
        results.append(
            [
                f1(tallies[v][h][at])
                for (v, at), h in zip(choices.values(), ("other", "all"), strict=True)
            ]
        )
        if method == "seqkit":
            choices["default"] = "", 0
        for half, (variant, at) in choices.items():
            found, missed, alarms = tallies[variant]["all"][at]
            cells = [method + variant, half, f"{thresholds[at]:.2f}"]
            cells += [f"{f1(tally[at]):.3f}" for tally in tallies[variant].values()]
            print("|", " | ".join([*cells, f"{found} of {found + missed}", str(alarms)]), "|")
    return bool(np.greater(*results[:2]).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = Forecast.Config.parse(parser.parse_args().set)
    if "SEQKIT_DATA" not in os.environ:
        sys.exit("Set SEQKIT_DATA to the folder that holds the data sets.")
    warnings.simplefilter("ignore")
    series, labels = read(Path(os.environ["SEQKIT_DATA"], "nab"))
    tasks = train(series, options)
    methods = {
        "seqkit": {"": {name: model_scores(tasks[name], name, series[name]) for name in series}},
        "z-score": {
            f", window {window:,}": {name: z_scores(series[name], window) for name in series}
            for window in Z_WINDOWS
        },
        "last value": {"": {name: last_value_scores(tasks[name], series[name]) for name in series}},
    }
    if not all([report(series, labels, methods, quiet) for quiet in (12, 1)]):
        sys.exit("The z-score was as good.")


if __name__ == "__main__":
    main()
