"""The commands that run a saved model or an exported file on data."""

import io
import json
import os
import re
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from seqkit import terminal
from seqkit.cli.arguments import Asked, Data, Imports, Json, Model
from seqkit.cli.loading import load_model, require
from seqkit.errors import InputError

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


def evaluate(
    model: Model, data: Data, settings: Asked = None, as_json: Json = False, imports: Imports = None
) -> None:
    """Score a model on labelled data."""
    require(data)
    with redirect_stdout(sys.stderr):
        loaded = load_model(model, imports)
        options = loaded.preprocessor.options_of("evaluate").parse(settings or [])
        scores = loaded.evaluate(*data, **options)
    if as_json:
        print(json.dumps(scores))
    else:
        terminal.show_scores(scores)
    for name, signature in getattr(scores, "signatures", {}).items():
        terminal.say(signature, name)


def predict(
    model: Model,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...", help="Texts, files of them, or - for lines of standard input."
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the answers to a .csv, .tsv, .json or .jsonl file."),
    ] = None,
    settings: Asked = None,
    as_json: Json = False,
    imports: Imports = None,
) -> None:
    """Print a model's answers, or write them to a file."""
    from seqkit.data.records import write_records

    items = [
        Path(x) if x != "-" and (os.path.exists(x) or _FILE_NAME.fullmatch(x)) else x
        for x in inputs
    ]
    paths = [item for item in items if isinstance(item, Path)]
    require(paths)
    if out:
        _check_out(out, model, paths, "-" in items)
    for path in paths:
        # A word can happen to be the name of something in the working directory.
        hint = "" if path.suffix else " To give that name as a text, use - and standard input."
        terminal.say(f"Reading the {'folder' if path.is_dir() else 'file'} {path}.{hint}")
    with redirect_stdout(sys.stderr):
        loaded = load_model(model, imports)
        options = loaded.preprocessor.options_of("predict").parse(settings or [])
        lines = _piped(options.get("encoding")) if "-" in items else []
        given = [one for item in items for one in (lines if item == "-" else [item])]
        records = loaded.describe(given, **options)
    if out:
        write_records(records, out)
        terminal.say(f"Wrote {len(records):,} answer{'s' * (len(records) != 1)} to {out}.")
    if as_json:
        print(json.dumps(records))
    elif not out:
        show_answers(loaded, records)


def show_answers(model: Any, records: list[dict[str, Any]]) -> None:
    if not records:
        terminal.say("Nothing was found.")
    elif field := model.preprocessor.prose:
        terminal.show_prose([record[field] for record in records])
    else:
        terminal.show_records(records)


def _check_out(out: Path, model: Path, inputs: list[Path], piped: bool) -> None:
    from seqkit.data.records import check_destination

    check_destination(out)
    if not out.exists():
        return
    # Of what answers can be written as, a model's folder holds only JSON.
    inputs = [*inputs, model] if out.suffix.lower() == ".json" and model.exists() else inputs
    is_read = any(out.samefile(path) or path.resolve() in out.resolve().parents for path in inputs)
    with suppress(OSError):  # Standard input may have no descriptor.
        is_read |= piped and os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    if is_read:
        raise InputError(f"{out} is among the inputs, and would be lost. Give another --out.")


def _piped(encoding: str | None) -> list[str]:
    """The lines of standard input, read as a file's are."""
    from seqkit.data.reading.files import decoded, lines_in

    name, piped = "Standard input", cast(io.RawIOBase, sys.stdin.buffer)
    return list(lines_in(decoded(io.BufferedReader(piped), name, encoding), name))
