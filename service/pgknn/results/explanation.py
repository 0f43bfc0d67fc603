"""The result of `Dataset.explain`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from pgknn.errors import InputError
from pgknn.features.schema import Task
from pgknn.imports import importing
from pgknn.report import comparables
from pgknn.report.blocks import Amount, Block, Highlight, Imputed, Line, Share, Table, note_lines
from pgknn.report.formatting import (
    amount_format,
    format_list,
    format_settings,
    format_value,
    pluralize,
    rounded,
)
from pgknn.report.neighborhood import Bars, Neighborhood, NeighborRow
from pgknn.report.reasons import AnswerWithout
from pgknn.results.base import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

MAX_ROWS = 25
MAX_HEAVIEST = 10  # under softmax weights, the rows shown one by one, unless fewer carry `HEAVY_SHARE`
HEAVY_SHARE = 0.95
MAX_FEATURES = 12
MAX_REASONS = 8
MAX_LABELS = 10
VALUE_DIGITS = 7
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
        """Displaying a result never reads the database."""
        return None if callable(self._without) else self._without

    def _neighborhood(self) -> Neighborhood:
        return Neighborhood(
            task=self.task,
            target=self.target,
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

    def _titled(self, by_feature: Mapping[str, Any]) -> dict[str, Any]:
        """A location goes by both of its columns."""
        return {", ".join(self._columns[name]): each for name, each in by_feature.items()}

    def _telling_shares(self) -> dict[str, float]:
        """`feature_shares`, or none if there is only one feature or no distance to share."""
        shares = self.feature_shares
        return self._titled(shares) if len(shares) > 1 and any(shares.values()) else {}

    def _telling_answers(self) -> dict[str, AnswerWithout]:
        """Those that differ from the answer with all features."""
        known = (self._known_answers() or {}).items()
        return self._titled({name: answer for name, answer in known if answer.change})

    def _change_name_and_format(self) -> tuple[str, str]:
        if self.task == "regression":
            return "change in prediction", "+" + amount_format(max(self.reasons.values()), 3)
        if self.task == "search":
            return "rows replaced", ".0%"
        is_slight = max(self.reasons.values()) < 0.01
        return "change in winning vote", "+.2%" if is_slight else "+.1%"

    def _bars(self) -> list[Bars]:
        bars = []
        if answers := self._telling_answers():
            name, format = self._change_name_and_format()
            changes = {feature: answer.change for feature, answer in answers.items()}
            bars.append(Bars(f"{name.capitalize()}\nwithout each feature", changes, format))
        if means := comparables.mean_adjustments(self.neighbors):
            format = "+" + amount_format(max(map(abs, means.values())), 3)
            bars.append(Bars("Mean adjustment", self._titled(means), format))
        elif shares := self._telling_shares():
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
            blocks += self._reason_blocks()
            if self.neighbors[0].adjusted is not None:
                blocks.append(
                    comparables.grid(self._neighborhood(), self._shown(), self.query, self._columns)
                )
            blocks += self._neighbor_blocks()
        if shares := self._telling_shares():
            blocks.append(_share_table("Share of the distance", "feature", shares, MAX_FEATURES))
        return [*blocks, *note_lines(self.notes)]

    def _reason_blocks(self) -> list[Block]:
        if len(self._columns) < 2:
            return []
        if self._known_answers() is None:
            return [
                Line("Reasons take a search for each feature: read .reasons, or pass --reasons.", "muted")
            ]
        if not (answers := self._telling_answers()):
            return [Line("Leaving out any one feature does not move the answer.", "muted")]
        name, format = self._change_name_and_format()

        def cells(answer: AnswerWithout) -> list[object]:
            prediction = answer.prediction
            if self.task == "regression":
                prediction = Amount(f"{prediction:{amount_format(abs(self.prediction), 5)}}")
            elif prediction != self.prediction:
                prediction = Highlight(prediction)
            return [*[prediction] * (self.target is not None), Amount(f"{answer.change:{format}}")]

        rows = [[feature, *cells(answer)] for feature, answer in list(answers.items())[:MAX_REASONS]]
        header = ["without", *[self.target] * (self.target is not None), name]
        return [Table(header, rows, "Reasons", len(answers))]

    def _shown(self) -> int:
        """How many voters are displayed one by one."""
        if self.settings["weights"] != "softmax" or len(self.neighbors) <= MAX_HEAVIEST:
            return min(len(self.neighbors), MAX_ROWS)
        light = sum(total < HEAVY_SHARE for total in accumulate(row.weight for row in self.neighbors))
        return min(light + 1, MAX_HEAVIEST)

    def _neighbor_blocks(self) -> list[Block]:
        ranked = [name for feature in self.feature_shares or self._columns for name in self._columns[feature]]
        features = ranked[:MAX_FEATURES]
        voting = self.target is not None
        listed = self.neighbors[: self._shown()]
        appended = [self.rival] if self.rival and self.rival not in listed else []

        def target(row: NeighborRow) -> object:
            if row.adjusted is not None:  # as in the grid
                return Amount(f"{row.target:,.{comparables.amount_decimals(self._neighborhood())}f}")
            return _short(row.target) if self.task == "regression" else row.target

        def cells(row: NeighborRow) -> list[object]:
            vote = [target(row), round(rounded(row.weight, 3), 5)] if voting else []
            return [row.id, rounded(row.distance), *vote, *_feature_cells(features, row.values, row.filled)]

        header = ["id", "distance", *((self.target, "vote") if voting else ()), *features]
        blanks = [""] * (3 if voting else 1)
        query = [Highlight("query"), *blanks, *_feature_cells(features, self.query, self.filled)]
        footnotes = []
        if len(listed) < self.voter_count:
            rest = max(1 - math.fsum(row.weight for row in listed), 0)
            footnotes.append(
                f"These are the nearest {len(listed)} of {pluralize(self.voter_count, 'row')}."
                + f" The others have {rest:.1%} of the vote." * voting
            )
        if len(features) < len(ranked) and self.feature_shares:
            footnotes.append(f"Of {len(ranked):,} features, these {len(features)} add most to the distance.")
        if set(features) & set(self.filled).union(*(row.filled for row in listed + appended)):
            footnotes.append("* was missing, and is filled in with the stored rows' typical value.")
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
    return [Imputed(_short(filled[name])) if name in filled else _short(values[name]) for name in features]


def _short(value: object) -> object:
    return rounded(value, VALUE_DIGITS) if isinstance(value, float) else value


def _share_table(title: str, heading: str | None, shares: Mapping[Any, float], limit: int) -> Table:
    rows = [(name, Share(share)) for name, share in list(shares.items())[:limit]]
    return Table((heading, "share"), rows, title, len(shares))
