"""Trains `LanguageModel` on the Penn Treebank, and reports its perplexity and the time it took.

    SEQKIT_DATA=... python benchmarks/language_quality.py [--test] [--out DIR] [KEY=VALUE]...

Without `--test` only the validation text is scored, which is what options are chosen on.
"""

import argparse
import os
import time
from pathlib import Path

from seqkit.templates import LanguageModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="options of the template")
    parser.add_argument("--test", action="store_true", help="score the test text too")
    parser.add_argument("--out", help="a folder to save the model in")
    options = parser.parse_args()
    folder = Path(os.environ["SEQKIT_DATA"], "ptb")

    start, used = time.perf_counter(), time.process_time()
    task = LanguageModel(track=False, **LanguageModel.Config.parse(options.settings))
    task.fit(folder / "ptb.train.txt", validation=folder / "ptb.valid.txt")
    minutes, used = (time.perf_counter() - start) / 60, (time.process_time() - used) / 60
    if options.out:
        task.save(options.out)
    print(task.config)
    print(f"{task.model.count_params():,} parameters, {len(task.history['loss'])} epochs")
    print(f"{minutes:.1f} minutes; {used:.1f} of processor time")
    for split in ("valid", "test")[: 1 + options.test]:
        print(f"{split} perplexity {task.evaluate(folder / f'ptb.{split}.txt')['perplexity']:.1f}")


if __name__ == "__main__":
    main()
