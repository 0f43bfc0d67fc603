"""Verbs that ask a dataset about rows."""

from typing import Annotated, Any, cast

import typer

from pgknn.cli import output
from pgknn.cli.options import (
    Header,
    Json,
    Name,
    OptionalFile,
    Plot,
    QueryOption,
    ScoringOption,
    TargetColumn,
    WhereOption,
    check_plot_path,
    column_list,
    given_rows,
    open_dataset,
    parse_list,
    parse_number,
    parse_where,
    require_one_of,
    required_rows,
)
from pgknn.cli.settings import with_settings

Keep = Annotated[list[str] | None, column_list("--keep", "Columns of the file to print too.")]


@with_settings(features=True)
def predict(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's share of the vote.")] = False,
    keep: Keep = None,
    confidence: Annotated[
        float | None,
        typer.Option(metavar="N", help="Add a set of labels, or an interval, that is right this often: 0.9."),
    ] = None,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add the probability, the set or interval, and the outlier score."),
    ] = False,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Predict a label or value for each row of a file or query."""
    rows = required_rows(file, query)
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        tables = dataset.iter_predictions(
            rows,
            keep=parse_list(keep) or (),
            proba=proba,
            confidence=confidence,
            details=details,
            where=row_filter,
            header=header,
            **settings,
        )
        output.tables(tables, as_json)


@with_settings(features=True)
def outlier_score(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    keep: Keep = None,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Score each row from 0 to 1. Over 0.5 it is unlike any stored row."""
    rows, row_filter = required_rows(file, query), parse_where(where)
    with open_dataset(name) as dataset:
        kept = parse_list(keep) or ()
        tables = dataset.iter_outlier_scores(rows, keep=kept, where=row_filter, header=header, **settings)
        output.tables(tables, as_json)


@with_settings(features=True)
def neighbors(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    id: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="A stored row, itself left out. Repeatable."),
    ] = None,
    radius: Annotated[
        float | None, typer.Option(metavar="N", min=0, help="All rows within this distance, in place of k.")
    ] = None,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """List the stored rows nearest to each row."""
    rows = given_rows(file, query)
    require_one_of(FILE=rows, id=id)
    if radius is not None:
        require_one_of(k=settings.get("k"), radius=radius)
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        tables = dataset.iter_neighbors(
            rows, ids=id, radius=radius, where=row_filter, header=header, **settings
        )
        output.tables(tables, as_json, key_columns=2)


@with_settings(features=True)
def explain(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A stored row, itself left out.")
    ] = None,
    plot: Plot = None,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Leave out each feature in turn, however large the dataset.")
    ] = False,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Show the vote on one row, and the rows behind it."""
    rows = given_rows(file, query)
    require_one_of(FILE=rows, id=id)
    row_filter = parse_where(where)
    check_plot_path(plot)
    with open_dataset(name) as dataset:
        explanation = dataset.explain(rows, id=id, where=row_filter, header=header, **settings)
        if reasons:
            _ = explanation.reasons
    output.report(explanation, as_json, plot)


@with_settings(features=True)
def score(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    scoring: ScoringOption = None,
    target: TargetColumn = None,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Print one score on labelled rows, or by leave-one-out."""
    rows = given_rows(file, query)
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        value = dataset.score(
            rows, target, scoring=cast(Any, scoring), where=row_filter, header=header, **settings
        )
    output.json_value(value) if as_json else output.line(str(value))


@with_settings(features=True)
def evaluate(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    target: TargetColumn = None,
    where: WhereOption = None,
    header: Header = None,
    period: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Also score each hour, day, week, month, quarter, year, or step of N."
        ),
    ] = None,
    period_column: Annotated[
        str | None, typer.Option(metavar="COL", help="By default the dataset's time order.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Whose calendar the periods follow.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Show all scores, a baseline, and the confusion or residuals.

    With no FILE, each stored row is predicted from the others, or in a time order from earlier ones.
    """
    rows = given_rows(file, query)
    row_filter = parse_where(where)
    if plot and period is None:
        raise typer.BadParameter("--plot draws the periods, so it needs --period.")
    check_plot_path(plot)
    settings |= {"period": _number_or_text(period), "period_column": period_column, "time_zone": time_zone}
    with open_dataset(name) as dataset:
        result = dataset.evaluate(rows, target, where=row_filter, header=header, **settings)
    output.report(result, as_json, plot)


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
    where: WhereOption = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Print the fitted curve of a one-feature regression."""
    if ends:
        if len(ends) != 2 or start or stop:
            raise typer.BadParameter("give both START and STOP, or else use --start and --stop.")
        start, stop = ends
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        curve = dataset.smooth_arrow(*map(_number_or_text, (start, stop, step)), where=row_filter, **settings)
    output.tables([curve], as_json)


@with_settings(lists=["k"], features=True)
def plot(
    name: Name,
    file: Annotated[str, typer.Argument(metavar="FILE", help=".png, .svg or .pdf.", show_default=False)],
    *,
    where: WhereOption = None,
    settings: dict[str, Any],
) -> None:
    """Draw the fit over one or two features, a panel for each K."""
    row_filter = parse_where(where)
    check_plot_path(file)
    with open_dataset(name) as dataset:
        dataset.plot(file, where=row_filter, **settings)
    output.message(f"Wrote {file}.")


@with_settings(features=True)
def feature_curves(
    name: Name,
    *,
    plot: Plot = None,
    where: WhereOption = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Show what the learned metric makes of each feature."""
    row_filter = parse_where(where)
    check_plot_path(plot)
    with open_dataset(name) as dataset:
        curves = dataset.feature_curves(where=row_filter, **settings)
    output.report(curves, as_json, plot)


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return text and parse_number(text)
    except typer.BadParameter:
        return text
