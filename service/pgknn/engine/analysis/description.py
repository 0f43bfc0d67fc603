"""What a dataset holds, and what pgknn took each part of it for."""

from typing import Any

import numpy as np

from pgknn.engine.calls.routing import IN_POSTGRES, uses_index
from pgknn.engine.calls.session import Session
from pgknn.features.codebook import Codebook
from pgknn.features.info import DatasetInfo
from pgknn.features.sampling import MAX_ROWS
from pgknn.features.schema import Column
from pgknn.features.settings import LEARNED, k_or_default
from pgknn.features.space import axis_weights
from pgknn.results.description import Description
from pgknn.store import embeddings, indexes, rows, samples
from pgknn.store.predicates import EVERY_ROW, has_target
from pgknn.store.server import Connection

SAMPLED_ROWS = 200
IMPORTANCE_ROWS = 1_000
STALE_SHARE = 0.1  # of the rows: with so many beyond what a metric saw, it is time to learn again


def describe(session: Session) -> Description:
    info, schema, counts, order = session.info, session.schema, session.counts, session.time_order
    labels = [] if counts.classes is None else counts.classes.to_pylist()
    return Description(
        name=schema.name,
        task=schema.task,
        rows=session.stored_count(),
        unmeasurable=session.stored_count() - counts.rows,
        id=schema.id,
        target=schema.target,
        features=list(schema.features),
        partition_by=schema.partition_by,
        time=order.columns[0] if len(order.columns) == 1 else list(order.columns) or None,
        records=_column_records(session),
        classes=dict(zip(labels, counts.by_class.tolist(), strict=False)),
        settings={**info.settings, "k": k_or_default(info.settings)},
        fitted_rows=info.fitted_rows,
        search=_search_summary(session),
        index=indexes.status(session.connection, info.name),
        source=info.source,
        attached=None if info.owns_table else ".".join(info.relation),
        text_model=None if info.text_model is None else dict(info.text_model),
        unembedded=embeddings.count_waiting(session.connection, info.name) if info.text_model else 0,
        notes=[
            *info.notes,
            *filter(None, [order.note]),
            *tie_notes(session.connection, info),
            *_metric_notes(session),
        ],
    )


def tie_notes(connection: Connection, info: DatasetInfo) -> list[str]:
    """Notes on a metric under which nearly all rows tie."""
    layout, metric = info.layout, info.settings.metric
    if metric == "chebyshev" and layout.categories:
        return [
            f"Under chebyshev one differing category, such as {layout.categories[0].name!r}, outweighs "
            "all smaller differences, so most rows tie. Try manhattan."
        ]
    if metric == "hamming":
        sample = layout.encode(rows.sample(connection, info, layout.columns, SAMPLED_ROWS), Codebook())
        for encoder, values in layout.numeric_values(sample):
            if len(np.unique(values[:, values.shape[1] // 2])) > max(10, len(values) / 4):
                return [
                    f"hamming only asks whether values differ, and those of {encoder.name!r} "
                    "nearly always do, so most rows tie. Try manhattan."
                ]
    return []


def _metric_notes(session: Session) -> list[str]:
    if session.settings.metric == LEARNED and not session.metric.is_stored:
        return ["The metric is yet to be learned. configure(metric='learned') does that now."]
    if session.settings.metric == LEARNED and (reason := _why_stale(session)):
        return [f"{reason} configure(metric='learned') learns it again."]
    return []


def _why_stale(session: Session) -> str | None:
    """How the rows that have a target have outgrown the stored metric, if they have."""
    info, metric, labelled = session.info, session.info.learned_metric, session.counts.labelled
    if metric is None or not labelled:
        return None
    if 0 < 2 * metric.rows <= min(labelled, MAX_ROWS):
        return f"The metric was learned from {metric.rows:,} rows, and there are now {labelled:,}."
    space, codebook = session.space(), Codebook()
    sample = samples.sample_rows(
        session.connection, info, info.layout.columns, has_target(info), IMPORTANCE_ROWS
    )
    metric_map = space.metric_map(codebook)
    points = space.encode(sample, codebook)
    for name in info.layout.axes:
        if (new := metric_map.are_new(name, points)).any() and new.mean() >= STALE_SHARE:
            return f"About {new.mean():.0%} of the rows have values of {name!r} beyond what the metric saw."
    return None


def _learned_weights(session: Session) -> dict[str, float]:
    """How far each feature moves rows in the learned space: the root mean square of its term."""
    info, space, codebook = session.info, session.space(), Codebook()
    sample = samples.sample_rows(session.connection, info, info.layout.columns, EVERY_ROW, IMPORTANCE_ROWS)
    points, metric_map = space.encode(sample, codebook), space.metric_map(codebook).as_fitted()
    terms = {name: metric_map.term(name, points)[:, : metric_map.metric.dims] for name in info.layout.axes}
    return {
        name: float(np.sqrt(term.var(axis=0).sum())) if len(term) else 0.0 for name, term in terms.items()
    }


def _column_records(session: Session) -> list[dict[str, Any]]:
    schema = session.schema
    _, missing = session.memo.compute(
        "missing",
        None,
        lambda: rows.count_missing(
            session.connection, session.info, [each.name for each in schema.table_columns], unmeasurable=True
        ),
    )
    roles = (
        dict.fromkeys(schema.id_column.parts, "id")
        | dict.fromkeys(schema.features, "feature")
        | {schema.id: "id", schema.target: "target"}
    )
    roles[schema.partition_by] = "partition"
    records: list[dict[str, Any]] = [
        {
            "name": each.name,
            "role": roles.get(each.name, "stored"),
            "kind": each.kind,
            "type": _type_name(each),
            "missing": missing[each.name],
        }
        for each in schema.table_columns
    ]
    weights = {}
    if session.settings.metric == LEARNED:
        weights = _learned_weights(session) if session.info.learned_metric else {}
    elif session.settings.feature_weights:
        by_axis, axes = axis_weights(session.info.layout, session.settings), session.info.layout.axes
        weights = {name: float(by_axis[span].mean()) for name, span in axes.items()}
    if weights:
        total = sum(weights.values()) or 1
        for record in records:
            weight = record["weight"] = weights.get(record["name"])
            record["importance"] = None if weight is None else weight / total
    return records


def _type_name(column: Column) -> str:
    return f"vector({column.dims})" if column.type == "vector" else column.type


def _search_summary(session: Session) -> str:
    algorithm = session.settings.algorithm
    if algorithm in IN_POSTGRES:
        return "exact, in Postgres" if algorithm == "scan" else "on the pgvector index when one is built"
    if session.fits_in_memory():
        return "exact, in memory"
    if session.schema.partition_by and not session.row_security:
        return "exact, in memory for the partitions last asked for, because the rows are over memory_limit"
    why = "row-level security applies" if session.row_security else "the rows are over memory_limit"
    if algorithm == "auto" and uses_index(session):
        return f"approximate, on the pgvector index, because {why}"
    return f"exact, from Postgres on each call, because {why}"
