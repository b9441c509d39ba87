"""Tests three textbook claims about recurrent networks, on synthetic data, on JAX.

    python benchmarks/textbook.py [adding] [clipping] [streaming] [--seeds N]

Each part prints what it measured and whether its claim held. The exit status is 1 if one did not.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
from keras import ops

from seqkit.callbacks import ClipByNorm, GradientFlow
from seqkit.keras_imports import spare_tensorflow
from seqkit.layers import GRU, LSTM, SimpleRNN

# Always answering 1 has a mean squared error of 1/6, and knowing one of the two numbers 1/12.
SOLVED, FAILED, BLOWN_UP = 0.01, 0.15, 1000
UNITS, BATCH, UPDATES_PER_EPOCH = 32, 32, 1000

LENGTHS = (64, 256, 1024, 4096, 16384)
WIDTH, DEPTH, HEADS = 128, 2, 4


def adding_problem(count: int, steps: int, seed: Any) -> tuple[np.ndarray, np.ndarray]:
    """Uniform numbers, of which one in each half is marked. The target is the sum of those two."""
    rng, rows = np.random.default_rng(seed), np.arange(count)
    values, marks = rng.random((count, steps), np.float32), np.zeros((count, steps), np.float32)
    marks[rows, rng.integers(steps // 2, size=count)] = 1
    marks[rows, rng.integers(steps // 2, steps, size=count)] = 1
    return np.stack([values, marks], axis=-1), (values * marks).sum(axis=1, keepdims=True)


def train(
    make_layer: Callable[[], keras.Layer],
    optimizer: keras.optimizers.Optimizer,
    limit: float | None,
    steps: int,
    epochs: int,
    seed: int,
) -> tuple[float, keras.Model, np.ndarray]:
    """The held-out error after training, the model, and the held-out inputs."""
    # Keras's own set_random_seed would import TensorFlow.
    random.seed(seed)
    np.random.seed(seed)
    model = keras.Sequential([keras.Input((steps, 2)), make_layer(), keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    x, y = adding_problem(BATCH * UPDATES_PER_EPOCH, steps, [seed, 0])
    callbacks = [keras.callbacks.TerminateOnNaN() if limit is None else ClipByNorm(limit)]
    model.fit(x, y, BATCH, epochs, verbose=0, callbacks=callbacks)
    x, y = adding_problem(2000, steps, [seed, 1])
    return float(np.mean((model.predict(x, 500, verbose=0) - y.astype(float)) ** 2)), model, x


def adding(seeds: range) -> bool:
    """The Elman cell fails the adding problem at 200 steps, where LSTM and GRU solve it."""
    table("cell", "steps", "held-out MSE for each seed", "gradient horizon after training")
    errors = {}
    # The last is a control: the same cell and budget, with little to remember.
    for kind, steps in ((SimpleRNN, 200), (LSTM, 200), (GRU, 200), (SimpleRNN, 20)):
        found, horizons = errors.setdefault((kind, steps), []), []
        for seed in seeds:
            optimizer = keras.optimizers.Adam(3e-3)
            error, model, x = train(partial(kind, UNITS), optimizer, 1.0, steps, 6, seed)
            report = GradientFlow(x[:64]).measure(model)
            found.append(error)
            horizons.append(f"{report.horizon}{'+' * (report.limit == 'sample')}")
        row(kind.__name__, steps, numbers(found), ", ".join(horizons))
    gated = errors[LSTM, 200] + errors[GRU, 200]
    return all(e > FAILED for e in errors[SimpleRNN, 200]) and all(e < SOLVED for e in gated)


def clipping(seeds: range) -> bool:
    """A run that diverges without clipping converges with it."""
    table("learning rate", "clipping", "held-out MSE for each seed", "worst epoch's training loss")
    # A ReLU cell that starts from the identity (Le et al. 2015): nothing bounds its state.
    layer = partial(SimpleRNN, UNITS, "relu", recurrent_initializer="identity")
    outcomes = []
    # The last two are controls: can a lower rate take the place of clipping?
    for rate, limit in ((0.01, None), (0.01, 1.0), (0.001, None), (0.0001, None)):
        optimizer = partial(keras.optimizers.SGD, rate, momentum=0.9)
        runs = [train(layer, optimizer(), limit, 30, 8, seed) for seed in seeds]
        errors = np.array([error for error, _, _ in runs])
        worst = np.array([np.max(model.history.history["loss"]) for _, model, _ in runs])
        row(rate, f"ClipByNorm({limit})" if limit else "none", numbers(errors), numbers(worst))
        # A run that blows up may also end with finite weights, and all its units dead.
        outcomes.append((~(worst < BLOWN_UP) & ~(errors < FAILED), errors < SOLVED))
    (diverged, _), (_, converged) = outcomes[:2]
    return diverged.all() and converged.all()


class Recurrences(keras.Layer):
    """Stacked LSTMs, a token at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.stack = [LSTM(WIDTH, return_sequences=True, return_state=True) for _ in range(DEPTH)]

    def empty(self, length: int) -> list[Any]:
        return [[ops.zeros((1, WIDTH)) for _ in "hc"] for _ in self.stack]

    def call(self, token: Any, state: list[Any], position: Any) -> tuple[Any, list[Any]]:
        x, new_state = token[:, None], []
        for layer, old in zip(self.stack, state, strict=True):
            x, *new = layer(x, initial_state=old)
            new_state.append(new)
        return x[:, 0], new_state


class Transformer(keras.Layer):
    """Pre-norm decoder blocks with a key-value cache, a token at a time."""

    def __init__(self) -> None:
        super().__init__()
        dense, norm = keras.layers.Dense, keras.layers.LayerNormalization
        # A feed-forward width of 2 * WIDTH gives a block as many weights as an LSTM has.
        self.blocks = [
            [norm(), dense(3 * WIDTH), dense(WIDTH), norm(), dense(2 * WIDTH, "relu"), dense(WIDTH)]
            for _ in range(DEPTH)
        ]

    def empty(self, length: int) -> list[Any]:
        """A cache of just this length, so that no time goes to unused places."""
        return [[ops.zeros((HEADS, length, WIDTH // HEADS)) for _ in "kv"] for _ in self.blocks]

    def call(self, token: Any, state: list[Any], position: Any) -> tuple[Any, list[Any]]:
        x, new_state = token, []
        for (norm, project, mix, again, up, down), cache in zip(self.blocks, state, strict=True):
            query, *entry = ops.reshape(project(norm(x)), (3, HEADS, 1, -1))
            keys, values = map(ops.slice_update, cache, [(0, position, 0)] * 2, entry)
            scores = ops.einsum("hqd,hkd->hqk", query, keys) * (WIDTH // HEADS) ** -0.5
            scores = ops.where(ops.arange(keys.shape[1]) <= position, scores, -np.inf)
            x = x + mix(ops.reshape(ops.softmax(scores) @ values, (1, WIDTH)))
            x = x + down(up(again(x)))
            new_state.append([keys, values])
        return x, new_state


def stream(model: keras.Layer) -> list[tuple[float, int]]:
    """For each length: the seconds that a token takes after so many, and the state's bytes."""
    tokens = list(map(ops.array, np.random.default_rng(0).normal(size=(64, 1, WIDTH))))
    model(tokens[0], model.empty(2), position=0)
    weights = [weight.value for weight in model.trainable_weights]

    # The state is donated, so that a cache is updated in place and never copied.
    @partial(jax.jit, donate_argnums=2)
    def step(weights: list[Any], token: Any, state: list[Any], position: int) -> Any:
        return model.stateless_call(weights, [], token, state, position=position)[0]

    # Every token is really streamed, and the state moves to a larger cache when it has filled one.
    states, state = [], model.empty(0)
    for start, length in zip((0, *LENGTHS), LENGTHS, strict=False):
        state = jax.tree.map(
            lambda a, b: a.at[*map(slice, b.shape)].set(b), model.empty(length), state
        )
        for position in range(start, length):
            _, state = step(weights, tokens[position % len(tokens)], state, position)
        states.append(jax.block_until_ready(state))

    medians: list[list[float]] = [[] for _ in LENGTHS]
    for _ in range(31):  # In turns, so that a slow moment of the machine meets all lengths.
        for index, length in enumerate(LENGTHS):
            seconds = []
            for token in tokens:
                began = time.perf_counter()
                output, states[index] = step(weights, token, states[index], length - 1)
                output.block_until_ready()
                seconds.append(time.perf_counter() - began)
            medians[index].append(statistics.median(seconds))
    sizes = [sum(tensor.nbytes for tensor in jax.tree.leaves(state)) for state in states]
    return list(zip(map(statistics.median, medians), sizes, strict=True))


def streaming(_: range) -> bool:
    """Streaming cost for each token is flat in length, where an equal Transformer's grows."""
    models = Recurrences(), Transformer()
    ours, theirs = map(stream, models)
    print(f"Parameters: {' and '.join(f'{model.count_params():,}' for model in models)}.\n")
    table("tokens so far", "LSTM, µs", "Transformer, µs", "LSTM state, kB", "Transformer state, kB")
    for length, *pair in zip(LENGTHS, ours, theirs, strict=True):
        times = [f"{seconds * 1e6:,.0f}" for seconds, _ in pair]
        row(f"{length:,}", *times, *(f"{size / 1e3:,.0f}" for _, size in pair))
    (times, sizes), (their_times, their_sizes) = np.transpose(ours), np.transpose(theirs)
    is_flat = times.max() < 1.25 * times.min() and sizes.max() == sizes.min()
    return is_flat and their_times[-1] > 2 * their_times[0] and their_sizes[-1] > their_sizes[0]


def numbers(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in values)


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def main() -> int:
    parts = {part.__name__: part for part in (adding, clipping, streaming)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--seeds", type=int, default=3, help="trainings for each setting")
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts) or arguments.seeds < 1:
        parser.error(f"choose among {', '.join(parts)}, with at least one seed")
    spare_tensorflow()
    keras.utils.disable_interactive_logging()
    held = []
    for name in arguments.parts or parts:
        print(f"\n{parts[name].__doc__}\n")
        held.append(parts[name](range(arguments.seeds)))
        print(f"\nThe claim {'held' if held[-1] else 'did not hold'}.")
    return int(not all(held))


if __name__ == "__main__":
    raise SystemExit(main())
