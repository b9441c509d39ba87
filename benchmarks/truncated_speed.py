"""Times truncated BPTT on one stream: seqkit, stock Keras layers, and a loop over torch.nn.

    python benchmarks/truncated_speed.py

The model is one recurrent layer and a dense one, trained by Adam on the squared error. seqkit and
stock Keras run under `fit`, start from the same weights, and must reach the same loss. The peers
get their windows cut beforehand. A time is the best epoch after the first, over the rounds.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from layer_speed import BACKENDS, random_shapes, start_workers

SHAPES = [(32, 100, 64, 128), (64, 35, 200, 200), (16, 200, 32, 256)]
OUTPUTS, ROUNDS = 8, 2


class Case(NamedTuple):
    cell: str
    lanes: int
    window: int
    features: int
    units: int

    @property
    def windows(self) -> int:
        """About 40 GFLOP in an epoch."""
        cost = 24 * self.lanes * self.window * (self.features + self.units) * self.units
        return int(np.clip(4e10 / cost, 8, 100))

    def stream(self) -> list[np.ndarray]:
        rng, steps = np.random.default_rng(0), self.lanes * self.windows * self.window
        x = rng.standard_normal((steps, self.features), np.float32)
        return [x, np.roll(x[:, :OUTPUTS], 1, axis=0)]

    def in_windows(self) -> list[np.ndarray]:
        """`(windows, lanes, window, features)`."""
        shape = self.lanes, self.windows, self.window, -1
        return [array.reshape(shape).swapaxes(0, 1).copy() for array in self.stream()]


def keras_fit(name: str, case: Case) -> Callable[[], tuple[list[float], float]]:
    import keras

    import seqkit
    from seqkit.keras_imports import spare_tensorflow

    spare_tensorflow()

    class Stock(keras.Model):
        """`stateful=True` does nothing under JAX's fit, so the state is kept in weights."""

        def __init__(self) -> None:
            super().__init__()
            self.rnn = getattr(keras.layers, case.cell)(
                case.units, return_sequences=True, return_state=True
            )
            self.head = keras.layers.Dense(OUTPUTS)
            self.kept = [
                self.add_weight((case.lanes, case.units), "zeros", trainable=False)
                for _ in range(2 if case.cell == "LSTM" else 1)
            ]

        def call(self, inputs: Any) -> Any:
            first = [keras.ops.copy(variable.value) for variable in self.kept]
            outputs, *last = self.rnn(inputs, initial_state=first)
            for variable, value in zip(self.kept, last, strict=True):
                variable.assign(keras.ops.stop_gradient(value))
            return self.head(outputs)

    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            for variable in getattr(self.model, "kept", ()):
                variable.assign(np.zeros(variable.shape))
            times.append(time.perf_counter())

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            times[-1] = time.perf_counter() - times[-1]

    if name == "seqkit":
        rnn = getattr(seqkit.layers, case.cell)(case.units, return_sequences=True)
        layers = [keras.Input((None, case.features)), rnn, keras.layers.Dense(OUTPUTS)]
        model = seqkit.training.TruncatedBPTT(keras.Sequential(layers), case.window)
        data = case.stream()
    else:
        model = Stock()
        model.rnn.build((case.lanes, case.window, case.features))
        model.head.build((None, case.units))
        model.built = True
        data = [array.reshape(-1, *array.shape[2:]) for array in case.in_windows()]
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.uniform(-0.05, 0.05, weight.shape))
    model.compile("adam", "mse")
    times: list[float] = []

    def run() -> tuple[list[float], float]:
        times.clear()
        options = {"epochs": 2, "shuffle": False, "verbose": 0, "callbacks": [Clock()]}
        return times, model.fit(*data, batch_size=case.lanes, **options).history["loss"][-1]

    return run


def torch_loop(case: Case) -> Callable[[], tuple[list[float], float]]:
    import torch

    rnn = getattr(torch.nn, case.cell)(case.features, case.units)
    head = torch.nn.Linear(case.units, OUTPUTS)
    optimizer = torch.optim.Adam([*rnn.parameters(), *head.parameters()])
    data = [torch.tensor(array).transpose(1, 2).contiguous() for array in case.in_windows()]

    def epoch() -> float:
        start, state = time.perf_counter(), None
        for x, y in zip(*data, strict=True):
            outputs, state = rnn(x, state)
            state = tuple(s.detach() for s in state) if case.cell == "LSTM" else state.detach()
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(head(outputs), y).backward()
            optimizer.step()
        return time.perf_counter() - start

    return lambda: ([epoch(), epoch()], 0.0)


@cache
def prepared(name: str, case: Case) -> Callable[[], tuple[list[float], float]]:
    return torch_loop(case) if name == "torch.nn" else keras_fit(name, case)


def measure(name: str, case: Case) -> tuple[list[float], float]:
    return prepared(name, case)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, default=2, help="how many random shapes to add")
    parser.add_argument("--seed", type=int, default=1, help="for the random shapes")
    options = parser.parse_args()
    workers = start_workers()
    entries = [(name, backend) for name in ("seqkit", "stock") for backend in BACKENDS]
    entries.append(("torch.nn", "torch"))
    print("Each pair is seqkit's speed over stock Keras on that backend, and over torch.nn.\n")
    print(f"| cell | shape | torch.nn, ms | {' | '.join(BACKENDS)} |\n" + "|---" * 6 + "|")
    ratios: dict[str, list[tuple[float, float]]] = {backend: [] for backend in BACKENDS}
    starts: dict[tuple[str, str], list[float]] = {entry: [] for entry in entries}
    for shape in SHAPES + random_shapes(options.random, options.seed):
        for case in (Case(cell, *shape) for cell in ("LSTM", "GRU")):
            best, losses = dict.fromkeys(entries, np.inf), {}
            for turn in range(ROUNDS):
                for entry in entries:
                    # A peer that is five times slower will not catch up.
                    if turn and best[entry] > 5 * best["seqkit", entry[1]]:
                        continue
                    times, loss = workers[entry[1]].submit(measure, entry[0], case).result()
                    best[entry] = min(best[entry], times[1])
                    if not turn:
                        losses[entry] = loss
                        starts[entry].append(times[0] - times[1])
            np.testing.assert_allclose([losses[e] for e in entries[:-1]], losses[entries[0]], 1e-2)
            loop = best[entries[-1]]
            for b in BACKENDS:
                ratios[b].append((best["stock", b] / best["seqkit", b], loop / best["seqkit", b]))
            cells = ["{:.2f}x, {:.2f}x".format(*ratios[b][-1]) for b in BACKENDS]
            row = [case.cell, str(shape), f"{loop / case.windows * 1e3:.1f}", *cells]
            print("|", " | ".join(row), "|", flush=True)
    means = [map(statistics.geometric_mean, zip(*ratios[b], strict=True)) for b in BACKENDS]
    print("| geometric mean | | |", " | ".join("{:.2f}x, {:.2f}x".format(*m) for m in means), "|")
    for entry in entries[:-1]:
        print(*entry, f"adds {statistics.median(starts[entry]):.2f} s to its first epoch")


if __name__ == "__main__":
    main()
