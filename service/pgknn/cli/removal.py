"""Verbs that remove what pgknn keeps: old jobs, or all of it."""

import math
import os
from typing import Annotated

import typer

import pgknn
from pgknn.cli import output


def retention(
    days: Annotated[
        float | None,
        typer.Argument(metavar="[DAYS]", help="Set it. inf keeps every job.", show_default=False),
    ] = None,
) -> None:
    """Print or set the days for which finished jobs are kept."""
    with pgknn.connect() as database:
        kept = database.retention(days)
    if days is None:
        output.line(f"{kept:g}")
    else:
        output.message(f"Finished jobs are kept for {'ever' if kept == math.inf else f'{kept:g} days'}.")


def uninstall() -> None:
    """Remove everything of pgknn's from the database, unless rows or objects of yours would go too."""
    with pgknn.connect() as database:
        output.message("Uninstalled pgknn." if database.uninstall() else "pgknn was not installed.")
    if not os.environ.get("PGKNN_DATABASE_URL"):
        from pgknn.embedded.stack import Stack

        (stack := Stack()).down()
        output.message(
            f"The embedded servers are stopped. Their programs, logs and database stay in {stack.home}: "
            "delete it unless you keep tables of your own there."
        )
