"""The caller's side of an export: checks, the child process, the comparison and the write."""

from __future__ import annotations

import os
import pickle
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit import processes
from seqkit.errors import ExportError, InputError, MissingExtraError

if TYPE_CHECKING:
    import keras

    from seqkit.data import Preprocessor

# A float file is usually within 1e-6, but a GPU's TF32 products move the model itself by more.
TOLERANCES = {"none": 1e-3, "dynamic": 0.1}
HALF_PRECISION_TOLERANCE = 0.05
JOB, DRAFT, RESULT, LOG = "job.pickle", "draft.tflite", "result.pickle", "log.txt"


@dataclass(frozen=True)
class Report:
    """What an export wrote.

    Attributes:
        size: Bytes.
        ops: The builtin ops that the file uses.
        error: The largest difference from the model, as a share of the largest output.
    """

    path: Path
    quantize: str
    size: int
    ops: tuple[str, ...]
    error: float


def to_tflite(
    model: keras.Model | Mapping[str, keras.Model],
    path: str | os.PathLike,
    quantize: str = "none",
    *,
    inputs: Any = None,
    samples: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    tolerance: float | None = None,
    preprocessor: Preprocessor | None = None,
) -> Report:
    """Converts a Keras model, from any backend, to a TFLite file of builtin ops.

    The file takes one sequence at a time, of any length that the model takes. It appears at
    `path` only once it has been run in LiteRT and agrees with `model`.

    >>> to_tflite(model, "model.tflite", quantize="dynamic").size

    Args:
        model: One model, for the signature "predict", or several by their signatures' names.
            `inputs` and `samples` then go by those names too.
        quantize: "none" for float32, or "dynamic" for 8-bit weights.
        inputs: `keras.Input`s laid out like the model's argument; a subclassed model needs them.
        samples: Batches on which to compare the file with the model, instead of random ones.
            They are not stored.
        tolerance: The largest difference allowed, as a share of the largest output.
        preprocessor: Stored in the file, which `seqkit.runtime` can then run on raw data.
    """
    path = Path(path)
    check_export(path, quantize)
    from seqkit.export.job import signatures

    if samples is None and preprocessor:
        samples = preprocessor.probes()
    parts = signatures(model, inputs, samples)
    if tolerance is None:
        half = any(part.has_half_precision for part in parts.values())
        tolerance = max(TOLERANCES[quantize], HALF_PRECISION_TOLERANCE * half)
    job = {
        "signatures": {name: part.job for name, part in parts.items()},
        "quantize": quantize,
        "preprocessor": preprocessor.to_dict() if preprocessor else None,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=path.parent) as scratch:
        folder = Path(scratch).absolute()
        with _converting(job, folder):
            expected = {name: part.expected() for name, part in parts.items()}
        result = pickle.loads((folder / RESULT).read_bytes())
        if "problem" in result:
            raise ExportError(result["problem"])
        read = {spec["name"] for part in parts.values() for spec in part.job["inputs"]}
        carried = read if quantize != "none" else set()
        error = float(np.max([_error(expected[n], result["outputs"][n], carried) for n in parts]))
        if not error <= tolerance:
            hint = 'quantize="none"' if quantize != "none" else "`seqkit.accelerate(model)`"
            raise ExportError(
                f"The converted model differs from the original by {error:.2g} of the largest "
                f"output, and the tolerance is {tolerance:g}, so no file was written. Try {hint}, "
                "or pass real `samples` or a larger `tolerance` to `seqkit.export.to_tflite`."
            )
        with open(folder / DRAFT, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(folder / DRAFT, path)
    return Report(path, quantize, path.stat().st_size, result["ops"], error)


def check_export(path: str | os.PathLike, quantize: str = "none") -> None:
    """Refuses an export that is bound to fail, whatever the model. Loads no backend."""
    if quantize not in TOLERANCES:
        problem = "Full int8 is not supported yet" if quantize == "int8" else f"Got {quantize!r}"
        raise InputError(
            f'quantize must be "none" (float32) or "dynamic" (8-bit weights). {problem}.'
        )
    if not (find_spec("tensorflow") and find_spec("ai_edge_litert")):
        raise MissingExtraError("Exporting to TFLite", "export")
    path = Path(path).absolute()
    if os.path.isdir(path) or path.suffix != ".tflite":
        problem = "is a folder" if os.path.isdir(path) else "does not end in .tflite"
        raise InputError(f"{path} {problem}. Name a file such as model.tflite.")
    nearest = next(folder for folder in path.parents if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a writable folder. Choose another place for {path}.")


@contextmanager
def _converting(job: dict[str, Any], folder: Path) -> Iterator[None]:
    """Runs the converter while the body runs, and then waits for it."""
    (folder / JOB).write_bytes(pickle.dumps(job))
    # With a GPU in sight, Keras would trace cuDNN ops, which no phone has.
    settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
    with (
        open(folder / LOG, "wb") as log,
        processes.start(
            "seqkit.export.child", [str(folder)], settings, log, stdin=subprocess.DEVNULL
        ) as child,
    ):
        try:
            yield
            child.wait()
        finally:
            child.kill()
    if child.returncode or not (folder / RESULT).exists():
        raise ExportError(
            f"The converter {processes.ending(child, folder / LOG)}\n"
            "No file was written, and the model is unchanged."
        )


def _error(
    expected: list[list[np.ndarray]], actual: list[dict[str, np.ndarray]], carried: set[str]
) -> float:
    """The largest over all batches, with each output on its own scale. NaN if the file gave one.

    For the `carried` outputs, which only go back into the file, it is the root mean square:
    rounding may move one unit of a state far, and change no answer.
    """
    errors = []
    for name, wanted in zip(actual[0], zip(*expected, strict=True), strict=True):
        got = [outputs[name] for outputs in actual]
        for a, b in zip(wanted, got, strict=True):
            if a.shape != b.shape:
                raise ExportError(
                    f"The converted model gives the shape {b.shape} where the original gives "
                    f"{a.shape}, so no file was written. A layer may depend on knowing the "
                    "length: try a fixed one in keras.Input."
                )
        scale = max(np.abs(array).max() for array in wanted) or 1.0
        gaps = [np.abs(a - b) / scale for a, b in zip(wanted, got, strict=True)]
        errors += [np.sqrt(np.mean(gap**2)) if name in carried else gap.max() for gap in gaps]
    return float(np.max(errors))
