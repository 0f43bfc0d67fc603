"""Verbs that make, describe, configure and drop datasets."""

import sys
from typing import Annotated, Any

import typer

import pgknn
from pgknn.cli import output
from pgknn.cli.options import (
    Exclude,
    Features,
    Header,
    Json,
    Name,
    OptionalFile,
    column_list,
    either,
    opened,
    split,
)
from pgknn.cli.settings import SETTINGS, with_settings
from pgknn.errors import unknown
from pgknn.report.wording import assignments, counted, listed


@with_settings("Settings")
def create(
    name: Name,
    file: OptionalFile = None,
    *,
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="Copy the rows of a SELECT instead.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The column to predict. Without one: a similarity search."),
    ] = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help="The column that names each row.")] = None,
    features: Features = None,
    exclude: Exclude = None,
    categorical: Annotated[list[str] | None, column_list("--categorical", "Numbers that are codes.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="classification or regression.")] = None,
    header: Header = None,
    index: Annotated[bool, typer.Option(help="Queue an index job if the dataset is large.")] = True,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a dataset of this name.")] = False,
    settings: dict[str, Any],
) -> None:
    """Store a file or the rows of a query as a dataset."""
    from pgknn.client import batch
    from pgknn.report.description import headline

    either(FILE=file, query=query)
    with pgknn.connect() as database:
        dataset = database.create(
            name,
            file if query is None else pgknn.Query(query),
            target=target,
            id=id,
            features=split(features),
            exclude=split(exclude),
            categorical=split(categorical),
            task=task,
            header=header,
            index=index,
            replace=replace,
            **settings,
        )
        schema, rows = batch.outline(dataset)
    names = f": {listed(schema.features)}" if schema.features else ""
    output.say(f"Created {headline(schema, rows)}{names}.")


def datasets(as_json: Json = False) -> None:
    """List the datasets that you may read."""
    with pgknn.connect() as database:
        listing = database.datasets()
    brief = sys.stdout.isatty() and not as_json
    output.frame(listing.filter(["name", "task", "target", "rows", "owner"]) if brief else listing, as_json)


def describe(name: Name, as_json: Json = False) -> None:
    """Show columns, classes, settings and index."""
    with opened(name) as dataset:
        output.report(dataset.describe(), as_json)


@with_settings("Settings")
def configure(
    name: Name,
    *,
    features: Features = None,
    exclude: Exclude = None,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="SETTING,…", help="Go back to the default of these.")
    ] = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Change settings for every client, and print them."""
    changes: dict[str, Any] = dict.fromkeys(each.replace("-", "_") for each in split(reset) or ())
    for each in changes.keys() - (valid := [*SETTINGS, "features", "exclude"]):
        raise typer.BadParameter(str(unknown("setting", each, valid)), param_hint="--reset")
    changes |= {
        role: split(given) for role, given in {"features": features, "exclude": exclude}.items() if given
    }
    with opened(name) as dataset:
        if changes or settings:
            dataset.configure(**changes | settings)
        now = dict(dataset.settings)
    output.document(now) if as_json else output.line(assignments(now))


def refit(name: Name) -> None:
    """Take scaling and fill values from the rows as they are now."""
    with opened(name) as dataset:
        dataset.refit()
    output.say(f"Refitted {name}.")


def refresh(
    name: Name,
    discard: Annotated[
        bool, typer.Option("--discard", help="Undo writes made to the dataset itself.")
    ] = False,
) -> None:
    """Copy the rows of the source query again."""
    with opened(name) as dataset:
        dataset.refresh(discard=discard)
        output.say(f"Refreshed {name}: {counted(len(dataset), 'row')}.")


def drop_index(name: Name) -> None:
    """Drop a dataset's index, and queue no other."""
    with opened(name) as dataset:
        dataset.drop_index()
    output.say(f"{name} now has no index, and none will be queued.")


def drop(name: Name) -> None:
    """Delete a dataset with its rows, index and jobs."""
    with pgknn.connect() as database:
        database.drop(name)
    output.say(f"Dropped {name}.")
