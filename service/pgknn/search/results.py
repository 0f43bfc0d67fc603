"""What a search returns. Query `i` owns entries `starts[i]:stops[i]` of the other arrays."""

from dataclasses import dataclass

from pgknn.search.points import Floats, Integers


@dataclass(frozen=True)
class Ranking:
    """Single rows, by distance and then by row. Entries lie in query order, with no gaps."""

    starts: Integers
    stops: Integers
    distances: Floats
    rows: Integers


@dataclass(frozen=True)
class Voters:
    """Rows in groups that share a distance, nearest first: k rows, and all that tie for the last place.

    Rows that tie all have the least of their distances. A group has one class, or for regression the mean of
    its rows' targets. Grouping keeps a query's entries few however many rows tie.
    """

    starts: Integers
    stops: Integers
    distances: Floats
    targets: Floats  # class numbers or values
    counts: Floats  # rows in the group
