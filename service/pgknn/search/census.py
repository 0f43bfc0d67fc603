"""Which rows stand at each distinct point, which of them are live, and what their targets come to.

A point goes by the first row that stands at it. Only points with several rows, *crowds*, take any memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.compiled import helper
from pgknn.search.distances import CHUNK, Rows, Ruler, as_rows, as_ruler
from pgknn.search.points import Floats, Integers, Metric, Points

Positions = NDArray[np.int32]

MAGNITUDES = 272
"""Bands of eight binary exponents cover every float64."""


class Ballot(NamedTuple):
    """What rows vote for. Kernels never see it, so targets may stay in whatever type they came."""

    targets: NDArray[Any]
    classes: int  # 0 if the targets are values


class Census(NamedTuple):
    """A crowd's rows are summed in *tallies*: one for each class, or for each magnitude of a numeric target.

    Like magnitudes let a row be subtracted from its tally without losing the others to rounding.
    """

    dead: NDArray[np.bool_]  # for each row; empty while all are live
    tally_of: Positions  # for each row, or -1 if it stands alone; empty if all do
    members: Positions  # the rows of each crowd in turn, ascending
    first_member: Integers  # for each crowd, and one more
    first_tally: Integers  # likewise
    sizes: Integers  # live rows in each crowd
    crowd_of: Integers  # for each tally
    counts: Integers  # live rows in each tally
    totals: Floats  # the sum of their targets


@helper
def is_dead(census: Census, row: int) -> bool:
    return len(census.dead) > 0 and census.dead[row]


@helper
def crowd_at(census: Census, row: int) -> int:
    """The crowd that `row` is in, or -1."""
    if len(census.tally_of) == 0 or census.tally_of[row] < 0:
        return -1
    return int(census.crowd_of[census.tally_of[row]])


@helper
def headcount(census: Census, point: int, left_out: int) -> int:
    """The live rows at `point`, other than `left_out`, which is a live row or -1."""
    crowd = crowd_at(census, point)
    if crowd < 0:
        return 0 if point == left_out or is_dead(census, point) else 1
    return int(census.sizes[crowd]) - (1 if left_out >= 0 and crowd_at(census, left_out) == crowd else 0)


def take_census(rows: Rows, ruler: Ruler, ballot: Ballot | None) -> Census:
    members, opens = _crowds(rows, ruler)
    first_member = np.append(np.flatnonzero(opens), len(members))
    crowds = len(first_member) - 1
    tally_of = np.full(len(rows.numbers) if crowds else 0, -1, np.int32)
    spans = threads.spans(len(members), CHUNK)
    kinds = ballot.classes if ballot and ballot.classes else MAGNITUDES

    def keys(span: slice) -> Integers:
        crowd: Integers = opens[span].cumsum() + (np.searchsorted(first_member, span.start) - 1)
        if not ballot:
            return crowd * kinds
        own = ballot.targets[members[span]]
        kind: Integers = own.astype(np.int64) if ballot.classes else np.frexp(own)[1] // 8 + MAGNITUDES // 2
        return crowd * kinds + kind

    distinct = _distinct(np.concatenate([np.empty(0, np.int64), *(_distinct(keys(span)) for span in spans)]))
    for span in spans:
        tally_of[members[span]] = np.searchsorted(distinct, keys(span))
    crowd_of = distinct // kinds
    blank = Census(
        dead=np.zeros(0, np.bool_),
        tally_of=tally_of,
        members=members,
        first_member=first_member,
        first_tally=np.searchsorted(crowd_of, np.arange(crowds + 1)),
        sizes=np.zeros(crowds, np.int64),
        crowd_of=crowd_of,
        counts=np.zeros(len(distinct), np.int64),
        totals=np.zeros(len(distinct)),
    )
    return _recount(blank, ballot, 0, crowds)


def bury(census: Census, dead: NDArray[np.bool_], ballot: Ballot | None) -> Census:
    """The census once the rows marked in `dead` are gone. They include all that were gone before."""
    before, census = census.dead, census._replace(dead=dead)
    if not len(census.members):
        return census
    tallies = census.tally_of[np.flatnonzero(dead != before if len(before) else dead)]
    crowds = census.crowd_of[tallies[tallies >= 0]]
    return _recount(census, ballot, crowds.min(), crowds.max() + 1) if len(crowds) else census


def first_twins(points: Points) -> Integers:
    """For each row, the first row with the very same values, which may be itself."""
    measured = points.width - points.codes.shape[1]
    everything = np.ones(measured), np.ones(points.codes.shape[1])
    ruler = as_ruler(Metric("euclidean", 2, np.zeros(measured), *everything))
    members, opens = _crowds(as_rows(points, ruler), ruler)
    first = np.arange(len(points))
    first[members] = members[opens][opens.cumsum() - 1]
    return first


def distinct_points(census: Census, rows: int) -> Positions:
    """Every point, whether or not its rows are live."""
    if not len(census.members):
        return np.arange(rows, dtype=np.int32)
    leads = census.tally_of < 0
    leads[census.members[census.first_member[:-1]]] = True
    return np.arange(rows, dtype=np.int32)[leads]


def live_points(census: Census, rows: int) -> Positions:
    points = distinct_points(census, rows)
    if not len(census.dead):
        return points
    live = ~census.dead
    live[census.members[census.first_member[:-1]]] = census.sizes > 0
    return points[live[points]]


def _distinct(keys: Integers) -> Integers:
    """As `np.unique`, which would import numpy.ma and is slower on keys that are nearly in order."""
    keys.sort()
    return keys.compress(np.diff(keys, prepend=-1) != 0)


def _recount(census: Census, ballot: Ballot | None, start: int, stop: int) -> Census:
    """Count the crowds from `start` to `stop` afresh."""
    if start == stop:
        return census
    members = census.members[census.first_member[start] : census.first_member[stop]]
    low, high = census.first_tally[start], census.first_tally[stop]
    sizes, counts, totals = census.sizes.copy(), census.counts.copy(), census.totals.copy()
    counts[low:high] = totals[low:high] = 0
    for span in threads.spans(len(members), CHUNK):
        live = members[span][~census.dead[members[span]]] if len(census.dead) else members[span]
        tallies = census.tally_of[live]
        np.add.at(counts, tallies, 1)
        if ballot:
            np.add.at(totals, tallies, ballot.targets[live].astype(np.float64))
    sizes[start:stop] = np.add.reduceat(counts[:high], census.first_tally[start:stop])
    return census._replace(sizes=sizes, counts=counts, totals=totals)


def _crowds(rows: Rows, ruler: Ruler) -> tuple[Positions, NDArray[np.bool_]]:
    """The rows of each crowd in turn, and a mark on the first of each.

    Sorting by hash brings equal rows together, and they are then compared in full. So a collision can
    only split a crowd in two, which changes no answer.
    """
    total, numbers = rows.numbers.shape
    counted = (ruler.factors[:numbers] != 0, ruler.factors[numbers:] != 0, ruler.penalties != 0)
    stored: list[NDArray[Any]] = [rows.numbers, rows.vectors, rows.codes]
    blocks = [
        (block.view(np.uint32), np.repeat(used, block.itemsize // 4))
        for block, used in zip(stored, counted, strict=True)
        if used.any()
    ]
    step = 4 * CHUNK // max(sum(len(used) for _, used in blocks), 4)
    mixers = [_mixer(len(used), seed) * used for seed, (_, used) in enumerate(blocks)]
    low_bits = np.uint64(2 ** total.bit_length() - 1)
    keys = np.zeros(total, np.uint64)

    def hash_rows(span: slice) -> None:
        for (words, _), mixer in zip(blocks, mixers, strict=True):
            keys[span] += np.einsum("ij,j->i", words[span], mixer)
        keys[span] = keys[span] & ~low_bits | np.arange(span.start, span.stop, dtype=np.uint64)

    threads.map(hash_rows, threads.spans(total, step))
    keys.sort()
    repeats = np.zeros(total + 1, np.bool_)  # whether each row, in sorted order, equals the one before
    for span in threads.spans(total - 1, step):
        before, after = keys[span], keys[span.start + 1 : span.stop + 1]
        alike = np.flatnonzero(before ^ after <= low_bits)
        a, b = (before[alike] & low_bits).view(np.int64), (after[alike] & low_bits).view(np.int64)
        repeats[span.start + 1 + alike] = True
        for words, used in blocks:
            differing = np.flatnonzero((words.take(a, axis=0) != words.take(b, axis=0)) & used) // len(used)
            repeats[span.start + 1 + alike[differing]] = False
    keys &= low_bits
    ordered, crowded = keys.astype(np.int32), repeats[:-1] | repeats[1:]
    keys = np.empty(0, np.uint64)  # frees the largest array
    return ordered[crowded], ~repeats[:-1][crowded]


def _mixer(words: int, seed: int) -> NDArray[np.uint64]:
    """Fixed, random-looking multipliers. numpy's generators would add to the start-up time."""
    mixer = np.arange(1, words + 1, dtype=np.uint64) + np.uint64(seed << 32)
    for _ in range(3):
        mixer *= np.uint64(0x9E3779B97F4A7C15)
        mixer ^= mixer >> np.uint64(29)
    return mixer
