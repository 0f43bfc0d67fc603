"""The commonest votes in numpy, for calls that would be over before `voting`'s kernel had loaded."""

import math

import numpy as np

from pgknn.features.settings import Settings
from pgknn.predict.neighbor_lists import entry_positions
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters
from pgknn.search.threads import spans
from pgknn.search.ties import TIE

ENTRIES_AT_ONCE = 1 << 16


def count_whole_votes(
    voters: Voters,
    k: int,
    settings: Settings,
    class_weights: Floats,
    answers: Floats,
    share_starts: Integers,
    share_labels: Integers,
    shares: Floats,
) -> Integers:
    """Fill the outputs as the kernel would, for queries whose voters all fit in k places. Returns the rest.

    Every sum is taken in the kernel's order.
    """
    is_whole, classes = voters.stops > voters.starts, len(class_weights)
    every = np.flatnonzero(is_whole)
    for span in spans(len(every), ENTRIES_AT_ONCE * len(every) // len(voters.distances)):
        queries = every[span]
        sizes = voters.stops[queries] - voters.starts[queries]
        entries, owners = entry_positions(voters.starts[queries], sizes), np.arange(len(sizes)).repeat(sizes)
        distances = voters.distances[entries]
        targets = voters.targets[entries]
        weights = voters.counts[entries]
        is_whole[queries] = np.bincount(owners, weights) <= k
        with np.errstate(all="ignore"):
            ends = (voters.distances[each[queries]][owners] for each in (voters.starts, voters.stops - 1))
            if settings.weights != "uniform":
                weights *= _weights(settings.weights, distances, *ends)
            if not classes:
                answers[queries] = np.bincount(owners, weights * targets) / np.bincount(owners, weights)
                continue
            labels = targets.astype(np.int64)
            weights *= class_weights[labels]
            # A cell is a class among one query's voters. The kernel meets them in `order`.
            _, firsts, cells = np.unique(owners * classes + labels, return_index=True, return_inverse=True)
            order = firsts.argsort()
            totals, labels, owners = np.bincount(cells, weights)[order], labels[firsts[order]], owners[firsts]
            starts = owners.searchsorted(np.arange(len(queries)))
            most = np.maximum.reduceat(totals, starts)[owners]
            may_win = most - totals <= TIE * most
            if settings.ties == "share":
                means = np.where(may_win, np.bincount(cells, weights * distances)[order] / totals, np.inf)
                may_win &= means * (1 - TIE) <= np.minimum.reduceat(means, starts)[owners]
            answers[queries] = np.minimum.reduceat(np.where(may_win, labels, classes), starts)
            is_whole[queries] &= (answers[queries] < classes) & (most[starts] > 0)
            if len(share_labels):
                kept = is_whole[queries][owners]
                slots = ((share_starts[queries] - starts)[owners] + np.arange(len(owners)))[kept]
                share_labels[slots] = labels[kept]
                shares[slots] = (totals / np.bincount(owners, totals)[owners])[kept]
    return np.flatnonzero(~is_whole)


def _weights(weighting: str, distances: Floats, nearest: Floats, farthest: Floats) -> Floats:
    if weighting == "distance":
        return np.where(distances > 0, nearest / distances, 1.0)
    if weighting == "gaussian":
        ratios = distances / farthest
        exponents = -2.0 * ratios * ratios
    else:
        exponents = nearest - distances
    exponents = np.fmin(exponents, 0.0)  # NaN too, as from 0 / 0, gives a whole vote
    # On some CPUs numpy's own `exp` differs from the kernel's in the last bit.
    return np.fromiter(map(math.exp, exponents.tolist()), np.float64, len(exponents))
