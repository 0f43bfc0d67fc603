"""Batches of queries searched inside Postgres, by the scan or on an index."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pgvector import Vector
from pgvector.psycopg.vector import VectorBinaryDumper

from pgknn import machine
from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column, Type
from pgknn.store import parallel
from pgknn.store.catalog import to_json
from pgknn.store.indexes import TrialIndex
from pgknn.store.server import Connection, Server
from pgknn.tables import arrow_type

MAX_CONNECTIONS = 4
MAX_BATCH_ROWS_SCANNED = 2_000_000  # keeps a round trip to about a second, for progress and Ctrl-C
PARTITION_ROWS = 100_000  # that a query is taken to scan, since only a count would tell
MAX_BATCH_QUERIES = 256
MAX_BATCH_VECTORS = 60_000  # a statement takes 65,535 parameters

SQL_TYPES = {"integer": "bigint", "float": "float8"}  # the other types go by their own names

QUERIES = "%(description)s::jsonb, %(queries)s::jsonb, ARRAY[{vectors}]::knn._vectors"
SEARCH = f"""
    SELECT query + %(first)s, id::{{id}}, target::{{target}}, distance, count
    FROM knn._search({QUERIES}, %(leave_out)s::text[], %(k)s::int, %(radius)s::float8, %(where)s::jsonb,
                     %(exact)s, %(voters)s, %(trial)s::jsonb)
"""
DETAILS = f"""
    SELECT prediction::{{target}}, probability, set::{{target}}[], low, high, outlier_score,
        ARRAY(SELECT key::{{target}} FROM jsonb_each(proba)),
        ARRAY(SELECT value::float8 FROM jsonb_each(proba))
    FROM knn._batch_details({QUERIES}, %(where)s::jsonb, %(confidence)s::float8)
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
    trial: TrialIndex | None = None,
    progress: Callable[[int], object] | None = None,
) -> pa.Table:
    """Columns query, id, target, distance and count, ordered by query, distance and id.

    `connection` is inside a REPEATABLE READ transaction.
    Voters are rows with a target. Under `ties="share"` they come in groups, with no id.
    With `exact=False` a ready index is used, if there is one, or the `trial` index that is being measured.
    """
    id_type, target_type = (arrow_type(Column("", type, "other")) for type in _id_and_target_types(info))
    schema = pa.schema(
        {"query": pa.int64(), "id": id_type, "target": target_type, "distance": "f8", "count": pa.int64()}
    )
    shared = {
        "k": k,
        "radius": radius,
        "where": _json(where),
        "exact": exact,
        "voters": voters,
        "trial": _json(asdict(trial)) if trial else None,
    }
    size = _batch_size(info, len(queries), exact)

    def search_batch(connection: Connection, first: int) -> pa.Table:
        ids = None if leave_out is None else leave_out[first:][:size].cast("string").to_pylist()
        own = {"first": first, "leave_out": ids}
        return _run_batch(connection, info, queries.slice(first, size), SEARCH, shared | own, schema)

    firsts = range(0, len(queries), size)
    count = min(len(firsts), MAX_CONNECTIONS, max(2, machine.cores()))
    sources, found = [server.connection] * (count - 1), [schema.empty_table()]
    with closing(parallel.read_all(connection, info, search_batch, firsts, sources)) as tables:
        for first, table in zip(firsts, tables, strict=True):
            found.append(table)
            if progress:
                progress(min(size, len(queries) - first))
    return pa.concat_tables(found)


def details(
    connection: Connection,
    info: DatasetInfo,
    queries: pa.Table,
    where: Mapping[str, Any] | None,
    confidence: float | None,
) -> pa.Table:
    """The columns of `knn.details`, a row for each query, with its `proba` as the lists `voted` and `shares`.

    With no confidence there is only the outlier score.
    """
    label = arrow_type(Column("", _id_and_target_types(info)[1], "other"))
    answer = {"prediction": label, "probability": "f8", "set": pa.list_(label), "low": "f8", "high": "f8"}
    schema = pa.schema(
        answer | {"outlier_score": "f8", "voted": pa.list_(label), "shares": pa.list_(pa.float64())}
    )
    arguments, size = {"where": _json(where), "confidence": confidence}, _batch_size(info, len(queries), True)
    batches = (
        _run_batch(connection, info, queries.slice(first, size), DETAILS, arguments, schema)
        for first in range(0, len(queries), size)
    )
    return pa.concat_tables([schema.empty_table(), *batches])


def unseen_categories(
    connection: Connection,
    info: DatasetInfo,
    queries: pa.Table,
    where: Mapping[str, Any] | None,
    leave_out: pa.Array | None,
    *,
    voting: bool,
) -> NDArray[np.bool_]:
    """As (queries, category features): whether no row that `search` compares has the query's value."""
    names = [encoder.name for encoder in info.layout.categories]
    columns = [
        name for name in info.schema.query_columns if name in names or name == info.schema.partition_by
    ]
    query = "SELECT * FROM knn._unseen_categories(%s::jsonb, %s::jsonb, %s::text[], %s::jsonb, %s)"
    unseen = np.zeros((len(queries), len(names)), np.bool_)
    for first in range(0, len(queries), MAX_BATCH_QUERIES):
        block = slice(first, first + MAX_BATCH_QUERIES)
        given = _json(queries[block].select(columns).to_pylist())
        ids = None if leave_out is None else leave_out[block].cast("string").to_pylist()
        for row, name in connection.execute(query, [_json(to_json(info)), given, ids, _json(where), voting]):
            unseen[first + row, names.index(name)] = True
    return unseen


def _id_and_target_types(info: DatasetInfo) -> tuple[Type, Type]:
    schema = info.schema
    if schema.task == "regression":
        return schema.id_column.type, "float"
    return schema.id_column.type, schema.by_name[schema.target].type if schema.target else "text"


def _run_batch(
    connection: Connection,
    info: DatasetInfo,
    queries: pa.Table,
    statement: str,
    arguments: Mapping[str, object],
    schema: pa.Schema,
) -> pa.Table:
    """The rows of a statement that takes `QUERIES`."""
    vectors = {f"v{number}": vector for number, vector in enumerate(_vectors(info, queries))}
    others = queries.select(info.schema.query_columns).drop_columns(
        [each.name for each in info.layout.vectors]
    )
    given = {"description": _json(to_json(info)), "queries": _json(others.to_pylist() or [{}] * len(queries))}
    id, target = (SQL_TYPES.get(type, type) for type in _id_and_target_types(info))
    statement = statement.format(vectors=", ".join(f"%({name})b" for name in vectors), id=id, target=target)
    cursor = connection.cursor(binary=True)
    # A parameter for each vector takes its type from the statement, so none needs pgvector's type OID.
    cursor.adapters.register_dumper(Vector, VectorBinaryDumper)
    rows = cursor.execute(statement, {**arguments, **given, **vectors}).fetchall()
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def _batch_size(info: DatasetInfo, queries: int, exact: bool) -> int:
    """How many queries to send in one round trip."""
    limit = min(MAX_BATCH_QUERIES, MAX_BATCH_VECTORS // max(len(info.layout.vectors), 1))
    if exact:
        width = sum(column.measured.dims for column in info.schema.columns)
        scanned = min(info.fitted_rows, PARTITION_ROWS) if info.schema.partition_by else info.fitted_rows
        limit = min(limit, MAX_BATCH_ROWS_SCANNED // (max(scanned, 1) * (1 + width // 50)))
    return max(1, min(limit, max(32, -(-queries // MAX_CONNECTIONS))))


def _json(value: object) -> str:
    """JSON in which numpy values are plain, dates are ISO text, and NaN is a missing value."""
    text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    return json.dumps(json.loads(text, parse_constant=str)) if "NaN" in text or "Infinity" in text else text


def _vectors(info: DatasetInfo, queries: pa.Table) -> list[Vector]:
    """The compared vector features of one query after another."""
    compared = info.document.get("compared", info.schema.features)
    columns = [encoder.encode(queries) for encoder in info.layout.vectors if encoder.name in compared]
    return [Vector(values) for row in zip(*columns, strict=True) for values in row]
