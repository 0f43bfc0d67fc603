"""The catalog of datasets. Its logic is written in SQL, and called from here."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.errors import InputError
from pgknn.features.info import DatasetInfo, Relation
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.scaling import Statistics
from pgknn.features.schema import Column, Schema, Traits
from pgknn.features.settings import Scaling, Settings
from pgknn.store import metrics
from pgknn.store.migrate import Version
from pgknn.store.server import Connection


@dataclass(frozen=True)
class StagedTable:
    """Rows that wait in Postgres to become a dataset: a `knn._staged`."""

    table_name: str  # qualified and quoted
    columns: list[dict[str, Any]]  # as a description lists them
    id: str
    generated_id: bool
    notes: tuple[str, ...]  # on how the rows were read


@dataclass(frozen=True)
class RowSummary:
    """What Postgres would otherwise scan staged rows for: a `knn._row_summary`."""

    rows: int
    labeled: int  # rows with a target
    targets: list[float] | None  # the distinct values of a numeric target, if they are few
    is_checked: bool  # no value would be refused, and every row can be measured
    statistics: Statistics


def describe(connection: Connection, name: str) -> DatasetInfo:
    """The dataset as it is now. A client that was running through an upgrade learns of that here."""
    query = "SELECT d, knn._calibration_state(d), to_jsonb(v) FROM knn._describe(%s) d, knn._version v"
    document, calibration, version = connection.execute(query, [name]).fetchall()[0]
    Version.of(version).require_usable(f"database {connection.info.dbname}")
    return replace(from_json(document, calibration), learned_metric=metrics.load(connection, document))


def check_readable(connection: Connection, name: str) -> None:
    """Raise as `describe` does, but not for a table that DDL has broken: mending that takes a `Dataset`."""
    with suppress(psycopg.errors.ObjectNotInPrerequisiteState):
        describe(connection, name)


def from_json(document: Mapping[str, Any], calibration: Mapping[str, Any] | None = None) -> DatasetInfo:
    """The only reader of the document that `knn._describe` returns."""
    options, fit = document["options"], document["fit"]
    return DatasetInfo(
        uuid=document["uuid"],
        relation=Relation(*document["table"]),
        owns_table=document["owns_table"],
        schema=Schema(
            document["name"],
            columns_from_json(document["columns"]),
            document["id"],
            document["generated_id"],
            document["target"],
            document["task"],
            tuple(document["features"]),
            document.get("partition_by"),
        ),
        settings=Settings(**document["settings"]),
        statistics=fit["statistics"],
        fit_id=fit["id"],
        is_fit_outdated="outdated" in fit,
        has_private_fit="private_scaling" in fit,
        fitted_rows=fit["rows"],
        source=document["source"],
        notes=tuple(document["notes"]),
        requested_features=tuple(options.get("features") or ()),
        excluded=tuple(options.get("exclude") or ()),
        weights_were_learned=bool(options.get("learned")),
        enum_labels=document.get("labels"),
        deferred_options=options.get("pending"),
        document=document,
        calibration=calibration,
    )


def to_json(info: DatasetInfo) -> dict[str, Any]:
    """The dataset as the SQL functions take it. Keys that only a later schema knows pass through."""
    unstored = None if "learned_metric" in info.document else info.learned_metric  # learned for one call
    return {
        **info.document,
        **({"learned_metric": {"document": unstored.to_json()}} if unstored else {}),
        "features": list(info.schema.features),
        "settings": dict(info.settings),
        "fit": {**info.document["fit"], "statistics": info.statistics},
    }


def columns_from_json(described: list[dict[str, Any]]) -> tuple[Column, ...]:
    return tuple(
        Column(
            each["name"],
            each["type"],
            each["kind"],
            each.get("dims") or 0,
            each["stored"],
            each["base_type"],
            cast(Traits, {key: each[key] for key in Traits.__optional_keys__ if key in each}),
            each.get("parameters", {}),
            tuple(each.get("parts", ())),
            columns_from_json(each.get("companions", [])),
            each.get("companion_of"),
            each.get("embedding", {}).get("stored", ""),
        )
        for each in described
    )


def relation_of(connection: Connection, name: str) -> Relation:
    """The name that the dataset's table has now."""
    query = "SELECT knn._name_parts(knn._relation_of(%s))"
    return Relation(*connection.execute(query, [name]).fetchall()[0][0])


def table_of(info: DatasetInfo) -> sql.Identifier:
    return sql.Identifier(*info.relation)


def rows_of(info: DatasetInfo, *, unmeasurable: bool = False) -> sql.Composable:
    """What to select the dataset's columns and `ctid` from. It has an alias of its own.

    It lacks the rows that cannot be measured, unless they are asked for.
    """
    reading = info.document["reading"]
    expressions, where = reading["expressions"], "true" if unmeasurable else reading["measurable"]
    if not expressions and where == "true":
        return table_of(info)
    columns = (
        sql.SQL(expressions[each.stored]) + sql.SQL(" AS ") + sql.Identifier(each.stored)
        if each.stored in expressions
        else sql.Identifier(each.stored)
        for each in (*info.schema.columns, *(text.measured for text in info.schema.text_features))
    )
    return sql.SQL("(SELECT ctid, {} FROM {} WHERE {}) AS _knn_table").format(
        sql.SQL(", ").join(columns), table_of(info), sql.SQL(where)
    )


def measures_all_rows(info: DatasetInfo) -> bool:
    """Whether no row could be one that cannot be measured."""
    return bool(info.document["reading"]["measurable"] == "true")


def call(connection: Connection, function: str, *arguments: Any) -> Any:
    """The value of `knn.<function>`. Datasets, dicts and lists travel as jsonb."""
    documents = (to_json(each) if isinstance(each, DatasetInfo) else each for each in arguments)
    values = [Jsonb(each) if isinstance(each, dict | list) else each for each in documents]
    query = sql.SQL("SELECT {}({})").format(
        sql.Identifier("knn", function), sql.SQL(", ").join(sql.Placeholder() * len(values))
    )
    return connection.execute(query, values).fetchall()[0][0]


def check_name(name: object) -> str:
    """Refuse a name that Postgres would cut short, and so take for another dataset's."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= 63 or "\0" in name:
        raise InputError(f"A dataset's name is text of 1 to 63 bytes, not {name!r:.100}.")
    return name


def check_name_is_free(connection: Connection, name: str, *, replace: bool) -> None:
    call(connection, "_checked_options", name, {"replace": replace})


def source_query(connection: Connection, dataset: str, source: str) -> str:
    """The SELECT that a source stands for, which may be a table's name."""
    return str(call(connection, "_source_query", dataset, source))


def create_from_query(connection: Connection, name: str, query: str, options: dict[str, Any]) -> DatasetInfo:
    return from_json(
        call(connection, "_create_from_query", name, source_query(connection, name, query), options)
    )


def attach(connection: Connection, name: str, table: str, options: dict[str, Any]) -> DatasetInfo:
    return from_json(call(connection, "_attach", name, table, options))


def require_own_table(connection: Connection, name: str) -> None:
    """Refuse to write to an attached table."""
    call(connection, "_require_own_table", name)


def columns_with_kinds(
    connection: Connection, name: str, staged: StagedTable, options: dict[str, Any]
) -> tuple[Column, ...]:
    """Those that `create_from_staged` will make ordinal, cyclic or a location."""
    query = "SELECT knn._columns_with_kinds(%s, jsonb_populate_record(NULL::knn._staged, %s), %s)"
    return columns_from_json(
        connection.execute(query, [name, Jsonb(vars(staged)), Jsonb(options)]).fetchall()[0][0]
    )


def create_from_staged(
    connection: Connection,
    name: str,
    staged: StagedTable,
    options: dict[str, Any],
    summary: RowSummary | None = None,
) -> DatasetInfo:
    """Make a dataset of the table that `writes.stage` loaded."""
    query = """SELECT knn._create_from_staged(%s, jsonb_populate_record(NULL::knn._staged, %s), %s,
                                              jsonb_populate_record(NULL::knn._row_summary, %s))"""
    values = [name, Jsonb(vars(staged)), Jsonb(options), summary and Jsonb(vars(summary))]
    return from_json(connection.execute(query, values).fetchall()[0][0])


def configure(
    connection: Connection, name: str, changes: dict[str, Any], *, learned: bool = False
) -> tuple[DatasetInfo, list[str]]:
    """The dataset after the changes, and notes on them. `learned` says so of new feature weights.

    The change "learned_metric" is an id from `save_metric`.
    """
    query = "SELECT description, note FROM knn._configure(%s, %s, %s)"
    ((document, note),) = connection.execute(query, [name, Jsonb(changes), learned])
    info = replace(from_json(document), learned_metric=metrics.load(connection, document))
    return info, [note] if note else []


def save_metric(connection: Connection, info: DatasetInfo, metric: LearnedMetric, **beside: Any) -> str:
    """Store a metric for the features of `info`, with any keys `beside` its own, and return its id.

    It is used once `configure` is given the id as "learned_metric", beside `metric="learned"`. Do that in
    this transaction, or put both in the `apply` of the running tune: a metric that nothing names is dropped.
    """
    return str(
        call(connection, "_store_metric", replace(info, learned_metric=None), metric.to_json() | beside)
    )


def retype(connection: Connection, name: str, column: Column) -> None:
    """Give a stored column the type of `column`."""
    call(connection, "_retype", name, column.name, column.stored_type, column.dims)


def add_traits(connection: Connection, name: str, traits: Mapping[str, Traits]) -> None:
    """Record what a source declared of these columns."""
    call(connection, "_add_traits", name, dict(traits))


def refit(connection: Connection, name: str) -> None:
    call(connection, "refit", name)


def refresh(connection: Connection, name: str, *, discard: bool) -> None:
    call(connection, "refresh", name, discard)


def drop(connection: Connection, name: str) -> None:
    call(connection, "drop", name)


def summarise(connection: Connection, info: DatasetInfo, scaling: Scaling) -> Statistics:
    """The statistics that `scaling` takes, from the rows as they are now."""
    return dict(call(connection, "_summarise", info, scaling))


def checked_class_weight(connection: Connection, info: DatasetInfo, given: Any) -> Any:
    """The setting as it would be stored. Refuses a weight for a label that no row has."""
    return call(connection, "_with_settings", info, {"class_weight": given})["settings"]["class_weight"]


def check_weighted_labels(connection: Connection, info: DatasetInfo) -> None:
    """As `checked_class_weight`, for the weights that are stored."""
    call(connection, "_check_weighted_labels", info, table_of(info).as_string())


def datasets(connection: Connection) -> dict[str, list[Any]]:
    """The columns of `knn.datasets`."""
    found = connection.execute('SELECT * FROM knn.datasets ORDER BY name COLLATE "C"')
    rows = found.fetchall()
    return {column.name: [row[place] for row in rows] for place, column in enumerate(found.description or ())}


def altered_tables(connection: Connection) -> dict[str, str]:
    """What is wrong with each dataset whose table was changed by hand, and how to mend it."""
    check = """SELECT knn._check_table(name, relation, stored_columns),
                      knn._check_columns(knn._current_description(description, relation))
               FROM knn._readable WHERE name = %s"""
    faults = {}
    for (name,) in connection.execute("SELECT name FROM knn._readable ORDER BY name").fetchall():
        try:
            connection.execute(check, [name])
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            faults[name] = f"{error.diag.message_primary} {error.diag.message_hint}"
    return faults
