"""Trains `Clickstream` on a public data set, and reports its scores and the time it took.

    SEQKIT_DATA=... python benchmarks/clickstream_quality.py DATA [--test] [KEY=VALUE]...

Without `--test` the end of the training data is set aside and scored, which is what options are
chosen on. The raw log has no test file: the newest tenth of its clicks serves as one.
"""

import argparse
import os
import time
from pathlib import Path

from training_cost import reporting_cost

from seqkit import terminal
from seqkit.data.clicks.reading import VisitReader
from seqkit.templates import Clickstream

SET_ASIDE = {"yoochoose1_64": 0.08, "diginetica": 0.04, "raw": 0.15}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=SET_ASIDE)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="options of the template")
    parser.add_argument("--test", action="store_true", help="train on all, and score the test data")
    parser.add_argument("--out", help="a folder to save the model in")
    options = parser.parse_intermixed_args()
    folder, read = Path(os.environ["SEQKIT_DATA"]), VisitReader().visits

    task = Clickstream(track=False, **Clickstream.Config.parse(options.settings))
    with reporting_cost(task):
        if options.data == "raw":
            train, scored = read(folder / "diginetica/sample_train-item-views.csv").split(0.1)
        else:
            train, scored = (folder / options.data / f"{p}_sessions.txt" for p in ("train", "test"))
        if not options.test:
            train, scored = read(train).split(SET_ASIDE[options.data])
        task.fit(train)
    if options.out:
        task.save(options.out)
    print(task.config)
    used = time.process_time()
    terminal.show_scores(task.evaluate(scored))
    print(f"Scoring took {time.process_time() - used:.0f} s of processor time")


if __name__ == "__main__":
    main()
