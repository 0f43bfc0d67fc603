"""How an explanation reads."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pgknn.engine import explanation
from pgknn.engine.explanation import Neighbour
from pgknn.imports import importing
from pgknn.report.document import Block, Line, Marked, Share, Table, Viewable, notes
from pgknn.report.wording import assignments, counted, rounded, shown

if TYPE_CHECKING:
    from pgknn.report.figure import Destination, Picture

MOST_ROWS = 25
MOST_FEATURES = 12
MOST_LABELS = 10
DECIDING = ("k", "metric", "p", "weights", "scaling", "class_weight")


class Explanation(Viewable, explanation.Explanation):
    def plot(self, path: "Destination" = None) -> "Picture":
        """Draw the query among its neighbours, and save the picture if there is a `path`."""
        with importing():
            from pgknn.report.explanation_picture import draw

        return draw(self, self.headline).saved(path)

    @property
    def headline(self) -> str:
        subject = "the query" if self.id is None else f"row {shown(self.id)}"
        if self.target is None:
            return f"{self.dataset}: the rows nearest {subject}"
        if self.prediction is None:
            return f"{self.dataset}: no row could vote on {subject}"
        answer = rounded(self.prediction, 6) if self.task == "regression" else self.prediction
        return f"{self.dataset}: {shown(self.target)} = {shown(answer)} for {subject}"

    def _blocks(self) -> list[Block]:
        settings = assignments({name: self.settings[name] for name in DECIDING})
        blocks: list[Block] = [Line(self.headline, "title"), Line(settings, "quiet")]
        if self.votes:
            blocks.append(_shares("Vote", self.target, self.votes, MOST_LABELS))
        if self.neighbors:
            blocks += self._rows()
        if len(self.feature_shares) > 1 and any(self.feature_shares.values()):
            blocks.append(_shares("Share of the distance", "feature", self.feature_shares, MOST_FEATURES))
        return [*blocks, *notes(self.notes)]

    def _rows(self) -> list[Block]:
        features = list(self.feature_shares)[:MOST_FEATURES]
        voting = self.target is not None
        listed = self.neighbors[:MOST_ROWS]
        outsider = [self.rival] if self.rival and self.rival not in listed else []

        def row(each: Neighbour) -> list[Any]:
            vote = [each.target, rounded(each.weight, 3)] if voting else []
            return [each.id, rounded(each.distance), *vote, *_values(features, each.values, each.filled)]

        header = ["id", "distance", *((self.target, "vote") if voting else ()), *features]
        query = [Marked("query"), *[""] * (3 if voting else 1), *_values(features, self.query, self.filled)]
        title = "Voting rows" if voting else "Nearest rows"
        remarks = []
        if len(listed) < self.voter_count:
            remarks.append(f"These are the nearest {len(listed)} of {counted(self.voter_count, 'row')}.")
        if len(features) < len(self.query):
            remarks.append(
                f"Of {len(self.query):,} features, these {len(features)} add most to the distance."
            )
        if set(features) & set(self.filled).union(*(each.filled for each in listed + outsider)):
            remarks.append("* was missing, and is filled in with the training median.")
        if self.rival:
            remarks.append(
                f"The nearest row with another label is {shown(self.rival.id)} ({shown(self.rival.target)}), "
                f"at distance {shown(rounded(self.rival.distance))}{', listed last' if outsider else ''}."
            )
        table = Table(header, [query, *map(row, [*listed, *outsider])], title)
        return [table, *(Line(remark, "quiet") for remark in remarks)]


def _values(features: list[str], values: Mapping[str, Any], filled: Mapping[str, Any]) -> list[Any]:
    return [_stand_in(filled[name]) if name in filled else values[name] for name in features]


def _stand_in(value: Any) -> Marked:
    return Marked(rounded(value, 8) if isinstance(value, float) else value, filled=True)


def _shares(title: str, of: Any, shares: Mapping[Any, float], most: int) -> Table:
    rows = [(name, Share(share)) for name, share in list(shares.items())[:most]]
    return Table((of, "share"), rows, title, len(shares))
