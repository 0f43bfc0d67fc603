"""What a dataset holds, and what pgknn took each part of it for."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pgknn.engine.codebook import Codebook
from pgknn.engine.view import View
from pgknn.features.schema import Column
from pgknn.features.settings import DEFAULT_K
from pgknn.features.space import axis_weights
from pgknn.store import indexes, rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection

if TYPE_CHECKING:
    import pandas as pd

SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Description:
    name: str
    task: str
    rows: int
    id: str
    target: str | None
    features: list[str]
    records: list[dict[str, Any]]  # the rows of `columns`
    classes: dict[Any, int]  # rows of each class
    settings: dict[str, Any]
    fitted_rows: int | None  # the rows that the statistics were taken from
    search: str  # how this client answers
    index: dict[str, Any] | None
    source: str | None
    notes: list[str]

    @property
    def columns(self) -> "pd.DataFrame":
        """name, role, kind, type and missing; with feature weights, also weight and importance."""
        import pandas as pd

        return pd.DataFrame(self.records)

    def to_dict(self) -> dict[str, Any]:
        return {"columns" if name == "records" else name: value for name, value in asdict(self).items()}


def describe(view: View) -> Description:
    entry, schema, census = view.entry, view.schema, view.census
    labels = [] if census.classes is None else census.classes.to_pylist()
    return Description(
        name=schema.name,
        task=schema.task,
        rows=census.rows,
        id=schema.id,
        target=schema.target,
        features=list(schema.features),
        records=_columns(view),
        classes=dict(zip(labels, census.counts.tolist(), strict=False)),
        settings={**view.settings, "k": view.settings.k or DEFAULT_K},
        fitted_rows=entry.description["fit"]["rows"],
        search=_search(view),
        index=indexes.status(view.connection, entry.description),
        source=entry.description["source"],
        notes=[*entry.description["notes"], *tie_notes(view.connection, entry)],
    )


def tie_notes(connection: Connection, entry: Entry) -> list[str]:
    """Point out a metric under which nearly all rows tie."""
    layout, metric = entry.layout, entry.settings.metric
    if metric == "chebyshev" and layout.categories:
        return [
            f"Under chebyshev one differing category, such as {layout.categories[0].name!r}, outweighs "
            "all smaller differences, so most rows tie. Try manhattan."
        ]
    if metric == "hamming":
        sample = Codebook().points(layout, rows.sample(connection, entry, layout.features, SAMPLED_ROWS))
        for column, values in layout.measured(sample):
            if len(np.unique(values[:, values.shape[1] // 2])) > max(10, len(values) / 4):
                return [
                    f"hamming only asks whether values differ, and those of {column.name!r} "
                    "nearly always do, so most rows tie. Try manhattan."
                ]
    return []


def _columns(view: View) -> list[dict[str, Any]]:
    schema, missing = (
        view.schema,
        view.remembered("missing", None, lambda: rows.missing(view.connection, view.entry)),
    )
    roles = dict.fromkeys(schema.features, "feature") | {schema.id: "id", schema.target: "target"}
    records: list[dict[str, Any]] = [
        {
            "name": each.name,
            "role": roles.get(each.name, "stored"),
            "kind": each.kind,
            "type": _type(each),
            "missing": missing[each.name],
        }
        for each in schema.columns
    ]
    if view.settings.feature_weights:
        by_axis, axes = axis_weights(view.entry.layout, view.settings), view.entry.layout.axes
        weights = {name: float(by_axis[own].mean()) for name, own in axes.items()}
        total = sum(weights.values()) or 1
        for record in records:
            weight = record["weight"] = weights.get(record["name"])
            record["importance"] = None if weight is None else weight / total
    return records


def _type(column: Column) -> str:
    return f"vector({column.dims})" if column.type == "vector" else column.type


def _search(view: View) -> str:
    algorithm = view.settings.algorithm
    if algorithm in ("scan", "hnsw"):
        return "exact, in Postgres" if algorithm == "scan" else "on the pgvector index when one is built"
    if view.fits_in_memory:
        return "exact, in memory"
    why = "row-level security applies" if view.secured else "the rows are over memory_limit"
    if algorithm == "auto" and view.uses_index:
        return f"approximate, on the pgvector index, because {why}"
    return f"exact, from Postgres on each call, because {why}"
