"""Data goes to standard output, in the form that its reader can use. All else goes to standard error."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from itertools import chain
from typing import TYPE_CHECKING, Any, TextIO

from pgknn.report.wording import printable, rounded

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from rich.console import RenderableType

MOST_ROWS_ON_SCREEN = 200
ROWS_AT_ONCE = 10_000

# Messages are written for Python. These are the same remedies on the command line.
SPELLINGS = {
    r"\b(target|task|id|features|exclude|categorical|where|groups|folds|cv|scoring)=": r"--\1",
    r"\b(class|feature)_(weights?)=": r"--\1-\2",
    r"\breplace(=True| to true)": "--replace",
    r"\bheader=False": "--no-header",
    r"\bheader=True": "--header",
    r"\bjob (\d+).*job\.run\(\)": r"pgknn jobs run \1",
    r"\bdb\.job\((\d+)\)": r"pgknn jobs watch \1",
}


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def remark(kind: str, message: str) -> None:
    """A note or an error from the client."""
    found = (
        match.expand(form) for pattern, form in SPELLINGS.items() for match in re.finditer(pattern, message)
    )
    spelled = ", ".join(dict.fromkeys(option for option in found if option not in message))
    for text in f"{kind}: {message}{f' (On the command line: {spelled})' if spelled else ''}".split("\n"):
        say(text)


def line(text: str) -> None:
    print(text, flush=True)


def show(view: "RenderableType", stream: TextIO | None = None) -> None:
    """In colour on a terminal, and else as plain text."""
    from rich.console import Console

    from pgknn.report.terminal import as_text

    stream = stream or sys.stdout
    if stream.isatty():
        Console(file=stream).print(view)
    else:
        print(as_text(view), file=stream, flush=True)


def document(value: Any) -> None:
    line(json.dumps(_plain(value), indent=2))


def report(result: Any, as_json: bool, rows: "Callable[[], pd.DataFrame] | None" = None) -> None:
    """A result that has a view. If it also has `rows`, a pipe gets those, and the view is only a message."""
    if as_json:
        document(result.to_dict())
    elif rows is None or sys.stdout.isatty():
        show(result)
    else:
        show(result, sys.stderr)
        frame(rows(), as_json=False)


def frame(rows: "pd.DataFrame", as_json: bool) -> None:
    """As `table`, for a frame whose cells may be mappings or of mixed types, such as settings."""
    import pyarrow as pa

    if as_json:
        return document(rows.astype(object).where(rows.notna(), None).to_dict("records"))
    columns = [
        pa.array(
            values.map(_as_text, na_action="ignore") if values.dtype == object else values, from_pandas=True
        )
        for _, values in rows.items()
    ]
    return table(pa.table(columns, names=list(rows.columns)), as_json=False)


def _as_text(cell: Any) -> str:
    plain = _plain(cell)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def table(rows: "pa.Table", as_json: bool, *, keys: int = 1, digits: int = 6) -> None:
    """A table on a terminal, CSV in a pipe or a file, or a JSON array with an object on each line."""
    tables([rows], as_json, keys=keys, digits=digits)


def tables(blocks: "Iterable[pa.Table]", as_json: bool, *, keys: int = 1, digits: int = 6) -> None:
    """As `table`, for rows that come in at least one block. Each is written as soon as it comes."""
    blocks = iter(blocks)
    first = next(blocks)  # so that nothing is written for a call that is refused
    if as_json:
        _write_json(chain([first], blocks))
    elif sys.stdout.isatty():
        _draw(chain([first], blocks), keys, digits)
    else:
        _write_csv(chain([first], blocks), first.schema)


def _draw(blocks: "Iterable[pa.Table]", keys: int, digits: int) -> None:
    from pgknn.report.document import Table
    from pgknn.report.terminal import render

    shown: list[tuple[Any, ...]] = []
    total = 0
    for rows in blocks:
        first = [
            [rounded(cell, digits) if isinstance(cell, float) else cell for cell in column.to_pylist()]
            for column in rows[: MOST_ROWS_ON_SCREEN - len(shown)].columns
        ]
        shown += zip(*first, strict=True)
        total += len(rows)
    show(render([Table(rows.column_names, shown, total=total, keys=keys)]))
    if total > MOST_ROWS_ON_SCREEN:
        say("Pipe or redirect the output to get every row, as CSV.")


def _write_csv(blocks: "Iterable[pa.Table]", schema: "pa.Schema") -> None:
    from pgknn.tables import write_csv

    write_csv(map(_with_lists_as_text, blocks), schema, sys.stdout.buffer)
    sys.stdout.flush()


def _with_lists_as_text(rows: "pa.Table") -> "pa.Table":
    import pyarrow as pa

    for place, field in enumerate(rows.schema):
        if pa.types.is_list(field.type):  # of labels, which may hold commas
            texts = [_as_text(cell) for cell in rows[place].to_pylist()]
            rows = rows.set_column(place, field.name, pa.array(texts, pa.string()))
    return rows


def _write_json(blocks: "Iterable[pa.Table]") -> None:
    sys.stdout.write("[")
    runs = (
        rows[start : start + ROWS_AT_ONCE] for rows in blocks for start in range(0, len(rows), ROWS_AT_ONCE)
    )
    for number, rows in enumerate(runs):
        sys.stdout.write((",\n" if number else "\n") + ",\n".join(map(json.dumps, _plain(rows.to_pylist()))))
    line("\n]")


def _plain(value: Any) -> Any:
    """`value` as strict JSON, which has no NaN and no infinity."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, date):
        return value.isoformat()
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
