"""What each clipping callback adds to a training step of `fit`, logging included.

    python benchmarks/clipping_cost.py [BACKEND...]

The contenders take turns, one short epoch each, in a new order in each round. A figure is the
median over the rounds of an epoch's time over that of the plain epoch in the same round. "Plain
again" shows the noise. The data is synthetic, and the limits are so low that most steps clip.
"""

import multiprocessing
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import contenders
import numpy as np
from layer_speed import BACKENDS

BATCH = 32


class Size(NamedTuple):
    steps: int
    vocabulary: int
    features: int
    units: tuple[int, ...]
    batches: int
    rounds: int


SIZES = {
    "small": Size(50, 1_000, 32, (64,), batches=20, rounds=30),
    "larger": Size(100, 10_000, 128, (256, 256), batches=2, rounds=20),
}


def build(size: Size, **options: Any) -> Any:
    import keras

    from seqkit.layers import LSTM

    x = tokens = keras.Input((size.steps,), dtype="int32")
    x = keras.layers.Embedding(size.vocabulary, size.features)(x)
    for depth, units in enumerate(size.units, 1):
        x = LSTM(units, return_sequences=depth < len(size.units))(x)
    model = keras.Model(tokens, keras.layers.Dense(1)(x))
    # At this rate the model stays far from a fit, so the gradient stays above the limits.
    model.compile(keras.optimizers.Adam(1e-6, **options), "mse")
    return model


def measure(size: Size) -> tuple[float, dict[str, float]]:
    """The milliseconds of a plain step, and the share that each contender adds."""
    import keras

    from seqkit import callbacks

    rng = np.random.default_rng(0)
    x = rng.integers(size.vocabulary, size=(BATCH * size.batches, size.steps), dtype=np.int32)
    y = rng.normal(1, 1, (len(x), 1)).astype(np.float32)
    data = {"x": x, "y": y, "batch_size": BATCH}
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # From arrays, each fit would spend longer on building this than on its steps.
        data = {"x": tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH, drop_remainder=True)}
    model = build(size)
    runs = {
        "plain": (model, []),
        "ClipByNorm": (model, [callbacks.ClipByNorm(0.1)]),
        "ClipByValue": (model, [callbacks.ClipByValue(1e-4)]),
        "AutoClip": (model, [callbacks.AutoClip()]),
        "ZClip": (model, [callbacks.ZClip()]),
        "AdaptiveClip": (model, [callbacks.AdaptiveClip()]),
        "Keras's global_clipnorm": (build(size, global_clipnorm=0.1), []),
        "plain again": (model, []),
    }

    def epoch(model: Any, clipping: list[Any]) -> float:
        marks = []

        def mark(*_: Any) -> None:
            marks.append(time.perf_counter())

        clock = keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)
        model.fit(**data, verbose=0, shuffle=False, callbacks=[*clipping, clock])
        return marks[1] - marks[0]

    seconds: dict[str, list[float]] = {name: [] for name in runs}
    order = random.Random(0)
    for _ in range(size.rounds + 1):
        for name in order.sample(list(runs), len(runs)):
            seconds[name].append(epoch(*runs[name]))
    # The first round compiled.
    plain = np.array(seconds.pop("plain")[1:])
    added = {name: float(np.median(times[1:] / plain)) - 1 for name, times in seconds.items()}
    return 1e3 * float(np.median(plain)) / size.batches, added


def main() -> None:
    spawn, titled = multiprocessing.get_context("spawn"), False
    for backend in sys.argv[1:] or BACKENDS:
        with ProcessPoolExecutor(1, spawn, contenders.start_worker, (backend,)) as worker:
            for name, (step, added) in zip(SIZES, worker.map(measure, SIZES.values()), strict=True):
                if not titled:
                    print(f"| backend | model | step, ms | {' | '.join(added)} |")
                    print("|---" * (3 + len(added)) + "|")
                    titled = True
                shares = " | ".join(f"{share:+.1%}" for share in added.values())
                print(f"| {backend} | {name} | {step:.2f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
