"""What every template must do, checked on its own sample."""

import dataclasses
import json
import math
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from seqkit import runtime
from seqkit.errors import InputError
from seqkit.templates import Template, load
from seqkit.templates.base import Sample
from seqkit.testing.naming import naming

T = TypeVar("T", bound=Template)


def check_template(
    kind: type[T], *, export: bool = True, tolerance: float = 1e-3, **options: Any
) -> T:
    """Raises an `AssertionError` that names the first thing which a template gets wrong.

        def test_my_template():
            seqkit.testing.check_template(Reviews)

    On the current backend, with `kind.sample()`: training lowers the loss; an answer does not
    depend on the other inputs; records are JSON and scores are finite; a saved model and a TFLite
    file answer and score as the template does; and a loaded model trains on.

    Args:
        kind: The class.
        export: Whether to convert to TFLite, which takes seconds and the [export] extra.
        tolerance: The largest difference allowed, scaled by any value over 1.
        **options: In place of the sample's own.

    Returns:
        The trained template, for further tests.
    """
    if not (isinstance(kind, type) and issubclass(kind, Template)):
        raise InputError(f"check_template takes a subclass of Template; got {kind!r:.60}.")
    sample = kind.sample()
    task = kind(**sample.options | {"progress": False, "track": False} | options)
    with naming(kind, "an option has no help text; declare it with `option`"):
        for field in dataclasses.fields(task.config):
            _require(field.metadata.get("help"), f"It is {field.name}.")
    with naming(kind, "it does not learn from its sample"):
        _require(task.fit(*sample.train) is task, "fit must return the template.")
        losses = task.history["loss"]
        _require(len(losses) == 1 or losses[-1] < losses[0], f"The losses were {losses}.")
    with naming(kind, "its records are not JSON, or its scores are not finite"):
        expected = _results(task, sample)
        json.dumps(expected[1:], allow_nan=False)
        _require(all(expected), "predict, describe and evaluate must each return something.")
    with naming(kind, "an answer depends on the other inputs, or on their order"):
        alone = [task.describe([one]) for one in sample.inputs]
        _compare([record for own in alone for record in own], expected[1], tolerance)
        backwards = [record for own in reversed(alone) for record in own]
        _compare(task.describe(sample.inputs[::-1]), backwards, tolerance)
    with (
        naming(kind, "no inputs give neither an empty list nor an InputError"),
        suppress(InputError),
    ):
        _compare([task.predict([]), task.describe([])], [[], []], tolerance)
    with tempfile.TemporaryDirectory() as folder:
        with naming(kind, "it does not come back from a saved model"):
            task.save(Path(folder, "model"))
            loaded = load(Path(folder, "model"))
            _compare(_results(loaded, sample), expected, tolerance)
        if export:
            check_file(task, Path(folder, "model.tflite"), tolerance=tolerance)
    with naming(kind, "a loaded model does not train on"):
        model, before = loaded.model, [np.array(w) for w in loaded.model.get_weights()]
        loaded.config = dataclasses.replace(loaded.config, epochs=1)
        _require(loaded.fit(*sample.train).model is model, "fit built a new network.")
        _require(not all(map(np.array_equal, before, model.get_weights())), "No weight changed.")
    return task


def check_file(
    task: Template, path: str | os.PathLike, *, tolerance: float = 1e-3
) -> runtime.ExportedModel:
    """Exports a template that was trained on its sample, and compares their answers."""
    sample = task.sample()
    with naming(type(task), "it does not export, or the file answers differently"):
        task.export(path)
        exported = runtime.load(path)
        exported.self_test()
        _compare(_results(exported, sample), _results(task, sample), tolerance)
    return exported


def _results(model: Any, sample: Sample) -> list[Any]:
    return [
        model.predict(sample.inputs),
        model.describe(sample.inputs),
        model.evaluate(*sample.test),
    ]


def _compare(found: Any, expected: Any, tolerance: float) -> None:
    """Floats may differ by rounding, at any depth. All else must be equal."""
    problem = f"Got {found!r:.200} in place of {expected!r:.200}."
    if isinstance(expected, dict):
        _require(isinstance(found, dict) and found.keys() == expected.keys(), problem)
        _compare([found[key] for key in expected], list(expected.values()), tolerance)
    elif isinstance(expected, list | tuple | np.ndarray):
        _require(len(found) == len(expected), problem)
        for one, other in zip(found, expected, strict=True):
            _compare(one, other, tolerance)
    elif isinstance(expected, float | np.floating):
        _require(math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance), problem)
    else:
        _require(found == expected, problem)


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
