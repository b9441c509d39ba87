"""What a template records in MLflow."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from seqkit import __version__, tracking

if TYPE_CHECKING:
    import keras

    from seqkit.templates.base import Template


@contextmanager
def training(
    template: Template, held_out: Any, fingerprint: str, resume: str | None = None
) -> Iterator[list[keras.callbacks.Callback]]:
    """Holds `template.tracked` open around a training, and yields the callback that feeds it.

    Args:
        held_out: The validation examples, for the plots.
        fingerprint: That of the data.
        resume: The `key` of an interrupted training's run, to continue it.
    """
    template.tracked = None
    if not (template.config.track and tracking.is_enabled()):
        yield []
        return
    import keras

    from seqkit.callbacks import MLflow

    with tracking.Run(resume=resume) as run:
        template.tracked = run
        run.set_tags({"task": template.task, "template": type(template).__qualname__})
        run.set_tags({"data.fingerprint": fingerprint})
        run.log_params(dataclasses.asdict(template.config))
        yield [MLflow(run)]
        needs = [f"seqkit[{keras.backend.backend()}]=={__version__}"]
        needs.append(f"keras=={keras.__version__}")
        run.log_model(template.save, "seqkit.templates.pyfunc", needs)
