"""The commands that train a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from seqkit import terminal
from seqkit.cli.answering import show_answers
from seqkit.cli.arguments import Data, Settings, Task
from seqkit.cli.files import export_file
from seqkit.cli.loading import find_template, require
from seqkit.errors import MissingExtraError

if TYPE_CHECKING:
    from seqkit.templates import Template


def demo(
    task: Task = "sentiment",
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("seqkit-demo"),
    settings: Settings = None,
) -> None:
    """Train on a synthetic sample, export, and predict from the exported file."""
    from seqkit import runtime
    from seqkit.export import check_export
    from seqkit.templates import storage

    cls = find_template(task)
    sample = cls.sample()
    template = cls(**sample.options | cls.Config.parse(settings or []))
    folder, file = out / "model", out / "model.tflite"
    storage.check_destination(folder)
    try:
        check_export(file)
        missing = None
    except MissingExtraError as error:
        missing = error
    terminal.say(f"Training {task} on a synthetic sample.")
    template.fit(*sample.train).save(folder)
    _report(template, folder)
    model: Any = template
    if missing:
        terminal.say(f"{missing}. The answers below are from the Keras model.", "Not exported")
    else:
        terminal.say(export_file(template, file, "dynamic"))
        model = runtime.load(file)
    print(f"\nScores of {folder if missing else file} on held-out synthetic data:")
    terminal.show_scores(model.evaluate(*sample.test))
    print()
    show_answers(model, model.describe(sample.inputs))


def train(
    task: Task,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to save the model in.")],
    validation: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Data for early stopping; by default some is held out."),
    ] = None,
    settings: Settings = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, if it has one.")
    ] = False,
    checkpoint_seconds: Annotated[
        float | None,
        Option(min=0, metavar="SECONDS", help="The time between checkpoints; by default 30."),
    ] = None,
) -> None:
    """Train a model and save it. Ctrl-C keeps the best one so far."""
    cls = find_template(task)
    template = cls(**cls.Config.parse(settings or []))
    require([*data, *(validation or [])])
    try:
        template.fit(
            *data,
            validation=tuple(validation or ()),
            out=out,
            resume=resume,
            checkpoint_seconds=checkpoint_seconds,
        )
    except (KeyboardInterrupt, SystemExit) as stop:
        terminal.say(
            " ".join(getattr(stop, "__notes__", ["No new model was saved."])), "Interrupted"
        )
        raise
    _report(template, out)


def _report(template: "Template", out: Path) -> None:
    terminal.say(f"The model is saved in {out}.")
    if (run := template.tracked) and run.run_id:
        # A server's address may hold a password, so only a local store is printed.
        local = str(run.tracking_uri).startswith("sqlite:")
        view = f" View it with: mlflow ui --backend-store-uri {run.tracking_uri}" if local else ""
        terminal.say(f"Tracked as MLflow run {run.run_id}.{view}")
