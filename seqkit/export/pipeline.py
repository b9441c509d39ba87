"""An export from end to end: convert, compare, quantize, score, and only then write."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from seqkit import runtime
from seqkit.data import Run
from seqkit.disk import atomic
from seqkit.errors import ExportError, InputError, MissingExtraError
from seqkit.export.gauge import Gauge
from seqkit.export.report import Measures, Report
from seqkit.export.signature import Signature

# A float file is usually within 1e-6, but a GPU's TF32 products move the model itself by more.
TOLERANCES = {"none": 1e-3, "dynamic": 0.1, "int8": 0.1}
HALF_PRECISION_TOLERANCE = 0.05
TARGETS = ("phone", "micro")


@dataclass(frozen=True)
class Plan:
    """What to export, and how to judge it.

    Attributes:
        run: The Keras model, as `trial` and `gauge` call it.
        trial: Named outputs of a model or a file, on inputs that pass through every signature.
        not_streaming: Why no signature carries a state, as the end of a sentence.
        metadata: Further entries of the file's JSON object.
    """

    signatures: Mapping[str, Signature]
    run: Run
    trial: Callable[[Run], Mapping[str, np.ndarray]]
    gauge: Gauge | None = None
    not_streaming: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


def check_export(path: str | os.PathLike, quantize: str = "none", target: str = "phone") -> None:
    """Refuses an export that is bound to fail, whatever the model. Loads no backend."""
    if quantize not in TOLERANCES:
        raise InputError(
            'quantize must be "none" (float32), "dynamic" (8-bit weights) or "int8" (8-bit '
            f"weights and activations); got {quantize!r}."
        )
    if target not in TARGETS:
        raise InputError(f"target must be one of {list(TARGETS)}; got {target!r}.")
    if (quantize, target) == ("dynamic", "micro"):
        raise InputError('tflite-micro has no dynamic-range kernels. Use quantize="int8".')
    if not (find_spec("tensorflow") and find_spec("ai_edge_litert")):
        raise MissingExtraError("Exporting to TFLite", "export")
    path = Path(path).absolute()
    if os.path.isdir(path) or path.suffix != ".tflite":
        problem = "is a folder" if os.path.isdir(path) else "does not end in .tflite"
        raise InputError(f"{path} {problem}. Name a file such as model.tflite.")
    nearest = next(folder for folder in path.parents if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a writable folder. Choose another place for {path}.")


def require_streaming(not_streaming: str | None, stream: bool | None, target: str) -> None:
    """Refuses a model that cannot stream, where the caller or the target needs that."""
    if not_streaming and (stream or target == "micro"):
        need = 'target="micro" takes one step at a time. ' * (target == "micro")
        raise ExportError(f"{need}This model cannot stream: {not_streaming}.")


def write(
    plan: Plan,
    path: str | os.PathLike,
    quantize: str,
    target: str,
    tolerance: float | None = None,
    max_loss: float | None = None,
) -> Report:
    """Puts a file at `path` once it has passed every check. The arguments are `to_tflite`'s."""
    from seqkit.export import conversion, quantization
    from seqkit.export.draft import Draft

    for name, limit in (("tolerance", tolerance), ("max_loss", max_loss)):
        if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
            raise InputError(f"{name} must be a number of at least 0; got {limit!r}.")
    gauge, signatures = plan.gauge, plan.signatures
    if target == "micro":
        if "step" not in signatures:
            raise ExportError(f'target="micro" needs a step, and there are {list(signatures)}.')
        signatures = {"step": signatures["step"]}
    score = gauge.score if gauge and gauge.score else lambda run: {}
    job = conversion.Job(signatures, target)
    with job.running() as converted:
        expected, before = plan.trial(plan.run), dict(score(plan.run))
        if not all(np.isfinite(array).all() for array in expected.values()):
            raise ExportError(
                "The model's own outputs are not finite, so a file cannot be compared with it. "
                "Check its weights, or pass `samples` that suit it."
            )
        content, described = converted()
    metadata: dict[str, Any] = {"quantize": "none", "target": target, "signatures": described}
    metadata |= {"not_streaming": plan.not_streaming, "app": {}, "preprocessor": None}
    examples = {name: signature.examples for name, signature in signatures.items()}
    exact = draft = Draft.rehearsed(content, metadata | dict(plan.metadata), examples)

    limit = max(TOLERANCES["none"], HALF_PRECISION_TOLERANCE * job.has_half_precision)
    limit = limit if tolerance is None or quantize != "none" else tolerance
    error = _difference(expected, _tried(plan.trial, draft.model), largest=True)
    if not error <= limit:
        raise ExportError(
            f"The converted model differs from the original by {error:.2g} of the largest output, "
            f"and the tolerance is {limit:g}, so no file was written. A layer may compute "
            "differently on TensorFlow, or a template's own `run` may change the answers."
        )
    if quantize != "none":
        exercise = gauge.exercise if gauge and quantize == "int8" else None
        content = quantization.quantized(content, draft.metadata, exercise)
        draft = Draft.rehearsed(content, draft.metadata | {"quantize": quantize}, examples)
        error = _difference(expected, _tried(plan.trial, draft.model), largest=False)
    after = dict(_tried(score, draft.model))
    if gauge and gauge.metrics and (objection := gauge.objection(before, after, max_loss)):
        _refuse(quantize, objection, "max_loss")
    if quantize != "none":
        limit, option = TOLERANCES[quantize], "tolerance"
        if tolerance is not None:
            limit = tolerance
        elif gauge and gauge.metrics:
            limit, option = gauge.tolerance if max_loss is None else np.inf, "max_loss"
        if not error <= limit:
            problem = f"the outputs move by {error:.2g} of their spread, and may move by {limit:g}"
            _refuse(quantize, problem, option)

    put(Path(path), draft.content)
    first = Measures(len(exact.content), exact.latency, before)
    last = replace(first, size=len(draft.content), latency=draft.latency, scores=after)
    metrics = tuple(gauge.metrics) if gauge else ()
    facts = metrics, plan.not_streaming, draft.arena
    return Report(Path(path), quantize, target, draft.ops, error, first, last, *facts)


def _tried(function: Callable[[Run], Any], model: runtime.ExportedModel) -> Any:
    try:
        return function(model)
    except InputError as error:
        raise ExportError(
            "The converted model does not run in LiteRT, so no file was written: "
            f"{error.__cause__ or error}"
        ) from error


def _refuse(quantize: str, problem: str, option: str) -> None:
    gentler = {"int8": 'quantize="dynamic"'}.get(quantize, 'quantize="none"')
    raise ExportError(
        f"With quantize={quantize!r}, {problem}. So no file was written. Try {gentler}, data that "
        f"is more like real use, or a {option} of your own."
    )


def _difference(
    expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray], largest: bool
) -> float:
    """The worst output's, on its own scale. NaN if the file gave one.

    It is the `largest` difference over the largest value, or else the root mean square over the
    standard deviation: rounding may move a few values far, and change no answer.
    """
    errors = []
    for name, wanted in expected.items():
        wanted, got = np.asarray(wanted, float), np.asarray(actual[name], float)
        if wanted.shape != got.shape:
            raise ExportError(
                f"For {name!r} the converted model gives {got.size} values where the original "
                f"gives {wanted.size}, so no file was written. A layer may depend on knowing the "
                "length: try a fixed one in keras.Input."
            )
        size = np.abs(wanted).max(initial=0) or 1.0
        gaps = np.abs(wanted - got)
        spread = max(wanted.std(), 0.01 * size)
        errors.append(gaps.max() / size if largest else np.sqrt(np.mean(gaps**2)) / spread)
    return float(np.max(errors))


def put(path: Path, content: bytes) -> None:
    """Writes so that, stopped at any moment, `path` holds the old file or the new one."""
    try:
        path = path.resolve()
        with atomic.scratch(path.parent) as drafts:
            (drafts / "draft").write_bytes(content)
            atomic.publish(drafts / "draft", path)
    except OSError as error:
        raise ExportError(f"{path} cannot be written, and is as it was: {error}") from error
