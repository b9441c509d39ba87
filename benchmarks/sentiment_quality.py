"""Accuracy of `Sentiment` with its default options, beside each path alone and a linear baseline.

SEQKIT_DATA=/path/to/data python benchmarks/sentiment_quality.py [sst2 hotels_pl imdb]

Each data set is a folder with train, validation and test tables. Tune with `--split validation`.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from seqkit.data.texts import TextReader
from seqkit.templates import Sentiment

TARGETS = {"sst2": 85.0, "hotels_pl": 83.0, "imdb": 91.5}
TIME_LIMIT = 600


def baseline(train: Path, validation: Path, scored: Path) -> float:
    """TF-IDF of words and word pairs with logistic regression, its C chosen on validation data."""
    # The default pattern drops punctuation and one-letter words, which carry sentiment.
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S")
    (texts, labels), *others = map(TextReader().labelled, (train, validation, scored))
    features = vectorizer.fit_transform(texts)
    tuning, scoring = ((vectorizer.transform(texts), labels) for texts, labels in others)
    models = [LogisticRegression(C=c, max_iter=300).fit(features, labels) for c in (1, 10, 100)]
    return max(models, key=lambda model: model.score(*tuning)).score(*scoring)


def each_path_alone(task: Sentiment, scored: Path) -> list[float]:
    """The paths train apart, so giving one all of the blend takes the other out entirely."""
    blend = task.model.get_layer("blend")
    [shares] = blend.get_weights()
    scores = []
    for alone in np.eye(len(shares)):
        blend.set_weights([alone])
        scores.append(task.evaluate(scored)["accuracy"])
    blend.set_weights([shares])
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-baseline", action="store_true")
    arguments = parser.parse_args()
    if "SEQKIT_DATA" not in os.environ:
        sys.exit("Set SEQKIT_DATA to the folder that holds the data sets.")
    options = {"track": False} | Sentiment.Config.parse(arguments.set)

    print(
        "| Data | seqkit | Target | Seconds | Epochs | Recurrent alone | N-grams alone | TF-IDF |"
    )
    print("|---|---|---|---|---|---|---|---|")
    missed = []
    for name in arguments.names:
        folder = Path(os.environ["SEQKIT_DATA"], name)
        train, validation, scored = (
            next(folder.glob(f"{split}.*")) for split in ("train", "validation", arguments.split)
        )
        began = time.perf_counter()
        task = Sentiment(**options).fit(train, validation=validation)
        seconds = time.perf_counter() - began
        accuracy = 100 * task.evaluate(scored)["accuracy"]
        others = [*each_path_alone(task, scored), np.nan][:2]
        others.append(np.nan if arguments.no_baseline else baseline(train, validation, scored))
        cells = [name, f"{accuracy:.2f}", TARGETS.get(name, ""), f"{seconds:.0f}"]
        cells += [len(task.history["loss"]), *(f"{100 * score:.2f}" for score in others)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if accuracy < TARGETS.get(name, 0) or seconds > TIME_LIMIT:
            missed.append(name)
    if missed and arguments.split == "test":
        sys.exit(f"Missed the target on {', '.join(missed)}.")


if __name__ == "__main__":
    main()
