"""Verbs that ask a dataset about rows."""

from typing import Annotated, Any

import typer

from pgknn.cli import output
from pgknn.cli.options import (
    File,
    Header,
    Json,
    Labels,
    Name,
    OptionalFile,
    Plot,
    Scoring,
    Where,
    check_picture,
    column_list,
    conditions,
    either,
    number,
    opened,
    split,
)
from pgknn.cli.settings import with_settings


@with_settings()
def predict(
    name: Name,
    file: File,
    *,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's share of the vote.")] = False,
    keep: Annotated[list[str] | None, column_list("--keep", "Columns of the file to print too.")] = None,
    confidence: Annotated[
        float | None,
        typer.Option(metavar="N", help="Add a set of labels, or an interval, that is right this often: 0.9."),
    ] = None,
    where: Where = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Predict a label or value for each row of a file."""
    from pgknn.client import batch

    asked: dict[str, Any] = {"keep": split(keep) or (), "proba": proba, "confidence": confidence}
    matching = conditions(where)
    with opened(name) as dataset:
        found = batch.predictions(dataset, file, **asked, where=matching, header=header, **settings)
        output.tables(found, as_json)


@with_settings()
def neighbors(
    name: Name,
    file: OptionalFile = None,
    *,
    id: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="A stored row, itself left out. Repeatable."),
    ] = None,
    radius: Annotated[
        float | None, typer.Option(metavar="N", min=0, help="All rows within this distance, in place of k.")
    ] = None,
    where: Where = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """List the stored rows nearest to each row."""
    from pgknn.client import batch

    either(FILE=file, id=id)
    if radius is not None:
        either(k=settings.get("k"), radius=radius)
    matching = conditions(where)
    with opened(name) as dataset:
        found = batch.neighbors(
            dataset, file, ids=id, radius=radius, where=matching, header=header, **settings
        )
        output.tables(found, as_json, keys=2)


@with_settings()
def explain(
    name: Name,
    file: OptionalFile = None,
    *,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A stored row, itself left out.")
    ] = None,
    plot: Plot = None,
    where: Where = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Show the vote on one row, and the rows behind it."""
    either(FILE=file, id=id)
    matching = conditions(where)
    check_picture(plot)
    with opened(name) as dataset:
        why = dataset.explain(file, id=id, where=matching, header=header, **settings)
    output.report(why, as_json)
    if plot:
        why.plot(plot)
        output.say(f"Wrote {plot}.")


@with_settings()
def score(
    name: Name,
    file: OptionalFile = None,
    *,
    scoring: Scoring = None,
    target: Labels = None,
    where: Where = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Print one score on labelled rows, or by leave-one-out."""
    matching = conditions(where)
    with opened(name) as dataset:
        found = dataset.score(file, target, scoring=scoring, where=matching, header=header, **settings)
    output.document(found) if as_json else output.line(str(found))


@with_settings()
def evaluate(
    name: Name,
    file: OptionalFile = None,
    *,
    target: Labels = None,
    where: Where = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Show all scores, a baseline, and the confusion or residuals.

    With no FILE, each stored row is predicted from the others.
    """
    matching = conditions(where)
    with opened(name) as dataset:
        output.report(dataset.evaluate(file, target, where=matching, header=header, **settings), as_json)


@with_settings()
def smooth(
    name: Name,
    ends: Annotated[
        list[str] | None, typer.Argument(metavar="START STOP", help="Short for --start and --stop.")
    ] = None,
    *,
    start: Annotated[str | None, typer.Option(metavar="X", help="By default the least stored value.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="X", help="By default the greatest.")] = None,
    step: Annotated[str | None, typer.Option(metavar="N", help="A number, or for dates such as 7D.")] = None,
    where: Where = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Print the fitted curve of a one-feature regression."""
    from pgknn.client import batch

    if ends:
        if len(ends) != 2 or start or stop:
            raise typer.BadParameter("give both START and STOP, or else use --start and --stop.")
        start, stop = ends
    matching = conditions(where)
    with opened(name) as dataset:
        curve = batch.smooth(dataset, *map(_number_or_text, (start, stop, step)), where=matching, **settings)
    output.table(curve, as_json)


@with_settings(lists=["k"])
def plot(
    name: Name,
    file: Annotated[str, typer.Argument(metavar="FILE", help=".png, .svg or .pdf.", show_default=False)],
    *,
    where: Where = None,
    settings: dict[str, Any],
) -> None:
    """Draw the fit over one or two features, a panel for each K."""
    matching = conditions(where)
    check_picture(file)
    with opened(name) as dataset:
        dataset.plot(file, where=matching, **settings)
    output.say(f"Wrote {file}.")


def _number_or_text(text: str | None) -> Any:
    try:
        return text and number(text)
    except typer.BadParameter:
        return text
