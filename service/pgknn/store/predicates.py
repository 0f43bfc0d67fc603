"""Conditions that pick some of a dataset's rows."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from psycopg import sql

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import call
from pgknn.store.server import Connection

Predicate: TypeAlias = sql.Composable
EVERY_ROW: Predicate = sql.SQL("true")


def matching(connection: Connection, info: DatasetInfo, where: Mapping[str, Any] | None) -> Predicate:
    """A caller's filter. Postgres checks and translates it, so that it means the same as in SQL."""
    return EVERY_ROW if where is None else sql.SQL(call(connection, "_where", info, dict(where)))


def both(first: Predicate, second: Predicate) -> Predicate:
    return sql.SQL("({}) AND ({})").format(first, second)


def has_id(info: DatasetInfo, ids: Sequence[Any]) -> Predicate:
    texts = list(map(str, ids))
    if info.schema.id_column.parts:
        return has_composite_id(info, sql.Literal(texts))
    # psycopg would look at each element for what to quote, and numbers need none.
    array = f"{{{','.join(texts)}}}" if info.schema.id_column.type == "integer" else texts
    # An untyped literal takes the column's own type, so the primary key serves.
    return sql.SQL("{} = ANY({})").format(stored(info, info.schema.id), array)


def has_composite_id(info: DatasetInfo, ids: sql.Composable) -> Predicate:
    """`has_id` for an id with parts. `ids` is SQL for an array of text."""
    return sql.Composed([sql.SQL(part) for part in info.document["reading"]["id_test"]]).join(
        sql.SQL(ids.as_string())
    )


def has_target(info: DatasetInfo, among: Predicate = EVERY_ROW) -> Predicate:
    if info.schema.target is None:
        return sql.SQL("false")
    return sql.SQL("{} IS NOT NULL AND ({})").format(stored(info, info.schema.target), among)


def lacks_target(info: DatasetInfo, among: Predicate) -> Predicate:
    return sql.SQL("NOT ({}) AND ({})").format(has_target(info), among)


def negative_target(info: DatasetInfo, among: Predicate) -> Predicate:
    assert info.schema.target is not None
    return sql.SQL("{} < 0 AND ({})").format(stored(info, info.schema.target), among)


def stored(info: DatasetInfo, name: str) -> sql.Identifier:
    """A column's name in Postgres."""
    return sql.Identifier(info.schema.by_name[name].stored)
