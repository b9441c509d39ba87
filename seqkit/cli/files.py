"""The commands that write a TFLite file and look inside one."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from seqkit import terminal
from seqkit.cli.arguments import Imports, Json
from seqkit.cli.loading import load_model, require
from seqkit.errors import InputError

if TYPE_CHECKING:
    from seqkit.templates import Template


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
        float | None, Option(metavar="X", help="The most that the task's metric may lose.", min=0)
    ] = None,
    imports: Imports = None,
) -> None:
    """Write a TFLite file, once it has been run and compared with the model."""
    from seqkit.export import check_export

    check_export(out, quantize, target)
    require(data or [])
    if os.path.isfile(folder):
        raise InputError(f"{folder} is a file. Give the folder written by `seqkit train`.")
    options = {"data": tuple(data or ()), "max_loss": max_loss}
    terminal.show_prose(
        [export_file(load_model(folder, imports), out, quantize, target, **options)]
    )


def inspect(
    file: Annotated[Path, Argument(metavar="FILE.tflite", help="A file written by export.")],
    as_json: Json = False,
    code: Annotated[
        str | None,
        Option(metavar="kotlin|swift|cpp", help="Print a class that calls the file, instead."),
    ] = None,
) -> None:
    """Describe a TFLite file and run its test vectors, or write the code that calls it."""
    from seqkit import apps, runtime

    if as_json and code is not None:
        raise InputError("--json and --code each fill standard output. Choose one.")
    require([file])
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give a file written by `seqkit export`.")
    model = runtime.load(file)
    if code is not None:
        print(apps.write_code(code, file.stem, model.metadata, apps.count_ops(model.content)))
        return
    found = apps.inspect(model)
    if as_json:
        print(json.dumps(found))
    else:
        terminal.show_prose([apps.describe(found)])
    if found["tests"]["failure"]:
        raise typer.Exit(1)


def export_file(
    template: "Template", out: Path, quantize: str, target: str = "phone", **options: Any
) -> str:
    """Says what the file will lack, converts, and returns the report."""
    from seqkit.export.pipeline import require_streaming

    require_streaming(reason := template.not_streaming, None, target)
    terminal.say("Converting to TFLite." + f" The file will not stream: {reason}." * bool(reason))
    return str(template.export(out, quantize, target=target, **options))
