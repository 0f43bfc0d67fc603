"""Groups of equal rows, with the counts and target sums of their live rows.

A group is searched as one point, numbered by its first row, so duplicates and huge ties cost little. A row
with no duplicate is in no group, and takes no memory here.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.distances import CHUNK, KernelMetric, KernelPoints, kernel_metric, kernel_points
from pgknn.search.jit import inline
from pgknn.search.points import Floats, Integers, Metric, Points, Positions

EXPONENT_BANDS = 272
"""This many bands of eight binary exponents cover every float64."""


class Targets(NamedTuple):
    """Each row's class number or value. Kernels never see these, so they may be of any numeric type."""

    values: NDArray[Any]
    n_classes: int  # 0 for regression


class DuplicateGroups(NamedTuple):
    """The groups, and which rows are deleted.

    A group's targets are summed in *buckets*: one for each class, or for regression for each band of
    exponents. A left-out row can then be subtracted from its bucket without losing the others to rounding.
    """

    deleted: NDArray[np.bool_]  # for each row; empty while all are live
    bucket_of_row: Positions  # -1 for a row in no group; empty if there are no groups
    members: Positions  # the rows of each group in turn, ascending
    member_starts: Integers  # where each group starts in `members`, and the end
    bucket_starts: Integers  # each group's first bucket, and the end
    sizes: Integers  # live rows in each group
    group_of_bucket: Integers
    bucket_counts: Integers  # live rows in each bucket
    bucket_sums: Floats  # the sum of their targets


_NO_ROWS, _NO_POSITIONS = np.zeros(0, np.int64), np.zeros(0, np.int32)
NO_GROUPS = DuplicateGroups(
    deleted=np.zeros(0, np.bool_),
    bucket_of_row=_NO_POSITIONS,
    members=_NO_POSITIONS,
    member_starts=np.zeros(1, np.int64),
    bucket_starts=np.zeros(1, np.int64),
    sizes=_NO_ROWS,
    group_of_bucket=_NO_ROWS,
    bucket_counts=_NO_ROWS,
    bucket_sums=np.zeros(0),
)
"""Every row is live, and a point of its own. Answers are the same, though many equal rows are slow."""


@inline
def is_deleted(groups: DuplicateGroups, row: int) -> bool:
    return len(groups.deleted) > 0 and groups.deleted[row]


@inline
def group_of(groups: DuplicateGroups, row: int) -> int:
    """The group that `row` is in, or -1."""
    if len(groups.bucket_of_row) == 0 or groups.bucket_of_row[row] < 0:
        return -1
    return int(groups.group_of_bucket[groups.bucket_of_row[row]])


@inline
def count_live(groups: DuplicateGroups, point: int, left_out: int) -> int:
    """The number of live rows at `point`, other than `left_out`, which is a live row or -1."""
    group = group_of(groups, point)
    if group < 0:
        return 0 if point == left_out or is_deleted(groups, point) else 1
    return int(groups.sizes[group]) - (1 if left_out >= 0 and group_of(groups, left_out) == group else 0)


def group_duplicates(rows: KernelPoints, metric: KernelMetric, targets: Targets | None) -> DuplicateGroups:
    """Group the rows that are equal in every column that `metric` uses."""
    members, starts_group = _find_equal_rows(rows, metric)
    member_starts = np.append(np.flatnonzero(starts_group), len(members))
    n_groups = len(member_starts) - 1
    bucket_of_row = np.full(len(rows.numbers) if n_groups else 0, -1, np.int32)
    spans = threads.spans(len(members), CHUNK)
    keys_per_group = targets.n_classes if targets and targets.n_classes else EXPONENT_BANDS

    def bucket_keys(span: slice) -> Integers:
        group: Integers = starts_group[span].cumsum() + (np.searchsorted(member_starts, span.start) - 1)
        if not targets:
            return group * keys_per_group
        values = targets.values[members[span]]
        key: Integers = (
            values.astype(np.int64) if targets.n_classes else np.frexp(values)[1] // 8 + EXPONENT_BANDS // 2
        )
        return group * keys_per_group + key

    keys = _unique(np.concatenate([np.empty(0, np.int64), *(_unique(bucket_keys(span)) for span in spans)]))
    for span in spans:
        bucket_of_row[members[span]] = np.searchsorted(keys, bucket_keys(span))
    group_of_bucket = keys // keys_per_group
    uncounted = DuplicateGroups(
        deleted=np.zeros(0, np.bool_),
        bucket_of_row=bucket_of_row,
        members=members,
        member_starts=member_starts,
        bucket_starts=np.searchsorted(group_of_bucket, np.arange(n_groups + 1)),
        sizes=np.zeros(n_groups, np.int64),
        group_of_bucket=group_of_bucket,
        bucket_counts=np.zeros(len(keys), np.int64),
        bucket_sums=np.zeros(len(keys)),
    )
    return _recount(uncounted, targets, 0, n_groups)


def mark_deleted(
    groups: DuplicateGroups, deleted: NDArray[np.bool_], targets: Targets | None
) -> DuplicateGroups:
    """A copy of `groups` without the `deleted` rows, which must include all that were deleted before."""
    before, groups = groups.deleted, groups._replace(deleted=deleted)
    if not len(groups.members):
        return groups
    buckets = groups.bucket_of_row[np.flatnonzero(deleted != before if len(before) else deleted)]
    changed = groups.group_of_bucket[buckets[buckets >= 0]]
    return _recount(groups, targets, changed.min(), changed.max() + 1) if len(changed) else groups


def first_equal_rows(points: Points) -> Integers:
    """For each row, the first row with the very same values, which may be itself."""
    n_codes = points.codes.shape[1]
    n_numeric = points.width - n_codes
    metric = kernel_metric(Metric("euclidean", 2, np.zeros(n_numeric), np.ones(n_numeric), np.ones(n_codes)))
    members, starts_group = _find_equal_rows(kernel_points(points, metric), metric)
    first = np.arange(len(points))
    first[members] = members[starts_group][starts_group.cumsum() - 1]
    return first


def distinct_points(groups: DuplicateGroups, n_rows: int) -> Positions:
    """Every point, whether or not its rows are live."""
    if not len(groups.members):
        return np.arange(n_rows, dtype=np.int32)
    is_point = groups.bucket_of_row < 0
    is_point[groups.members[groups.member_starts[:-1]]] = True
    return np.arange(n_rows, dtype=np.int32)[is_point]


def live_points(groups: DuplicateGroups, n_rows: int) -> Positions:
    """The points that have a live row."""
    points = distinct_points(groups, n_rows)
    if not len(groups.deleted):
        return points
    live = ~groups.deleted
    live[groups.members[groups.member_starts[:-1]]] = groups.sizes > 0
    return points[live[points]]


def _unique(keys: Integers) -> Integers:
    """As `np.unique`, which would import numpy.ma and is slower on keys that are nearly in order."""
    keys.sort()
    return keys.compress(np.diff(keys, prepend=-1) != 0)


def _recount(groups: DuplicateGroups, targets: Targets | None, start: int, stop: int) -> DuplicateGroups:
    """Recompute the sizes, counts and sums of the groups from `start` to `stop`."""
    if start == stop:
        return groups
    members = groups.members[groups.member_starts[start] : groups.member_starts[stop]]
    low, high = groups.bucket_starts[start], groups.bucket_starts[stop]
    sizes, counts, sums = groups.sizes.copy(), groups.bucket_counts.copy(), groups.bucket_sums.copy()
    counts[low:high] = sums[low:high] = 0
    for span in threads.spans(len(members), CHUNK):
        live = members[span][~groups.deleted[members[span]]] if len(groups.deleted) else members[span]
        buckets = groups.bucket_of_row[live]
        np.add.at(counts, buckets, 1)
        if targets:
            np.add.at(sums, buckets, targets.values[live].astype(np.float64))
    sizes[start:stop] = np.add.reduceat(counts[:high], groups.bucket_starts[start:stop])
    return groups._replace(sizes=sizes, bucket_counts=counts, bucket_sums=sums)


def _find_equal_rows(rows: KernelPoints, metric: KernelMetric) -> tuple[Positions, NDArray[np.bool_]]:
    """The rows of each group in turn, and whether each is the first of its group.

    Sorting by hash brings equal rows together, and they are then compared in full. So a collision can
    only split a group in two, which changes no answer.
    """
    n_rows, n_numbers = rows.numbers.shape
    used_columns = (metric.factors[:n_numbers] != 0, metric.factors[n_numbers:] != 0, metric.penalties != 0)
    arrays: list[NDArray[Any]] = [rows.numbers, rows.vectors, rows.codes]
    as_words = [
        (array.view(np.uint32), np.repeat(used, array.itemsize // 4))
        for array, used in zip(arrays, used_columns, strict=True)
        if used.any()
    ]
    step = 4 * CHUNK // max(sum(len(used) for _, used in as_words), 4)
    multipliers = [_hash_multipliers(len(used), seed) * used for seed, (_, used) in enumerate(as_words)]
    row_bits = np.uint64(2 ** n_rows.bit_length() - 1)
    keys = np.zeros(n_rows, np.uint64)  # the hash, with the row number in `row_bits`

    def hash_rows(span: slice) -> None:
        for (words, _), multiplier in zip(as_words, multipliers, strict=True):
            keys[span] += np.einsum("ij,j->i", words[span], multiplier)
        keys[span] = keys[span] & ~row_bits | np.arange(span.start, span.stop, dtype=np.uint64)

    threads.map(hash_rows, threads.spans(n_rows, step))
    keys.sort()
    repeats = np.zeros(n_rows + 1, np.bool_)  # whether each row, in sorted order, equals the one before
    for span in threads.spans(n_rows - 1, step):
        before, after = keys[span], keys[span.start + 1 : span.stop + 1]
        same_hash = np.flatnonzero(before ^ after <= row_bits)
        a, b = (before[same_hash] & row_bits).view(np.int64), (after[same_hash] & row_bits).view(np.int64)
        repeats[span.start + 1 + same_hash] = True
        for words, used in as_words:
            differing = np.flatnonzero((words.take(a, axis=0) != words.take(b, axis=0)) & used) // len(used)
            repeats[span.start + 1 + same_hash[differing]] = False
    keys &= row_bits
    sorted_rows, in_group = keys.astype(np.int32), repeats[:-1] | repeats[1:]
    keys = np.empty(0, np.uint64)  # frees the largest array
    return sorted_rows[in_group], ~repeats[:-1][in_group]


def _hash_multipliers(count: int, seed: int) -> NDArray[np.uint64]:
    """Fixed pseudo-random numbers. Importing numpy's generators would add to the start-up time."""
    values = np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed << 32)
    for _ in range(3):
        values *= np.uint64(0x9E3779B97F4A7C15)
        values ^= values >> np.uint64(29)
    return values
