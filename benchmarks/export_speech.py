"""Exports a saved `SpeechCommands` model in each way, and measures each file.

    SEQKIT_DATA=... python benchmarks/export_speech.py MODEL [--test] [--out DIR]

Files are calibrated on the validation clips. Without `--test` they are scored on those too.
A step is timed on one thread as an app calls it from Python, passing the state back, on real audio.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime as micro

import seqkit
from seqkit.runtime import ExportedModel

KINDS = (("none", "phone"), ("dynamic", "phone"), ("int8", "phone"), ("int8", "micro"))
TIMED_STEPS = 2_000


class InMicro(ExportedModel):
    """A file whose step runs in tflite-micro."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.micro = micro.Interpreter.from_bytes(content, arena_size=2 * self.metadata["arena"])

    def call(self, signature: str, /, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        step = self.signatures[signature]
        for index, spec in enumerate(step["inputs"]):
            self.micro.set_input(inputs[spec["name"]], index)
        self.micro.invoke()
        return {s["name"]: self.micro.get_output(index) for index, s in enumerate(step["outputs"])}


def step_time(step, state: dict[str, np.ndarray], pieces: np.ndarray) -> float:
    """The median, in seconds."""
    times = []
    for piece in pieces:
        start = time.perf_counter()
        outputs = step(samples=piece, **state)
        state = {name: outputs[name] for name in state}
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved folder")
    parser.add_argument("--test", action="store_true", help="score the test clips instead")
    parser.add_argument("--out", type=Path, help="a folder to keep the files in")
    options = parser.parse_args()
    folder = Path(os.environ["SEQKIT_DATA"], "speech_commands")
    task, split = seqkit.load(options.model), folder / ("test" if options.test else "validation")
    spotting = task.preprocessor
    clips = spotting.read([split], "testing")
    true, sounds = spotting.classes(clips), [clip.audio.samples(spotting.rate) for clip in clips]
    pieces = np.resize(np.concatenate(sounds), (TIMED_STEPS, spotting.stride))

    def answers(run) -> np.ndarray:
        return spotting.classify(run, sounds, len(sounds)).argmax(axis=1)

    def show(name: str, file: ExportedModel, step) -> np.ndarray:
        seconds, found = step_time(step, file.first_state(), pieces), answers(file)
        share = seconds * spotting.rate / spotting.stride
        print(
            f"{name:24} {len(file.content):8,} bytes, a step {seconds * 1e6:5.0f} µs = "
            f"{share:.2%} of real time, accuracy {np.mean(found == true):.4f}",
            flush=True,
        )
        return found

    print(f"{len(clips)} {split.name} clips. Keras: {np.mean(answers(task.run) == true):.4f}")
    with tempfile.TemporaryDirectory() as scratch:
        for quantize, target in KINDS:
            path = Path(options.out or scratch, f"speech_{quantize}_{target}.tflite")
            task.export(path, quantize, data=folder / "validation", target=target)
            file = seqkit.runtime.load(path)
            interpreter = Interpreter(model_content=file.content, num_threads=1)
            found = show(f"{quantize}, {target}", file, interpreter.get_signature_runner("step"))
    twin = InMicro(file.content)
    same = show("that in tflite-micro", twin, lambda **inputs: twin.call("step", **inputs)) == found
    print(f"Its arena is {file.metadata['arena']:,} bytes. {same.sum()} clips get LiteRT's label.")


if __name__ == "__main__":
    main()
