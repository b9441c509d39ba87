"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
