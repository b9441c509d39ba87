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
    # `evaluate` looks back into the rows that `fit` was given, and scores those after them.
    scorer = task.preprocessor
    if arguments.split == "validation":
        series = scorer.reader.read(train)
        scorer = scorer.having_seen(series, series)
    scored = table[: ENDS[arguments.split]]
    scores = scorer.evaluate(task.run, scored)

    calibration = task.model.get_layer("calibration")
    share, stretch = (weights[0] for weights in calibration.get_weights())
    print(
        f"{seconds:.0f} s, {len(task.history['loss'])} epochs, lookback {scorer.lookback}, "
        f"{task.model.count_params():,} weights, linear share {share:.1f}, stretch {stretch:.2f}, "
        f"{scores['windows']:,} {arguments.split} windows"
    )
    print("| Forecast | Scaled MSE | MAE | Coverage of the 80% interval |\n|---|---|---|---|")
    print("| seqkit | {mse_scaled:.4f} | {mae:.4f} | {coverage:.1%} |".format(**scores))
    for name in ("seasonal_naive", "naive"):
        print(f"| {name} | {scores[f'{name}_mse_scaled']:.4f} | {scores[f'{name}_mae']:.4f} | |")
    covers = COVERAGE[0] <= scores["coverage"] <= COVERAGE[1]
    met = scores["mse_scaled"] <= TARGET and covers and seconds <= TIME_LIMIT
    if arguments.split == "test" and not met:
        sys.exit("Missed the target.")


if __name__ == "__main__":
    main()
