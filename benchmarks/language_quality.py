"""Trains `LanguageModel` on the Penn Treebank, and reports its perplexity and the time it took.

    SEQKIT_DATA=... python benchmarks/language_quality.py [--test] [--out DIR] [KEY=VALUE]...

Without `--test` only the validation text is scored, which is what options are chosen on.
"""

import argparse
import os
from pathlib import Path

from training_cost import reporting_cost

from seqkit.templates import LanguageModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="options of the template")
    parser.add_argument("--test", action="store_true", help="score the test text too")
    parser.add_argument("--out", help="a folder to save the model in")
    options = parser.parse_args()
    folder = Path(os.environ["SEQKIT_DATA"], "ptb")

    task = LanguageModel(track=False, **LanguageModel.Config.parse(options.settings))
    with reporting_cost(task):
        task.fit(folder / "ptb.train.txt", validation=folder / "ptb.valid.txt")
    if options.out:
        task.save(options.out)
    print(task.config)
    for split in ("valid", "test")[: 1 + options.test]:
        print(f"{split} perplexity {task.evaluate(folder / f'ptb.{split}.txt')['perplexity']:.1f}")


if __name__ == "__main__":
    main()
