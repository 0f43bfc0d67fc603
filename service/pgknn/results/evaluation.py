"""The result of `Dataset.evaluate`."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.features.schema import Task
from pgknn.imports import importing
from pgknn.predict.scores import MANY_CLASSES
from pgknn.report.blocks import Block, Highlight, Line, Share, Table, note_lines
from pgknn.report.formatting import pluralize, rounded
from pgknn.results.base import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

MAX_PERIODS = 36
MAX_MATRIX_CLASSES = 12  # with more, the commonest mistakes say more than the confusion matrix
MAX_CLASSES = 15
MAX_MISTAKES = 10
QUANTILES = {"least": 0, "5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95, "most": 1}


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """How well a dataset predicts labelled rows. It prints as a report.

    Attributes
    ----------
    dataset : str
    task : {"classification", "regression"}
    rows : int
        The number of rows scored.
    leave_one_out : bool
        Whether all of them are stored rows, each left out of its own vote.
    scores : dict
        By the name of the scoring.
    baseline : dict
        The same scores for always giving one answer: the commonest class, or the mean.
    notes : list of str
    by_class : DataFrame or None
        A row for each class: rows, predicted, recall and precision.
    pairs : DataFrame or None
        The cells of `confusion` that are not 0: actual, predicted and rows.
    residuals : DataFrame or None
        In a regression, a row for each row scored: actual, prediction and residual (actual less prediction).
    in_time_order : bool
        Whether the rows are the later stored ones, each predicted from earlier rows.
    scoring : str
        The main one of the `scores`, which `tune` would choose by.
    by_period : DataFrame or None
        With a `period`, a row for each: rows, every score, and the baseline's main score. The index holds
        pandas periods, or the number at which each starts. A period with no rows has no scores.
    period : str or None
        Those periods in words.

    Examples
    --------
    >>> penguins.evaluate().by_class.round(2)
               rows  predicted  recall  precision
    class
    Adelie      152        155    0.97       0.95
    Chinstrap    68         63    0.87       0.94
    Gentoo      124        126    0.98       0.97
    """

    dataset: str
    task: Task
    rows: int
    leave_one_out: bool
    scores: dict[str, float]
    baseline: dict[str, float]
    notes: list[str]
    by_class: "pd.DataFrame | None" = None
    pairs: "pd.DataFrame | None" = None
    residuals: "pd.DataFrame | None" = None
    in_time_order: bool = False
    scoring: str = ""
    by_period: "pd.DataFrame | None" = None
    period: str | None = None

    @cached_property
    def confusion(self) -> "pd.DataFrame | None":
        """The confusion matrix, of shape (n_classes, n_classes), or None in a regression.

        It has a row for each actual class and a column for each predicted one. Beyond 1,000 classes it is
        a sparse frame.

        Examples
        --------
        >>> penguins.evaluate().confusion
        predicted  Adelie  Chinstrap  Gentoo
        actual
        Adelie        147          3       2
        Chinstrap       7         59       2
        Gentoo          1          1     122
        """
        import pandas as pd

        if self.pairs is None or self.by_class is None:
            return None
        labels, counts = self.by_class.index, self.pairs["rows"].to_numpy()
        actual, predicted = (
            labels.get_indexer(pd.Index(self.pairs[side])) for side in ("actual", "predicted")
        )

        def column(number: int) -> Any:
            cells, pairs = np.zeros(len(labels), np.int64), np.flatnonzero(predicted == number)
            cells[actual[pairs]] = counts[pairs]
            return cells if len(labels) <= MANY_CLASSES else pd.arrays.SparseArray(cells)

        matrix = pd.DataFrame({number: column(number) for number in range(len(labels))})
        return matrix.set_axis(labels.rename("actual")).set_axis(labels.rename("predicted"), axis=1)

    def plot(self, path: "Destination" = None) -> "Figure":
        """Draw the main score and the number of rows for each period.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins.evaluate(period=1, period_column="year").plot().axes[0].get_ylabel()
        'accuracy'
        """
        if self.by_period is None:
            raise InputError("Only an evaluation by period has a picture. Pass such as period='month'.")
        with importing():
            from pgknn.report.periods_picture import draw

        return draw(self.by_period, self.scoring, f"{self.dataset}, by {self.period}").save(path)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values. Residuals are summarised.

        Beyond 1,000 classes, "confusion" leaves out its zeros.

        Examples
        --------
        >>> penguins.evaluate().to_dict()["confusion"]["Gentoo"]
        {'Adelie': 1, 'Chinstrap': 1, 'Gentoo': 122}
        """
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "pairs"}
        if self.pairs is not None and self.by_class is not None:
            values["by_class"] = self.by_class.to_dict("index")
            zeros = dict.fromkeys(values["by_class"], 0) if len(self.by_class) <= MANY_CLASSES else {}
            values["confusion"] = {label: dict(zeros) for label in values["by_class"]}
            for actual, predicted, count in self.pairs.itertuples(index=False):
                values["confusion"][actual][predicted] = count
        if self.residuals is not None:
            values["residuals"] = self.residuals["residual"].describe().to_dict()
        if self.by_period is not None:
            cells = self.by_period.astype(object).where(self.by_period.notna(), None)
            values["by_period"] = [
                {"period": period, **row}
                for period, row in zip(_period_names(cells), cells.to_dict("records"), strict=True)
            ]
        return {name: value for name, value in values.items() if value is not None}

    def _blocks(self) -> list[Block]:
        how = "each predicted from the others" if self.leave_one_out else "predicted from the stored rows"
        how = "the later ones, each predicted from earlier rows" if self.in_time_order else how
        constant = "the commonest class" if self.residuals is None else "the mean"
        scores = [(name, rounded(score), rounded(self.baseline[name])) for name, score in self.scores.items()]
        cheapest = ", or for cost the cheapest" if "cost" in self.scores else ""
        blocks: list[Block] = [
            Line(f"{self.dataset}: {pluralize(self.rows, 'row')}, {how}", "title"),
            Table(("score", "k-NN", "baseline"), scores),
            Line(f"The baseline always answers {constant}{cheapest}.", "muted"),
        ]
        if self.by_period is not None:
            blocks.append(_period_table(self.by_period, self.scoring, f"By {self.period}"))
        if self.pairs is not None and self.by_class is not None:
            confusion = self.confusion if len(self.by_class) <= MAX_MATRIX_CLASSES else None
            blocks += _mistake_tables(self.pairs) if confusion is None else [_confusion_table(confusion)]
            blocks.append(_class_table(self.by_class))
        if self.residuals is not None:
            blocks.append(_residual_table(self.residuals["residual"]))
        return [*blocks, *note_lines(self.notes)]


def _period_names(by_period: "pd.DataFrame") -> list[str | float]:
    return [each if isinstance(each, int | float) else str(each) for each in by_period.index.tolist()]


def _period_table(by_period: "pd.DataFrame", scoring: str, title: str) -> Table:
    latest, shown = by_period.tail(MAX_PERIODS), Share if scoring.endswith("accuracy") else rounded
    rows = [
        (str(period), count, *((shown(score), shown(baseline)) if count else (None, None)))
        for period, (count, score, baseline) in zip(
            _period_names(latest), latest[["rows", scoring, "baseline"]].itertuples(index=False), strict=True
        )
    ]
    title += f": the latest {len(latest)} of {len(by_period):,}" * (len(latest) < len(by_period))
    return Table(("period", "rows", scoring, "baseline"), rows, title)


def _confusion_table(confusion: "pd.DataFrame") -> Table:
    labels = confusion.index.tolist()
    rows = [
        [labels[row], *(Highlight(count) if row == column else count for column, count in enumerate(counts))]
        for row, counts in enumerate(confusion.to_numpy().tolist())
    ]
    return Table(["actual", *labels], rows, "Confusion: a column for each predicted class")


def _mistake_tables(pairs: "pd.DataFrame") -> list[Table]:
    wrong = pairs[pairs["actual"] != pairs["predicted"]].sort_values("rows", ascending=False, kind="stable")
    rows = list(wrong[:MAX_MISTAKES].itertuples(index=False, name=None))
    return [Table(("actual", "predicted", "rows"), rows, "Commonest mistakes", len(wrong))] if rows else []


def _class_table(by_class: "pd.DataFrame") -> Table:
    many = len(by_class) > MAX_CLASSES
    listed = by_class.sort_values("recall", kind="stable")[:MAX_CLASSES] if many else by_class
    rows = [
        (label, count, predicted, rounded(precision), Share(recall) if count else None)
        for label, count, predicted, recall, precision in listed[
            ["rows", "predicted", "recall", "precision"]
        ].itertuples(name=None)
    ]
    title = "Classes, least often found first" if many else "Classes"
    return Table(("class", "rows", "predicted", "precision", "recall"), rows, title, len(by_class))


def _residual_table(residuals: "pd.Series[float]") -> Table:
    values = [residuals.mean(), *np.quantile(residuals, list(QUANTILES.values()))]
    title = "Residuals: actual less predicted"
    return Table(["mean", *QUANTILES], [list(map(rounded, values))], title, key_columns=0)
