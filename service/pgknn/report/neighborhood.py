"""The data behind `Explanation.plot`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class NeighborRow:
    """A stored row in an `Explanation`.

    Attributes
    ----------
    id : an id
    distance : float
        From the query, after scaling.
    target : label or float
    weight : float
        Its share of the vote.
    values : dict
        Its features as stored.
    filled : dict
        The values that stood in for its missing features.
    place : (float, float) or None
        Its position in the picture. The query is at the origin, and distances from it are true.

    Examples
    --------
    >>> nearest = penguins.explain(id=17).neighbors[0]
    >>> nearest.id, nearest.target, nearest.values
    (113, 'Adelie', {'bill_length_mm': 42.2, 'flipper_length_mm': 197})
    """

    id: Any
    distance: float
    target: Any
    weight: float
    values: dict[str, Any]
    filled: dict[str, Any]
    place: tuple[float, float] | None


@dataclass(frozen=True)
class Neighborhood:
    task: str
    target: str | None
    votes: dict[Any, float]
    class_places: dict[Any, int]  # among all of the dataset's classes, which gives each its colour
    voter_count: int  # may exceed the `voters` that are drawn
    voters: list[NeighborRow]
    others: list[NeighborRow]  # the next nearest, drawn faintly
    rival: NeighborRow | None  # the nearest row with another label

    @property
    def rows(self) -> list[NeighborRow]:
        return [*self.voters, *self.others]
