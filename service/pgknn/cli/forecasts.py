"""Verbs that treat a dataset's target as a series in time."""

from typing import Annotated

import typer

from pgknn.cli import output
from pgknn.cli.options import Json, Name, Plot, WhereOption, check_plot_path, open_dataset, parse_where

Horizon = Annotated[
    int, typer.Argument(metavar="HORIZON", min=1, help="How many steps ahead.", show_default=False)
]
Confidence = Annotated[float, typer.Option(metavar="N", help="How often the interval should be right.")]
SkipShort = Annotated[bool, typer.Option("--skip-short", help="Leave out partitions with too few values.")]


def forecast(
    name: Name,
    horizon: Horizon,
    *,
    confidence: Confidence = 0.9,
    where: WhereOption = None,
    skip_short: SkipShort = False,
    as_json: Json = False,
) -> None:
    """Print the next steps of a series, with intervals."""
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        table = dataset.forecast_arrow(horizon, confidence, where=row_filter, skip_short=skip_short)
    output.tables([table], as_json)


def backtest(
    name: Name,
    horizon: Horizon,
    *,
    confidence: Confidence = 0.9,
    plot: Plot = None,
    partition: Annotated[
        str | None, typer.Option(metavar="KEY", help="The series to draw. By default the first.")
    ] = None,
    where: WhereOption = None,
    skip_short: SkipShort = False,
    as_json: Json = False,
) -> None:
    """Score forecasts from earlier origins, by step."""
    row_filter = parse_where(where)
    check_plot_path(plot)
    if partition is not None and not plot:
        raise typer.BadParameter("--partition goes with --plot. To backtest only one series, use --where.")
    with open_dataset(name) as dataset:
        result = dataset.backtest(horizon, confidence, where=row_filter, skip_short=skip_short)
    output.report(result, as_json)
    if plot:
        result.plot(plot, partition=partition)
        output.message(f"Wrote {plot}.")
