"""How an evaluation reads."""

from typing import TYPE_CHECKING

import numpy as np

from pgknn.engine import evaluation
from pgknn.report.document import Block, Line, Marked, Share, Table, Viewable, notes
from pgknn.report.wording import counted, rounded

if TYPE_CHECKING:
    import pandas as pd

LARGEST_MATRIX = 12  # classes; with more, the commonest mistakes say more than the matrix
MOST_CLASSES = 15
MOST_MISTAKES = 10
QUANTILES = {"least": 0, "5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95, "most": 1}


class Evaluation(Viewable, evaluation.Evaluation):
    def _blocks(self) -> list[Block]:
        how = "each predicted from the others" if self.leave_one_out else "predicted from the stored rows"
        idle = "the commonest class" if self.residuals is None else "the mean"
        scores = [(name, rounded(score), rounded(self.baseline[name])) for name, score in self.scores.items()]
        cheapest = ", or for cost the cheapest" if "cost" in self.scores else ""
        blocks: list[Block] = [
            Line(f"{self.dataset}: {counted(self.rows, 'row')}, {how}", "title"),
            Table(("score", "k-NN", "baseline"), scores),
            Line(f"The baseline always answers {idle}{cheapest}.", "quiet"),
        ]
        if self.pairs is not None and self.by_class is not None:
            confusion = self.confusion if len(self.by_class) <= LARGEST_MATRIX else None
            blocks += _mistakes(self.pairs) if confusion is None else [_matrix(confusion)]
            blocks.append(_by_class(self.by_class))
        if self.residuals is not None:
            blocks.append(_residuals(self.residuals["residual"]))
        return [*blocks, *notes(self.notes)]


def _matrix(confusion: "pd.DataFrame") -> Table:
    labels = confusion.index.tolist()
    rows = [
        [labels[actual], *(Marked(count) if actual == said else count for said, count in enumerate(counts))]
        for actual, counts in enumerate(confusion.to_numpy().tolist())
    ]
    return Table(["actual", *labels], rows, "Confusion: a column for each predicted class")


def _mistakes(pairs: "pd.DataFrame") -> list[Table]:
    wrong = pairs[pairs["actual"] != pairs["predicted"]].sort_values("rows", ascending=False, kind="stable")
    rows = list(wrong[:MOST_MISTAKES].itertuples(index=False, name=None))
    return [Table(("actual", "predicted", "rows"), rows, "Commonest mistakes", len(wrong))] if rows else []


def _by_class(by_class: "pd.DataFrame") -> Table:
    many = len(by_class) > MOST_CLASSES
    listed = by_class.sort_values("recall", kind="stable")[:MOST_CLASSES] if many else by_class
    rows = [
        (label, count, predicted, rounded(precision), Share(recall) if count else None)
        for label, count, predicted, recall, precision in listed[
            ["rows", "predicted", "recall", "precision"]
        ].itertuples(name=None)
    ]
    title = "Classes, least often found first" if many else "Classes"
    return Table(("class", "rows", "predicted", "precision", "recall"), rows, title, len(by_class))


def _residuals(residuals: "pd.Series[float]") -> Table:
    values = [residuals.mean(), *np.quantile(residuals, list(QUANTILES.values()))]
    return Table(
        ["mean", *QUANTILES], [list(map(rounded, values))], "Residuals: actual less predicted", keys=0
    )
