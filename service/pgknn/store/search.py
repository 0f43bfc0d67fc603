"""Batches of queries searched inside Postgres, by the scan or on an index."""

import json
import os
import struct
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column, Type
from pgknn.store import parallel
from pgknn.store.catalog import to_json
from pgknn.store.server import Connection, Server
from pgknn.tables import arrow_type

MAX_CONNECTIONS = 4
ROWS_SCANNED_A_TRIP = 2_000_000  # keeps a round trip to about a second, for progress and Ctrl-C
QUERIES_A_TRIP = 256

SQL_TYPES = {"integer": "bigint", "float": "float8"}  # the other types go by their own names

SEARCH = """
    SELECT query + %(first)s, id::{id}, target::{target}, distance, count
    FROM knn._search(%(description)s::jsonb, %(queries)s::jsonb, %(components)b, %(leave_out)s::text[],
                     %(k)s::int, %(radius)s::float8, %(where)s::jsonb, %(exact)s, %(voters)s)
"""


def search(
    server: Server,
    connection: Connection,
    info: DatasetInfo,
    queries: pa.Table,
    *,
    k: int | None,
    where: Mapping[str, Any] | None = None,
    exact: bool = True,
    voters: bool = False,
    leave_out: pa.Array | None = None,
    radius: float | None = None,
    trial: Mapping[str, Any] | None = None,
    progress: Callable[[int], object] | None = None,
) -> pa.Table:
    """Columns query, id, target, distance and count, by query and then as listed.

    `connection` is inside a REPEATABLE READ transaction.
    Voters are rows with a target. Under `ties="share"` they come in groups, with no id.
    With `exact=False` a ready index is used, if there is one, or the `trial` index that is being measured.
    """
    types = {column.name: column.type for column in info.schema.columns}
    id = info.schema.id_column.type
    target: Type = (
        "float" if info.schema.task == "regression" else types.get(info.schema.target or "", "text")
    )
    id_type, target_type = (arrow_type(Column("", type, "other")) for type in (id, target))
    schema = pa.schema(
        {"query": pa.int64(), "id": id_type, "target": target_type, "distance": "f8", "count": pa.int64()}
    )
    statement = SEARCH.format(id=SQL_TYPES.get(id, id), target=SQL_TYPES.get(target, target))
    features = queries.select(info.schema.features)
    vectors = [name for name in info.schema.features if types[name] == "vector"]
    shared = {
        "description": _json(to_json(info) | ({"trial": trial} if trial else {})),
        "k": k,
        "radius": radius,
        "where": _json(where),
        "exact": exact,
        "voters": voters,
    }
    size = _queries_a_trip(info, len(queries), exact)

    def trip(connection: Connection, first: int) -> pa.Table:
        batch = features.slice(first, size)
        own = {
            "first": first,
            "queries": _json(batch.drop_columns(vectors).to_pylist() or [{}] * len(batch)),
            "components": _Components.of(batch.select(vectors)),
            "leave_out": None if leave_out is None else leave_out[first:][:size].cast("string").to_pylist(),
        }
        cursor = connection.cursor(binary=True)
        cursor.adapters.register_dumper(_Components, _ComponentsDumper)
        rows = cursor.execute(statement, shared | own).fetchall()
        return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()

    firsts = range(0, len(queries), size)
    count = min(len(firsts), MAX_CONNECTIONS, max(2, os.cpu_count() or 1))
    sources, found = [server.connection] * (count - 1), [schema.empty_table()]
    with closing(parallel.read_all(connection, info, trip, firsts, sources)) as tables:
        for first, table in zip(firsts, tables, strict=True):
            found.append(table)
            if progress:
                progress(min(size, len(queries) - first))
    return pa.concat_tables(found)


def _queries_a_trip(info: DatasetInfo, queries: int, exact: bool) -> int:
    most = QUERIES_A_TRIP
    if exact:
        width = sum(column.dims for column in info.schema.columns)
        most = min(most, ROWS_SCANNED_A_TRIP // (max(info.fitted_rows, 1) * (1 + width // 50)))
    return max(1, min(most, max(32, -(-queries // MAX_CONNECTIONS))))


def _json(value: object) -> str:
    """JSON in which numpy values are plain, dates are ISO text, and NaN is a missing value."""
    text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    return json.dumps(json.loads(text, parse_constant=str)) if "NaN" in text or "Infinity" in text else text


@dataclass(frozen=True)
class _Components:
    """Every query's vectors end to end, which travel as one binary real[]."""

    values: np.ndarray[Any, np.dtype[np.float32]]

    @classmethod
    def of(cls, vectors: pa.Table) -> "_Components":
        blocks = [
            column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
            for column in vectors.columns
        ]
        return cls(np.hstack(blocks).ravel() if blocks else np.empty(0, np.float32))


class _ComponentsDumper(Dumper):
    format = Format.BINARY
    oid = postgres.types["float4"].array_oid

    def dump(self, obj: _Components) -> bytes:
        elements = np.empty(len(obj.values), dtype=[("size", ">i4"), ("value", ">f4")])
        elements["size"], elements["value"] = 4, obj.values
        return struct.pack("!5i", 1, 0, postgres.types["float4"].oid, len(elements), 1) + elements.tobytes()
