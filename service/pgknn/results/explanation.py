"""The result of `Dataset.explain`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pgknn.errors import InputError
from pgknn.features.schema import Task
from pgknn.imports import importing
from pgknn.report import comparables, reasons, voter_table
from pgknn.report.blocks import Block, Line, Share, Table, note_lines
from pgknn.report.formatting import (
    amount_format,
    format_list,
    format_settings,
    format_value,
    rounded,
)
from pgknn.report.neighborhood import Bars, Neighborhood, NeighborRow
from pgknn.report.reasons import AnswerWithout
from pgknn.results.base import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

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
    left_out : list of str
        The features that it was not compared on, since it lacks them or `features` does not name them.
    prediction : label, float or None
    votes : dict
        Each label's share, largest first.
    voter_count : int
        More than k when rows tie for the last place.
    neighbors : list of NeighborRow
        The voters, nearest first. A tie lists no more than 100 beyond k.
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
    left_out: list[str]
    prediction: Any
    votes: dict[Any, float]
    voter_count: int
    neighbors: list[NeighborRow]
    next_nearest: list[NeighborRow]
    feature_shares: dict[str, float]
    rival: NeighborRow | None
    notes: list[str]
    _columns: dict[str, tuple[str, ...]]  # of each feature that was compared
    _class_places: dict[Any, int]  # among all of the dataset's classes
    _without: dict[str, AnswerWithout] | Callable[[], dict[str, AnswerWithout]] = field(compare=False)

    @property
    def reasons(self) -> dict[str, float]:
        """How far leaving each feature out moves the answer, the farthest first. `without` tells which way.

        For a large dataset they are worked out when first read, from the rows as they are then.

        Examples
        --------
        >>> list(penguins.explain(id=17).reasons)
        ['flipper_length_mm', 'bill_length_mm']
        """
        return {name: abs(answer.change) for name, answer in self.without.items()}

    @property
    def without(self) -> dict[str, AnswerWithout]:
        """The answer with each feature left out, in the order of `reasons`.

        Examples
        --------
        >>> penguins.explain(id=17).without["bill_length_mm"].prediction
        'Adelie'
        """
        if not callable(found := self._without):
            return found
        object.__setattr__(self, "_without", answers := found())
        return answers

    @property
    def comparables(self) -> "pd.DataFrame":
        """For a regression under a learned metric, a row for each voter with its adjustments.

        `target` and the `adjustment_<feature>` columns add up to `adjusted`, and `weight` times `adjusted`
        to the prediction. A last row with no id stands for any tied voters that `neighbors` does not list.

        Examples
        --------
        >>> houses = [{"area": area, "price": 2.5 * area} for area in range(50, 150)]
        >>> sales = db.create("example_sales", houses, target="price", metric="learned", replace=True)
        >>> list(sales.explain({"area": 80.5}).comparables)
        ['id', 'distance', 'weight', 'target', 'adjustment_area', 'adjusted']
        >>> db.drop("example_sales")
        """
        import pandas as pd

        if self.task != "regression" or self.settings["metric"] != "learned":
            raise InputError(
                "Comparables are adjusted only in a regression with metric='learned'. "
                "This explanation's voters are in `neighbors`."
            )
        records = [
            {"id": row.id, "distance": row.distance, "weight": row.weight, "target": row.target}
            | {f"adjustment_{name}": amount for name, amount in row.adjustments.items()}
            | {"adjusted": row.adjusted}
            for row in self.neighbors
        ]
        if tied := comparables.unlisted(self._neighborhood()):
            last = dict.fromkeys(records[-1], math.nan) | {"id": None, "distance": records[-1]["distance"]}
            records.append(last | {"weight": tied.weight, "adjusted": tied.adjusted})
        columns = list(records[0]) if records else ["id", "distance", "weight", "target", "adjusted"]
        frame = pd.DataFrame(records, columns=columns)
        return frame.assign(id=pd.Series([each["id"] for each in records], dtype=object)) if tied else frame

    def plot(self, path: "Destination" = None) -> "Figure":
        """Draw the query among its neighbours, its reasons, and its adjustments or shares of the distance.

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

        return draw(self._title(), self._neighborhood(), self._bars()).save(path)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `next_nearest` under the key "onlookers".

        "reasons" and "without" are None if they are still to be worked out.

        Examples
        --------
        >>> penguins.explain(id=17).to_dict()["query"]
        {'bill_length_mm': 42.5, 'flipper_length_mm': 197}
        """
        known = self._known_answers()
        every = asdict(replace(self, _without={}))
        public = {
            "onlookers" if name == "next_nearest" else name: every[name] for name in every if name[0] != "_"
        }
        without = None if known is None else {name: asdict(answer) for name, answer in known.items()}
        return public | {"reasons": None if known is None else self.reasons, "without": without}

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no way back to the dataset, so its reasons are worked out first."""
        return vars(self) | {"_without": self.without}

    def _known_answers(self) -> dict[str, AnswerWithout] | None:
        """`without`, or None if that would read the database, which displaying a result never does."""
        return None if callable(self._without) else self._without

    def _neighborhood(self) -> Neighborhood:
        return Neighborhood(
            task=self.task,
            target=self.target,
            query=self.query,
            filled=self.filled,
            columns=self._columns,
            prediction=self.prediction,
            votes=self.votes,
            class_places=self._class_places,
            voter_count=self.voter_count,
            voters=self.neighbors,
            others=self.next_nearest,
            rival=self.rival,
            left_out=self._left_out_text(limit=3),
        )

    def _title(self) -> str:
        subject = "the query" if self.id is None else f"row {format_value(self.id)}"
        if self.target is None:
            return f"{self.dataset}: the rows nearest {subject}"
        if self.prediction is None:
            return f"{self.dataset}: no row could vote on {subject}"
        answer = rounded(self.prediction, 6) if self.task == "regression" else self.prediction
        return f"{self.dataset}: {format_value(self.target)} = {format_value(answer)} for {subject}"

    def _left_out_text(self, limit: int) -> str:
        """Names whichever are fewer: the features that were compared, or the others."""
        compared = [name for name in self.query if name not in self.left_out]
        if 0 < len(compared) < len(self.left_out):
            names = format_list(compared, limit)
            return f"Compared only on {names}; {len(self.left_out):,} features are left out."
        return f"Left out: {format_list(self.left_out, limit)}." if self.left_out else ""

    def _by_column_names(self, by_feature: Mapping[str, Any]) -> dict[str, Any]:
        """With each feature named by all of its columns, of which a location has two."""
        return {", ".join(self._columns[name]): each for name, each in by_feature.items()}

    def _shown_shares(self) -> dict[str, float]:
        """`feature_shares`, or none if there is only one feature or no distance to share."""
        shares = self.feature_shares
        return self._by_column_names(shares) if len(shares) > 1 and any(shares.values()) else {}

    def _changed_answers(self) -> dict[str, AnswerWithout]:
        """Those that differ from the answer with all features."""
        known = (self._known_answers() or {}).items()
        return self._by_column_names({name: answer for name, answer in known if answer.change})

    def _bars(self) -> list[Bars]:
        bars = []
        if answers := self._changed_answers():
            bars.append(reasons.bars(self.task, answers))
        if means := comparables.mean_adjustments(self.neighbors):
            format = "+" + amount_format(max(map(abs, means.values())), 3)
            bars.append(Bars("Mean adjustment", self._by_column_names(means), format))
        elif shares := self._shown_shares():
            bars.append(Bars("Share of the distance", shares, ".0%"))
        return bars

    def _blocks(self) -> list[Block]:
        unused = ("scaling",) if self.settings["metric"] == "learned" else ()
        settings = format_settings(
            {name: self.settings[name] for name in DISPLAYED_SETTINGS if name not in unused}
        )
        blocks: list[Block] = [Line(self._title(), "title"), Line(settings, "muted")]
        if self.left_out:
            blocks.append(Line(self._left_out_text(limit=12), "muted"))
        if self.votes:
            blocks.append(_share_table("Vote", self.target, self.votes, MAX_LABELS))
        if self.neighbors:
            near = self._neighborhood()
            shown = voter_table.shown_count(self.neighbors, self.settings["weights"])
            if len(self._columns) > 1:
                blocks.append(self._reason_block(near))
            if self.neighbors[0].adjusted is not None:
                blocks.append(comparables.grid(near, shown))
            blocks += voter_table.blocks(near, shown, self.feature_shares)
        if shares := self._shown_shares():
            blocks.append(_share_table("Share of the distance", "feature", shares, voter_table.MAX_FEATURES))
        return [*blocks, *note_lines(self.notes)]

    def _reason_block(self, near: Neighborhood) -> Block:
        if self._known_answers() is None:
            return Line("Reasons take a search for each feature: read .reasons, or pass --reasons.", "muted")
        if not (answers := self._changed_answers()):
            return Line("Leaving out any one feature does not move the answer.", "muted")
        return reasons.table(near, answers)


def _share_table(title: str, heading: str | None, shares: Mapping[Any, float], limit: int) -> Table:
    rows = [(name, Share(share)) for name, share in list(shares.items())[:limit]]
    return Table((heading, "share"), rows, title, len(shares))
