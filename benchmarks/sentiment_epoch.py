"""One training epoch on sst2: `Sentiment` beside the same network in stock Keras.

SEQKIT_DATA=/path/to/data KERAS_BACKEND=jax python benchmarks/sentiment_epoch.py

All three recipes have the same token ids, layer sizes, dropout, batch size and optimizer, and
validate after each epoch. The first epoch compiles, so the later ones are compared.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from seqkit.templates import Sentiment  # isort: split

import keras

from seqkit.data.text_classification import Examples
from seqkit.data.texts import TextReader

BATCH_SIZE = 256  # What `Sentiment` chooses for a data set of this size.
STOCK_BUCKETS = (8, 16, 32)
TARGETS = {"stock, padded": 4.0, "stock, bucketed": 2.0}


class Stopwatch(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self.began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self.seconds.append(time.perf_counter() - self.began)


class Bucketed(keras.utils.PyDataset):
    """What `tf.data`'s `bucket_by_sequence_length` gives when it pads to the boundaries."""

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        lengths = np.array([len(sequence) for sequence in examples.sequences])
        edges = [*STOCK_BUCKETS, max(lengths.max(), STOCK_BUCKETS[-1] + 1)]
        ids, targets = padded(examples, edges[-1])
        batches = []
        for bucket, edge in enumerate(edges):
            members = np.flatnonzero(np.searchsorted(edges, lengths) == bucket)
            for start in range(0, len(members), BATCH_SIZE):
                rows = members[start : start + BATCH_SIZE]
                batches.append((ids[rows, :edge], targets[rows]))
        # TensorFlow takes its input signature from the first two batches, so they must differ.
        self.batches = [batches[-1], *batches[:-1]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.batches[index]


def padded(examples: Examples, length: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    return keras.utils.pad_sequences(examples.sequences, length, padding="post"), examples.targets


def stock_model(task: Sentiment) -> keras.Model:
    config, layers = task.config, keras.layers
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(
                len(task.preprocessor.tokenizer), config.embedding_size, mask_zero=True
            ),
            layers.Bidirectional(layers.LSTM(config.units, dropout=config.dropout)),
            layers.Dropout(config.dropout),
            layers.Dense(len(task.labels)),
        ]
    )
    if model.count_params() != task.model.get_layer("recurrent").count_params():
        sys.exit("The stock model no longer has the size of the template's network.")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(config.learning_rate), loss)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=3, help="including the one that compiles")
    parser.add_argument("--every", type=int, default=1, help="use every n-th training text")
    arguments = parser.parse_args()
    if "SEQKIT_DATA" not in os.environ:
        sys.exit("Set SEQKIT_DATA to the folder that holds sst2.")
    if arguments.epochs < 2:
        sys.exit("--epochs must be at least 2.")
    folder, epochs = Path(os.environ["SEQKIT_DATA"], "sst2"), arguments.epochs

    watches = {name: Stopwatch() for name in ("seqkit", *TARGETS)}
    reader = TextReader()
    train = tuple(column[:: arguments.every] for column in reader.labelled(folder / "train.csv"))
    validation = reader.labelled(folder / "validation.csv")
    task = Sentiment(epochs=epochs, patience=epochs, batch_size=BATCH_SIZE, track=False)
    task.fit(*train, validation=validation, callbacks=[watches["seqkit"]])

    examples = task.preprocessor.examples(*train)
    held_out = padded(task.preprocessor.examples(*validation))
    for name, data in zip(TARGETS, (padded(examples), (Bucketed(examples),)), strict=True):
        stock_model(task).fit(
            *data,
            batch_size=BATCH_SIZE,
            validation_data=held_out,
            epochs=epochs,
            verbose=0,
            callbacks=[watches[name]],
        )

    print(f"{keras.backend.backend()}, Keras {keras.__version__}, {len(examples):,} texts\n")
    print("| Recipe | First epoch, s | Later epochs, s | Times seqkit's | Target |")
    print("|---|---|---|---|---|")
    later = {name: statistics.median(watch.seconds[1:]) for name, watch in watches.items()}
    for name, watch in watches.items():
        ratio, target = later[name] / later["seqkit"], TARGETS.get(name, "")
        print(f"| {name} | {watch.seconds[0]:.1f} | {later[name]:.2f} | {ratio:.1f} | {target} |")
    if any(later[name] < target * later["seqkit"] for name, target in TARGETS.items()):
        sys.exit("Missed a target.")


if __name__ == "__main__":
    main()
