"""The SQL that a predict_into job sends. sql/8_predict_into describes the job's own tables."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import errors, sql
from psycopg.types.json import Jsonb

from pgknn.store import selects
from pgknn.store.parts import Lease
from pgknn.store.server import Connection, Server


@dataclass(frozen=True)
class PredictIntoRequest:
    """The arguments of `knn.predict_into`, after the dataset."""

    table: str
    source: str
    confidence: float
    proba: bool
    replace: bool
    id: list[str] | None
    filter: dict[str, Any] | None
    settings: dict[str, Any]
    features: list[str] | None = None


def submit(server: Server, dataset: str, request: PredictIntoRequest) -> int:
    given = {name: Jsonb(each) if isinstance(each, dict) else each for name, each in vars(request).items()}
    named = (sql.SQL("{} => {}").format(sql.Identifier(name), sql.Placeholder(name)) for name in given)
    query = sql.SQL("SELECT knn.predict_into(%(dataset)s, {})").format(sql.SQL(", ").join(named))
    values = given | {"dataset": dataset}
    return int(server.write(lambda connection: connection.execute(query, values).fetchall()[0][0]))


def count_queries(connection: Connection, job: int) -> int:
    query = f"SELECT coalesce(max(position), 0) FROM {_object(job, 'queries')}"
    return int(connection.execute(query).fetchall()[0][0])


def reading_queries(
    connection: Connection, job: int, columns: int, positions: range
) -> AbstractContextManager[selects.Selected]:
    """The position and the columns of each of these queries that can be measured."""
    values = "".join(f", value_{place + 1}" for place in range(columns))
    return selects.reading(
        connection,
        f"SELECT position{values} FROM {_object(job, 'queries')} "
        f"WHERE measurable AND position >= {positions.start} AND position < {positions.stop}",
    )


def save_answers(
    server: Server, job: int, attempt: str, positions: pa.Array, answers: pa.Table, others: Sequence[int]
) -> None:
    """`answers` are for the queries at `positions`. Those at `others` get nulls."""
    cells = [_json(column.combine_chunks()) for column in answers.columns]
    with server.transaction() as connection:
        stored = "SELECT ARRAY(SELECT knn._stored_name(name, '{}') FROM unnest(%s::text[]) name)"
        names = connection.execute(stored, [answers.column_names]).fetchall()[0][0]
        pairs = (
            piece
            for name, each in zip(names, cells, strict=True)
            for piece in (f",{json.dumps(name, ensure_ascii=False)}:", each)
        )
        rows = pc.binary_join_element_wise(
            '{"position":', positions.cast(pa.string()), *pairs, "}", ""
        ).to_pylist()
        rows += [f'{{"position":{each}}}' for each in others]
        insert = f"INSERT INTO {_object(job, 'answers')} VALUES (%s, %s, %s)"
        connection.execute(insert, [attempt, names, f"[{','.join(rows)}]"])


def _json(values: pa.Array) -> pa.Array:
    """Each value as JSON text. A float is a string, since it may be infinite."""
    if pa.types.is_list(values.type):
        items = pa.ListArray.from_arrays(values.offsets, _json(values.values))
        texts = pc.binary_join_element_wise("[", pc.binary_join(items, ","), "]", "")
    elif pa.types.is_floating(values.type):
        texts = pc.binary_join_element_wise('"', values.cast(pa.string()), '"', "")
    else:
        labels = values.dictionary_encode()
        distinct = [
            json.dumps(label, default=str, ensure_ascii=False) for label in labels.dictionary.to_pylist()
        ]
        texts = pa.array(distinct, pa.string()).take(labels.indices)
    return texts.fill_null("null")


def write_table(server: Server, lease: Lease, attempts: list[str]) -> dict[str, Any] | None:
    """Write the table and end the job, and return its result. None if a lock was not to be had just now."""
    query = f"SELECT {_object(lease.job, 'write')}(%s::int, %s::uuid, %s::uuid[])"
    with server.transaction() as connection:
        try:
            return dict(connection.execute(query, [lease.part, lease.token, attempts]).fetchall()[0][0])
        except errors.LockNotAvailable:
            return None


def _object(job: int, purpose: str) -> str:
    """As `knn._job_object` names it."""
    return f"knn_data._knn_job_{job:d}_{purpose}"
