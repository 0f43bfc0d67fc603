"""Which distances tie. `knn._tie_distances` follows the same rule in SQL.

Distances in ascending order form runs, in which each is within `TIE` of the one before. A run whose ends are
within `TIE` too is one tie. A longer run, a chain, holds real differences and not rounding: from its start,
each tie takes only what is within `CHAINED_TIE` of its own first distance.

So the tie that a row is in depends on no row further than `reaches` allows, and not on k.
"""

from typing import Any

from pgknn.search.compiled import helper
from pgknn.search.points import TIE, Floats

CHAINED_TIE = 1e-12

LOOKAHEAD = 3 * TIE
"""One tolerance to the end of a tie, one to see that it does not chain, and one for rounding."""


@helper
def within_tie(near: Any, far: Any) -> Any:
    """Whether `far` exceeds `near` by no more than the tolerance."""
    return far * (1 - TIE) <= near


@helper
def reaches(reach: Any, distance: Any) -> Any:
    """Whether a row at `distance` can matter to the rows within `reach`."""
    return distance * (1 - LOOKAHEAD) <= reach


@helper
def tie_end(distances: Floats, first: int, size: int, exact: bool) -> int:
    """Where the tie that starts at `first` ends, among `size` distances. If `exact`, only equal ones tie."""
    if first + 1 == size or not within_tie(distances[first], distances[first + 1]):
        return first + 1
    if not exact and not (first and within_tie(distances[first - 1], distances[first])):
        end = _past(distances, first, size, TIE)
        if end == size or not within_tie(distances[end - 1], distances[end]):
            return end
    return _past(distances, first, size, 0.0 if exact else CHAINED_TIE)


@helper
def _past(distances: Floats, first: int, size: int, tolerance: float) -> int:
    end = first + 1
    while end < size and distances[end] * (1 - tolerance) <= distances[first]:
        end += 1
    return end
