"""Recognises a whole table in one dict or JSON object, as pandas and web services write it."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from pgknn.errors import InputError
from pgknn.tables.names import name_key
from pgknn.tables.sources.in_memory import is_list_like
from pgknn.tables.sources.raw_table import Hints

Document = Mapping[Any, Any]

_SPLIT_KEYS = {"columns", "data", "index", "index_names", "column_names"}
_KEYS_OF_ROWS = {"data", "records", "results", "rows"}
_ADVICE = "Give a list with an object for each row (in pandas, orient='records'), even if there is one row."


def records_in(document: Document, hints: Hints) -> list[Document] | None:
    """A mapping for each row, or None if the document is itself one row or a dict of columns."""
    known = set(map(name_key, hints.schema.by_name if hints.schema else hints.names))
    if {"columns", "data"} <= document.keys() <= _SPLIT_KEYS and _is_list_of(document["data"], list):
        return _from_split(document)
    if document and all(isinstance(value, Mapping) for value in document.values()):
        return _from_nested(document, known, creating=hints.schema is None)
    lists = [key for key, value in document.items() if _is_list_of(value, Mapping)]
    if not lists or _any_known(document, known):
        return None
    lengths = {len(value) if is_list_like(value) else None for value in document.values()}
    if len(lengths) == 1 and len(lists) < len(document):  # columns, some of nested values
        return None
    if len(lists) == 1 and (len(document) == 1 or lists[0] in _KEYS_OF_ROWS):
        return list(document[lists[0]])
    raise InputError(f"The input is one object, with what may be rows under {lists[0]!r}. {_ADVICE}")


def _from_split(document: Document) -> list[Document]:
    """pandas' `orient="split"`."""
    names, data = document["columns"], document["data"]
    labels = document.get("index", list(range(len(data))))
    try:
        rows = [dict(zip(map(str, names), row, strict=True)) for row in data]
        if len(rows[0]) == len(names):
            return _with_row_labels(labels, rows)
    except (TypeError, ValueError):
        pass
    raise InputError(f"'columns' repeats a name, or it or 'index' does not fit the rows in 'data'. {_ADVICE}")


def _from_nested(document: Document, known: set[str], creating: bool) -> list[Document]:
    """pandas' `orient="index"` or `"columns"`, told apart by which keys are known names or row numbers."""
    inner = list(dict.fromkeys(chain.from_iterable(document.values())))
    # A query's outer keys settle nothing, as it may be one row of nested values.
    outer_named, inner_named = _any_known(document, known), _any_known(inner, known)
    if inner_named and not outer_named:
        return _with_row_labels(list(document), list(document.values()))
    if (creating and outer_named and not inner_named) or (_are_numbers(inner) and not _are_numbers(document)):
        rows = [{name: cells[key] for name, cells in document.items() if key in cells} for key in inner]
        return _with_row_labels(inner, rows)
    raise InputError(
        f"The input is one object of objects, whose keys, such as {next(iter(document))!r}, "
        f"may name columns or rows. {_ADVICE}"
    )


def _with_row_labels(labels: list[Any], rows: list[Any]) -> list[Document]:
    """Row labels other than 0, 1, 2 and so on become a column, named as it would be in a CSV file."""
    if list(map(str, labels)) == list(map(str, range(len(rows)))):
        return rows
    labels = list(map(int, labels)) if _are_numbers(labels) else labels
    return [{"Unnamed: 0": label, **row} for label, row in zip(labels, rows, strict=True)]


def _is_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, item_type) for item in value)


def _any_known(keys: Iterable[Any], known: set[str]) -> bool:
    return any(name_key(str(key)) in known for key in keys)


def _are_numbers(keys: Iterable[Any]) -> bool:
    return all(key.isdecimal() and (key == "0" or key[0] != "0") for key in map(str, keys))
