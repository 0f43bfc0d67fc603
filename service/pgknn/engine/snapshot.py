"""A copy of a dataset that searches with no database, on the same paths as cached rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.caching import cached_property
from pgknn.engine.calls.partition_path import path_over
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import IN_POSTGRES
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import Session, ignore
from pgknn.engine.fitting.first_fit import statistics_of
from pgknn.engine.fitting.learning import fit_feature_weights, fit_metric, training_rows
from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts
from pgknn.engine.memory.loading import encode_rows
from pgknn.engine.memory.partition_rows import empty_partition, split_rows
from pgknn.engine.memory.segment import Segment
from pgknn.engine.memory.spellings import Lookalikes, respell
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_targets, classes_in
from pgknn.features.info import DatasetInfo
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.scaling import Statistics
from pgknn.features.schema import Column
from pgknn.features.settings import LEARNED, Settings
from pgknn.features.space import Space, fit_space
from pgknn.store import catalog
from pgknn.store.partitions import Key
from pgknn.tables import Category, distinct, group_categories, match_labels, with_columns

Template = Mapping[str, Any]
"""The keys of a description that tell how rows are read. It has no rows, statistics, source or table."""

TEMPLATE_KEYS = ("name", "columns", "id", "generated_id", "target", "task", "features", "partition_by")
ROW_NUMBER = "\0row"  # the id of rows that come from no dataset; no user's column can have this name
LABEL_TYPES = {pa.string(): "text", pa.int64(): "integer", pa.float64(): "float", pa.bool_(): "boolean"}


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Users store `to_state`, so the fields keep their names, and hold only plain values and Arrow."""

    template: Template
    settings: Mapping[str, Any]  # with `feature_weights` as numbers
    statistics: Statistics
    learned_metric: Mapping[str, Any] | None
    rows: pa.Table  # the searched columns

    @classmethod
    def of(cls, session: Session) -> "Snapshot":
        """The rows that the session's role may see, in the space that it searches."""
        name = session.info.name
        if session.info.deferred_options is not None or not session.counts.rows:
            raise InputError(f"Dataset {name!r} has no rows to make an estimator of. Add some with upsert.")
        info = session.info_for_call()
        if info.has_private_fit or (info.settings.metric == LEARNED and info.learned_metric is None):
            raise InputError(
                f"An estimator would hold the scaling or learned metric of dataset {name!r}, which tells of "
                "rows that this role may not see. Connect as a role that may read every row, or create a "
                "dataset of the rows that this one sees."
            )
        template = {key: info.document.get(key) for key in TEMPLATE_KEYS}
        template["time"] = list(session.time_order.columns)
        learned = info.learned_metric.to_json() if info.learned_metric else None
        rows = pa.concat_tables(session.batches(info.searched_columns))
        return cls(template, dict(info.settings), info.statistics, learned, rows.sort_by(info.schema.id))

    @classmethod
    def fit(cls, template: Template, settings: Settings, source: Any, target: Any) -> "Snapshot":
        """Of other rows, whose ids are their positions. All that is fitted or learned comes from them."""
        info = _info(template, settings, {})
        schema, labels = info.schema, _own_labels(info, target)
        rows = _read_labelled(info, source, target, labels) if schema.target else _read(info, source)
        if not len(rows) or (schema.target and rows[schema.target].null_count == len(rows)):
            raise InputError("There is nothing to fit on. Give at least one row, with its target if any.")
        rows = respell(info, rows, lambda *_: {}, for_queries=False)
        rows = rows.append_column(ROW_NUMBER, pa.array(np.arange(len(rows))))
        template = _for_new_rows(template, labels)
        statistics = statistics_of(info.layout, rows, schema.target, settings.scaling)
        if texts := info.layout.texts:
            labelled = rows.filter(rows[schema.target].is_valid()) if schema.target else rows
            for each, share in zip(texts, info.layout.missing_texts(labelled).mean(axis=0), strict=True):
                statistics.setdefault(each.name, {})["missing"] = float(share)
        info, learned = _info(template, settings, statistics), None
        if LEARNED in (settings.metric, settings.feature_weights):
            if schema.target is None:
                raise InputError(f"Learning takes a target, and dataset {schema.name!r} has none.")
            labelled = rows.filter(rows[schema.target].is_valid())
            sample = training_rows(info, labelled)._replace(times=_times(template, labelled))
            if settings.feature_weights == LEARNED:
                settings = replace(settings, feature_weights=fit_feature_weights(info, sample, settings))
            if settings.metric == LEARNED:
                learned = fit_metric(replace(info, settings=settings), sample, ignore).to_json()
        fitted = cls(template, dict(settings), statistics, learned, rows)
        fitted.searcher(settings, voting=False)  # refuses weights that fit no feature or class
        return fitted

    def to_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def info(self) -> DatasetInfo:
        return _info(self.template, Settings(**self.settings), self.statistics)

    @cached_property
    def counts(self) -> RowCounts:
        schema, rows = self.info.schema, len(self.rows)
        if schema.task != "classification":
            labelled = rows - self.rows[schema.target].null_count if schema.target else 0
            return RowCounts(rows, None, np.array([labelled]), 0)
        labels = self.rows[schema.target].drop_null()
        classes = classes_in(labels)
        return RowCounts(rows, classes, np.bincount(as_targets(labels, classes).astype(np.int64)), 0)

    def queries(self, source: Any) -> pa.Table:
        return respell(self.info, _read(self.info, source), self._lookalikes, for_queries=True)

    def labelled_queries(self, source: Any, target: Any) -> pa.Table:
        """With the target's column, from `target` if that names it or holds its values."""
        info, classes, labels = self.info, self.counts.classes, _own_labels(self.info, target)
        is_comparable = labels is not None and classes is not None and labels.type == classes.type
        rows = _read_labelled(info, source, target, labels if is_comparable else None)
        if classes is not None and (name := info.schema.target):
            matched, notes = match_labels(rows[name], classes.to_pylist(), dataset=info.name)
            warn(notes)
            rows = with_columns(rows, {name: matched})
        return respell(info, rows, self._lookalikes, for_queries=True)

    def searcher(self, settings: Settings, *, voting: bool) -> Searcher:
        """`settings` say how to search and vote. The space stays as it was fitted."""
        info = self.info
        if settings.algorithm in IN_POSTGRES:
            settings = replace(settings, algorithm="auto")
        self._check_class_weight(settings)
        return Searcher(
            info=info,
            settings=settings,
            comparison=info.comparison,
            path=path_over(info, self._parts, self._space, settings, info.comparison, ignore),
            voting=voting,
            counts=lambda: self.counts,
        )

    def _check_class_weight(self, settings: Settings) -> None:
        if (given := settings.class_weight) is None:
            return
        if self.counts.classes is None:
            raise InputError(f"Dataset {self.info.name!r} has no classes. Leave class_weight out.")
        weights = self.counts.class_weights(settings)
        # A fold may lack a class. But labels that were renumbered would lose all their weights unnoticed.
        is_lost = isinstance(given, dict) and set(given.values()) - {1} and (weights == 1).all()
        if is_lost and self.template.get("relabelled"):
            raise InputError(f"class_weight names {sorted(given)}, and y has none of them. Rename them.")

    @cached_property
    def _space(self) -> Space:
        learned = LearnedMetric.from_json(self.learned_metric) if self.learned_metric else None
        return fit_space(self.info.layout, self.statistics, self.info.settings, learned)

    @cached_property
    def _parts(self) -> dict[Key, CachedRows]:
        """The rows of each partition, or all of them under None."""
        info, counts = self.info, self.counts
        empty = empty_partition(info, self.rows[:0], self._space.fills)
        if info.schema.partition_by:
            return dict(split_rows(info, self.rows, empty))
        rows = encode_rows(info, self.rows, empty.codebook, counts.classes).by_id()
        main = Segment(rows, counts.classes is not None, copied_share=1)
        return {None: replace(empty, counts=counts, main=main)}

    def _lookalikes(self, column: Column, given: list[Category]) -> Lookalikes:
        codebook = self._parts[None].codebook
        if all(codebook.code(column.name, each) is not None for each in given):
            return {}
        if column.name not in self._grouped:
            self._grouped[column.name] = group_categories(distinct(self.rows[column.name]).to_pylist())
        return self._grouped[column.name]

    @cached_property
    def _grouped(self) -> dict[str, Lookalikes]:
        return {}


def _info(template: Template, settings: Settings, statistics: Statistics) -> DatasetInfo:
    fit = {"statistics": statistics, "id": 0, "rows": 0}
    nowhere = {"uuid": "", "table": ["", ""], "owns_table": False, "source": None, "notes": [], "options": {}}
    return catalog.from_json({**template, **nowhere, "settings": dict(settings), "fit": fit})


def _read(info: DatasetInfo, source: Any, **reading: Any) -> pa.Table:
    return QueryInput(source, reading).read(info.schema).table


def _read_labelled(info: DatasetInfo, source: Any, target: Any, labels: pa.Array | None) -> pa.Table:
    if labels is None:
        return _read(info, source, labeled=True, target=target)
    rows = _read(info, source)
    if len(rows) != len(labels):
        raise InputError(f"X has {len(rows):,} rows and y has {len(labels):,}. Give one label for each row.")
    return rows.append_column(info.schema.target, labels)


def _own_labels(info: DatasetInfo, target: Any) -> pa.Array | None:
    """An array of labels in its own type, since scikit-learn's ensembles fit on class numbers.

    None for whatever must be read as the dataset's target is.
    """
    if info.schema.task != "classification" or np.ndim(target) != 1:
        return None
    try:
        labels = pa.array(target, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return None
    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    if pa.types.is_integer(labels.type):
        return labels.cast(pa.int64())
    if labels.type in (pa.large_string(), pa.string_view()):
        return labels.cast(pa.string())
    return labels if labels.type in LABEL_TYPES else None


def _for_new_rows(template: Template, labels: pa.Array | None) -> Template:
    """With row numbers as the id, and a target of the type of `labels`."""
    id = {"name": ROW_NUMBER, "type": "integer", "kind": "number", "stored": "", "base_type": "int8"}
    columns, relabelled = [id], False
    for each in template["columns"]:
        if each["name"] == template["target"] and labels is not None:
            relabelled = each["type"] != LABEL_TYPES[labels.type]
            columns.append(
                {**each, "type": LABEL_TYPES[labels.type], "base_type": ""} if relabelled else each
            )
        elif each["name"] != template["id"] or not template["generated_id"]:
            columns.append(each)
    return {**template, "columns": columns, "id": ROW_NUMBER, "generated_id": True, "relabelled": relabelled}


def _times(template: Template, rows: pa.Table) -> Any:
    """The rows' ranks in the dataset's time order, if one feature gives it."""
    names = template["time"]
    if len(names) != 1 or names[0] not in template["features"]:
        return None
    return as_targets(rows[names[0]], classes_in(rows[names[0]]))
