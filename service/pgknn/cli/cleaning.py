"""Verbs that fill gaps and find duplicates."""

from typing import Annotated, Any

import typer

from pgknn.cli import output
from pgknn.cli.options import (
    Header,
    Json,
    Name,
    OptionalFile,
    QueryOption,
    WhereOption,
    open_dataset,
    parse_where,
    required_rows,
)
from pgknn.cli.settings import with_settings


@with_settings(features=True)
def impute(
    name: Name,
    file: OptionalFile = None,
    *,
    query: QueryOption = None,
    where: WhereOption = None,
    header: Header = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Print the rows with the gaps in their features filled."""
    rows, row_filter = required_rows(file, query), parse_where(where)
    with open_dataset(name) as dataset:
        table = dataset.impute_arrow(rows, where=row_filter, header=header, **settings)
    output.tables([table], as_json)


@with_settings(features=True, without=["k", "weights", "ties", "class_weight"])
def duplicates(
    name: Name,
    *,
    radius: Annotated[
        float, typer.Option(metavar="N", min=0, help="The greatest distance. 0 finds equal rows.")
    ] = 0,
    where: WhereOption = None,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """List the pairs of stored rows that are equal or near."""
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        pairs = dataset.duplicates(radius, where=row_filter, **settings)
    output.frame(pairs, as_json)
