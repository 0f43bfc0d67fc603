"""JSON Lines, or one JSON array or object that holds a table."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables import spool
from pgknn.tables.cells import Origin, Spelling
from pgknn.tables.documents import rows_in
from pgknn.tables.grid import Expected
from pgknn.tables.json_values import from_json, to_json
from pgknn.tables.memory import from_memory
from pgknn.tables.names import folded
from pgknn.tables.natives import UNCONVERTIBLE, spelled_out, to_arrow
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import gathered
from pgknn.tables.types import contiguous

Types = dict[str, pa.DataType | None]
"""The type of each key: None where its values are of several, or are to be kept as they are written."""

_WHOLE_OBJECTS = re.compile(rb"(?s).*\}\s*[\r\n](?=\s*\{)")
# Export escapes a character that needs no escape to say that a string of digits is text.
_ESCAPE = rb"\\u00(?:3\d|[46]9)"
_INSIDE = rb'[^"\\]*(?:\\.[^"\\]*)*?'  # of a string
_KEY_OF_TEXT = re.compile(rb'[{,]\s*("%b")\s*:\s*"%b%b' % (_INSIDE, _INSIDE, _ESCAPE))


def is_json(head: bytes) -> bool:
    return re.match(rb'\s*((\[\s*)?\{\s*["}]|\[\s*\[)', head) is not None


@dataclass(frozen=True)
class _Block:
    data: bytes
    line: int
    file: str

    @cached_property
    def records(self) -> list[Any]:
        return self._parsed(json.loads)

    @cached_property
    def exact_records(self) -> list[Any]:
        """Slower, and with every digit."""
        return self._parsed(from_json)

    def _parsed(self, parse: Callable[[str], Any]) -> list[Any]:
        text = self.data.decode()
        if not text.lstrip().startswith("["):
            text = "[" + re.sub(r"\}(?=\s*[\r\n]\s*\{)", "},", text) + "]"
        try:
            return list(parse(text))
        except json.JSONDecodeError as error:
            problem = f"{error.msg} on line {self.line + error.lineno - 1}"
        except RecursionError:
            problem = "it is nested too deeply"
        raise InputError(f"{self.file} is not valid JSON Lines: {problem}. Give one object a line.")

    @cached_property
    def table(self) -> pa.Table | None:
        return _uniform_table(self.data)

    @property
    def rows(self) -> int:
        return len(self.records if self.table is None else self.table)

    @cached_property
    def columns(self) -> dict[str, pa.Array | None]:
        """None for a key whose values are of several types."""
        if self.table is not None:
            return dict(zip(self.table.column_names, map(contiguous, self.table.columns), strict=True))
        if not all(isinstance(record, dict) for record in self.records):
            raise InputError(f"{self.file} has rows that are not JSON objects. Give one object a line.")
        columns: dict[str, pa.Array | None] = dict.fromkeys(key for record in self.records for key in record)
        for key in columns:
            values = [record.get(key) for record in self.records]
            if len(kinds := set(map(type, values)) - {type(None)}) == 1 or bool not in kinds:
                with suppress(*UNCONVERTIBLE):
                    columns[key] = to_arrow(values)
        return columns

    @property
    def keys_of_text(self) -> set[str]:
        has_escapes = b"\\" in self.data and re.search(_ESCAPE, self.data)
        return set(map(json.loads, _KEY_OF_TEXT.findall(self.data) if has_escapes else ()))

    def column(self, key: str, to: pa.DataType | None) -> pa.Array:
        if to is None:
            return spelled_out(key, [record.get(key) for record in self.exact_records])
        if to == pa.json_():
            given = (record.get(key) for record in self.exact_records)
            return pa.array([None if each is None else to_json(each) for each in given], pa.string())
        values = self.columns.get(key)
        if values is None or values.type == pa.null():
            return pa.nulls(self.rows, to)
        return values.cast(to, safe=False)

    def lacks(self, key: str) -> pa.Array:
        """Arrow cannot tell an absent key from a null, but most blocks have only one or the other."""
        values = self.columns.get(key)
        if values is not None and (not values.null_count or b"null" not in self.data):
            return values.is_null()
        return pa.array([key not in record for record in self.records], pa.bool_())


def read_json(file: IO[bytes], name: str, expected: Expected) -> Sheet:
    start, head = file.tell(), file.read(1 << 16).lstrip()
    if not head and expected.schema is None and not file.read(1):
        raise InputError("The file is empty. Give one with rows.")
    written = expected.schema.columns if expected.schema and expected.writing else ()
    exact = {folded(each.name): each for each in written if each.is_nested or each.base_type == "numeric"}
    blocks = partial(_blocks, file, start, name)
    if not head.startswith(b"{"):  # an array, which has no lines to be cut at
        file.seek(start)
        block = _Block(file.read(), 1, name)
        table: Any = block.exact_records if exact else block.records
    elif (table := _table_in_one_object(blocks(), expected)) is None:
        return _to_sheet(blocks, {}, expected.writing, exact)
    return replace(from_memory(table, expected.schema), spelling="json", origin=Origin(file=True))


def _table_in_one_object(blocks: Iterator[_Block], expected: Expected) -> Any:
    """Its rows or its columns, or None if each of the file's objects is a row."""
    block, *others = islice(blocks, 2)
    if others:
        return None
    try:
        document = json.loads(block.data)
    except (json.JSONDecodeError, RecursionError):
        return None
    in_columns = all(isinstance(value, list) for value in document.values())
    return rows_in(document, expected) or (document if in_columns else None)


def _blocks(file: IO[bytes], start: int, name: str) -> Iterator[_Block]:
    file.seek(start)
    data, line = file.read(spool.BLOCK_BYTES), 1
    while more := file.read(max(spool.BLOCK_BYTES, len(data) // 2)):
        if found := _WHOLE_OBJECTS.match(data):
            yield _Block(found[0], line, name)
            line += data.count(b"\n", 0, found.end())
            data = data[found.end() :]
        data += more
    yield _Block(data, line, name)


def _to_sheet(
    blocks: Callable[[], Iterable[_Block]], types: Types, writing: bool, exact: dict[str, Column]
) -> Sheet:
    """The file is read a second time only if a later block widens the `types` that the first was given."""
    texts: set[str] = set()
    lacking: dict[str, list[pa.Array]] = defaultdict(list)
    used: Types = {}
    rows = 0

    def conformed() -> Iterator[list[pa.Array]]:
        nonlocal used, rows
        for number, block in enumerate(blocks()):
            for key in block.columns:
                types[key] = _widened(types.get(key, pa.null()), block, key, exact.get(folded(key)))
            used = used if number else dict(types)
            if types == used:
                texts.update(block.keys_of_text)
                rows += block.rows
                for key in types if writing else ():
                    lacking[key].append(block.lacks(key))
                yield [block.column(key, to) for key, to in types.items()]

    columns = gathered(conformed())
    if types != used:
        return _to_sheet(blocks, types, writing, exact)
    masks = {key: pa.concat_arrays(parts) for key, parts in lacking.items()}
    spellings: dict[str, Spelling] = dict.fromkeys(texts, "typed")
    spellings |= {key: "written" for key, to in types.items() if to is None}
    absent = {key: mask for key, mask in masks.items() if mask.true_count}
    return Sheet(list(types), columns, rows, "json", Origin(file=True), absent=absent, spellings=spellings)


def _widened(known: pa.DataType | None, block: _Block, key: str, stored: Column | None) -> pa.DataType | None:
    """A key's type once `block` is seen. `stored` is its column, if that holds more than Arrow's types do."""
    values = block.columns[key]
    if stored and stored.is_nested:  # strings are JSON text only if there is nothing else
        is_text = (
            values is not None and values.type in (pa.string(), pa.null()) and key not in block.keys_of_text
        )
        return pa.string() if is_text and known != pa.json_() else pa.json_()
    if values is None or stored or "struct<" in str(values.type):  # each would get the keys of the others
        return None
    return _common_type(known, values.type)


def _common_type(left: pa.DataType | None, right: pa.DataType) -> pa.DataType | None:
    if left is None or left == right:
        return left
    try:
        schemas = [pa.schema([("", left)]), pa.schema([("", right)])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _uniform_table(data: bytes) -> pa.Table | None:
    """The rows, if each key has values of one type that Arrow holds exactly."""
    try:
        table = arrow_json.read_json(pa.BufferReader(data))
        # Arrow takes dates for timestamps and drops time zones, so those are read again as text.
        if dates := [
            (field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)
        ]:
            options = arrow_json.ParseOptions(explicit_schema=pa.schema(dates))
            table = arrow_json.read_json(pa.BufferReader(data), parse_options=options).select(
                table.column_names
            )
    except pa.ArrowException:
        return None
    if any("timestamp[" in str(nested) for nested in table.schema.types):
        return None
    floats = (column for column in table.columns if column.type == pa.float64())
    return None if any((pc.max(pc.abs(column)).as_py() or 0) >= 2**63 for column in floats) else table
