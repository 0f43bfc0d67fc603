"""What the catalog would scan a new dataset's rows for, taken from them while they are at hand."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from pgknn.features.encoders import ENCODERS, NumericEncoder, VectorEncoder
from pgknn.features.layout import Layout
from pgknn.features.scaling import Statistics, Summary
from pgknn.features.schema import Column
from pgknn.features.settings import Scaling
from pgknn.tables import Training, as_array, component_groups, distinct, filter_values, is_number

VECTOR_PARTS = 256
MOST_TARGETS_LISTED = 10_000


def counts_of(training: Training) -> dict[str, Any]:
    """The numbers of rows and of targets, and the distinct targets if they are numbers and few."""
    table = training.table
    # Reading refused numbers that cannot be measured. A null vector is a fault only in a feature.
    usable = not any(table[column.name].null_count for column in training.columns if column.type == "vector")
    counts: dict[str, Any] = {"rows": len(table), "labelled": 0, "usable": usable}
    if training.target is None:
        return counts
    targets = table[training.target]
    counts["labelled"] = len(table) - targets.null_count
    # The first rows rule out most regressions, whose distinct values would be slow to list.
    if (
        is_number(targets.type)
        and len(targets.slice(0, 2 * MOST_TARGETS_LISTED).unique()) <= MOST_TARGETS_LISTED
    ):
        values = distinct(targets).drop_null()
        if len(values) <= MOST_TARGETS_LISTED:
            counts["targets"] = values.to_pylist()
    return counts


def statistics_of(training: Training, scaling: Scaling) -> Statistics:
    """Of every column that might become a feature. numpy takes a twentieth of the time that SQL would."""
    others = {training.id, training.target, *(training.exclude or ())}
    chosen = [each for each in training.columns if each.name in (training.features or ())]
    columns = chosen or [each for each in training.columns if each.name not in others]
    layout = Layout(tuple(each for each in columns if each.kind in ENCODERS))
    table, labelled = training.table, None
    if training.target and 0 < table[training.target].null_count < len(table):
        labelled = as_array(table[training.target]).is_valid()
    needed, statistics = layout.needed_statistics(scaling), {}
    for encoder in layout.numeric:
        if names := needed.get(encoder.name):
            values = table[encoder.name] if labelled is None else filter_values(table[encoder.name], labelled)
            if not isinstance(encoder, VectorEncoder):
                statistics[encoder.name] = _summarise(encoder, values, names)
            elif not values.null_count:  # else the catalog will set it aside or refuse it
                statistics[encoder.name] = _summarise_vectors(encoder.column, values, names)
    return statistics


def _summarise(encoder: NumericEncoder, values: pa.ChunkedArray, names: tuple[str, ...]) -> Summary:
    return encoder.summarise(encoder.encode(pa.table({encoder.name: as_array(values)})), names)


def _summarise_vectors(column: Column, vectors: pa.ChunkedArray, names: tuple[str, ...]) -> Summary:
    """Those on disk come a few axes at a time, since a median needs every row."""
    summary: Summary = {name: [] for name in names}
    for part in component_groups(vectors, VECTOR_PARTS):
        encoder = VectorEncoder(replace(column, dims=part.type.list_size))
        for name, values in _summarise(encoder, part, names).items():
            summary[name] += values
    return summary
