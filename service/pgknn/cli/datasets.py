"""Verbs that make, describe, configure and drop datasets."""

import sys
from difflib import get_close_matches
from typing import Annotated, Any, cast, get_args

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
    PartitionBy,
    QueryOption,
    TimeOption,
    column_list,
    open_dataset,
    parse_kinds,
    parse_list,
    parse_time,
    required_rows,
)
from pgknn.cli.settings import SETTINGS, with_settings
from pgknn.report.formatting import dataset_summary, format_list, format_settings, pluralize

Target = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The column to predict. Without one: a similarity search."),
]
Categorical = Annotated[list[str] | None, column_list("--categorical", "Numbers that are codes.")]
Ordinal = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=LEAST,…", help="Compare by rank in this order. Repeatable; false finds none."),
]
Cyclic = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=PERIOD", help="Compare around a circle. Repeatable; false finds none."),
]
Location = Annotated[
    list[str] | None,
    typer.Option(metavar="LAT,LON", help="Compare over the globe. Repeatable; false finds none."),
]
Text = Annotated[list[str] | None, column_list("--text", "Free text, to compare by meaning.")]
TextModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="What embeds it: a model on Hugging Face, or a folder.")
]
Task = Annotated[
    str | None, typer.Option(metavar="NAME", help=" or ".join(get_args(pgknn.PredictionTask)) + ".")
]
Index = Annotated[bool, typer.Option(help="Queue an index job if the dataset is large.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace a dataset of this name.")]


@with_settings("Settings")
def create(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    target: Target = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help="The column that names each row.")] = None,
    features: Features = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    ordinal: Ordinal = None,
    cyclic: Cyclic = None,
    location: Location = None,
    text: Text = None,
    text_model: TextModel = None,
    task: Task = None,
    partition_by: PartitionBy = None,
    time: TimeOption = None,
    header: Header = None,
    index: Index = True,
    replace: Replace = False,
    settings: dict[str, Any],
) -> None:
    """Store a file or the rows of a query as a dataset."""
    rows = required_rows(file, query)
    with pgknn.connect() as database:
        dataset = database.create(
            name,
            rows,
            target=target,
            id=id,
            features=parse_list(features),
            exclude=parse_list(exclude),
            categorical=parse_list(categorical),
            text=parse_list(text),
            text_model=text_model,
            task=cast(Any, task),
            partition_by=partition_by,
            time=parse_time(time),
            header=header,
            index=index,
            replace=replace,
            **parse_kinds(ordinal, cyclic, location),
            **settings,
        )
        summary = _summary(dataset)
    output.message(f"Created {summary}.")


@with_settings("Settings")
def attach(
    name: Name,
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="Its name, as after FROM.", show_default=False)
    ],
    *,
    target: Target = None,
    id: Annotated[list[str] | None, column_list("--id", "The primary key, which is the id anyway.")] = None,
    features: Features = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    ordinal: Ordinal = None,
    cyclic: Cyclic = None,
    location: Location = None,
    text: Text = None,
    text_model: TextModel = None,
    task: Task = None,
    partition_by: PartitionBy = None,
    time: TimeOption = None,
    index: Index = True,
    replace: Replace = False,
    settings: dict[str, Any],
) -> None:
    """Make a dataset of your own table, without copying it."""
    with pgknn.connect() as database:
        dataset = database.attach(
            name,
            table,
            target=target,
            id=parse_list(id),
            features=parse_list(features),
            exclude=parse_list(exclude),
            categorical=parse_list(categorical),
            text=parse_list(text),
            text_model=text_model,
            task=cast(Any, task),
            partition_by=partition_by,
            time=parse_time(time),
            index=index,
            replace=replace,
            **parse_kinds(ordinal, cyclic, location),
            **settings,
        )
        summary = _summary(dataset)
    output.message(f"Attached {summary}.")


def _summary(dataset: "pgknn.Dataset") -> str:
    compared = dataset.features
    summary = dataset_summary(dataset.name, dataset.task, dataset.target, compared, len(dataset))
    return f"{summary}: {format_list(compared)}" if compared else summary


def datasets(as_json: Json = False) -> None:
    """List the datasets that you may read."""
    with pgknn.connect() as database:
        listing = database.datasets()
    brief = sys.stdout.isatty() and not as_json
    output.frame(listing.filter(["name", "task", "target", "rows", "owner"]) if brief else listing, as_json)


def describe(name: Name, as_json: Json = False) -> None:
    """Show columns, classes, settings and index."""
    with open_dataset(name) as dataset:
        output.report(dataset.describe(), as_json)


@with_settings("Settings")
def configure(
    name: Name,
    *,
    features: Features = None,
    exclude: Exclude = None,
    time: TimeOption = None,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="SETTING,…", help="Go back to the default of these.")
    ] = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Change settings for every client, and print them."""
    changes: dict[str, Any] = dict.fromkeys(map(_resettable, parse_list(reset) or ()))
    changes |= {
        role: parse_list(given) for role, given in {"features": features, "exclude": exclude}.items() if given
    }
    if time is not None:
        changes["time"] = parse_time(time)
    with open_dataset(name) as dataset:
        if changes or settings:
            dataset.configure(**changes | settings)
        stored = dict(dataset.settings)
    output.json_value(stored) if as_json else output.line(format_settings(stored))


def _resettable(given: str) -> str:
    name, valid = given.replace("-", "_"), [*SETTINGS, "features", "exclude", "time"]
    if name not in valid:
        close = get_close_matches(name.casefold(), valid, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(valid)}."
        raise typer.BadParameter(f"Unknown setting {name!r}. {hint}", param_hint="--reset")
    return name


def refit(name: Name) -> None:
    """Take scaling and fill values from the rows as they are now."""
    with open_dataset(name) as dataset:
        dataset.refit()
    output.message(f"Refitted {name}.")


def refresh(
    name: Name,
    discard: Annotated[
        bool, typer.Option("--discard", help="Undo writes made to the dataset itself.")
    ] = False,
) -> None:
    """Copy the rows of the source query again."""
    with open_dataset(name) as dataset:
        dataset.refresh(discard=discard)
        output.message(f"Refreshed {name}: {pluralize(len(dataset), 'row')}.")


def drop_index(name: Name) -> None:
    """Drop a dataset's index, and queue no other."""
    with open_dataset(name) as dataset:
        dataset.drop_index()
    output.message(f"{name} now has no index, and none will be queued.")


def drop(name: Name) -> None:
    """Delete a dataset with its rows, index and jobs. An attached table stays."""
    with pgknn.connect() as database:
        database.drop(name)
    output.message(f"Dropped {name}.")
