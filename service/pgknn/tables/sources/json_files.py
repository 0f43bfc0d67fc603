"""Reads JSON Lines, or one JSON array or object that holds a table."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.arrow import blocks
from pgknn.tables.arrow.blocks import as_array, collect_blocks
from pgknn.tables.arrow.python_values import from_json, to_json
from pgknn.tables.arrow.types import common_type
from pgknn.tables.names import name_key
from pgknn.tables.raw_column import Origin, TextMode
from pgknn.tables.sources.conversion import UNCONVERTIBLE, to_arrow, to_untyped_text
from pgknn.tables.sources.in_memory import read_in_memory
from pgknn.tables.sources.json_layouts import records_in
from pgknn.tables.sources.raw_table import Hints, RawTable

KeyTypes = dict[str, pa.DataType | None]
"""The type of each key: None where its values are of several, or are to be kept as they are written."""

_WHOLE_OBJECTS = re.compile(rb"(?s).*\}\s*[\r\n](?=\s*\{)")
# Export escapes a character that needs no escape to say that a string of digits is text.
_ESCAPE = rb"\\u00(?:3\d|[46]9)"
_STRING_BODY = rb'[^"\\]*(?:\\.[^"\\]*)*?'
_KEY_OF_TEXT = re.compile(rb'[{,]\s*("%b")\s*:\s*"%b%b' % (_STRING_BODY, _STRING_BODY, _ESCAPE))


def is_json(head: bytes) -> bool:
    return re.match(rb'\s*((\[\s*)?\{\s*["}]|\[\s*\[)', head) is not None


@dataclass(frozen=True)
class _Block:
    """Some whole JSON objects. Arrow parses them where it can, and Python otherwise."""

    data: bytes
    first_line: int
    file_name: str

    @cached_property
    def records(self) -> list[Any]:
        return self._parsed(json.loads)

    @cached_property
    def exact_records(self) -> list[Any]:
        """As `records`, but slower: a number that a float would round is a Decimal."""
        return self._parsed(from_json)

    def _parsed(self, parse: Callable[[str], Any]) -> list[Any]:
        text = self.data.decode()
        if not text.lstrip().startswith("["):
            text = "[" + re.sub(r"\}(?=\s*[\r\n]\s*\{)", "},", text) + "]"
        try:
            return list(parse(text))
        except json.JSONDecodeError as error:
            problem = f"{error.msg} on line {self.first_line + error.lineno - 1}"
        except RecursionError:
            problem = "it is nested too deeply"
        raise InputError(f"{self.file_name} is not valid JSON Lines: {problem}. Give one object a line.")

    @cached_property
    def table(self) -> pa.Table | None:
        return _parse_with_arrow(self.data)

    @property
    def num_rows(self) -> int:
        return len(self.records if self.table is None else self.table)

    @cached_property
    def columns(self) -> dict[str, pa.Array | None]:
        """The values of each key, or None where they are of several types."""
        if self.table is not None:
            return dict(zip(self.table.column_names, map(as_array, self.table.columns), strict=True))
        if not all(isinstance(record, dict) for record in self.records):
            raise InputError(f"{self.file_name} has rows that are not JSON objects. Give one object a line.")
        columns: dict[str, pa.Array | None] = dict.fromkeys(key for record in self.records for key in record)
        for key in columns:
            values = [record.get(key) for record in self.records]
            if len(value_types := set(map(type, values)) - {type(None)}) == 1 or bool not in value_types:
                with suppress(*UNCONVERTIBLE):
                    columns[key] = to_arrow(values)
        return columns

    @property
    def keys_of_text(self) -> set[str]:
        """The keys that have a value which export marked as text."""
        has_escapes = b"\\" in self.data and re.search(_ESCAPE, self.data)
        return set(map(json.loads, _KEY_OF_TEXT.findall(self.data) if has_escapes else ()))

    def column(self, key: str, to: pa.DataType | None) -> pa.Array:
        if to is None:
            return to_untyped_text(key, [record.get(key) for record in self.exact_records])
        if to == pa.json_():
            given = (record.get(key) for record in self.exact_records)
            return pa.array([None if value is None else to_json(value) for value in given], pa.string())
        values = self.columns.get(key)
        if values is None or values.type == pa.null():
            return pa.nulls(self.num_rows, to)
        return values.cast(to, safe=False)

    def lacks(self, key: str) -> pa.Array:
        """A mask of the rows that lack the key."""
        # Arrow cannot tell an absent key from a null, but most blocks have only one or the other.
        values = self.columns.get(key)
        if values is not None and (not values.null_count or b"null" not in self.data):
            return values.is_null()
        return pa.array([key not in record for record in self.records], pa.bool_())


def read_json(file: IO[bytes], name: str, hints: Hints) -> RawTable:
    start, head = file.tell(), file.read(1 << 16).lstrip()
    if not head and hints.schema is None and not file.read(1):
        raise InputError("The file is empty. Give one with rows.")
    written = hints.schema.columns if hints.schema and hints.writing else ()
    # The columns that keep every digit of a number.
    exact = {name_key(each.name): each for each in written if each.is_nested or each.base_type == "numeric"}
    read_blocks = partial(_read_blocks, file, start, name)
    if not head.startswith(b"{"):  # an array, which has no lines to be cut at
        file.seek(start)
        block = _Block(file.read(), 1, name)
        table: Any = block.exact_records if exact else block.records
    elif (table := _table_in_one_object(read_blocks(), hints)) is None:
        return _read_lines(read_blocks, {}, hints.writing, exact)
    return replace(read_in_memory(table, hints.schema), text_mode="json", origin=Origin(is_file=True))


def _table_in_one_object(parts: Iterator[_Block], hints: Hints) -> Any:
    """The rows or columns in a file of one object, or None if each of the file's objects is a row."""
    block, *others = islice(parts, 2)
    if others:
        return None
    try:
        document = json.loads(block.data)
    except (json.JSONDecodeError, RecursionError):
        return None
    in_columns = all(isinstance(value, list) for value in document.values())
    return records_in(document, hints) or (document if in_columns else None)


def _read_blocks(file: IO[bytes], start: int, name: str) -> Iterator[_Block]:
    file.seek(start)
    data, line = file.read(blocks.BLOCK_BYTES), 1
    while more := file.read(max(blocks.BLOCK_BYTES, len(data) // 2)):
        if found := _WHOLE_OBJECTS.match(data):
            yield _Block(found[0], line, name)
            line += data.count(b"\n", 0, found.end())
            data = data[found.end() :]
        data += more
    yield _Block(data, line, name)


def _read_lines(
    read_blocks: Callable[[], Iterable[_Block]], types: KeyTypes, writing: bool, exact: dict[str, Column]
) -> RawTable:
    """Read JSON Lines. If a later block widens the first one's `types`, the file is read again with those."""
    text_keys: set[str] = set()
    lacking: dict[str, list[pa.Array]] = defaultdict(list)
    first_types: KeyTypes = {}
    rows = 0

    def typed_blocks() -> Iterator[list[pa.Array]]:
        nonlocal first_types, rows
        for number, block in enumerate(read_blocks()):
            for key in block.columns:
                types[key] = _widen_type(types.get(key, pa.null()), block, key, exact.get(name_key(key)))
            first_types = first_types if number else dict(types)
            if types == first_types:
                text_keys.update(block.keys_of_text)
                rows += block.num_rows
                for key in types if writing else ():
                    lacking[key].append(block.lacks(key))
                yield [block.column(key, to) for key, to in types.items()]

    columns = collect_blocks(typed_blocks())
    if types != first_types:
        return _read_lines(read_blocks, types, writing, exact)
    masks = {key: pa.concat_arrays(parts) for key, parts in lacking.items()}
    text_modes: dict[str, TextMode] = dict.fromkeys(text_keys, "typed")
    text_modes |= {key: "untyped" for key, to in types.items() if to is None}
    absent = {key: mask for key, mask in masks.items() if mask.true_count}
    return RawTable(
        list(types), columns, rows, "json", Origin(is_file=True), absent=absent, text_modes=text_modes
    )


def _widen_type(
    known: pa.DataType | None, block: _Block, key: str, stored: Column | None
) -> pa.DataType | None:
    """A key's type once `block` is seen. `stored` is its column, if that holds more than Arrow's types do."""
    values = block.columns[key]
    if stored and stored.is_nested:  # strings are JSON text only if there is nothing else
        is_text = (
            values is not None and values.type in (pa.string(), pa.null()) and key not in block.keys_of_text
        )
        return pa.string() if is_text and known != pa.json_() else pa.json_()
    if values is None or stored or "struct<" in str(values.type):  # each would get the keys of the others
        return None
    if known is None or known == values.type:
        return known
    try:
        return common_type([known, values.type])
    except pa.ArrowException:
        return None


def _parse_with_arrow(data: bytes) -> pa.Table | None:
    """The rows, if each key has values of one type that Arrow holds exactly."""
    try:
        table = arrow_json.read_json(pa.BufferReader(data))
        # Arrow takes dates for timestamps and drops time zones, so those are read again as text.
        names = table.column_names
        dates = [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]
        if dates:
            options = arrow_json.ParseOptions(explicit_schema=pa.schema(dates))
            table = arrow_json.read_json(pa.BufferReader(data), parse_options=options).select(names)
    except pa.ArrowException:
        return None
    if any("timestamp[" in str(nested) for nested in table.schema.types):
        return None
    floats = (column for column in table.columns if column.type == pa.float64())
    return None if any((pc.max(pc.abs(column)).as_py() or 0) >= 2**63 for column in floats) else table
