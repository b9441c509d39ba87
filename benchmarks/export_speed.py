"""Microseconds a step in LiteRT, for an exported LSTM that returns sequences, beside Keras's own.

python benchmarks/export_speed.py
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import seqkit  # isort: split

import keras

FEATURES, UNITS, LENGTHS = 64, 128, (100, 1000, 4000)


def main() -> None:
    print(f"| layer | weights | {' | '.join(f'{n} steps' for n in LENGTHS)} |\n" + "|---" * 5 + "|")
    for name, layers, quantize in (
        ("seqkit", seqkit.layers, "none"),
        ("seqkit", seqkit.layers, "dynamic"),
        ("Keras", keras.layers, "none"),
    ):
        inputs = keras.Input((None, FEATURES))
        model = keras.Model(inputs, layers.LSTM(UNITS, return_sequences=True)(inputs))
        with tempfile.TemporaryDirectory() as folder:
            report = seqkit.export.to_tflite(model, Path(folder, "lstm.tflite"), quantize)
            run, cells = seqkit.runtime.load(report.path).run, []
            for length in LENGTHS:
                batch = np.random.default_rng(0).standard_normal((1, length, FEATURES), np.float32)
                seconds = min(timeit.repeat(partial(run, batch), number=1, repeat=7))
                cells.append(f"{seconds / length * 1e6:.1f}")
        print("|", " | ".join([name, quantize, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
