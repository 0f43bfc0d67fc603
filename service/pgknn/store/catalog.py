"""Datasets as the catalog describes them. The changes themselves are written in SQL and called from here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import psycopg
from psycopg import generators, sql
from psycopg.types.json import Jsonb

from pgknn.errors import InputError
from pgknn.features.layout import Layout
from pgknn.features.schema import Column, Schema, Traits
from pgknn.features.settings import Settings
from pgknn.features.statistics import Statistics
from pgknn.store.migrate import Version
from pgknn.store.server import Connection

Description = dict[str, Any]
"""The document that knn._describe returns."""


@dataclass(frozen=True)
class Entry:
    """One revision of a dataset's description."""

    description: Description

    @cached_property
    def schema(self) -> Schema:
        given = self.description
        return Schema(
            given["name"],
            columns_from(given["columns"]),
            given["id"],
            given["generated_id"],
            given["target"],
            given["task"],
            tuple(given["features"]),
        )

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.schema.feature_columns)

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.description["settings"])

    @property
    def statistics(self) -> Statistics:
        return dict(self.description["fit"]["statistics"])

    @property
    def table(self) -> sql.Identifier:
        return table_of(self.schema.name)

    def overridden(self, settings: Settings, statistics: Statistics) -> Description:
        """The description as one call sees it."""
        fit = {**self.description["fit"], "statistics": statistics}
        return {**self.description, "settings": dict(settings), "fit": fit}


@dataclass(frozen=True)
class Changes:
    """What has happened to a dataset since a moment that an earlier answer named."""

    version: str
    moment: str
    reload: bool
    ids: list[str] | None
    secured: bool  # row-level security applies, so no copy of the rows may be kept

    def are_none_since(self, version: str) -> bool:
        return self.version == version and not (self.reload or self.ids or self.secured)


def columns_from(described: list[dict[str, Any]]) -> tuple[Column, ...]:
    return tuple(
        Column(
            each["name"],
            each["type"],
            each["kind"],
            each.get("dims") or 0,
            each["stored"],
            each["base_type"],
            cast(Traits, {key: each[key] for key in Traits.__optional_keys__ if key in each}),
        )
        for each in described
    )


def table_of(name: str) -> sql.Identifier:
    return sql.Identifier("knn_data", name)


def call(connection: Connection, function: str, *arguments: Any) -> Any:
    """The value of `knn.<function>`. Dicts and lists travel as jsonb."""
    values = [Jsonb(each) if isinstance(each, dict | list) else each for each in arguments]
    query = sql.SQL("SELECT {}({})").format(
        sql.Identifier("knn", function), sql.SQL(", ").join(sql.Placeholder() * len(values))
    )
    return connection.execute(query, values).fetchall()[0][0]


def describe(connection: Connection, name: str) -> Entry:
    """Also where a client that was running through an upgrade learns of it."""
    query = "SELECT knn._describe(%s), to_jsonb(v) FROM knn._version v"
    description, version = connection.execute(query, [name]).fetchall()[0]
    Version.of(version).require_usable(f"database {connection.info.dbname}")
    return Entry(description)


def changes(connection: Connection, name: str, since: str | None) -> Changes:
    ask_for_changes(connection, name, since)
    return receive_changes(connection)


def ask_for_changes(connection: Connection, name: str, since: str | None) -> None:
    """Every call asks this, so it goes straight to libpq: a cursor would double its cost, and wait."""
    query = b"SELECT version, snapshot, reload, to_json(ids), secured FROM knn._changes($1, $2)"
    connection.pgconn.send_query_params(query, [name.encode(), since.encode() if since else None])


def receive_changes(connection: Connection) -> Changes:
    result = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    version, moment, reload, ids, secured = [result.get_value(0, column) or b"" for column in range(5)]
    return Changes(
        version.decode(), moment.decode(), reload == b"t", json.loads(ids) if ids else None, secured == b"t"
    )


def lock(connection: Connection, name: str, mode: str = "ACCESS SHARE") -> None:
    """Call this first in a transaction: a snapshot older than a TRUNCATE would see no rows."""
    try:
        if mode == "ACCESS EXCLUSIVE":  # in the order that configure and replace take their locks
            connection.execute("SELECT knn._lock_table((knn._take(%s)).relation)", [name])
        else:
            connection.execute(sql.SQL("LOCK TABLE {} IN {} MODE").format(table_of(name), sql.SQL(mode)))
    except (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege):
        connection.rollback()
        describe(connection, name)  # its error says more
        raise


def predicate(connection: Connection, entry: Entry, where: Mapping[str, Any] | None) -> sql.SQL:
    return sql.SQL("true" if where is None else call(connection, "_where", entry.description, dict(where)))


def class_weight(connection: Connection, entry: Entry, given: Any) -> Any:
    """The setting as it would be stored. Refuses a weight that would do nothing."""
    changed = call(connection, "_with_settings", entry.description, {"class_weight": given})
    return changed["settings"]["class_weight"]


def datasets(connection: Connection) -> dict[str, list[Any]]:
    """The columns of `knn.datasets`."""
    found = connection.execute('SELECT * FROM knn.datasets ORDER BY name COLLATE "C"')
    rows = found.fetchall()
    return {column.name: [row[place] for row in rows] for place, column in enumerate(found.description or ())}


def altered_tables(connection: Connection) -> dict[str, str]:
    """What is wrong with each dataset whose table was changed by hand, and how to mend it."""
    check = "SELECT knn._check_table(name, relation, layout) FROM knn._readable WHERE name = %s"
    faults = {}
    for (name,) in connection.execute("SELECT name FROM knn._readable ORDER BY name").fetchall():
        try:
            connection.execute(check, [name])
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            faults[name] = f"{error.diag.message_primary} {error.diag.message_hint}"
    return faults


def check_name(name: object) -> str:
    """Postgres would cut a long name short, and so open another dataset."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= 63 or "\0" in name:
        raise InputError(f"A dataset's name is text of 1 to 63 bytes, not {name!r:.100}.")
    return name
