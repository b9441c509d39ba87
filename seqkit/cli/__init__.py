"""The `seqkit` command. Each command imports what it needs, so `--help` stays quick."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Option

from seqkit import __version__, terminal
from seqkit.cli import answering, files, syncing, training
from seqkit.errors import SeqkitError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    training.demo,
    training.train,
    answering.evaluate,
    answering.predict,
    files.export,
    files.inspect,
    syncing.sync,
):
    app.command()(command)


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


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Bad input ends in one message, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="seqkit")
    except (SeqkitError, OSError) as error:
        terminal.say(str(error), "Error", "bold red")
        sys.exit(1)
