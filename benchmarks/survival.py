"""Whether a run that is killed and resumed ends with the weights of an unbroken one, bit for bit.

    python benchmarks/survival.py kill [--kills 20]    SIGKILL at random moments of `seqkit train`
    python benchmarks/survival.py templates [TASK...]  each template, stopped within one process
    python benchmarks/survival.py cost                 the time and size of checkpoints

KERAS_BACKEND picks the backend. All data is synthetic.
"""

import argparse
import csv
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["SEQKIT_TRACKING"] = "off"

import keras
import numpy as np

import seqkit
from seqkit.disk import atomic, checkpoints
from seqkit.templates import Sentiment, Template, tasks


def require_same(task: Template, unbroken: Template) -> None:
    pairs = list(zip(task.model.get_weights(), unbroken.model.get_weights(), strict=True))
    if not all(np.array_equal(*pair) for pair in pairs):
        sys.exit(f"The weights differ by up to {max(np.abs(a - b).max() for a, b in pairs)}.")
    if task.history != unbroken.history:
        sys.exit(f"The histories differ:\n{task.history}\n{unbroken.history}")


def kill(folder: Path, kills: int, seed: int) -> None:
    with open(folder / "train.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *Sentiment.sample().train[0]])
    options = {"epochs": kills, "patience": kills, "units": 8, "buckets": 1, "progress": False}
    train = [sys.executable, "-m", "seqkit", "train", "sentiment", str(folder / "train.csv")]
    train += [f"--set={name}={value}" for name, value in options.items()]
    subprocess.run([*train, "--out", str(folder / "unbroken")], check=True)

    # With a checkpoint after every step, many kills land within a write.
    out, rng, within_writes = folder / "killed", random.Random(seed), 0
    train += ["--out", str(out), "--resume", "--checkpoint-seconds", "0"]
    path = checkpoints.path_of(out / "unfinished", 1)

    def place() -> tuple[int, int] | None:
        header = checkpoints.read_header(path) if path.exists() else None
        return header and (header["epoch"], header["step"])

    for number in range(1, kills + 1):
        before, process = place(), subprocess.Popen(train)
        # Most of a process's life is start-up, so only every fifth kill is timed from its start.
        while number % 5 and place() == before and process.poll() is None:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.6 if number % 5 else 8))
        process.kill()
        if process.wait() != -signal.SIGKILL:
            sys.exit(f"The run ended with status {process.returncode} before kill {number}.")
        was_writing = any((path.parent / atomic.SCRATCH).glob("*/*.zip"))
        within_writes += was_writing
        print(f"Kill {number}: checkpoint at (epoch, step) {place()}, draft left: {was_writing}")
    subprocess.run(train, check=True)
    require_same(seqkit.load(out), seqkit.load(folder / "unbroken"))
    if (left := sorted(os.listdir(out))) != ["model.keras", "seqkit.json"]:
        sys.exit(f"The folder holds {left}.")
    print(f"The same weights and history after {kills} kills; {within_writes} left a draft.")


def templates(folder: Path, names: list[str]) -> None:
    """Stops each with Ctrl-C in the middle of its second epoch, and resumes in a new object."""

    class Interrupt(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
            self.epoch = epoch

        def on_train_batch_end(self, batch: int, logs: object = None) -> None:
            if (self.epoch, batch) == (1, self.params["steps"] // 2):
                signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for name in names or tasks:
        kind, sample = tasks[name], tasks[name].sample()
        options = sample.options | {"epochs": 3, "progress": False}
        if hasattr(kind.Config, "dropout"):
            options["dropout"] = 0.2
        unbroken = kind(**options).fit(*sample.train)
        try:
            kind(**options).fit(*sample.train, out=folder / name, callbacks=[Interrupt()])
            sys.exit(f"{name} was not interrupted.")
        except KeyboardInterrupt:
            header = checkpoints.read_header(checkpoints.path_of(folder / name / "unfinished", 1))
        # The callback would stop a run that began again.
        resumed = kind(**options)
        resumed.fit(*sample.train, out=folder / name, resume=True, callbacks=[Interrupt()])
        require_same(resumed, unbroken)
        print(f"{name}: the same after a stop at step {header['step']} of epoch 2", flush=True)


def cost(folder: Path) -> None:
    """One write for tables of several sizes under Adam, and what the callback adds to a step."""
    x = np.random.default_rng(0).integers(100, size=(3000, 1))

    def compiled(rows: int) -> keras.Model:
        model = keras.Sequential([keras.Input((1,)), keras.layers.Embedding(rows, 64)])
        model.compile("adam", "mse")
        return model

    for rows in (5_000, 300_000):
        checkpoint = seqkit.callbacks.Checkpoint(folder / str(rows))
        compiled(rows).fit(x[:1], x[:1, :, None], verbose=0, callbacks=[checkpoint])
        size = checkpoints.path_of(checkpoint.folder, 1).stat().st_size
        print(f"{64 * rows:,} weights: {size / 1e6:.1f} MB in {checkpoint._writing:.3f} s")
    model, seconds = compiled(100), {False: [], True: []}
    for index, keeps in enumerate([False, True] * 5):
        callbacks = [seqkit.callbacks.Checkpoint(folder / f"steps-{index}")] if keeps else []
        began = time.process_time()
        model.fit(x, x[:, :, None], batch_size=1, verbose=0, callbacks=callbacks)
        seconds[keeps].append(time.process_time() - began)
    plain, kept = (1e6 * min(times) / len(x) for times in seconds.values())
    print(f"A tiny model's step: {plain:.0f} us of processor time, {kept:.0f} us with Checkpoint")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["kill", "templates", "cost"])
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "kill":
            kill(Path(scratch), arguments.kills, arguments.seed)
        elif arguments.what == "templates":
            templates(Path(scratch), arguments.tasks)
        else:
            cost(Path(scratch))
