"""Times an epoch of `Clickstream` beside one of RecBole's GRU4Rec of the same size.

    SEQKIT_DATA=... python benchmarks/clickstream_speed.py [yoochoose1_64|diginetica] [--batches N]

It needs `recbole` and `pandas<3`. RecBole's own loader and trainer run on a random sample of the
prefixes, with its default loss and batch size, and its time is scaled to all of them.
`Clickstream`'s is that of a whole first epoch, with its compilation and a validation.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import keras
import numpy as np

from seqkit.data.clicks.visits import Visits
from seqkit.templates import Clickstream

LONGEST_PREFIX, BATCH = 50, 2048  # RecBole's defaults.


class FirstEpoch(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        self.seconds = time.perf_counter() - self.start


def write_sample(visits: Visits, count: int) -> None:
    """RecBole's files for prefixes that are already cut, and the list of all items."""
    steps, clicks = visits.steps, visits.clicks
    rows = ["session_id:token\titem_id_list:token_seq\titem_id:token"]
    for at in np.random.default_rng(0).choice(np.flatnonzero(steps), count, replace=False):
        prefix = clicks[at - min(steps[at], LONGEST_PREFIX) : at]
        rows.append(f"{at}\t{' '.join(map(str, prefix))}\t{clicks[at]}")
    Path("sample").mkdir()
    for part, kept in {"train": rows, "valid": rows[:2], "test": rows[:2]}.items():
        Path(f"sample/sample.{part}.inter").write_text("\n".join(kept))
    items = ["item_id:token", *map(str, np.unique(clicks))]
    Path("sample/sample.item").write_text("\n".join(items))


def recbole_seconds(visits: Visits, task: Clickstream, batches: int) -> float:
    """For each prefix, once a first pass has warmed it up."""
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.sequential_recommender import GRU4Rec
    from recbole.trainer import Trainer

    write_sample(visits, batches * BATCH)
    settings = {
        "data_path": ".",
        "benchmark_filename": ["train", "valid", "test"],
        "USER_ID_FIELD": "session_id",
        "alias_of_item_id": ["item_id_list"],
        "load_col": None,
        "train_neg_sample_args": None,
        "embedding_size": task.config.embedding_size,
        "hidden_size": task.config.units,
        "use_gpu": False,
    }
    sys.argv[1:] = []  # RecBole reads them.
    # It makes aliases of names that NumPy 2 has dropped, and uses none of them here.
    Config.compatibility_settings = lambda self: None
    config = Config("GRU4Rec", "sample", config_dict=settings)
    loader, *_ = data_preparation(config, create_dataset(config))
    model = GRU4Rec(config, loader.dataset)
    trainer = Trainer(config, model)
    trainer._train_epoch(loader, 0)
    start = time.perf_counter()
    trainer._train_epoch(loader, 1)
    seconds = time.perf_counter() - start
    size = sum(weight.numel() for weight in model.parameters())
    print(f"RecBole: {size:,} parameters, {len(loader)} batches in {seconds:.1f} s")
    return seconds / (batches * BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="yoochoose1_64")
    parser.add_argument("--batches", type=int, default=5, help="of RecBole, to time")
    options = parser.parse_args()
    task, timer = (
        Clickstream(epochs=1, smoothing=0, trend=0, track=False, progress=False),
        FirstEpoch(),
    )
    visits = task.config.reader.visits(
        Path(os.environ["SEQKIT_DATA"], options.data, "train_sessions.txt")
    )
    # The validation is there for its time, so it may overlap the training data.
    task.fit(visits, validation=visits.split(0.02)[1], callbacks=[timer])
    print(f"Clickstream on {keras.backend.backend()}: {task.model.count_params():,} parameters")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        peer = recbole_seconds(visits, task, options.batches) * visits.targets
    print(
        f"An epoch of {visits.targets:,} targets: {timer.seconds:.1f} s, and RecBole {peer:.0f} s"
    )
    print(f"{peer / timer.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
