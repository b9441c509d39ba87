"""Exports a saved model in each precision, and scores the model and each file on the same data.

    python benchmarks/export_quality.py MODEL DATA... [--calibrate DATA]... [--quantize KIND]...

`--calibrate` is `seqkit export`'s `--data`: validation or training data, and never the test data.
"""

import argparse
import tempfile
import time
from pathlib import Path

import seqkit

KINDS = ("none", "dynamic", "int8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved folder")
    parser.add_argument("data", type=Path, nargs="+", help="what to score")
    parser.add_argument("--calibrate", type=Path, action="append", default=[])
    parser.add_argument("--quantize", choices=KINDS, action="append")
    parser.add_argument("--out", type=Path, help="a folder to keep the files in")
    options = parser.parse_args()
    task = seqkit.load(options.model)

    def scored(model) -> str:
        start, scores = time.process_time(), model.evaluate(*options.data)
        first = ", ".join(f"{name} {scores[name]:.4f}" for name in list(scores)[:2])
        return f"{first}, in {time.process_time() - start:.1f} s of processor time"

    print(f"Keras: {scored(task)}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for quantize in options.quantize or KINDS:
            path = Path(options.out or scratch, f"{options.model.name}-{quantize}.tflite")
            start = time.perf_counter()
            print(report := task.export(path, quantize, data=tuple(options.calibrate)))
            print(f"That took {time.perf_counter() - start:.0f} s.")
            print(
                f"{quantize}: {report.size:,} bytes, {scored(seqkit.runtime.load(path))}\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
