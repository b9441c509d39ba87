"""Error and interval coverage of `Forecast` on ETTh1 at a horizon of 96, beside naive forecasts.

SEQKIT_DATA=/path/to/data python benchmarks/forecast_quality.py

The folder holds ett/ETTh1.csv (Zhou et al. 2021). Tune with `--split validation`.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import pandas as pd

from seqkit.templates import Forecast

# The usual split: twelve, four and four months of thirty days.
ENDS = {"train": 8640, "validation": 11520, "test": 14400}
TARGET, COVERAGE, TIME_LIMIT = 0.35, (0.75, 0.85), 600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if "SEQKIT_DATA" not in os.environ:
        sys.exit("Set SEQKIT_DATA to the folder that holds the data sets.")
    table = pd.read_csv(Path(os.environ["SEQKIT_DATA"], "ett", "ETTh1.csv"))
    train, validation = table[: ENDS["train"]], table[ENDS["train"] : ENDS["validation"]]
    options = {"horizon": 96, "track": False} | Forecast.Config.parse(arguments.set)

    began = time.perf_counter()
    task = Forecast(**options).fit(train, validation=validation)
    seconds = time.perf_counter() - began
    share, stretch = (weights[0] for weights in task.model.get_layer("calibration").get_weights())
    print(
        f"{seconds:.0f} s, {len(task.history['loss'])} epochs, "
        f"lookback {task.preprocessor.lookback}, {task.model.count_params():,} weights, "
        f"linear share {share:.1f}, stretch {stretch:.2f}"
    )
    print("| Split | Windows | Scaled MSE | Seasonal naive | Naive | Coverage |")
    print("|---|---|---|---|---|---|")
    # `evaluate` looks back into the rows that `fit` was given, and scores those after them.
    series = task.preprocessor.reader.read(train)
    scorers = {"validation": task.preprocessor.having_seen(series, series)}
    scorers |= {"test": task.preprocessor} if arguments.split == "test" else {}
    for split, scorer in scorers.items():
        scores = scorer.evaluate(task.run, table[: ENDS[split]])
        errors = (scores[f"{prefix}mse_scaled"] for prefix in ("", "seasonal_naive_", "naive_"))
        cells = [split, f"{scores['windows']:,}", *(f"{error:.4f}" for error in errors)]
        print("|", " | ".join([*cells, f"{scores['coverage']:.1%}"]), "|")
    covers = COVERAGE[0] <= scores["coverage"] <= COVERAGE[1]
    met = scores["mse_scaled"] <= TARGET and covers and seconds <= TIME_LIMIT
    if arguments.split == "test" and not met:
        sys.exit("Missed the target.")


if __name__ == "__main__":
    main()
