"""Choosing neighbours by their images alone, then proving the choice with a few exact distances.

Where images keep distances almost unchanged, a walk need measure nothing: it lists the points of least bound,
and prunes just past the k-th. That is only a guess, and `confirm` trusts it no further than `Form` allows.

A shortlist's entry is a bound as a float64, with the point in its lowest bits. An empty one is infinite.
"""

from typing import Any

import numpy as np

from pgknn.search.bounds import cutoff
from pgknn.search.compiled import bare_kernel, helper, natural
from pgknn.search.distances import EUCLIDEAN, STRIPES, Rows, Ruler
from pgknn.search.exact import distance, send_for_row
from pgknn.search.lanes import item, store, stripes, zeros
from pgknn.search.layout import Batch, Form
from pgknn.search.picking import with_sorted
from pgknn.search.points import Floats
from pgknn.search.pools import Pools, Spills, offer, sort_pairs
from pgknn.search.settle import Question

MOST_PLACES = 128
"""The largest k for which shortlists pay."""

_POINT_BITS = 2**31 - 1


def new_shortlists(queries: int, k: int) -> Floats:
    """With a few places to spare, for points that nearly tie with the k-th."""
    return np.empty((queries, -(-(k + 4) // STRIPES) * STRIPES))


@helper
def clear(shortlists: Floats, query: int) -> None:
    for place in range(0, shortlists.shape[1], STRIPES):
        store(shortlists, query * shortlists.shape[1] + place, zeros(np.float64, STRIPES) + np.inf)


@helper
def enlist(shortlists: Floats, query: int, head: Any, bound: float, point: int) -> Any:
    """Add a point. `head`, the first `STRIPES` entries, is held by the caller in registers, and returned."""
    normal = np.float64(np.float64(bound) + 1e-300)  # a processor may be set to read smaller floats as 0
    head, entry = with_sorted(head, np.int64(normal.view(np.int64) & ~_POINT_BITS | point).view(np.float64))
    start = query * shortlists.shape[1]
    for place in range(start + STRIPES, start + shortlists.shape[1], STRIPES):
        entries, entry = with_sorted(stripes(shortlists, place), entry)
        store(shortlists, place, entries)
    return head


@helper
def guessed_cutoff(form: Form, shortlists: Floats, query: int, k: int, slack: float) -> Any:
    """Far enough past the k-th bound to cover the true cutoff, if rounding is all that images lose."""
    last = item(shortlists, query * shortlists.shape[1] + k - 1)
    return np.float32(last * 1.003 + cutoff(EUCLIDEAN, form, 0.0, 64 * slack))


@helper
def _unpack(entry: float) -> tuple[Any, int]:
    bits = np.float64(entry).view(np.int64)
    return np.float32(np.int64(bits & ~_POINT_BITS).view(np.float64)), natural(bits)


@bare_kernel
def confirm(
    ruler: Ruler,
    rows: Rows,
    form: Form,
    question: Question,
    batch: Batch,
    shortlists: Floats,
    pools: Pools,
    spills: Spills,
) -> int:
    """Fill `pools` from shortlists. Returns how many cannot be proved whole, and marks those as spilled."""
    count, unproved = len(batch.which), 0
    for query in range(count):
        _send_for(rows, question, batch, shortlists, min(query + 2, count - 1))
        if not _prove(ruler, rows, form, question, batch, shortlists, pools, spills, natural(query)):
            spills.counts[query] = 1
            unproved += 1
    return unproved


@helper
def _send_for(rows: Rows, question: Question, batch: Batch, shortlists: Floats, query: int) -> None:
    send_for_row(question.queries, natural(item(batch.which, query)))
    for place in range(question.k):
        send_for_row(rows, _unpack(item(shortlists, query * shortlists.shape[1] + place))[1])


@helper
def _prove(
    ruler: Ruler,
    rows: Rows,
    form: Form,
    question: Question,
    batch: Batch,
    shortlists: Floats,
    pools: Pools,
    spills: Spills,
    query: int,
) -> bool:
    """Measure as much of one shortlist as may count, and tell whether nothing else can.

    A live point that is not listed was bounded beyond the guessed cutoff, or no nearer than the last entry.
    So none is missing if the true cutoff falls short of both.
    """
    k, asked, slack = question.k, natural(batch.which[query]), batch.slacks[query]
    entries, distances, points, size = shortlists[query], pools.distances[query], pools.points[query], k
    while size and entries[size - 1] == np.inf:
        size -= 1
    for place in range(size):
        point = points[place] = _unpack(entries[place])[1]
        distances[place] = distance(ruler, question.queries, asked, rows, point)
    sort_pairs(distances, points, size)
    pools.sizes[query], reach = size, distances[k - 1] if size == k else np.inf

    limit = np.float32(cutoff(ruler.kind, form, reach, slack))
    while size < len(entries) and entries[size] < np.inf and _unpack(entries[size])[0] <= limit:
        point = _unpack(entries[size])[1]
        apart = distance(ruler, question.queries, asked, rows, point)
        reach = offer(pools, spills, query, question.census, k, reach, point, apart)
        size += 1
    batch.reaches[query] = reach
    return bool(size < len(entries) and limit <= guessed_cutoff(form, shortlists, query, k, slack))
