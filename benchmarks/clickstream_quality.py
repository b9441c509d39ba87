"""Trains `Clickstream` on a public data set, and reports its scores and the time it took.

    SEQKIT_DATA=... python benchmarks/clickstream_quality.py DATA [--test] [KEY=VALUE]...

Without `--test` the end of the training data is set aside and scored, which is what options are
chosen on. The raw log has no test file: the newest tenth of its clicks serves as one.
"""

import argparse
import os
import time
from pathlib import Path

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

    start, used = time.perf_counter(), time.process_time()
    if options.data == "raw":
        train, scored = read(folder / "diginetica/sample_train-item-views.csv").split(0.1)
    else:
        train, scored = (folder / options.data / f"{p}_sessions.txt" for p in ("train", "test"))
    if not options.test:
        train, scored = read(train).split(SET_ASIDE[options.data])
    task = Clickstream(track=False, **Clickstream.Config.parse(options.settings)).fit(train)
    minutes, used = (time.perf_counter() - start) / 60, (time.process_time() - used) / 60
    if options.out:
        task.save(options.out)
    print(task.config)
    print(f"{task.model.count_params():,} parameters, {len(task.history['loss'])} epochs")
    print(f"{minutes:.1f} minutes; {used:.1f} of processor time")
    used = time.process_time()
    terminal.show_scores(task.evaluate(scored))
    print(f"Scoring took {time.process_time() - used:.0f} s of processor time")


if __name__ == "__main__":
    main()
