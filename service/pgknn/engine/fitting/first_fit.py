"""A new dataset's counts and statistics, computed from the Arrow table to spare Postgres the scans."""

from dataclasses import replace

import pyarrow as pa

from pgknn.features.encoders import ENCODERS, Encoder, NumericEncoder, VectorEncoder
from pgknn.features.layout import Layout
from pgknn.features.scaling import Statistics, Summary
from pgknn.features.schema import Column
from pgknn.features.settings import Scaling
from pgknn.store.catalog import RowSummary
from pgknn.tables import Training, as_array, component_groups, distinct, filter_values, is_number, row_blocks

COMPONENT_GROUPS = 256
MAX_TARGETS = 10_000

Values = dict[str, pa.ChunkedArray]
"""The columns of one feature, in the rows that statistics are taken from."""


def summarize_rows(training: Training, scaling: Scaling) -> RowSummary:
    table = training.table
    targets = None if training.target is None else table[training.target]
    # Reading refused numbers that cannot be measured. A row with a null vector may not count.
    vectors = (table[column.name] for column in training.columns if column.type == "vector")
    return RowSummary(
        rows=len(table),
        labeled=0 if targets is None else len(table) - targets.null_count,
        targets=None if targets is None else _distinct_numbers(targets),
        is_checked=not any(each.null_count for each in vectors),
        statistics=_statistics(training, scaling),
    )


def with_kinds(summary: RowSummary, training: Training, columns: tuple[Column, ...]) -> RowSummary:
    """With new statistics of `columns`, whose kinds are known only once their rows are staged."""
    if not columns:
        return summary
    statistics = _statistics(replace(training, columns=columns, features=None), "auto")
    return replace(summary, statistics=summary.statistics | statistics)


def _distinct_numbers(targets: pa.ChunkedArray) -> list[float] | None:
    """None unless they are numbers, and few."""
    # The first rows rule out most regressions, whose distinct values would be slow to list.
    if not is_number(targets.type) or len(targets.slice(0, 2 * MAX_TARGETS).unique()) > MAX_TARGETS:
        return None
    values = distinct(targets).drop_null()
    return values.to_pylist() if len(values) <= MAX_TARGETS else None


def _statistics(training: Training, scaling: Scaling) -> Statistics:
    """Of every column that might become a feature. numpy takes a twentieth of the time that SQL would."""
    others = {training.id, training.target, training.partition_by, *(training.exclude or ())}
    chosen = [each for each in training.columns if each.name in (training.features or ())]
    columns = chosen or [each for each in training.columns if each.name not in others]
    layout = Layout(tuple(each for each in columns if each.kind in ENCODERS))
    return statistics_of(layout, training.table, training.target, scaling)


def statistics_of(layout: Layout, table: pa.Table, target: str | None, scaling: Scaling) -> Statistics:
    """Of the rows that have a target, or of all if none has."""
    labelled = None
    if target and 0 < table[target].null_count < len(table):
        labelled = as_array(table[target]).is_valid()
    needed, statistics = layout.needed_statistics(scaling), {}
    for encoder in layout.numeric:
        if names := needed.get(encoder.name):
            own = _own_values(encoder, table, labelled)
            if not isinstance(encoder, VectorEncoder):
                statistics[encoder.name] = _summarise(encoder, own, names)
            elif not own[encoder.name].null_count:  # else the catalog takes all statistics itself
                statistics[encoder.name] = _summarise_vectors(encoder.column, own[encoder.name], names)
    for each in (*layout.numbers, *layout.categories):
        statistics.setdefault(each.name, {})["missing"] = _missing_share(
            each, _own_values(each, table, labelled)
        )
    return statistics


def _own_values(encoder: Encoder, table: pa.Table, labelled: pa.Array | None) -> Values:
    names = (each.name for each in (encoder.column, *encoder.column.companions))
    return {name: table[name] if labelled is None else filter_values(table[name], labelled) for name in names}


def _missing_share(encoder: Encoder, own: Values) -> float:
    found = (encoder.missing(block) for block in row_blocks(pa.table(own)))
    return sum(int(each.sum()) for each in found if each is not None) / max(len(own[encoder.name]), 1)


def _summarise(encoder: NumericEncoder, own: Values, names: tuple[str, ...]) -> Summary:
    return encoder.summarise(encoder.encode(pa.table({name: as_array(own[name]) for name in own})), names)


def _summarise_vectors(column: Column, vectors: pa.ChunkedArray, names: tuple[str, ...]) -> Summary:
    """Those on disk come a few axes at a time, since a median needs every row."""
    summary: Summary = {name: [] for name in names}
    for part in component_groups(vectors, COMPONENT_GROUPS):
        encoder = VectorEncoder(replace(column, dims=part.type.list_size))
        for name, values in _summarise(encoder, {column.name: part}, names).items():
            summary[name] += values
    return summary
