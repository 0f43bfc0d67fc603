"""The rows that feature weights and metrics are learned from, and their periods of time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.limits import MIN_LEARNING_ROWS
from pgknn.search.partitions import positions_by_partition
from pgknn.search.points import Integers, Points

MIN_ROWS = MIN_LEARNING_ROWS
MAX_ROWS = 40_000
PARTITION_ROWS = 1_000  # that a sample takes of one partition before it turns to the next
PERIODS = 16  # of time: a row's neighbours come from neither its own nor those next to it


def sorted_by_name(layout: Layout) -> Layout:
    """A layout that does not depend on the order of the columns."""
    return Layout(tuple(sorted(layout.features, key=lambda column: column.name)))


class Sample(NamedTuple):
    rows: EncodedRows
    times: NDArray[Any] | None
    partitions: Integers | None


def draw_sample(
    layout: Layout, rows: EncodedRows, times: NDArray[Any] | None, partitions: Integers | None, seed: int
) -> Sample:
    """Up to MAX_ROWS of the rows that have a target, in a random order that depends on their values alone.

    Their axes are those of `sorted_by_name(layout)`.
    """
    by_name, labelled, rows = sorted_by_name(layout), np.flatnonzero(~np.isnan(rows.targets)), rows.labelled()
    measured = {column.name: values for column, values in layout.numeric_values(rows.points)}
    first_code = layout.width - len(layout.categories)
    codes = [
        rows.points.codes[:, layout.axes[column.name].start - first_code] for column in by_name.categories
    ]
    values: list[NDArray[Any]] = [rows.targets]
    for column in (*by_name.numbers, *by_name.vectors):
        values += list(measured[column.name][:, :: column.width // 16 + 1].T)
    values += [np.bincount(each)[each] for each in codes]  # the codes themselves depend on the rows' order
    order = np.lexsort(values)
    order = order[np.random.default_rng(seed).permutation(len(order))]
    if partitions is not None:  # many rows of some partitions, or a row would have few neighbours left
        turns = np.full(len(order), len(order) ** 2)
        for _, own in positions_by_partition(partitions[labelled[order]]):
            turns[own] = np.arange(len(own)) // PARTITION_ROWS * len(order) + own[0]
        order = order[np.sort(turns.argsort(kind="stable")[:MAX_ROWS])]
    order = order[:MAX_ROWS]

    def block(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
        return np.column_stack([np.empty((len(order), 0), dtype), *(part[order] for part in parts)])

    numbers = block([measured[column.name] for column in by_name.numbers], np.float64)
    vectors = block([measured[column.name] for column in by_name.vectors], np.float32)
    drawn = EncodedRows(order, Points(numbers, vectors, block(codes, np.int32)), rows.targets[order])
    return Sample(drawn, *(None if each is None else each[labelled[order]] for each in (times, partitions)))


def time_periods(times: NDArray[Any]) -> Integers | None:
    """Each row's period, of about as many rows as the others. None if times are too few for that."""
    periods = np.searchsorted(np.sort(times), times) * PERIODS // len(times)
    return periods if most_rows_too_close(periods) <= len(times) / 2 else None


def most_rows_too_close(periods: Integers) -> int:
    """The most rows in three successive periods: those that a row may not have as neighbours."""
    return int(np.convolve(np.bincount(periods), [1, 1, 1]).max())
