"""The commands that run a saved model or an exported file on data."""

import json
import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from seqkit import terminal
from seqkit.cli.arguments import Asked, Data, Imports, Json, Model
from seqkit.cli.loading import load_model, require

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
        options = loaded.preprocessor.EvaluationOptions.parse(settings or [])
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
    require(paths)
    for path in paths:
        # A word can happen to be the name of something in the working directory.
        hint = "" if path.suffix else " To give that name as a text, use - and standard input."
        terminal.say(f"Reading the {'folder' if path.is_dir() else 'file'} {path}.{hint}")
    with redirect_stdout(sys.stderr):
        loaded = load_model(model, imports)
        records = loaded.describe(items, **loaded.preprocessor.Options.parse(settings or []))
    if as_json:
        print(json.dumps(records))
    else:
        show_answers(loaded, records)


def show_answers(model: Any, records: list[dict[str, Any]]) -> None:
    if not records:
        terminal.say("Nothing was found.")
    elif field := model.preprocessor.prose:
        terminal.show_prose([record[field] for record in records])
    else:
        terminal.show_records(records)
