"""A child process that runs a new file for the first time. It needs no Keras and no TensorFlow."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqkit import processes
from seqkit.export import micro
from seqkit.runtime import ExportedModel, vectors

_CALLS, _SECONDS = 200, 0.05


def rehearse(request: tuple[bytes, Mapping[str, Sequence[Mapping[str, Any]]]]) -> tuple[Any, ...]:
    """The test vectors, each signature's latency, and the arena that tflite-micro needs."""
    content, examples = request
    model = ExportedModel(content, "the converted model")
    calls: list[tuple[str, Mapping[str, Any]]] = [("init", {})] * ("init" in model.signatures)
    calls += [(name, example) for name, given in examples.items() for example in given]
    tests: list[dict[str, Any]] = [
        {"signature": name, "inputs": {key: np.asarray(x).tolist() for key, x in given.items()}}
        for name, given in calls
    ]
    latest, made = {}, list(vectors.replayed(model, tests))
    for test, (inputs, outputs) in zip(tests, made, strict=True):
        test["outputs"] = vectors.shortened(outputs, model.metadata["quantize"])
        latest[test["signature"]] = inputs
    latency = {name: _least_time(model, name, x) for name, x in latest.items() if name != "init"}
    is_micro = model.metadata["target"] == "micro"
    return tests, latency, micro.rehearse(content, model.metadata, made) if is_micro else None


def _least_time(model: ExportedModel, name: str, inputs: dict[str, np.ndarray]) -> float:
    """The fastest call, which other work on the machine disturbs least."""
    times: list[float] = []
    while len(times) < 5 or (len(times) < _CALLS and sum(times) < _SECONDS):
        start = time.perf_counter()
        model.call(name, **inputs)
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    processes.serve(rehearse)
