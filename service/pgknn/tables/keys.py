"""Ids that have `parts`: a primary key of several columns, or of a type other than integer or text.

Inside pgknn such an id is the text that Postgres prints for the key. Callers give and get a tuple of the
key's values, or its one value.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.schema import Column, Schema

FIELD = re.compile(r'(?:"((?:[^"\\]|\\.|"")*)"|([^,"]*)),', re.DOTALL)  # of a row's text, with its comma
JSON_LIST = r"(?s)\[.*,.*\]"  # as the command line prints a tuple
PARSERS: dict[str, Callable[[str], object]] = {
    "integer": int,
    "float": float,
    "boolean": lambda text: text.startswith("t"),
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
}


def shown_id(id: Any, columns: Sequence[Column]) -> Any:
    """One id as a caller gets it, given `Schema.id_parts`."""
    if not columns or id is None:
        return id
    if len(columns) == 1:
        return _parse(id, columns[0])
    fields = FIELD.findall(id[1:-1] + ",")
    texts = (plain or re.sub(r'(?s)[\\"](.)', r"\1", quoted) for quoted, plain in fields)
    return tuple(map(_parse, texts, columns))


def shown_ids(ids: NDArray[Any], schema: Schema) -> NDArray[Any]:
    """As `shown_id`, for an array of any shape."""
    if not schema.id_column.parts:
        return ids
    shown = (shown_id(each, schema.id_parts) for each in ids.flat)
    return np.fromiter(shown, object, ids.size).reshape(ids.shape)


def key_texts(ids: object, schema: Schema) -> pa.Array:
    """One id or many as text. Each is a tuple, a mapping from the key's columns, or the text itself."""
    parts = schema.id_column.parts
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.to_pylist()
    if _is_value(ids) or isinstance(ids, Mapping):
        ids = [ids]
    if not isinstance(ids, Iterable) or hasattr(ids, "columns"):
        raise InputError("Ids are given as one value or a flat list of values.")
    given = list(ids)
    if len(parts) > 1 and given and _is_one_key(given, len(parts)):
        given = [given]
    return pa.array([_key_text(each, schema) for each in given], pa.string())


def ids_of_rows(parts: pa.Table, schema: Schema) -> pa.Array:
    """The id of each row of the key's columns. It is null where one of them is."""
    keys = parts.to_pylist()
    return pa.array([None if None in key.values() else _key_text(key, schema) for key in keys], pa.string())


def _is_value(given: object) -> bool:
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)


def _is_one_key(given: list[object], parts: int) -> bool:
    are_texts_of_keys = all(
        isinstance(each, str) and re.fullmatch(rf"{JSON_LIST}|\(.*,.*\)", each) for each in given
    )
    return len(given) == parts and all(map(_is_value, given)) and not are_texts_of_keys


def _key_text(key: Any, schema: Schema) -> str:
    parts = schema.id_column.parts
    if isinstance(key, str) and len(parts) > 1 and re.fullmatch(JSON_LIST, key):
        with suppress(ValueError):
            key = json.loads(key)
    if isinstance(key, str):
        return key
    if isinstance(key, Mapping):
        values = [key.get(name) for name in parts]
    else:
        values = [key] if _is_value(key) else list(key)
    if len(values) != len(parts) or any(each is None for each in values):
        raise InputError(f"{key!r:.100} is no id. Give a value for each of {schema.id}.")
    texts = list(map(_value_text, values))
    return texts[0] if len(parts) == 1 else f"({','.join(map(_quoted, texts))})"


def _value_text(value: object) -> str:
    """As Postgres prints it, for the usual types. It reads other spellings too."""
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, datetime):
        moment = value.astimezone(UTC) if value.tzinfo else value
        text = moment.replace(tzinfo=None).isoformat(" ", "microseconds").rstrip("0").rstrip(".")
        return text + ("+00" if value.tzinfo else "")
    return str(value)


def _quoted(text: str) -> str:
    """As Postgres prints a field of a row."""
    if text and not re.search(r'["\\(),\s]', text):
        return text
    return '"' + re.sub(r'["\\]', r"\g<0>\g<0>", text) + '"'


def _parse(text: str, column: Column) -> object:
    """What Python has no value for, such as an infinite date, stays text."""
    with suppress(ValueError):
        return (Decimal if column.base_type == "numeric" else PARSERS.get(column.type, str))(text)
    return text
