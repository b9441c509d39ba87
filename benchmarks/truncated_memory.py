"""Peak memory of truncated BPTT over streams of 1 and 10 million steps.

    python benchmarks/truncated_memory.py

Each figure comes from a new process, which trains and then evaluates on a stream in a `.npy` file.
The pages of that file, which the system may drop at any time, are left out. This needs Linux.
"""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import contenders
import numpy as np
from layer_costs import resident_megabytes
from layer_speed import BACKENDS

LENGTHS = (1_000_000, 10_000_000)


def measure(path: Path) -> tuple[float, float]:
    """The process's own memory before training, and its peak, sampled every 5 ms."""
    import keras

    import seqkit
    from seqkit.keras_imports import spare_tensorflow

    spare_tensorflow()
    layers = [seqkit.layers.LSTM(16, return_sequences=True), keras.layers.Dense(4)]
    trainer = seqkit.training.TruncatedBPTT(
        keras.Sequential([keras.Input((None, 4)), *layers]), 200
    )
    trainer.compile("adam", "mse")
    before = peak = resident_megabytes("RssAnon")
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, resident_megabytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    stream = np.load(path, mmap_mode="r")
    trainer.fit(stream[:-1], stream[1:], verbose=0)
    trainer.evaluate(stream[:-1], stream[1:], verbose=0)
    done.set()
    return before, peak


def main() -> None:
    print("| backend | before fit, MB | peak at 1 million | peak at 10 million | growth |")
    print("|---" * 5 + "|")
    spawn, rng = multiprocessing.get_context("spawn"), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{length}.npy") for length in LENGTHS]
        for path, length in zip(paths, LENGTHS, strict=True):
            np.save(path, rng.standard_normal((length, 4), np.float32))
        for backend in BACKENDS:
            # The first run fills the kernel cache, so that neither of the others compiles.
            options = {"initargs": (backend,), "max_tasks_per_child": 1}
            with ProcessPoolExecutor(1, spawn, contenders.start_worker, **options) as worker:
                _, (before, short), (_, long) = worker.map(measure, [paths[0], *paths])
            row = f"{before:.0f} | {short:.0f} | {long:.0f} | {long / short - 1:+.1%}"
            print(f"| {backend} | {row} |", flush=True)


if __name__ == "__main__":
    main()
