"""Votes whose weights come from outside the settings. They are counted by `voting.vote` like any other."""

from dataclasses import replace

import numpy as np

from pgknn.features.settings import Settings
from pgknn.predict.constants import SOFT_VOTE_DECAY
from pgknn.predict.neighbor_lists import entry_positions, starts_and_stops
from pgknn.predict.voting import Votes, vote
from pgknn.search.points import Floats
from pgknn.search.results import Voters

ALL_VOTERS = 2**62
MIN_WEIGHT = 1e-100  # `vote` divides by a group's weight, so none may be 0


def weighted_vote(voters: Voters, weights: Floats, class_weights: Floats, *, shares: bool = False) -> Votes:
    """A vote of every entry, with the given weights. A query's largest should be near 1 or more."""
    weighted = replace(voters, counts=np.maximum(weights, MIN_WEIGHT))
    return vote(weighted, [ALL_VOTERS], Settings(ties="first"), class_weights, shares=shares)


def exponential_vote(voters: Voters, metric: str, class_weights: Floats) -> Votes:
    """A vote, with shares, whose weights decay exponentially with distance.

    A row at d weighs exp(-10 (d - d_1) / d_K), where d_1 and d_K are the nearest and the farthest voter.
    Unlike the few values that a vote of k rows can take, these shares tell nearly all queries apart.
    """
    sizes = voters.stops - voters.starts
    starts, stops = starts_and_stops(sizes)
    entries = entry_positions(voters.starts, sizes)
    distances = voters.distances[entries]
    if metric == "cosine":  # a squared length, where the others are lengths
        distances = np.sqrt(distances)
    nearest, farthest = (
        np.repeat(distances[end[sizes > 0]], sizes[sizes > 0]) for end in (starts, stops - 1)
    )
    weights = np.exp(-SOFT_VOTE_DECAY * (distances - nearest) / np.where(farthest > 0, farthest, 1))
    packed = Voters(starts, stops, distances, voters.targets[entries], voters.counts[entries])
    return weighted_vote(packed, packed.counts * weights, class_weights, shares=True)
