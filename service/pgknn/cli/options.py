"""Arguments and options that several verbs share, and how their text is read."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, get_args

import typer

import pgknn

FILE_HELP = "CSV, TSV, Parquet, JSON Lines, xlsx or .npy; - is standard input."
MAX_RANGE_LENGTH = 100_000
QUOTED = "\"[^\"]*\"|'[^']*'"


def column_list(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="COL,…", help=help, show_default=False)


Name = Annotated[str, typer.Argument(metavar="NAME", help="The dataset.", show_default=False)]
OptionalFile = Annotated[str | None, typer.Argument(metavar="[FILE]", help=FILE_HELP, show_default=False)]
QueryOption = Annotated[
    str | None, typer.Option("--query", metavar="SQL", help="Read a SELECT or a table in place of a file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Without one, columns are named 1, 2, 3…", show_default=False),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL=VALUE", help="Only stored rows that match. Also != < <= > >= contains. Repeatable."
    ),
]
Features = Annotated[list[str] | None, column_list("--features", "The only columns to compare rows by.")]
Exclude = Annotated[list[str] | None, column_list("--exclude", "Columns to store but not compare.")]
TimeOption = Annotated[
    str | None,
    typer.Option("--time", metavar="COL", help="The column in whose order rows arrive, auto, or false."),
]
PartitionBy = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Take a row's neighbours only from rows with its value here."),
]
TargetColumn = Annotated[
    str | None, typer.Option("--target", metavar="COL", help="The file's target column, if named otherwise.")
]
SCORING_HELP = "; ".join(
    ", ".join(get_args(names)) for names in (pgknn.ClassificationScoring, pgknn.RegressionScoring)
)
ScoringOption = Annotated[str | None, typer.Option(metavar="NAME", help=f"{SCORING_HELP}.")]
Plot = Annotated[str | None, typer.Option(metavar="FILE", help="Also draw a picture: .png, .svg or .pdf.")]


@contextmanager
def open_dataset(name: str) -> Iterator["pgknn.Dataset"]:
    with pgknn.connect() as database:
        yield database[name]


def require_one_of(**given: Any) -> None:
    """A usage error unless exactly one of two arguments was given."""
    if sum(value is not None for value in given.values()) != 1:
        first, second = (name if name.isupper() else f"--{name}" for name in given)
        raise typer.BadParameter(f"give either {first} or {second}.")


def given_rows(file: str | None, query: str | None) -> "pgknn.Rows | None":
    """The rows of FILE or of --query, if either was given."""
    return None if file is None and query is None else required_rows(file, query)


def required_rows(file: str | None, query: str | None) -> "pgknn.Rows":
    require_one_of(FILE=file, query=query)
    return pgknn.Query(query or "") if file is None else file


def check_plot_path(path: str | None) -> None:
    if path is not None:
        from pgknn.report.figure import check_destination

        check_destination(path)


def parse_list(texts: Sequence[str] | None) -> list[str] | None:
    """The items of an option that was repeated or has commas. An item with a comma goes in double quotes."""
    if texts is None:
        return None
    return [item for text in texts for row in csv.reader([text], skipinitialspace=True) for item in row]


def parse_number(text: str) -> int | float:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    raise typer.BadParameter(f"{text!r} is not a number.")


def parse_ranges(texts: Sequence[str]) -> list[int]:
    """`1..50`, `1..49..2`, `3,5,7` or any mix. A range includes both ends."""
    found: list[int] = []
    for item in parse_list(texts) or ():
        match = re.fullmatch(r"(\d{1,9})(?:\.\.(\d{1,9})(?:\.\.([1-9]\d{0,8}))?)?", item)
        span = match and range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not span or len(found) + len(span) > MAX_RANGE_LENGTH:
            raise typer.BadParameter(
                f"{item!r} is not a whole number or a rising range of up to {MAX_RANGE_LENGTH:,}, "
                "such as 1..50, or 1..49..2 for every second."
            )
        found += span
    return found


def parse_json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text, object_pairs_hook=_without_duplicate_keys))
    except json.JSONDecodeError as error:
        raise typer.BadParameter(f"{text!r} is not a JSON object: {error.msg}.") from None


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise typer.BadParameter(f"the JSON object has the key {repeated[0]!r} twice. Give it once.")
    return dict(pairs)


def parse_time(text: str | None) -> Any:
    return False if text == "false" else parse_list([text or "auto"])


def parse_kinds(
    ordinal: Sequence[str] | None, cyclic: Sequence[str] | None, location: Sequence[str] | None
) -> dict[str, Any]:
    """`--ordinal`, `--cyclic` and `--location` as Python's options. Each may be `false`."""

    def by_column(texts: Sequence[str] | None, example: str, parse: Callable[[str], Any]) -> Any:
        if not texts or list(texts) == ["false"]:
            return False if texts else None
        if len(texts) == 1 and texts[0].startswith("{"):
            return parse_json_object(texts[0])
        pairs = [text.partition("=") for text in texts]
        if not all(name and value for name, _, value in pairs) or len({name for name, *_ in pairs}) < len(
            pairs
        ):
            raise typer.BadParameter(
                f"write such as {example}, once for each column, not {' '.join(texts)!r}."
            )
        return {name.strip(): parse(value) for name, _, value in pairs}

    periods = cyclic if cyclic and cyclic[0].startswith("{") else parse_list(cyclic)
    return {
        "ordinal": by_column(ordinal, "--ordinal grade=poor,fair,good", lambda text: parse_list([text])),
        "cyclic": by_column(periods, "--cyclic hour=24", parse_number),
        "location": False if list(location or ()) == ["false"] else parse_list(location),
    }


def parse_where(texts: Sequence[str] | None) -> dict[str, Any] | None:
    """`--where` options as Python's `where`. Postgres reads each value in the column's type."""
    if texts is None:
        return None
    if len(texts) == 1 and texts[0].startswith("{"):
        return parse_json_object(texts[0])
    where: dict[str, dict[str, Any]] = {}
    for text in texts:
        match = re.fullmatch(r"([^{].*?) *(==?|!=|<>|<=|>=|<|>| contains ) *(.*)", text, re.DOTALL)
        if not match:
            raise typer.BadParameter(
                f"--where takes such as island=Dream or 'year>=2008', or one JSON object, not {text!r}."
            )
        column, operator, value = match[1], {"==": "=", "<>": "!="}.get(match[2], match[2].strip()), match[3]
        if not value:  # as when a shell variable is unset, and `delete` must not guess
            raise typer.BadParameter(
                f"--where {text!r} has no value. For a missing one, write '{json.dumps({column: None})}'."
            )
        bounds = where.setdefault(column, {})
        values: Sequence[float | str] = _quoted_values(value) or [
            value if operator in ("=", "!=") else _number_or_text(value)
        ]
        if operator in ("=", "!=", "contains"):
            bounds.setdefault(operator, []).extend(values)
        elif [bounds.setdefault(operator, values[0])] != values:
            raise typer.BadParameter(f"--where gives {column!r} two bounds with {operator}. Keep one.")
    return where


def _quoted_values(value: str) -> list[str]:
    """The texts of `"a"` or `"a","b"`, in either kind of quotes. Empty for a value that is not quoted."""
    if re.fullmatch(f"({QUOTED})( *, *({QUOTED}))* *", value):
        return [each[1:-1] for each in re.findall(QUOTED, value)]
    if re.search('(^|, *)"', value):
        raise typer.BadParameter(
            f'--where cannot read the quotes in {value}. Quote each value whole, as in "a","b", '
            "or give the filter as a JSON object."
        )
    return []


def _number_or_text(text: str) -> float | str:
    """A number if the text is plainly one and loses no digit, so that 10 is never taken to come before 9."""
    is_plain = re.fullmatch(r"-?(0|[1-9][0-9]{0,99})|-?(?=.{3,16}$)(0|[1-9][0-9]*)\.[0-9]+", text)
    return parse_number(text) if is_plain else text
