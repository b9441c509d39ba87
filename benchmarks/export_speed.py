"""Microseconds a step in LiteRT on one thread, beside the stock Keras exports that run.

    python benchmarks/export_speed.py [--keep DIR]

Stock Keras exports from TensorFlow with a batch of one: with a free length, with each length fixed,
and at the shortest length unrolled. All files hold the same weights, and take turns.
"""

import argparse
import os
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

os.environ["KERAS_BACKEND"] = "tensorflow"

import seqkit  # isort: split

import keras
import tensorflow as tf

#: The layer, its features and units, and whether it returns sequences.
CASES = ("LSTM", 64, 128, True), ("GRU", 40, 72, True), ("LSTM", 64, 128, False)
LENGTHS, ROUNDS = (100, 1000, 4000), 9
STOCK = ("free", "fixed", "unrolled")


def stock_model(case: tuple, length: int | None, unroll: bool = False) -> keras.Model:
    kind, features, units, sequences = case
    keras.utils.set_random_seed(0)
    layer = getattr(keras.layers, kind)(units, return_sequences=sequences, unroll=unroll)
    return keras.Sequential([keras.Input((length, features)), layer])


def file(folder: Path, case: tuple, quantize: str, way: str, length: int) -> Path:
    fixed = length if way in ("fixed", "unrolled") else None
    path = folder / f"{'-'.join(map(str, [*case, quantize, way, fixed]))}.tflite"
    if path.exists():
        return path
    model = stock_model(case, fixed, way == "unrolled")
    if way == "seqkit":
        seqkit.export.to_tflite(seqkit.accelerate(model), path, quantize)
    else:
        options = {"optimizations": [tf.lite.Optimize.DEFAULT]} if quantize == "dynamic" else {}
        specs = [tf.TensorSpec((1, fixed, case[1]))]
        model.export(str(path), "litert", input_signature=specs, verbose=False, **options)
    return path


def times(paths: dict[str, Path], batch: np.ndarray) -> dict[str, float]:
    """Each file's median. Raises an error unless they all give the same answer."""
    calls, seconds = {}, {way: [] for way in paths}
    for way, path in paths.items():
        interpreter = Interpreter(str(path), num_threads=1)
        name = "predict" if way == "seqkit" else next(iter(interpreter.get_signature_list()))
        runner = interpreter.get_signature_runner(name)
        calls[way] = runner, dict.fromkeys(runner.get_input_details(), batch)
    ours, *others = (runner(**given).popitem()[1] for runner, given in calls.values())
    for other in others:
        np.testing.assert_allclose(other, ours, atol=0.1)
    for _, (way, (runner, given)) in product(range(ROUNDS), calls.items()):
        start = time.perf_counter()
        runner(**given)
        seconds[way].append(time.perf_counter() - start)
    return {way: np.median(own) / batch.shape[1] * 1e6 for way, own in seconds.items()}


def main(folder: Path) -> None:
    rows = {
        (case, quantize, length): {
            way: file(folder, case, quantize, way, length)
            for way in ("seqkit", *STOCK)
            if way != "unrolled" or length == LENGTHS[0]
        }
        for case, quantize, length in product(CASES, ("none", "dynamic"), LENGTHS)
        if case[-1] or length == LENGTHS[0]
    }
    columns = "layer", "returns", "quantize", "steps", "seqkit", *STOCK, "over the best loop"
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for ((kind, features, units, sequences), quantize, length), paths in rows.items():
        batch = np.random.default_rng(0).standard_normal((1, length, features), np.float32)
        found = times(paths, batch)
        cells = [f"{kind} {features} to {units}", "all" if sequences else "last", quantize, length]
        cells += [f"{found[way]:.1f}" if way in found else "" for way in ("seqkit", *STOCK)]
        cells.append(f"{min(found['free'], found['fixed']) / found['seqkit']:.1f}x")
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to keep the files in, and reuse them")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().keep or Path(scratch))
