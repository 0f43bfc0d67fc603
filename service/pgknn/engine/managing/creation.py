"""Making a dataset, and changing its settings."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from pgknn.engine.analysis.description import tie_notes
from pgknn.engine.calls.sql_sources import Query
from pgknn.engine.fitting.first_fit import summarize_rows, with_kinds
from pgknn.engine.fitting.learning import (
    check_learnable,
    learn_cross_fitted,
    learn_feature_weights,
    no_rows_to_weigh,
)
from pgknn.engine.memory.cache import Memo
from pgknn.errors import InputError, warn
from pgknn.features.info import DatasetInfo
from pgknn.features.limits import DEFAULT_TEXT_MODEL
from pgknn.features.schema import Column
from pgknn.features.settings import LEARNED, check
from pgknn.store import catalog, cross_fits, embeddings, migrate, writes
from pgknn.store.server import Connection, Server
from pgknn.tables import DeclaredKinds, Training, read_training
from pgknn.text import model

COLUMN_ROLES = ("target", "id", "features", "exclude", "categorical", "partition_by")
KINDS = ("ordinal", "cyclic", "location")
RETRAINING = {"metric", "features", "exclude", "feature_weights"}  # naming one learns the metric anew

Embed = Callable[[], object]
"""Returns once the dataset's texts are embedded. That takes a job, which the engine cannot run."""


@dataclass(frozen=True)
class CreateOptions:
    """The arguments of `create` and `attach`, apart from the rows."""

    target: Any = None
    id: Any = None
    features: list[str] | None = None
    exclude: list[str] | None = None
    categorical: list[str] | None = None
    task: str | None = None
    index: bool = True
    replace: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    partition_by: str | None = None
    time: str | list[str] | bool | None = None
    ordinal: Any = None
    cyclic: Any = None
    location: Any = None
    text: list[str] | None = None
    text_model: Any = None  # its name, and from `with_model` on the record of its files

    def with_model(self) -> "CreateOptions":
        """Raises unless the text model runs here."""
        if not self.text or not isinstance(self.text_model, str | None) or self.text_model == "":
            return self  # the catalog refuses what is amiss
        return replace(self, text_model=model.identify(self.text_model or DEFAULT_TEXT_MODEL))

    def read(self, name: str, source: Any, header: bool | None) -> Training:
        roles = {role: getattr(self, role) for role in COLUMN_ROLES}
        kinds = DeclaredKinds(self.ordinal, self.cyclic, self.location, self.text)
        return read_training(source, name=name, header=header, task=self.task, kinds=kinds, **roles)


def create(
    server: Server, name: str, source: Any, options: CreateOptions, header: bool | None, embed: Embed
) -> None:
    settings = check(options.settings)
    options = replace(options, settings=_without_learned_weights(settings))
    migrate.ensure(server)
    with server.connection() as connection:  # a taken name is refused before a large file is read
        catalog.check_name_is_free(connection, name, replace=options.replace)
        kinds = {each: getattr(options, each) for each in KINDS if getattr(options, each) is not None}
        if kinds:  # and so is a bad option
            options = replace(options, **catalog.call(connection, "_checked_kind_options", name, kinds))
    training = None if isinstance(source, Query) else options.read(name, source, header)
    options, learned = options.with_model(), Memo()

    def store(connection: Connection) -> DatasetInfo:
        if training is None:
            if not all(isinstance(each, str | None) for each in (options.target, options.id)):
                raise InputError("With a Query, target= and id= are the names of its columns.")
            info = catalog.create_from_query(connection, name, source.sql, vars(options))
        else:
            info = load(connection, name, training, options)
        warn(info.notes)
        if info.deferred_options is None:
            catalog.check_weighted_labels(connection, info)
            if not info.text_model:
                _finish_settings(connection, info, settings, learned)
            elif info.settings.metric == LEARNED:
                _check_learnable_once_embedded(connection, info)
        elif settings.get("feature_weights") == LEARNED:
            warn([no_rows_to_weigh(name)])
        return info

    if server.write(store, computes=True).text_model:
        _embed_and_finish(server, name, settings, embed)


def attach(server: Server, name: str, table: str, options: CreateOptions, embed: Embed) -> None:
    settings = check(options.settings)
    options = replace(options, settings=_without_learned_weights(settings))
    if not isinstance(options.target, str | None):
        raise InputError("In an attached table, target= is the name of a column.")
    migrate.ensure(server)
    options = options.with_model()

    def store(connection: Connection) -> DatasetInfo:
        info = catalog.attach(connection, name, table, vars(options))
        if info.settings.metric == LEARNED:
            _check_learnable_once_embedded(connection, info)
        return info

    info = server.write(store)
    warn(info.notes)
    # Apart, since the application's writes would wait while weights or a metric are learned.
    _embed_and_finish(server, name, settings, embed if info.text_model else None)


def _check_learnable_once_embedded(connection: Connection, info: DatasetInfo) -> None:
    others = tuple(each.name for each in info.schema.feature_columns if not each.embedding)
    check_learnable(connection, replace(info, schema=replace(info.schema, features=others)))


def _embed_and_finish(server: Server, name: str, changed: Mapping[str, Any], embed: Embed | None) -> None:
    """After the commit, so that embedding can be shared and outlives a kill."""
    if embed:
        embed()
    learned = Memo()
    server.write(
        lambda connection: _finish_settings(connection, catalog.describe(connection, name), changed, learned),
        computes=True,
    )


def load(connection: Connection, name: str, training: Training, options: CreateOptions) -> DatasetInfo:
    """Store `training` as dataset `name`."""
    if training.undecided:
        return _create_placeholder(connection, name, options)
    settings: dict[str, Any] = ({"scaling": "none"} if training.unscaled else {}) | options.settings
    with ThreadPoolExecutor(1) as pool:  # Postgres is the slower end of the copy, which leaves this one free
        summary = pool.submit(summarize_rows, training, settings.get("scaling", "auto"))
        staged = writes.stage(connection, training)
    roles = {role: getattr(training, role) for role in COLUMN_ROLES}
    resolved = vars(options) | roles | vars(training.kinds) | {"settings": settings}
    columns = catalog.columns_with_kinds(connection, name, staged, resolved)
    return catalog.create_from_staged(
        connection, name, staged, resolved, with_kinds(summary.result(), training, columns)
    )


def _create_placeholder(connection: Connection, name: str, options: CreateOptions) -> DatasetInfo:
    """With no rows to tell the columns' types, keep the name and the options until the first rows come."""
    given_as_values = [role for role in ("target", "id") if not isinstance(getattr(options, role), str | int)]
    pending = vars(options) | dict.fromkeys(given_as_values)
    only_ids = Training(
        table=pa.table({"id": pa.array([], pa.int64())}),
        columns=(Column("id", "integer", "number"),),
        id="id",
        generated_id=True,
        target=None,
        features=None,
        exclude=(),
        categorical=(),
        notes=(),
    )
    staged = writes.stage(connection, only_ids)
    own = {"replace": options.replace, "settings": options.settings, "pending": pending}
    return catalog.create_from_staged(connection, name, staged, own)


def configure(server: Server, name: str, changes: Mapping[str, Any], embed: Embed) -> None:
    columns = {each: changes[each] for each in ("features", "exclude", "time") if each in changes}
    settings = check({each: value for each, value in changes.items() if each not in columns})
    learned = Memo()

    def change(connection: Connection) -> bool:
        """Returns whether it has made a feature of a text that is yet to be embedded."""
        info, notes = catalog.configure(connection, name, columns | _without_learned_weights(settings))
        warn(notes)
        if columns.keys() - {"time"} and embeddings.are_awaited(connection, name):
            return True
        _finish_settings(connection, info, columns | settings, learned)
        return False

    if server.write(change, computes=True):
        _embed_and_finish(server, name, columns | settings, embed)


def _without_learned_weights(settings: dict[str, Any]) -> dict[str, Any]:
    """Weights that are yet to be learned start as none."""
    return settings | {"feature_weights": None} if settings.get("feature_weights") == LEARNED else settings


def _finish_settings(
    connection: Connection, info: DatasetInfo, changed: Mapping[str, Any], learned: Memo
) -> None:
    """Do, before the commit, what the changed settings need the rows for. `learned` outlasts a rollback."""
    if changed.get("feature_weights") == LEARNED:
        weights = learned.compute(
            "weights",
            (info.schema, info.settings),
            partial(learn_feature_weights, connection, info, info.settings),
        )
        info, _ = catalog.configure(connection, info.name, {"feature_weights": weights}, learned=True)
    if info.settings.metric == LEARNED and info.deferred_options is None and changed.keys() & RETRAINING:
        fitted = learned.compute(
            "metric", (info.schema, info.settings), partial(learn_cross_fitted, connection, info)
        )
        catalog.configure(
            connection, info.name, {"learned_metric": cross_fits.save(connection, info, fitted)}
        )
    warn(tie_notes(connection, info))
