"""What a template records in MLflow: its training, and any export of what that trained."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from seqkit import tracking
from seqkit.errors import InputError

if TYPE_CHECKING:
    import keras

    from seqkit.export import Report
    from seqkit.templates.base import Template


@contextmanager
def training(
    template: Template, held_out: Any, fingerprint: Callable[[], str], resume: str | None = None
) -> Iterator[list[keras.callbacks.Callback]]:
    """Holds `template.tracked` open around a training, and yields the callback that feeds it.

    Args:
        held_out: The validation examples, for the plots.
        fingerprint: Gives that of the data, which takes reading all of it.
        resume: The `key` of an interrupted training's run, to continue it.
    """
    template.tracked = template._tracked_key = None
    if not _is_wanted(template):
        yield []
        return
    from seqkit.callbacks import MLflow
    from seqkit.templates import pyfunc

    with tracking.Run(resume=resume) as run:
        template.tracked, template._tracked_key = run, run.key
        names = {"task": template.task, "template": type(template).__qualname__}
        run.set_tags(names | {"data.fingerprint": fingerprint()})
        run.log_data(fingerprint())
        run.log_params(dataclasses.asdict(template.config))
        yield [MLflow(run)]
        with run.sparing("The model"):
            save, params = partial(pyfunc.save, template), pyfunc.params(template)
            run.log_model(save, pyfunc.__name__, pyfunc.requirements(), params)
        # What is to be said of the data has been said.
        with run.sparing("The task's plots"), warnings.catch_warnings(action="ignore"):
            for name, figure in template.plots(held_out).items():
                run.log_figure(figure, f"{name}.png")


@contextmanager
def export(template: Template) -> Iterator[Callable[[Report], Report]]:
    """Yields a function that adds a report's figures to the run that trained the template."""
    with _training_run(template) or nullcontext() as run:
        yield lambda report: _logged(report, run) if run else report


def _logged(report: Report, run: tracking.Run) -> Report:
    place = f"export/{'micro_' if report.target == 'micro' else ''}{report.quantize}"
    figures = {"error": report.error} | ({"arena_bytes": report.arena} if report.arena else {})
    for prefix, measures in (("", report.after), ("float32_", report.before)):
        figures[f"{prefix}bytes"] = measures.size
        figures |= {f"{prefix}{name}_seconds": x for name, x in measures.latency.items()}
        figures |= {f"{prefix}{name}": x for name, x in measures.scores.items()}
    run.log_metrics({f"{place}/{name}": value for name, value in figures.items()})
    run.set_tags({f"{place}/file": report.path.name, f"{place}/ops": " ".join(report.ops)})
    return report


def _is_wanted(template: Template) -> bool:
    return template.config.track and tracking.is_enabled()


def _training_run(template: Template) -> tracking.Run | None:
    key = template._tracked_key
    try:
        if key and _is_wanted(template) and tracking.Run.can_amend(key):
            return tracking.Run(resume=key, amend=True)
    except (InputError, OSError) as error:
        warnings.warn(f"The export is not tracked. {error}", tracking.TrackingWarning, 2)
    return None
