"""The command that sends waiting records to MLflow."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from seqkit import terminal


def sync(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="The records, if not in the usual place.")
    ] = None,
    to: Annotated[
        str | None, Option(metavar="URI", help="A tracking address, in place of each run's own.")
    ] = None,
) -> None:
    """Send MLflow the records that it missed while it was down."""
    from seqkit import tracking

    deliveries = tracking.sync(folder, to=to)
    if not deliveries:
        terminal.say("No records are waiting.")
    for each in deliveries:
        if each.problem:
            terminal.say(f"{each.problem}\nIt is kept in {each.folder}.", "Not sent", "bold red")
        elif each.run_id:
            terminal.say(f"Sent run {each.run_id} to {each.store}.")
        for line in each.refused:
            terminal.say(line, "Warning", "yellow")
    if any(each.problem for each in deliveries):
        raise typer.Exit(1)
