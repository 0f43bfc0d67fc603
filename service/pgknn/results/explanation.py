"""The result of `Dataset.explain`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pgknn.features.schema import Task
from pgknn.imports import importing
from pgknn.report.blocks import Block, Highlight, Imputed, Line, Share, Table, note_lines
from pgknn.report.formatting import format_settings, format_value, pluralize, rounded
from pgknn.report.neighborhood import Neighborhood, NeighborRow
from pgknn.results.base import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

MAX_ROWS = 25
MAX_FEATURES = 12
MAX_LABELS = 10
DISPLAYED_SETTINGS = ("k", "metric", "p", "weights", "scaling", "class_weight")


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """The vote on one query, and the stored rows that cast it. It prints as a report.

    Attributes
    ----------
    dataset : str
    task : {"classification", "regression", "search"}
    target : str or None
        The name of the target column.
    settings : dict
    id : an id, or None
        If the query is a stored row, which then does not vote.
    query : dict
        Its features.
    filled : dict
        The values that stood in for its missing features.
    prediction : label, float or None
    votes : dict
        Each label's share, largest first.
    voter_count : int
        More than k when rows tie for the last place.
    neighbors : list of NeighborRow
        The voters, nearest first. A tie lists no more than 100 of them, or k if that is more.
    next_nearest : list of NeighborRow
        Up to 25 rows beyond those, for the picture.
    feature_shares : dict
        Each feature's share of the distance to the voters, largest first.
    rival : NeighborRow or None
        The nearest row whose label is not the prediction.
    notes : list of str
        Such as that the query is far from all stored rows.

    Examples
    --------
    >>> why = penguins.explain(id=17)
    >>> why.prediction, [row.id for row in why.neighbors], why.rival.target
    ('Adelie', [113, 115, 81, 131, 109], 'Gentoo')
    """

    dataset: str
    task: Task
    target: str | None
    settings: dict[str, Any]
    id: Any
    query: dict[str, Any]
    filled: dict[str, Any]
    prediction: Any
    votes: dict[Any, float]
    voter_count: int
    neighbors: list[NeighborRow]
    next_nearest: list[NeighborRow]
    feature_shares: dict[str, float]
    rival: NeighborRow | None
    notes: list[str]
    _class_places: dict[Any, int]  # among all of the dataset's classes

    def plot(self, path: "Destination" = None) -> "Figure":
        """Draw the query among its neighbours, and each feature's share of the distance.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins.explain(id=17).plot().get_suptitle()
        'example_penguins: species = Adelie for row 17'
        """
        with importing():
            from pgknn.report.neighborhood_picture import draw

        neighborhood = Neighborhood(
            task=self.task,
            target=self.target,
            votes=self.votes,
            class_places=self._class_places,
            voter_count=self.voter_count,
            voters=self.neighbors,
            others=self.next_nearest,
            rival=self.rival,
        )
        return draw(self._title(), neighborhood, self._telling_shares()).save(path)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `next_nearest` under the key "onlookers".

        Examples
        --------
        >>> penguins.explain(id=17).to_dict()["query"]
        {'bill_length_mm': 42.5, 'flipper_length_mm': 197}
        """
        public = {name: each for name, each in asdict(self).items() if not name.startswith("_")}
        return {"onlookers" if name == "next_nearest" else name: each for name, each in public.items()}

    def _title(self) -> str:
        subject = "the query" if self.id is None else f"row {format_value(self.id)}"
        if self.target is None:
            return f"{self.dataset}: the rows nearest {subject}"
        if self.prediction is None:
            return f"{self.dataset}: no row could vote on {subject}"
        answer = rounded(self.prediction, 6) if self.task == "regression" else self.prediction
        return f"{self.dataset}: {format_value(self.target)} = {format_value(answer)} for {subject}"

    def _telling_shares(self) -> dict[str, float]:
        """`feature_shares`, or none if there is only one feature or no distance to share."""
        shares = self.feature_shares
        return shares if len(shares) > 1 and any(shares.values()) else {}

    def _blocks(self) -> list[Block]:
        settings = format_settings({name: self.settings[name] for name in DISPLAYED_SETTINGS})
        blocks: list[Block] = [Line(self._title(), "title"), Line(settings, "muted")]
        if self.votes:
            blocks.append(_share_table("Vote", self.target, self.votes, MAX_LABELS))
        if self.neighbors:
            blocks += self._neighbor_blocks()
        if shares := self._telling_shares():
            blocks.append(_share_table("Share of the distance", "feature", shares, MAX_FEATURES))
        return [*blocks, *note_lines(self.notes)]

    def _neighbor_blocks(self) -> list[Block]:
        features = list(self.feature_shares)[:MAX_FEATURES]
        voting = self.target is not None
        listed = self.neighbors[:MAX_ROWS]
        appended = [self.rival] if self.rival and self.rival not in listed else []

        def cells(row: NeighborRow) -> list[object]:
            vote = [row.target, rounded(row.weight, 3)] if voting else []
            return [row.id, rounded(row.distance), *vote, *_feature_cells(features, row.values, row.filled)]

        header = ["id", "distance", *((self.target, "vote") if voting else ()), *features]
        blanks = [""] * (3 if voting else 1)
        query = [Highlight("query"), *blanks, *_feature_cells(features, self.query, self.filled)]
        footnotes = []
        if len(listed) < self.voter_count:
            footnotes.append(f"These are the nearest {len(listed)} of {pluralize(self.voter_count, 'row')}.")
        if len(features) < len(self.query):
            footnotes.append(
                f"Of {len(self.query):,} features, these {len(features)} add most to the distance."
            )
        if set(features) & set(self.filled).union(*(row.filled for row in listed + appended)):
            footnotes.append("* was missing, and is filled in with the training median.")
        if rival := self.rival:
            id, label, distance = map(format_value, (rival.id, rival.target, rounded(rival.distance)))
            footnotes.append(
                f"The nearest row with another label is {id} ({label}), "
                f"at distance {distance}{', listed last' if appended else ''}."
            )
        title = "Voting rows" if voting else "Nearest rows"
        table = Table(header, [query, *map(cells, listed + appended)], title)
        return [table, *(Line(footnote, "muted") for footnote in footnotes)]


def _feature_cells(features: list[str], values: Mapping[str, Any], filled: Mapping[str, Any]) -> list[object]:
    def imputed(value: object) -> Imputed:
        return Imputed(rounded(value, 8) if isinstance(value, float) else value)

    return [imputed(filled[name]) if name in filled else values[name] for name in features]


def _share_table(title: str, heading: str | None, shares: Mapping[Any, float], limit: int) -> Table:
    rows = [(name, Share(share)) for name, share in list(shares.items())[:limit]]
    return Table((heading, "share"), rows, title, len(shares))
