"""Trains `Translation`, and reports BLEU, chrF and the time that it took.

    SEQKIT_DATA=... python benchmarks/translation_quality.py DATA [--test] [KEY=VALUE]...

Without `--test` only the validation pairs are scored, which is what options are chosen on. Tatoeba
has no splits, so 1,000 English sentences are drawn for each, and their other translations dropped.
"""

import argparse
import os
import random
import tempfile
import zipfile
from pathlib import Path

from training_cost import reporting_cost

from seqkit.data.translation.pairs import Pair, PairReader
from seqkit.templates import Translation


def multi30k(folder: Path) -> list[list[Pair]]:
    return [
        PairReader().pairs(folder / f"{split}.de.gz", folder / f"{split}.en.gz")
        for split in ("train", "val", "test_2016_flickr")
    ]


def tatoeba(folder: Path) -> list[list[Pair]]:
    with zipfile.ZipFile(folder / "spa-eng.zip") as archive, tempfile.TemporaryDirectory() as place:
        pairs = PairReader().pairs(archive.extract("spa-eng/spa.txt", place))
    random.Random(0).shuffle(pairs)
    held = list(dict(pairs).items())[:2000]
    sources = dict(held)
    return [[pair for pair in pairs if pair[0] not in sources], held[:1000], held[1000:]]


def main() -> None:
    sets = {"multi30k": multi30k, "tatoeba": tatoeba}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=sets)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="options of the template")
    parser.add_argument("--pairs", type=int, help="train on only the first so many")
    parser.add_argument("--test", action="store_true", help="score the test pairs too")
    parser.add_argument("--out", help="a folder to save the model in")
    options = parser.parse_intermixed_args()
    train, validation, test = sets[options.data](Path(os.environ["SEQKIT_DATA"], options.data))

    task = Translation(track=False, **Translation.Config.parse(options.settings))
    with reporting_cost(task):
        task.fit(train[: options.pairs], validation=validation)
    if options.out:
        task.save(options.out)
    print(task.config)
    for name, pairs in [("validation", validation), ("test", test)][: 1 + options.test]:
        scores = task.evaluate(pairs)
        print(f"{name}: BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}", flush=True)
    print(*scores.signatures.values(), sep="\n")


if __name__ == "__main__":
    main()
