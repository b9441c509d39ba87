"""A template's export: its signatures, and the real data that judges a quantized file."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from seqkit.errors import InputError
from seqkit.export import Gauge, Report, pipeline
from seqkit.templates import tracked
from seqkit.templates.source import Source

if TYPE_CHECKING:
    from seqkit.templates.base import Template


def export(
    template: Template,
    path: str | os.PathLike,
    quantize: str,
    target: str,
    source: Source | None,
    max_loss: float | None,
) -> Report:
    """The arguments are those of `Template.export`."""
    pipeline.check_export(path, quantize, target)
    pipeline.require_streaming(template.not_streaming, None, target)
    preprocessor = template.preprocessor
    gauge = None if quantize == "none" else _gauge(template, source, quantize, max_loss)
    if signatures := template.signatures():
        plan = pipeline.Plan(
            signatures, template.run, preprocessor.trial, not_streaming=template.not_streaming
        )
    else:
        from seqkit.export.bare import BareModels

        models = BareModels(template.deployed, None, preprocessor.probes(), None, target)
        plan = replace(models.plan(), run=template.run)
        if own := gauge:
            gauge = replace(own, exercise=lambda run: own.exercise(models.streaming_too(run)))
    metadata = {"app": preprocessor.for_apps(), "preprocessor": preprocessor.to_dict()}
    plan = replace(plan, gauge=gauge, metadata=metadata)
    # What is to be said of the data was said in training.
    with (
        tracked.export(template) as log,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        return log(pipeline.write(plan, path, quantize, target, max_loss=max_loss))


def _gauge(
    template: Template, source: Source | None, quantize: str, max_loss: float | None
) -> Gauge | None:
    if source and not source.is_gone:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return template.gauge(*source)
    if quantize == "int8" or max_loss is not None:
        need = "int8 is calibrated" if quantize == "int8" else "max_loss is checked"
        paths = [str(part) for part in (*source.data, *source.validation)] if source else []
        where = f"which is no longer at {paths!s:.200}" if paths else "and a saved model holds none"
        raise InputError(f"{need} on real data, {where}. Give labelled data with data= or --data.")
    return None
