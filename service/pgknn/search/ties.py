"""Which distances tie. `knn._tie_distances` follows the same rule in SQL.

Distances in ascending order form runs, in which each is within `TIE` of the one before. A run whose ends are
within `TIE` too is one tie. A longer run, a chain, holds real differences and not rounding: from its start,
each tie takes only what is within `CHAINED_TIE` of its own first distance.

So the tie that a row is in does not depend on k, nor on any row more than `LOOKAHEAD` further away.
"""

from typing import Any

from pgknn.search.jit import inline
from pgknn.search.points import Floats

TIE = 1e-9
"""The relative tolerance within which two values count as equal."""

CHAINED_TIE = 1e-12

LOOKAHEAD = 3 * TIE
"""One tolerance to the end of a tie, one to see that it does not chain, and one for rounding."""


@inline
def within_tie(near: Any, far: Any) -> Any:
    """Whether `far` exceeds `near` by no more than `TIE`. Takes floats or arrays."""
    return far * (1 - TIE) <= near


@inline
def within_lookahead(radius: Any, distance: Any) -> Any:
    """Whether a row at `distance` is inside `radius`, or close enough to affect the ties there."""
    return distance * (1 - LOOKAHEAD) <= radius


@inline
def tie_end(distances: Floats, first: int, size: int, exact: bool) -> int:
    """Where the tie that starts at `first` ends, among `size` distances. If `exact`, only equal ones tie."""
    if first + 1 == size or not within_tie(distances[first], distances[first + 1]):
        return first + 1
    if not exact and not (first and within_tie(distances[first - 1], distances[first])):
        end = _first_beyond(distances, first, size, TIE)
        if end == size or not within_tie(distances[end - 1], distances[end]):
            return end
    return _first_beyond(distances, first, size, 0.0 if exact else CHAINED_TIE)


@inline
def _first_beyond(distances: Floats, first: int, size: int, tolerance: float) -> int:
    end = first + 1
    while end < size and distances[end] * (1 - tolerance) <= distances[first]:
        end += 1
    return end
