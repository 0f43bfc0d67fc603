"""The last step of a search: expand each query's candidate points into ranked rows, or into voters."""

import numpy as np

from pgknn.search.candidates import Candidates, SearchRequest, find_kth
from pgknn.search.duplicates import DuplicateGroups, Targets, count_live, group_of, is_deleted
from pgknn.search.jit import Kernel, inline, no_alloc_kernel
from pgknn.search.points import Floats, Integers, Positions
from pgknn.search.results import PartialResult
from pgknn.search.sorting import sort_pairs
from pgknn.search.ties import tie_end, within_tie


def finalize(
    request: SearchRequest,
    targets: Targets | None,
    queries: Positions,
    candidates: Candidates,
    *,
    compiled: bool = True,
) -> PartialResult:
    """Voters if there are `targets`, and otherwise ranked rows. Unless `compiled`, kernels run as Python."""

    def run(step: Kernel[..., int], *args: object) -> int:
        return (step if compiled else step.py_func)(candidates, request.groups, request.mergeable, *args)

    lengths, kth_distances = np.empty(len(queries), np.int64), np.empty(len(queries))
    n_labels = max(targets.n_classes, 1) if targets else 0
    capacity = run(_trim, request.k, request.radius, n_labels, lengths, kth_distances)
    distances = np.empty(capacity)
    if not targets:
        rows, tie_capacity = np.empty(capacity, np.int64), 2 * min(request.k, capacity)
        tie_buffers = np.empty(tie_capacity), np.empty(tie_capacity, np.int64)
        filled = run(_write_ranking, lengths, distances, rows, *tie_buffers)
        return PartialResult(queries, lengths, (distances[:filled], rows[:filled]))
    gathered = (
        targets.values.take(each, mode="clip").astype(np.float64, copy=False)  # unused places hold anything
        for each in (candidates.points[:, : candidates.sizes.max(initial=0)], candidates.left_out)
    )
    values, counts = np.empty(capacity), np.empty(capacity)
    outputs = lengths, distances, values, counts, np.empty(n_labels, np.int64)
    filled = run(_write_voters, kth_distances, targets.n_classes > 0, *gathered, *outputs)
    return PartialResult(queries, lengths, (distances[:filled], values[:filled], counts[:filled]))


@no_alloc_kernel
def _trim(
    candidates: Candidates,
    groups: DuplicateGroups,
    mergeable: bool,
    k: int,
    radius: float,
    n_labels: int,
    n_rows: Integers,
    kth_distances: Floats,
) -> int:
    """Cut each list at `radius` and after the k-th row, and fill `n_rows` and `kth_distances`.

    Returns an upper bound on the entries that the next kernel writes, which checks no bounds. `n_labels` is 0
    for a ranking, 1 for regression voters, and otherwise the number of classes.
    """
    capacity, sizes = 0, candidates.sizes
    for query in range(len(n_rows)):
        while sizes[query] and not within_tie(radius, candidates.distances[query, sizes[query] - 1]):
            sizes[query] -= 1
        sizes[query], n_rows[query], kth_distances[query] = find_kth(candidates, query, groups, k)
        if mergeable and not n_labels:
            capacity += _max_mergeable_rows(candidates, query, groups, n_rows[query])
            continue
        buckets = sizes[query]
        for entry in range(buckets if n_labels and len(groups.bucket_of_row) else 0):
            group = group_of(groups, candidates.points[query, entry])
            if group >= 0:
                buckets += groups.bucket_starts[group + 1] - groups.bucket_starts[group] - 1
        capacity += (
            buckets if mergeable else min(buckets, n_rows[query] + n_labels) if n_labels else n_rows[query]
        )
    return capacity


@inline
def _max_mergeable_rows(candidates: Candidates, query: int, groups: DuplicateGroups, limit: int) -> int:
    """An upper bound on the rows of a list, if at most `limit` are taken at each distance."""
    n_rows, n_distances = 0, 0
    for entry in range(candidates.sizes[query]):
        n_rows += count_live(groups, candidates.points[query, entry], candidates.left_out[query])
        if not entry or candidates.distances[query, entry] > candidates.distances[query, entry - 1]:
            n_distances += 1
    return min(n_rows, n_distances * limit)


@no_alloc_kernel
def _write_ranking(
    candidates: Candidates,
    groups: DuplicateGroups,
    mergeable: bool,
    lengths: Integers,
    distances: Floats,
    rows: Integers,
    tied_distances: Floats,
    tied_rows: Integers,
) -> int:
    """Write `lengths` rows for each query, by distance and within a tie by row. Returns how many in all.

    If `mergeable`, it writes up to that many at each distance in the list, and corrects `lengths`.
    The `tied_` buffers hold 2k rows, and are cut back to the lowest rows whenever a large tie fills them.
    """
    filled = 0
    for query in range(len(lengths)):
        found, size = candidates.distances[query], candidates.sizes[query]
        left_out = candidates.left_out[query]
        entry, query_start, query_stop = 0, filled, filled + lengths[query]
        while entry < size and (mergeable or filled < query_stop):
            point, tie_stop = candidates.points[query, entry], tie_end(found, entry, size, mergeable)
            if tie_stop == entry + 1 and group_of(groups, point) < 0:
                rows[filled], distances[filled] = point, found[entry]
                filled += 1
                entry += 1
                continue
            wanted = lengths[query] if mergeable else query_stop - filled
            n_tied, max_row = 0, np.iinfo(np.int64).max
            while entry < tie_stop:
                point = candidates.points[query, entry]
                group = group_of(groups, point)
                start, stop = (
                    (0, 1) if group < 0 else (groups.member_starts[group], groups.member_starts[group + 1])
                )
                for member in range(start, stop):
                    row = point if group < 0 else groups.members[member]
                    if row > max_row:
                        break
                    if row != left_out and not is_deleted(groups, row):
                        tied_rows[n_tied], tied_distances[n_tied] = row, found[entry]
                        n_tied += 1
                        if n_tied == 2 * wanted:
                            sort_pairs(tied_rows, tied_distances, n_tied)
                            n_tied, max_row = wanted, tied_rows[wanted - 1]
                entry += 1
            sort_pairs(tied_rows, tied_distances, n_tied)
            for place in range(min(n_tied, wanted)):
                rows[filled], distances[filled] = tied_rows[place], tied_distances[place]
                filled += 1
        lengths[query] = filled - query_start
    return filled


@no_alloc_kernel
def _write_voters(
    candidates: Candidates,
    groups: DuplicateGroups,
    mergeable: bool,
    kth_distances: Floats,
    classes: bool,
    candidate_targets: Floats,
    left_out_targets: Floats,
    lengths: Integers,
    distances: Floats,
    targets: Floats,
    counts: Floats,
    output_of_label: Integers,
) -> int:
    """Write an entry for each class in each tie, or for regression for each tie. Returns how many in all.

    Unless `mergeable`, it stops with the k-th row's tie, so a query has fewer than k + classes entries.
    A group of duplicates is read from its buckets, never row by row.
    """
    for label in range(len(output_of_label)):
        output_of_label[label] = -1
    filled = 0
    for query in range(len(lengths)):
        found, size = candidates.distances[query], candidates.sizes[query]
        left_out = candidates.left_out[query]
        left_out_bucket = (
            groups.bucket_of_row[left_out] if left_out >= 0 and len(groups.bucket_of_row) else -1
        )
        entry, query_start = 0, filled
        while entry < size and (mergeable or found[entry] <= kth_distances[query]):
            distance, tie_start, total, compensation = found[entry], filled, 0.0, 0.0
            tie_stop = tie_end(found, entry, size, mergeable)
            while entry < tie_stop:
                point = candidates.points[query, entry]
                group = group_of(groups, point)
                start, stop = (
                    (0, 1) if group < 0 else (groups.bucket_starts[group], groups.bucket_starts[group + 1])
                )
                for bucket in range(start, stop):
                    if group < 0:
                        count, amount = count_live(groups, point, left_out), candidate_targets[query, entry]
                    else:
                        count, amount = groups.bucket_counts[bucket], groups.bucket_sums[bucket]
                        if bucket == left_out_bucket:
                            count, amount = count - 1, amount - left_out_targets[query]
                    if count == 0:
                        continue
                    label = int(amount if count == 1 else amount / count) if classes else 0
                    if output_of_label[label] < tie_start:
                        output_of_label[label] = filled
                        distances[filled], targets[filled], counts[filled] = distance, label, 0.0
                        filled += 1
                    counts[output_of_label[label]] += count
                    # Compensated summation (TwoSum) keeps the order of tied points out of the result.
                    before, total = total, total + amount
                    added = total - before
                    compensation += (before - (total - added)) + (amount - added)
                entry += 1
            if filled > tie_start + 1:
                sort_pairs(targets[tie_start:], counts[tie_start:], filled - tie_start)
            elif filled > tie_start and not classes:
                targets[tie_start] = (total + compensation) / counts[tie_start]
        lengths[query] = filled - query_start
    return filled
