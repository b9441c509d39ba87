"""Times seqkit's LSTM and GRU on each backend against the fastest peer, in float32 on all cores.

    python benchmarks/layer_speed.py training
    python benchmarks/layer_speed.py inference

The peers are stock Keras on three backends and torch.nn. On a ragged batch each may use its mask
or packing, or ignore the padding, whichever is faster. Each backend has a process of its own, and
contenders take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import contenders
import numpy as np
from contenders import Case

BACKENDS = ("jax", "torch", "tensorflow")
SHAPES = [(32, 100, 64, 128), (64, 200, 128, 256), (16, 1000, 32, 64), (128, 35, 200, 200)]
ROUNDS, BUDGET = 5, 0.05

#: A contender's name, its backend and its case.
Entry = tuple[str, str, Case]


def start_workers() -> dict[str, ProcessPoolExecutor]:
    # Some machines pin OpenBLAS to an old processor, which would understate the product rate.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    spawn = multiprocessing.get_context("spawn")
    return {b: ProcessPoolExecutor(1, spawn, contenders.start_worker, (b,)) for b in BACKENDS}


def random_shapes(count: int, seed: int) -> list[tuple[int, ...]]:
    """Log-uniform: batch 8 to 128, 20 to 400 steps, 16 to 300 features, 32 to 400 units."""
    low, high = np.log([(8, 20, 16, 32), (128, 400, 300, 400)])
    drawn = np.exp(np.random.default_rng(seed).uniform(low, high, (count, 4)))
    return [tuple(map(int, shape)) for shape in drawn]


def dense_cases(training: bool, shapes: list[tuple[int, ...]]) -> Iterator[Case]:
    for batch, steps, features, units in shapes:
        for size in [batch] if training else [1, 64]:
            for cell in ("LSTM", "GRU"):
                yield Case(cell, size, steps, features, units, False, training)


def race(
    workers: dict[str, Any], entries: list[Entry], spare_slow_peers: bool = True
) -> dict[Entry, float]:
    """Each entry's best median over the rounds."""

    def call(function: Any, entry: Entry, *args: Any) -> Any:
        time.sleep(0.02)  # Lets the last contender's threads stop spinning.
        return workers[entry[1]].submit(function, entry[0], entry[2], *args).result()

    for entry in entries:
        if (path := call(contenders.warm_up, entry)[1]) not in ("", "cpu"):
            raise SystemExit(f"{entry} took the {path} path.")
    best = {entry: call(contenders.measure, entry, BUDGET) for entry in entries}
    for _ in range(ROUNDS - 1):
        peer = min(seconds for (name, *_), seconds in best.items() if name != "seqkit")
        # A peer that is three times slower than another will not become the fastest.
        for entry in (
            e for e in entries if e[0] == "seqkit" or not spare_slow_peers or best[e] < 3 * peer
        ):
            best[entry] = min(best[entry], call(contenders.measure, entry, BUDGET))
    for worker in workers.values():
        worker.submit(contenders.forget).result()
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["training", "inference"])
    parser.add_argument("--random", type=int, default=4, help="how many random shapes to add")
    parser.add_argument("--seed", type=int, default=0, help="for the random shapes")
    options = parser.parse_args()

    workers = start_workers()
    rate = max(worker.submit(contenders.product_rate).result() for worker in workers.values())
    print(
        f"Matrix product rate: {rate / 1e9:.0f} GFLOP/s. Every seqkit figure is on the cpu path.\n"
    )
    print(f"| cell | shape | fill | fastest peer | ms | {' | '.join(BACKENDS)} | of that rate |")
    print("|---" * 9 + "|")
    ratios: dict[str, dict[str, list[float]]] = {}
    shapes = SHAPES + random_shapes(options.random, options.seed)
    for dense in dense_cases(options.mode == "training", shapes):
        cases = [dense, dense._replace(ragged=True)] if dense.batch > 1 else [dense]
        entries = [(n, b, case) for case in cases for n in ("seqkit", "Keras") for b in BACKENDS]
        entries += [("torch.nn" + " packed" * case.ragged, "torch", case) for case in cases]
        best = race(workers, entries)
        for case in cases:
            peer = min(
                (e for e in entries if e[0] != "seqkit" and e[2] in (dense, case)), key=best.get
            )
            ours = {backend: best["seqkit", backend, case] for backend in BACKENDS}
            fill = "ragged" if case.ragged else "dense"
            groups = ["all", fill] if case.training else ["all", f"batch {case.batch}"]
            for group, backend in ((group, backend) for group in groups for backend in BACKENDS):
                ratios.setdefault(group, {}).setdefault(backend, []).append(
                    best[peer] / ours[backend]
                )
            name = peer[0] if peer[0] != "Keras" else f"Keras on {peer[1]}"
            columns = [case.cell, case[1:5], f"{case.lengths().mean() / case.steps:.0%}", name]
            columns += [
                f"{best[peer] * 1e3:.2f}",
                *(f"{best[peer] / s:.2f}x" for s in ours.values()),
            ]
            columns += [f"{case.flops() / statistics.median(ours.values()) / rate:.0%}"]
            print("|", " | ".join(map(str, columns)), "|", flush=True)

    print(f"\n| geometric mean (worst) | {' | '.join(BACKENDS)} |\n" + "|---" * 4 + "|")
    for group, found in ratios.items():
        cells = (f"{statistics.geometric_mean(r):.2f}x ({min(r):.2f}x)" for r in found.values())
        print(f"| {group} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
