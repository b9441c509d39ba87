"""The command line on sst2, from each backend: train, export, and score the model and the file.

SEQKIT_DATA=/path/to/data python benchmarks/sentiment_commands.py [jax torch tensorflow]

Times are those of whole commands with default options: start-up, compilation and MLflow included.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(backend: str, data: Path, folder: str) -> list[str]:
    def seqkit(*arguments: str | Path) -> str:
        start = time.perf_counter()
        command = [sys.executable, "-m", "seqkit", *arguments]
        environment = os.environ | {"KERAS_BACKEND": backend}
        printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        seconds.append(time.perf_counter() - start)
        return printed

    seconds: list[float] = []
    validation = ("--validation", data / "validation.csv")
    seqkit("train", "sentiment", data / "train.csv", *validation, "--out", "model")
    seqkit("export", "model", "--out", "model.tflite")
    scores = [
        json.loads(seqkit("evaluate", model, data / "test.csv", "--json"))["accuracy"]
        for model in ("model", "model.tflite")
    ]
    seqkit("predict", "model.tflite", "Better than I feared.")
    size = Path(folder, "model.tflite").stat().st_size / 1e6
    return [*(f"{100 * s:.2f}" for s in scores), f"{size:.2f}", *(f"{s:.1f}" for s in seconds)]


def main() -> None:
    if "SEQKIT_DATA" not in os.environ:
        sys.exit("Set SEQKIT_DATA to the folder that holds sst2.")
    data = Path(os.environ["SEQKIT_DATA"], "sst2").absolute()
    columns = ["backend", "model", "file", "MB", "train, s", "export, s", "evaluate model, s"]
    print(f"| {' | '.join(columns)} | evaluate file, s | predict file, s |\n" + "|---" * 9 + "|")
    for backend in sys.argv[1:] or ["jax", "torch", "tensorflow"]:
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join([backend, *measure(backend, data, folder)]), "|", flush=True)


if __name__ == "__main__":
    main()
