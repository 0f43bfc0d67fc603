"""Making a dataset, and changing its settings."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pgknn.engine.description import tie_notes
from pgknn.engine.first_fit import census_of, statistics_of
from pgknn.engine.learning import with_learned_weights
from pgknn.errors import InputError, warn
from pgknn.features.schema import Column
from pgknn.features.settings import LEARNED, check
from pgknn.store import catalog, migrate, writes
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection, Server
from pgknn.tables.training import Training, read_training


@dataclass(frozen=True)
class Query:
    """A SELECT whose rows are copied into a dataset, and copied again by `refresh`."""

    sql: str


@dataclass(frozen=True)
class Recipe:
    """The arguments of `create`, apart from the rows."""

    target: Any = None
    id: Any = None
    features: list[str] | None = None
    exclude: list[str] | None = None
    categorical: list[str] | None = None
    task: str | None = None
    index: bool = True
    replace: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    def read(self, name: str, source: Any, header: bool | None) -> Training:
        roles = {
            each: getattr(self, each)
            for each in ("target", "id", "features", "exclude", "categorical", "task")
        }
        return read_training(source, name=name, header=header, **roles)


def create(server: Server, name: str, source: Any, recipe: Recipe, header: bool | None) -> None:
    settings = check(recipe.settings)
    recipe = replace(recipe, settings=_storable(settings))
    migrate.ensure(server)
    with server.connection() as connection:  # a taken name is refused before a large file is read
        catalog.call(connection, "_checked_options", name, {"replace": recipe.replace})
    training = None if isinstance(source, Query) else recipe.read(name, source, header)

    def store(connection: Connection) -> None:
        if training is None:
            if not all(isinstance(each, str | None) for each in (recipe.target, recipe.id)):
                raise InputError("With a Query, target= and id= are the names of its columns.")
            entry = Entry(
                catalog.call(connection, "_create_from_query", name, source.sql, _given(vars(recipe)))
            )
        else:
            entry = load(connection, name, training, recipe)
        warn(entry.description["notes"])
        if "pending" not in entry.description["options"]:
            catalog.call(connection, "_check_weighted_labels", entry.description)
            _settle(connection, entry, settings)

    server.write(store)


def load(connection: Connection, name: str, training: Training, recipe: Recipe) -> Entry:
    """Store `training` as dataset `name`."""
    if training.undecided:
        return _reserve(connection, name, recipe)
    settings = ({"scaling": "none"} if training.unscaled else {}) | recipe.settings
    with ThreadPoolExecutor(1) as pool:  # Postgres is the slower end of the copy, which leaves this one free
        statistics = pool.submit(statistics_of, training, settings.get("scaling", "auto"))
        census = pool.submit(census_of, training)
        staged = writes.stage(connection, training.columns, training.id, training.table)
    resolved = ("id", "generated_id", "target", "features", "exclude", "categorical", "notes")
    options = vars(recipe) | {each: getattr(training, each) for each in resolved}
    options |= {"settings": settings, "statistics": statistics.result(), "census": census.result()}
    return Entry(catalog.call(connection, "_adopt", name, staged, _given(options)))


def _reserve(connection: Connection, name: str, recipe: Recipe) -> Entry:
    """With no rows to tell the columns' types, keep the name and the recipe until the first rows come."""
    roles = {each: getattr(recipe, each) for each in ("target", "id")}
    pending = vars(recipe) | {role: None for role, given in roles.items() if not isinstance(given, str | int)}
    staged = writes.stage(
        connection, [Column("id", "integer", "number")], "id", pa.table({"id": pa.array([], pa.int64())})
    )
    options = {"id": "id", "generated_id": True, "replace": recipe.replace, "pending": pending}
    return Entry(catalog.call(connection, "_adopt", name, staged, options))


def configure(server: Server, name: str, changes: Mapping[str, Any]) -> None:
    columns = {each: changes[each] for each in ("features", "exclude") if each in changes}
    settings = check({each: value for each, value in changes.items() if each not in columns})

    def change(connection: Connection) -> None:
        entry = Entry(catalog.call(connection, "_configure", name, columns | _storable(settings)))
        if side_effect := entry.description.get("side_effect"):
            warn([side_effect])
        _settle(connection, entry, settings)

    server.write(change)


def _storable(settings: dict[str, Any]) -> dict[str, Any]:
    """Weights that are yet to be learned start as none."""
    return settings | {"feature_weights": None} if settings.get("feature_weights") == LEARNED else settings


def _settle(connection: Connection, entry: Entry, changed: Mapping[str, Any]) -> None:
    """Do, before the commit, what the changed settings need the rows for."""
    if changed.get("feature_weights") == LEARNED:
        learned = with_learned_weights(connection, entry, entry.settings).feature_weights
        catalog.call(connection, "_configure", entry.schema.name, {"feature_weights": learned}, True)
    warn(tie_notes(connection, entry))


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value is not None
    }
