"""Verbs that write and read stored rows."""

import sys
from typing import Annotated, Any, cast, get_args

import typer

import pgknn
from pgknn.cli import output
from pgknn.cli.options import (
    Header,
    Json,
    Name,
    OptionalFile,
    QueryOption,
    TargetColumn,
    WhereOption,
    open_dataset,
    parse_where,
    require_one_of,
    required_rows,
)
from pgknn.report.formatting import pluralize


def upsert(
    name: Name,
    file: OptionalFile = None,
    query: QueryOption = None,
    target: TargetColumn = None,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The file's id column, if named otherwise.")
    ] = None,
    header: Header = None,
    blanks: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(get_args(pgknn.Blanks)), help="What a blank cell does to a stored value."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows' ids as JSON.")] = False,
) -> None:
    """Insert rows, or change the given columns of stored ones."""
    rows = required_rows(file, query)
    with open_dataset(name) as dataset:
        ids = dataset.upsert(rows, target=target, id=id, header=header, blanks=cast(Any, blanks))
    output.message(f"Wrote {pluralize(len(ids), 'row')} to {name}.")
    if as_json:
        output.json_value(ids)


def get(
    name: Name,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Ids of stored rows.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Print stored rows by id."""
    with open_dataset(name) as dataset:
        output.tables([dataset.get_arrow(ids)], as_json, digits=15)


def delete(
    name: Name,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Ids of stored rows.", show_default=False)
    ] = None,
    where: WhereOption = None,
) -> None:
    """Delete rows by id or by filter."""
    require_one_of(ID=ids, where=where)
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        output.message(f"Deleted {pluralize(dataset.delete(ids, where=row_filter), 'row')} from {name}.")


def export(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help=".csv, .tsv, .jsonl (each also .gz) or .parquet.")
    ] = "-",
    where: WhereOption = None,
) -> None:
    """Write the rows to a file, or as CSV to a pipe."""
    if file == "-" and sys.stdout.isatty():
        raise typer.BadParameter("name a FILE, or pipe the output. `pgknn get` shows rows on the screen.")
    row_filter = parse_where(where)
    with open_dataset(name) as dataset:
        dataset.export(file, where=row_filter)
    if file != "-":
        output.message(f"Wrote {file}.")
