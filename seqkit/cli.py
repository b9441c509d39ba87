"""The `seqkit` command. Each command imports what it needs, so `--help` stays quick."""

import importlib.util
import io
import json
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from seqkit import __version__, backend, terminal
from seqkit.errors import InputError, MissingExtraError, SeqkitError

if TYPE_CHECKING:
    from seqkit.templates import Template

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Task = Annotated[str, Argument(metavar="TASK", help="A task such as sentiment, or file.py:Class.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A saved folder or a .tflite file.")]
Data = Annotated[list[Path], Argument(metavar="DATA...", help="Labelled files or folders.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="An option of the task, as in epochs=3. Repeatable."),
]
Asked = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="How to answer, as in beam=1.")
]
Imports = Annotated[
    list[Path] | None,
    Option("--import", metavar="FILE.py", help="A file that defines the model's own classes."),
]

# Narrow enough to leave "10/10", "good/bad", "amazon.com" and web addresses as texts.
_FILE_NAME = re.compile(
    r"""(?!\w+://)(
        \S+\.(csv|tsv|tab|txt|text|md|json|jsonl|ndjson|xml|html?|ya?ml|xls[xmb]?|ods|docx?|pdf
            |wav|flac|ogg|opus|mp3|m4a|aiff?|parquet|arrow|feather|pkl|np[yz]|db|sqlite|dat
            |log|gz|bz2|xz|zst|zip|tar|tgz)
        | (\.{1,2}[/\\]|~/|[a-z]:\\|/[\w.-]+/)\S+  # Starts as only a path does.
        | [\w.-]+([/\\][\w.-]+)*[/\\]([\w.-]+\.[a-z]\w{0,4})?  # Ends as only a path does.
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def _version(asked: bool) -> None:
    if asked:
        print(f"seqkit {__version__}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    verbose: Annotated[bool, Option("--verbose", help="Show the backend's own logs.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """From a file of sequences to a small recurrent model that runs on a phone.

    KERAS_BACKEND picks jax, torch or tensorflow.
    """
    if not verbose:
        context.with_resource(terminal.quiet_libraries())


@app.command()
def demo(
    task: Task = "sentiment",
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("seqkit-demo"),
    settings: Settings = None,
) -> None:
    """Train on a synthetic sample, export, and predict from the exported file."""
    from seqkit import runtime
    from seqkit.export import check_export
    from seqkit.templates import storage

    cls = _template(task)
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
    _fit_and_save(template, sample.train, None, folder)
    model: Any = template
    if missing:
        terminal.say(f"{missing}. The answers below are from the Keras model.", "Not exported")
    else:
        _export(template, file, "dynamic")
        model = runtime.load(file)
    print(f"\nScores of {folder if missing else file} on held-out synthetic data:")
    terminal.show_scores(model.evaluate(*sample.test))
    print()
    _show(model, model.describe(sample.inputs))


@app.command()
def train(
    task: Task,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to save the model in.")],
    validation: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Data for early stopping; by default some is held out."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Train a model and save it."""
    from seqkit.templates import storage

    cls = _template(task)
    template = cls(**cls.Config.parse(settings or []))
    _require([*data, *(validation or [])])
    storage.check_destination(out)
    _fit_and_save(template, data, tuple(validation or ()), out)


@app.command()
def evaluate(
    model: Model, data: Data, settings: Asked = None, as_json: Json = False, imports: Imports = None
) -> None:
    """Score a model on labelled data."""
    _require(data)
    with redirect_stdout(sys.stderr):
        loaded = _load(model, imports)
        options = loaded.preprocessor.EvaluationOptions.parse(settings or [])
        scores = loaded.evaluate(*data, **options)
    if as_json:
        print(json.dumps(scores))
    else:
        terminal.show_scores(scores)
    for name, signature in getattr(scores, "signatures", {}).items():
        terminal.say(signature, name)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...", help="Texts, files of them, or - for lines of standard input."
        ),
    ],
    settings: Asked = None,
    as_json: Json = False,
    imports: Imports = None,
) -> None:
    """Print a model's answers."""
    items: list[str | Path] = []
    for item in inputs:
        if item == "-":
            items += (line.removesuffix("\n") for line in sys.stdin)
        else:
            items.append(Path(item) if os.path.exists(item) or _FILE_NAME.fullmatch(item) else item)
    paths = [item for item in items if isinstance(item, Path)]
    _require(paths)
    for path in paths:
        # A word can happen to be the name of something in the working directory.
        hint = "" if path.suffix else " To give that name as a text, use - and standard input."
        terminal.say(f"Reading the {'folder' if path.is_dir() else 'file'} {path}.{hint}")
    with redirect_stdout(sys.stderr):
        loaded = _load(model, imports)
        records = loaded.describe(items, **loaded.preprocessor.Options.parse(settings or []))
    if as_json:
        print(json.dumps(records))
    else:
        _show(loaded, records)


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder written by train.")],
    out: Annotated[Path, Option(metavar="FILE.tflite", help="The file to write.")],
    quantize: Annotated[
        str,
        Option(metavar="none|dynamic|int8", help="Float32, 8-bit weights, or activations too."),
    ] = "none",
    data: Annotated[
        list[Path] | None,
        Option(
            "--data",
            metavar="DATA",
            help="Labelled data to calibrate and score on; by default training's validation data.",
        ),
    ] = None,
    target: Annotated[
        str, Option(metavar="phone|micro", help="micro writes one step, for tflite-micro.")
    ] = "phone",
    max_loss: Annotated[
        float | None, Option(help="The most that the task's metric may lose.", min=0)
    ] = None,
    imports: Imports = None,
) -> None:
    """Write a TFLite file, once it has been run and compared with the model."""
    from seqkit.export import check_export

    check_export(out, quantize, target)
    _require(data or [])
    if os.path.isfile(folder):
        raise InputError(f"{folder} is a file. Give the folder written by `seqkit train`.")
    options = {"data": tuple(data or ()), "target": target, "max_loss": max_loss}
    _export(_load(folder, imports), out, quantize, **options)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Bad input ends in one message, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="seqkit")
    except (SeqkitError, OSError) as error:
        terminal.say(str(error), "Error", "bold red")
        sys.exit(1)


def _show(model: Any, records: list[dict[str, Any]]) -> None:
    if not records:
        terminal.say("Nothing was found.")
    elif field := model.preprocessor.prose:
        terminal.show_prose([record[field] for record in records])
    else:
        terminal.show_records(records)


def _fit_and_save(template: "Template", data: Sequence[Any], validation: Any, out: Path) -> None:
    template.fit(*data, validation=validation).save(out)
    terminal.say(f"Saved the model in {out}.")
    if (run := template.tracked) and run.run_id:
        # A server's address may hold a password, so only a local store is printed.
        local = str(run.tracking_uri).startswith("sqlite:")
        view = f" View it with: mlflow ui --backend-store-uri {run.tracking_uri}" if local else ""
        terminal.say(f"Tracked as MLflow run {run.run_id}.{view}")


def _export(template: "Template", out: Path, quantize: str, **options: Any) -> None:
    reason = template.not_streaming
    terminal.say("Converting to TFLite." + f" The file will not stream: {reason}." * bool(reason))
    terminal.say(str(template.export(out, quantize, **options)))


def _require(paths: Sequence[Path]) -> None:
    """Finds a missing file before the seconds that loading a backend takes."""
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path}. Check the path.")


def _require_backend() -> None:
    name = backend.configured()
    if name not in backend.BACKENDS:
        raise InputError(f"KERAS_BACKEND must be one of {list(backend.BACKENDS)}; got {name!r}.")
    if importlib.util.find_spec(name) is None:
        raise MissingExtraError(f"The Keras backend {name!r}", name)


def _load(path: Path, imports: list[Path] | None) -> Any:
    _require([path])
    for file in imports or []:
        _import(file)
    if path.is_file():
        from seqkit import runtime

        return runtime.load(path)
    from seqkit import templates

    _require_backend()
    return templates.load(path)


def _template(task: str) -> type["Template"]:
    from seqkit import templates

    _require_backend()
    if task.endswith(".py"):
        raise InputError(f"Name the class too, as in {task}:MyTemplate.")
    file, colon, name = task.rpartition(":")
    if not colon:
        return templates.find(task)
    found = {
        key: value
        for key, value in vars(_import(Path(file))).items()
        if isinstance(value, type) and issubclass(value, templates.Template)
    }
    if name not in found:
        raise InputError(f"{file} has no template class {name!r}; it has {sorted(found)}.")
    if missing := sorted(found[name].__abstractmethods__):
        raise InputError(f"{name} does not implement {missing}. Add them, or subclass a task.")
    return found[name]


def _import(file: Path) -> ModuleType:
    """Runs a user's file as a module, which can import its neighbours."""
    _require([file])
    # The prefix keeps a file called, say, random.py from replacing the module of that name.
    spec = importlib.util.spec_from_file_location(f"seqkit_user_{file.stem}", file.absolute())
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file. Give one that ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.absolute().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # The file's own code may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        where = f"{file}{lines[-1] if lines else ''}"
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    return module
