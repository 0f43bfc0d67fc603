"""Votes whose weights come from outside the settings. They are counted by `voting.vote` like any other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgknn.features.settings import Settings
from pgknn.predict.constants import SOFT_VOTE_DECAY
from pgknn.predict.neighbor_lists import starts_and_stops
from pgknn.predict.voting import Votes, vote
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters

ALL_VOTERS = 2**62
MIN_WEIGHT = 1e-100  # `vote` divides by a group's weight, so none may be 0


def weighted_vote(voters: Voters, weights: Floats, class_weights: Floats, *, shares: bool = False) -> Votes:
    """A vote of every entry, with the given weights. A query's largest should be near 1 or more."""
    weighted = replace(voters, counts=np.maximum(weights, MIN_WEIGHT))
    return vote(weighted, [ALL_VOTERS], Settings(ties="first"), class_weights, shares=shares)


class SoftVoters(NamedTuple):
    """Voters with weights that decay exponentially with distance, one query after another."""

    owners: Integers  # each one's query
    entries: Integers  # their places among the voters given
    weights: Floats


def soft_voters(voters: Voters, metric: str) -> SoftVoters:
    """A row at d weighs exp(-10 (d - d_1) / d_K), where d_1 and d_K are the nearest and farthest voter."""
    sizes = voters.stops - voters.starts
    owners = np.arange(len(sizes)).repeat(sizes)
    entries = (voters.stops - sizes.cumsum())[owners] + np.arange(len(owners))
    # Cosine's distance is a squared length, where the others are lengths.
    distances = np.sqrt(voters.distances) if metric == "cosine" else voters.distances
    nearest, farthest = distances[voters.starts[owners]], distances[voters.stops[owners] - 1]
    decay = np.exp(-SOFT_VOTE_DECAY * (distances[entries] - nearest) / (farthest + (farthest == 0)))
    return SoftVoters(owners, entries, voters.counts[entries] * decay)


def exponential_vote(voters: Voters, metric: str, class_weights: Floats) -> Votes:
    """The vote of `soft_voters`, with shares.

    Unlike the few values that a vote of k rows can take, these shares tell nearly all queries apart.
    """
    _, entries, weights = soft_voters(voters, metric)
    distances = np.sqrt(voters.distances[entries]) if metric == "cosine" else voters.distances[entries]
    packed = Voters(
        *starts_and_stops(voters.stops - voters.starts), distances, voters.targets[entries], weights
    )
    return weighted_vote(packed, weights, class_weights, shares=True)
