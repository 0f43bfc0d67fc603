"""Verbs that write and read stored rows."""

import sys
from typing import Annotated, Any, cast

import typer

from pgknn.cli import output
from pgknn.cli.options import File, Header, Json, Labels, Name, Where, conditions, either, opened
from pgknn.report.wording import counted


def upsert(
    name: Name,
    file: File,
    target: Labels = None,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The file's id column, if named otherwise.")
    ] = None,
    header: Header = None,
    blanks: Annotated[
        str | None, typer.Option(metavar="keep|erase", help="What a blank cell does to a stored value.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows' ids as JSON.")] = False,
) -> None:
    """Insert rows, or change the given columns of stored ones."""
    with opened(name) as dataset:
        ids = dataset.upsert(file, target=target, id=id, header=header, blanks=cast(Any, blanks))
    output.say(f"Wrote {counted(len(ids), 'row')} to {name}.")
    if as_json:
        output.document(ids)


def get(
    name: Name,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Ids of stored rows.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Print stored rows by id."""
    from pgknn.client import batch

    with opened(name) as dataset:
        output.table(batch.get(dataset, ids), as_json, digits=15)


def delete(
    name: Name,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Ids of stored rows.", show_default=False)
    ] = None,
    where: Where = None,
) -> None:
    """Delete rows by id or by filter."""
    either(ID=ids, where=where)
    matching = conditions(where)
    with opened(name) as dataset:
        output.say(f"Deleted {counted(dataset.delete(ids, where=matching), 'row')} from {name}.")


def export(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help=".csv, .tsv, .jsonl (each also .gz) or .parquet.")
    ] = "-",
    where: Where = None,
) -> None:
    """Write the rows to a file, or as CSV to a pipe."""
    if file == "-" and sys.stdout.isatty():
        raise typer.BadParameter("name a FILE, or pipe the output. `pgknn get` shows rows on the screen.")
    matching = conditions(where)
    with opened(name) as dataset:
        dataset.export(file, where=matching)
    if file != "-":
        output.say(f"Wrote {file}.")
