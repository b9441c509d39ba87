"""Shows that processor time and peak memory grow no faster than the data.

    python benchmarks/scaling.py [CASE]...

Each case runs on synthetic files of two sizes, the larger ten times the usual public data sets,
in a new process each. A task's case is its `prepare`: reading, splitting, learning a vocabulary
and encoding. "items" builds `Clickstream`'s network, trains for a few steps and evaluates.
Memory is the peak beyond what the imports take. It needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

STEPS, TARGETS = 12, 1000
RNG = np.random.default_rng(0)


def skewed(kinds: int, count: int) -> np.ndarray:
    """Draws with Zipf's law, as words and clicks have."""
    return (kinds ** RNG.random(count)).astype(int) - 1


def sentences(count: int) -> list[str]:
    """Of 10 words on average, from 50,000."""
    words = np.array(["".join(RNG.choice([*"etaoinshrdlu"], 3 + n % 6)) for n in range(50_000)])
    lengths = RNG.integers(1, 20, count)
    drawn = words.astype(object)[skewed(len(words), lengths.sum())]
    return [" ".join(part) for part in np.split(drawn, np.cumsum(lengths)[:-1])]


def table(path: Path, **columns: object) -> Path:
    import pyarrow as pa
    import pyarrow.csv

    pyarrow.csv.write_csv(pa.table(columns), path)
    return path


def texts(folder: Path, count: int) -> Path:
    return table(folder / "texts.csv", text=sentences(count), label=RNG.integers(2, size=count))


def pairs(folder: Path, count: int) -> Path:
    return table(folder / "pairs.csv", source=sentences(count), target=sentences(count))


def words(folder: Path, count: int) -> Path:
    (path := folder / "words.txt").write_text("\n".join(sentences(count // 10)))
    return path


def clicks(folder: Path, count: int, items: int | None = None) -> Path:
    """A log in the order of time, with milliseconds. Visits overlap, and every item is clicked."""
    items = items or count * 3 // 100
    clicked = RNG.permutation(np.r_[:items, skewed(items, count - items)])
    sessions = (np.arange(count) + RNG.integers(40, size=count)) // 5
    times = np.datetime64("2024-01-01") + np.cumsum(RNG.integers(1, 3000, count)).astype("m8[ms]")
    return table(folder / "log.csv", session_id=sessions, item_id=10**8 + clicked, timestamp=times)


def items(folder: Path, count: int) -> Path:
    return clicks(folder, 4 * count, count)


def readings(folder: Path, count: int) -> Path:
    times = np.datetime64("2024-01-01") + (900 * np.arange(count)).astype("m8[s]")
    values = np.sin(np.arange(count) * np.pi / 48) + RNG.normal(size=(7, count))
    return table(folder / "load.csv", date=times, **dict(zip("abcdefg", values, strict=True)))


def clips(folder: Path, count: int) -> Path:
    import soundfile

    for n in range(count):
        (path := folder / f"clips/word{n % 10}/{n // 20}_nohash_{n}.wav").parent.mkdir(
            parents=True, exist_ok=True
        )
        if n < 10:
            soundfile.write(path, RNG.normal(0, 0.1, 16_000), 16_000)
        else:
            os.link(path.with_name(f"0_nohash_{n % 10}.wav"), path)
    return folder / "clips"


#: The template, what writes its data, and the larger size.
CASES = {
    "texts": ("sentiment", texts, 1_000_000),
    "pairs": ("translation", pairs, 300_000),
    "words": ("language-model", words, 10_000_000),
    "clicks": ("clickstream", clicks, 10_000_000),
    "readings": ("forecast", readings, 175_000),
    "clips": ("speech-commands", clips, 35_000),
    "items": ("clickstream", items, 300_000),
}


def peak() -> float:
    """Megabytes."""
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def prepared(task: str, path: Path) -> dict[str, float]:
    import duckdb  # noqa: F401
    import pandas  # noqa: F401

    from seqkit import templates

    template, before, start = templates.find(task)(), peak(), time.process_time()
    user = os.times().user
    template.prepare((path,), (), None)
    return {
        "prepare, s": time.process_time() - start,
        "of that outside the kernel, s": os.times().user - user,
        "memory, MB": peak() - before,
    }


def trained(task: str, path: Path) -> dict[str, float]:
    import keras

    from seqkit import templates

    ends = []

    class Enough(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            float(logs["loss"])  # Waits for the step.
            ends.append(time.process_time())
            if len(ends) > STEPS:
                raise StopTraining

    template = templates.find(task)(batch_size=32, track=False, progress=False)
    before, start = peak(), time.process_time()
    with suppress(StopTraining):
        template.fit(path, callbacks=[Enough()])
    visits = RNG.choice(template.preprocessor.catalogue.items, (TARGETS // 4, 5)).tolist()
    template.evaluate(visits[:2])  # Compiles.
    scoring = time.process_time()
    template.evaluate(visits)
    return {
        "up to the first step, s": ends[0] - start,
        "a step of 2,048 clicks, s": float(np.median(np.diff(ends))),
        f"scoring {TARGETS:,} clicks, s": time.process_time() - scoring,
        "memory, MB": peak() - before,
    }


class StopTraining(Exception):
    pass


def alone(function, *arguments):
    """In a new process, whose peak memory is its own."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    print("| Case | Measure | A tenth | All | Ratio |\n|---|---|---|---|---|")
    for name in parser.parse_args().cases or CASES:
        (task, write, size), results = CASES[name], []
        for count in (size // 10, size):
            with tempfile.TemporaryDirectory() as folder:
                path = alone(write, Path(folder), count)
                results.append(alone(trained if name == "items" else prepared, task, path))
        for measure, small in results[0].items():
            large = results[1][measure]
            figures = " | ".join(f"{x:,.{0 if x > 99 else 2}f}" for x in (small, large))
            print(f"| {size:,} {name} | {measure} | {figures} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
