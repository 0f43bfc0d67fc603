"""The data behind the tables and the picture of an `Explanation`."""

from dataclasses import dataclass, field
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
        The values that stood in for its missing features. A learned metric needs none.
    place : (float, float) or None
        Its position in the picture. The query is at the origin, and distances from it are true.
    adjustments : dict
        In a regression under a learned metric, what each feature adds to its target.
    adjusted : float or None
        Its target with those added, which is what it votes for.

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
    adjustments: dict[str, float] = field(default_factory=dict)
    adjusted: float | None = None


@dataclass(frozen=True)
class Neighborhood:
    """One query and the stored rows around it."""

    task: str
    target: str | None
    query: dict[str, Any]  # by column
    filled: dict[str, Any]  # the values that stood in for its missing ones
    columns: dict[str, tuple[str, ...]]  # of each feature that was compared
    prediction: Any
    votes: dict[Any, float]
    class_places: dict[Any, int]  # among all of the dataset's classes, which gives each its colour
    voter_count: int  # may exceed the `voters` that are drawn
    voters: list[NeighborRow]
    others: list[NeighborRow]  # the next nearest, drawn faintly
    rival: NeighborRow | None  # the nearest row with another label
    left_out: str  # says which features were not compared, if any

    @property
    def rows(self) -> list[NeighborRow]:
        return [*self.voters, *self.others]


@dataclass(frozen=True)
class Bars:
    """A number for each feature, the largest first."""

    title: str
    values: dict[str, float]
    format: str  # such as "+.0%"
