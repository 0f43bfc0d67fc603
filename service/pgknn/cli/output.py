"""Data goes to standard output: a table on a terminal, else CSV, or JSON. Messages go to standard error."""

import json
import re
import sys
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, TextIO

from pgknn.report import serialize
from pgknn.report.blocks import Block, Table
from pgknn.report.formatting import printable, rounded

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from rich.console import RenderableType

MAX_ROWS_ON_SCREEN = 200

# Messages are written for Python. These are the same remedies on the command line.
COMMAND_LINE_FORMS = {
    r"\b(target|task|id|features|exclude|categorical|where|groups|folds|cv|scoring|period)=": r"--\1",
    r"\b(class|feature)_(weights?)=": r"--\1-\2",
    r"\breplace(=True| to true)": "--replace",
    r"\bskip_short=True": "--skip-short",
    r"\b(partition|period|time)_(by|column|zone)=": r"--\1-\2",
    r"\bconfigure\(time=": "pgknn configure --time",
    r"\bheader=False": "--no-header",
    r"\bheader=True": "--header",
    r"\bjob (\d+).*job\.run\(\)": r"pgknn jobs run \1",
    r"\bdb\.job\((\d+)\)": r"pgknn jobs watch \1",
}


def message(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def diagnostic(kind: str, original: str) -> None:
    """A note or an error from the API, with the command-line form of any option that it names."""
    found = (
        match.expand(form)
        for pattern, form in COMMAND_LINE_FORMS.items()
        for match in re.finditer(pattern, original)
    )
    options = ", ".join(dict.fromkeys(option for option in found if option not in original))
    for text in f"{kind}: {original}{f' (On the command line: {options})' if options else ''}".split("\n"):
        message(text)


def line(text: str) -> None:
    print(text, flush=True)


def view(renderable: "RenderableType", stream: TextIO | None = None) -> None:
    """In colour on a terminal, and else as plain text."""
    from rich.console import Console

    from pgknn.report.terminal import as_text

    stream = stream or sys.stdout
    if stream.isatty():
        Console(file=stream).print(renderable)
    else:
        print(as_text(renderable), file=stream, flush=True)


def view_blocks(*blocks: Block) -> None:
    from pgknn.report.terminal import render

    view(render(blocks))


def json_value(value: Any) -> None:
    line(json.dumps(serialize.to_json_value(value), indent=2))


def report(result: Any, as_json: bool, plot: str | None = None) -> None:
    """Print a result. If it has a main table, a pipe gets that as CSV, and standard error the report."""
    if plot:  # first, so that a reader who closes the pipe early cannot prevent it
        result.plot(plot)
    if as_json:
        json_value(result.to_dict())
    elif result.main_table is None or sys.stdout.isatty():
        view(result)
    else:
        view(result, sys.stderr)
        frame(getattr(result, result.main_table), as_json=False)
    if plot:
        message(f"Wrote {plot}.")


def frame(rows: "pd.DataFrame", as_json: bool) -> None:
    """As `tables`, for a frame whose cells may be mappings or of mixed types, such as settings."""
    if as_json:
        json_value(rows.astype(object).where(rows.notna(), None).to_dict("records"))
    else:
        tables([serialize.frame_to_table(rows)], as_json=False)


def tables(blocks: "Iterable[pa.Table]", as_json: bool, *, key_columns: int = 1, digits: int = 6) -> None:
    """A table on a terminal, CSV in a pipe or a file, or a JSON array with an object on each line.

    There must be at least one block of rows. Each is written as soon as it comes.
    """
    blocks = iter(blocks)
    first = next(blocks)  # so that nothing is written for a call that is refused
    if as_json:
        serialize.write_json(chain([first], blocks), sys.stdout)
    elif sys.stdout.isatty():
        _print_table(chain([first], blocks), key_columns, digits)
    else:
        serialize.write_csv(chain([first], blocks), first.schema, sys.stdout.buffer)
    sys.stdout.flush()


def _print_table(blocks: "Iterable[pa.Table]", key_columns: int, digits: int) -> None:
    cells: list[tuple[Any, ...]] = []
    total = 0
    for rows in blocks:
        first = [
            [rounded(cell, digits) if isinstance(cell, float) else cell for cell in column.to_pylist()]
            for column in rows[: MAX_ROWS_ON_SCREEN - len(cells)].columns
        ]
        cells += zip(*first, strict=True)
        total += len(rows)
    view_blocks(Table(rows.column_names, cells, total_rows=total, key_columns=key_columns))
    if total > MAX_ROWS_ON_SCREEN:
        message("Pipe or redirect the output to get every row, as CSV.")
