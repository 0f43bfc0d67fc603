"""What the catalog would scan a new dataset's rows for, taken from them while they are at hand."""

import math
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pgknn.engine.codebook import as_matrix, as_numbers
from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.features.statistics import Statistics, Summary, needed, summarise_feature
from pgknn.tables.spool import Long, Values, whole
from pgknn.tables.training import Training
from pgknn.tables.types import is_number
from pgknn.tables.vectors import axes_of

VECTOR_PARTS = 256
MOST_TARGETS_LISTED = 10_000


def census_of(training: Training) -> dict[str, Any]:
    table = training.table
    # Reading refused numbers that cannot be measured. A null vector is a fault only in a feature.
    usable = not any(table[column.name].null_count for column in training.columns if column.kind == "vector")
    census: dict[str, Any] = {"rows": len(table), "labelled": 0, "usable": usable}
    if training.target is None:
        return census
    targets = table[training.target]
    census["labelled"] = len(table) - targets.null_count
    # The first rows rule out most regressions, whose distinct values would be slow to list.
    if (
        is_number(targets.type)
        and len(targets.slice(0, 2 * MOST_TARGETS_LISTED).unique()) <= MOST_TARGETS_LISTED
    ):
        distinct = targets.unique().drop_null()
        if len(distinct) <= MOST_TARGETS_LISTED:
            census["targets"] = distinct.to_pylist()
    return census


def statistics_of(training: Training, scaling: str) -> Statistics:
    """Of every column that might become a feature. numpy takes a twentieth of the time that SQL would."""
    others = {training.id, training.target, *(training.exclude or ())}
    chosen = [each for each in training.columns if each.name in (training.features or ())]
    layout = Layout(tuple(chosen or (each for each in training.columns if each.name not in others)))
    table, labelled = training.table, None
    if training.target and 0 < table[training.target].null_count < len(table):
        labelled = whole(table[training.target].is_valid())
    statistics = {}
    for column in (*layout.numbers, *layout.vectors):
        if names := needed(column, layout, scaling):
            values = table[column.name] if labelled is None else table[column.name].filter(labelled)
            if column.kind != "vector":
                statistics[column.name] = summarise_feature(column, as_numbers(whole(values))[:, None], names)
            elif not values.null_count:  # else the catalog will set it aside or refuse it
                statistics[column.name] = _summarise_vectors(column, values, names)
    return statistics


def _summarise_vectors(column: Column, vectors: Values, names: tuple[str, ...]) -> Summary:
    """Those on disk come a few axes at a time, since a median needs every row."""
    summary: Summary = {name: [] for name in names}
    for part in (
        axes_of(vectors, math.ceil(column.dims / VECTOR_PARTS)) if isinstance(vectors, Long) else [vectors]
    ):
        matrix = as_matrix(replace(column, dims=part.type.list_size), pa.chunked_array([whole(part)]))
        for name, values in summarise_feature(column, matrix, names).items():
            summary[name] += values
    return summary
