"""The methods of a dataset that describe it, explain an answer, and measure or draw its fit."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from pgknn.choices import ScoringName
from pgknn.client.dataset.base import DatasetBase, query_input
from pgknn.client.options import ColumnOrValues, Id, Options, PlotOptions, Rows
from pgknn.engine.analysis import description, evaluation, explanation, feature_curves, surface
from pgknn.engine.analysis.periods import PeriodOptions
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.stored_rows import stored_queries
from pgknn.errors import InputError
from pgknn.imports import importing
from pgknn.results.description import Description
from pgknn.results.evaluation import Evaluation
from pgknn.results.explanation import Explanation
from pgknn.results.feature_curves import FeatureCurves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination


class InspectionMethods(DatasetBase):
    def describe(self) -> Description:
        """Report what each column was taken for, missing values, class counts, settings and the index.

        Returns
        -------
        Description

        Examples
        --------
        >>> penguins.describe().classes
        {'Adelie': 152, 'Chinstrap': 68, 'Gentoo': 124}
        """
        with self._session() as session:
            return description.describe(session)

    def explain(
        self, row: Rows | None = None, *, id: Id | None = None, **options: Unpack[Options]
    ) -> Explanation:
        """Show the vote on one row, the stored rows that cast it, and the features that it turns on.

        Parameters
        ----------
        row : Rows, optional
            Exactly one row.
        id : int or str, optional
            A stored row to explain in place of `row`. It is left out of its own vote.
        **options
            `where`, `features`, `header` and any of the `Settings`, for this call alone.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> why = penguins.explain({"bill_length_mm": 45.0, "flipper_length_mm": 197})
        >>> why.prediction, why.votes
        ('Chinstrap', {'Adelie': 0.4, 'Chinstrap': 0.4, 'Gentoo': 0.2})
        """
        if (row is None) == (id is None):
            raise InputError("explain takes either a row or id=.")
        with self._session(options) as session:
            if id is not None:
                return explanation.explain(session, *stored_queries(session, id))
            query = query_input(row, options, by_id="explain(id={})").respelled(session)
            return explanation.explain(session, query.table, texts=query.texts)

    def feature_curves(self, **options: Unpack[PlotOptions]) -> FeatureCurves:
        """Show what the learned metric makes of each feature's values, the most important feature first.

        Parameters
        ----------
        **options
            `where` picks the rows at whose values the curves are read, and `features` those to read.
            With `metric="learned"`, a dataset that has another metric learns one for this call.

        Returns
        -------
        FeatureCurves

        Examples
        --------
        >>> sorted(penguins.feature_curves(metric="learned").importance["feature"])
        ['bill_length_mm', 'flipper_length_mm']
        """
        with self._session(options) as session:
            return feature_curves.feature_curves(session)

    def score(
        self,
        rows: Rows | None = None,
        target: ColumnOrValues | None = None,
        *,
        scoring: ScoringName | None = None,
        **options: Unpack[Options],
    ) -> float:
        """Score the predictions for labelled rows.

        Parameters
        ----------
        rows : Rows, optional
            With none, each stored row is predicted from the others (leave-one-out). In a dataset with a time
            order, the later rows are predicted from earlier ones.
        target : str or array of shape (n_rows,), optional
            The true values, or their column if it is not named as the dataset's target.
        scoring : ScoringName, optional
            By default "accuracy", or in a regression "rmse".
        **options
            As for `explain`. With no rows, `where` also picks the rows that are scored.

        Returns
        -------
        float

        Examples
        --------
        >>> round(penguins.score(), 3), round(penguins.score(scoring="f1_macro", k=15), 3)
        (0.953, 0.945)
        """
        with self._session(options) as session:
            return evaluation.score(session, _labeled_input(rows, target, options), scoring)

    def evaluate(
        self,
        rows: Rows | None = None,
        target: ColumnOrValues | None = None,
        *,
        period: str | float | None = None,
        period_column: str | None = None,
        time_zone: str | None = None,
        **options: Unpack[Options],
    ) -> Evaluation:
        """Report every score beside a baseline, with the confusion matrix or the residuals.

        Parameters
        ----------
        rows, target, **options
            As for `score`.
        period : {"hour", "day", "week", "month", "quarter", "year"} or number, optional
            Also score each period, in `by_period`, so that drift shows. A number is a period's width on a
            column of numbers. In a dataset with a time order, each period of stored rows but the first is
            predicted from those before it.
        period_column : str, optional
            The column that has the times. By default it is the dataset's time order.
        time_zone : str, optional
            Whose calendar divides times that have a zone. By default it is the column's zone, or else UTC.

        Returns
        -------
        Evaluation

        Examples
        --------
        >>> report = penguins.evaluate()
        >>> round(report.scores["accuracy"], 3), round(report.baseline["accuracy"], 3)
        (0.953, 0.442)
        """
        with self._session(options) as session:
            by = PeriodOptions(period, period_column, time_zone)
            return evaluation.evaluate(session, _labeled_input(rows, target, options), by)

    def plot(
        self,
        path: "Destination" = None,
        *,
        k: int | Iterable[int] | None = None,
        **options: Unpack[PlotOptions],
    ) -> "Figure":
        """Draw the fitted curve over one feature, or the decision regions over two.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.
        k : int or list of int, optional
            A panel is drawn for each, up to 12. By default it is the dataset's k.
        **options
            `features`, to draw and compare only those; `where`; and any other of the `Settings`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = penguins.plot(k=[1, 15])
        >>> [panel.get_title("left") for panel in figure.axes]
        ['K = 1', 'K = 15']
        """
        with importing():
            from pgknn.report.surface_picture import draw

        with self._session(options) as session:
            predicted = surface.predict_surface(session, k)
        return draw(predicted).save(path)


def _labeled_input(rows: Rows | None, target: ColumnOrValues | None, options: Options) -> QueryInput | None:
    return None if rows is None else query_input(rows, options, labeled=True, target=target)
