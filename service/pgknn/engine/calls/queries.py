"""The queries that a caller gives, read into the dataset's own types and spellings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.session import Session
from pgknn.engine.calls.sql_sources import Query, fetch_rows
from pgknn.engine.memory.spellings import Lookalikes, are_stored, stored_lookalikes
from pgknn.errors import InputError, warn
from pgknn.features.schema import Column, Schema
from pgknn.report.progress import ProgressBar
from pgknn.tables import Category, QueryRows, map_blocks, read_queries, with_columns


@dataclass
class QueryInput:
    """A caller's rows. They are read only once, since standard input or an iterator would then be empty."""

    rows: Any
    options: dict[str, Any] = field(default_factory=dict)  # those of `read_queries`
    by_id: str = ""  # the call that takes an id in place of a row, such as "explain(id={})"
    _read: tuple[Schema, QueryRows] | None = None

    def read(self, schema: Schema) -> QueryRows:
        """In the types of the dataset's columns."""
        if self._read is None or self._read[0] != schema:
            try:
                with ProgressBar("Embedding the queries") as bar:
                    queries = read_queries(self.rows, schema, progress=bar.stage, **self.options)
            except InputError as error:
                if not (self.by_id and _looks_like_id(self.rows, schema)):
                    raise
                call = self.by_id.format(repr(np.asarray(self.rows).tolist()))
                raise InputError(f"{error} For the stored row with that id, call {call}.") from None
            self._read = schema, replace(queries, table=_as_stored(queries.table, schema))
            warn(queries.notes)
        return self._read[1]

    def respelled(self, session: Session) -> QueryRows:
        """As `read`, with each category spelled as stored rows spell it. Only this can read a `Query`."""
        if isinstance(self.rows, Query):
            self.rows = fetch_rows(session.connection, session.schema, self.rows)
        queries = self.read(session.schema)
        table = session.cache.spellings.respell_categories(
            session.connection, session.info, queries.table, partial(_lookalikes, session), for_queries=True
        )
        return replace(queries, table=table)


def _lookalikes(session: Session, column: Column, given: list[Category]) -> Lookalikes:
    """A column's stored categories, or none if all those `given` are among them."""
    connection, info = session.connection, session.info
    if cached := session.version.rows:
        if all(cached.codebook.code(column.name, each) is not None for each in given):
            return {}
    elif are_stored(connection, info, column, given):
        return {}
    return session.memo.compute(
        f"categories of {column.name}", None, lambda: stored_lookalikes(connection, info, column)
    )


def _looks_like_id(value: Any, schema: Schema) -> bool:
    if schema.id_column.type == "integer":
        return isinstance(value, int | np.integer)
    return isinstance(value, str) and not {".", "/"} & set(value)  # or it is meant for a path


def _as_stored(table: pa.Table, schema: Schema) -> pa.Table:
    """Values as their columns would hold them: a `real` rounds 0.1, and a `char(4)` ignores its padding."""
    changes: dict[str, Callable[[pa.Array], pa.Array]] = {
        "float4": _rounded,
        "bpchar": partial(pc.utf8_rtrim, characters=" "),
    }
    changed = {
        column.name: map_blocks(changes[column.base_type], table[column.name])
        for column in schema.columns
        if column.measured.base_type in changes and column.name in table.column_names
    }
    return with_columns(table, changed) if changed else table


def _rounded(numbers: pa.Array) -> pa.Array:
    """Those that a `real` cannot hold stay as they are."""
    size = pc.abs(numbers)
    fits = pc.and_(pc.greater_equal(size, 1e-44), pc.less_equal(size, 3e38))
    return pc.if_else(fits, numbers.cast(pa.float32()).cast(pa.float64()), numbers)
