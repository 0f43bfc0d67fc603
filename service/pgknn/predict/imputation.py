"""A feature's value from those of donors: one vote for a category, and one for each axis of anything else."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pgknn.features.arrays import as_targets, classes_in
from pgknn.features.encoders import CyclicEncoder, Encoder, NumericEncoder
from pgknn.features.settings import Settings
from pgknn.predict.neighbor_lists import NeighborLists
from pgknn.predict.voting import REGRESSION, vote
from pgknn.search.points import Floats

MONTHS = 12

Extremes = Callable[[], tuple[float, float]]
"""Gives the least and greatest stored value of a column."""


def imputed(
    encoder: Encoder, donors: pa.Table, lists: NeighborLists, k: int, settings: Settings, extremes: Extremes
) -> dict[str, pa.Array]:
    """The feature's columns, with a value for each list. No list is empty, and `targets` index `donors`."""
    voters = lists.as_sharing_voters(k) if settings.ties == "share" else lists.as_voters()
    rows = voters.targets.astype(np.int64)

    def answers(targets: Floats, class_weights: Floats = REGRESSION) -> Floats:
        return np.asarray(
            vote(replace(voters, targets=targets[rows]), [k], settings, class_weights).answers[0]
        )

    if not isinstance(encoder, NumericEncoder):
        classes = classes_in(values := donors[encoder.name])
        winners = answers(as_targets(values, classes), np.ones(len(classes)))
        return {encoder.name: classes.take(winners.astype(np.int64))}
    column = encoder.column
    means = np.column_stack([answers(axis) for axis in encoder.encode(donors).T])
    is_whole = column.type in ("integer", "date") and not column.companions
    if isinstance(encoder, CyclicEncoder) and column.type != "text":
        (line,), period = encoder.coordinates, encoder.period
        turned = np.arctan2(means[:, 1], means[:, 0]) / (2 * np.pi) * period
        if column.is_temporal:
            start = answers(line.encode(donors)[:, 0]) - period / 2
        else:
            start = np.full(len(turned), _start_of_turn(*extremes(), period))
        turned = start + (turned - start) % period
        turned = np.rint(turned) if is_whole else turned
        encoder = line
        means = np.where(turned >= start + period * (1 - 1e-12), turned - period, turned)[:, None]
    columns = encoder.decode_columns(np.rint(means) if is_whole else means)
    return {name: _as_integers(each) if is_whole else each for name, each in columns.items()}


def _start_of_turn(least: float, most: float, period: float) -> float:
    """Where a cycle's values begin, going by those stored: hours at 0, months at 1 and bearings at -180."""
    if period == MONTHS and least >= 1:  # though no row may be in December
        return 1
    if least >= 0 and most < period:
        return 0
    return -period / 2 if -period / 2 <= least < 0 and most <= period / 2 else least


def _as_integers(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values
    return pa.array(np.rint(values.to_numpy()).clip(-(2.0**63), np.nextafter(2.0**63, 0)).astype(np.int64))
