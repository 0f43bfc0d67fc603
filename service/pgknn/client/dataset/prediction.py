"""The methods of a dataset that predict its target."""

from collections.abc import Generator, Sequence
from contextlib import nullcontext
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.client.dataset.base import DatasetBase, query_input
from pgknn.client.options import Options, Rows
from pgknn.engine import answer_tables
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import Session
from pgknn.engine.series import smoothing
from pgknn.engine.series.last_date import lone_date, warn_beyond_last_date
from pgknn.engine.trust import details
from pgknn.search.points import Floats

if TYPE_CHECKING:
    import pandas as pd


class PredictionMethods(DatasetBase):
    def predict(self, rows: Rows, **options: Unpack[Options]) -> NDArray[Any]:
        """Predict a label or value for each row, by the vote of its k nearest stored rows.

        Parameters
        ----------
        rows : Rows
            The queries. Columns match by name, and extra ones are ignored. A dict or a vector is one row.
            A null leaves its feature out, unless more than 5% of the stored rows lack it too.
        **options
            `where`, `features`, `header` and any of the `Settings`, for this call alone.

        Returns
        -------
        ndarray of shape (n_rows,)
            None, or NaN in a regression, where no stored row matches `where`.

        Examples
        --------
        >>> birds = {"bill_length_mm": [38.0, 49.0], "flipper_length_mm": [185, 220]}
        >>> penguins.predict(birds, k=7)
        array(['Adelie', 'Gentoo'], dtype=object)
        >>> penguins.predict({"flipper_length_mm": 220}, features=["flipper_length_mm"])
        array(['Gentoo'], dtype=object)
        """
        given = query_input(rows, options)
        predictions = self._search(Searcher.predict, given, options, voting=True)
        self._warn_beyond_last_date(given)
        return predictions

    def predict_proba(self, rows: Rows, **options: Unpack[Options]) -> Floats:
        """Give each class's share of the vote.

        Parameters
        ----------
        rows : Rows
        **options
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Its columns are in the order of `classes`.

        Examples
        --------
        >>> penguins.predict_proba({"bill_length_mm": 45.0, "flipper_length_mm": 197})
        array([[0.4, 0.4, 0.2]])
        """
        return self._search(Searcher.predict_proba, query_input(rows, options), options, voting=True)

    def predict_details(
        self, rows: Rows, confidence: float = 0.9, proba: bool = False, **options: Unpack[Options]
    ) -> "pd.DataFrame":
        """Predict each row, and say how far to trust the answer. One search gives every column.

        Parameters
        ----------
        rows : Rows
        confidence : float, default 0.9
            As for `predict_set` and `predict_interval`.
        proba : bool, default False
            Add `proba_<label>`, each class's share of the vote.
        **options
            As for `predict`.

        Returns
        -------
        DataFrame
            With the index of `rows`, if that is a frame. For classes it has `prediction`, `probability` (the
            calibrated chance that the prediction is right), `set` and `outlier_score`. A regression has
            `prediction`, `low`, `high` and `outlier_score`.

        Examples
        --------
        >>> birds = {"bill_length_mm": [45.0, 49.0], "flipper_length_mm": [197, 220]}
        >>> answers = penguins.predict_details(birds, confidence=0.99)
        >>> answers.columns.tolist()
        ['prediction', 'probability', 'set', 'outlier_score']
        >>> answers[answers.probability < 0.9].set.tolist()
        [['Chinstrap', 'Adelie', 'Gentoo']]
        """
        return self._details(rows, details.DetailOptions(confidence, proba), options).as_frame(rows)

    def outlier_score(self, rows: Rows, **options: Unpack[Options]) -> Floats:
        """Score how unlike the stored rows each row is. The dataset needs no target.

        Parameters
        ----------
        rows : Rows
        **options
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0 to 1. It is over 0.5 for a row that is far from all stored ones, has a category that none
            has or a new value in a constant column, or has nothing filled in. NaN where no row matches.

        Examples
        --------
        >>> birds = {"bill_length_mm": [38.0, 90.0], "flipper_length_mm": [185, 120]}
        >>> (penguins.outlier_score(birds) > 0.5).tolist()
        [False, True]
        """
        return self._call(partial(details.outlier_scores, given=query_input(rows, options)), options)

    def predict_set(self, rows: Rows, confidence: float = 0.9, **options: Unpack[Options]) -> list[list[Any]]:
        """Give conformal prediction sets, calibrated on held-out stored rows.

        Parameters
        ----------
        rows : Rows
        confidence : float, default 0.9
            The share of rows like the stored ones whose true label is in their set. Up to 0.9999.
        **options
            As for `predict`.

        Returns
        -------
        list of n_rows lists
            Each row's labels, likeliest first. Empty where no stored row matches `where`.

        Examples
        --------
        >>> birds = {"bill_length_mm": [45.0, 49.0], "flipper_length_mm": [197, 220]}
        >>> penguins.predict_set(birds, confidence=0.99)
        [['Chinstrap', 'Adelie', 'Gentoo'], ['Gentoo']]
        """
        sets = self._details(
            rows, details.DetailOptions(confidence, outlier_score=False, task="classification"), options
        ).sets
        assert sets is not None
        return sets.as_lists()

    def predict_interval(
        self, rows: Rows, confidence: float = 0.9, **options: Unpack[Options]
    ) -> tuple[Floats, Floats]:
        """Give conformal prediction intervals for a regression, calibrated on held-out stored rows.

        Parameters
        ----------
        rows : Rows
        confidence : float, default 0.9
            The share of rows like the stored ones whose true value is in their interval. Up to 0.9999.
        **options
            As for `predict`.

        Returns
        -------
        low, high : ndarray of shape (n_rows,)
            NaN where no stored row matches `where`.

        Examples
        --------
        >>> mass = db.create("example_mass", penguins.get(range(200, 260)), target="body_mass_g",
        ...                  features="flipper_length_mm", task="regression")
        >>> low, high = mass.predict_interval({"flipper_length_mm": 220})
        >>> low.round(), high.round()
        (array([4613.]), array([5807.]))
        >>> db.drop("example_mass")
        """
        found = self._details(
            rows, details.DetailOptions(confidence, outlier_score=False, task="regression"), options
        )
        return found.numbers["low"], found.numbers["high"]

    def iter_predictions(
        self,
        rows: Rows,
        *,
        keep: Sequence[str] = (),
        proba: bool = False,
        confidence: float | None = None,
        details: bool = False,
        **options: Unpack[Options],
    ) -> Generator[pa.Table, None, None]:
        """Predict any number of rows in bounded memory, as a stream of Arrow tables.

        All tables come from one version of the stored rows. A read-only transaction stays open from the
        first table until the generator is exhausted or closed.

        Parameters
        ----------
        rows : Rows
        keep : list of str, optional
            Columns of `rows` to pass through.
        proba : bool, default False
            Add `proba_<label>` for each class.
        confidence : float, optional
            Add `set`, or in a regression `low` and `high`.
        details : bool, default False
            Give all the columns of `predict_details`.
        **options
            As for `predict`.

        Yields
        ------
        pyarrow.Table
            For the next block of rows: their id if they have one, the `keep` columns, `prediction`, and
            what else was asked for.

        Examples
        --------
        >>> for table in penguins.iter_predictions(pgknn.PENGUINS_CSV, keep=["island"], confidence=0.9):
        ...     print(len(table), table.to_pylist()[0])
        344 {'island': 'Torgersen', 'prediction': 'Adelie', 'set': ['Adelie']}
        """
        with self._session(options) as session:
            given = query_input(rows, options, keep=keep)
            tables = answer_tables.predictions(
                session, given, proba=proba, confidence=confidence, details=details
            )
            self._warn_beyond_last_date(given, session)
            yield from tables

    def iter_outlier_scores(
        self, rows: Rows, *, keep: Sequence[str] = (), **options: Unpack[Options]
    ) -> Generator[pa.Table, None, None]:
        """As `outlier_score`, as a stream of Arrow tables like those of `iter_predictions`.

        Examples
        --------
        >>> for table in penguins.iter_outlier_scores(pgknn.PENGUINS_CSV, keep=["island"]):
        ...     print(len(table), table.column_names)
        344 ['island', 'outlier_score']
        """
        with self._session(options) as session:
            yield from answer_tables.outlier_scores(session, query_input(rows, options, keep=keep))

    def smooth(
        self,
        start: float | date | str | None = None,
        stop: float | date | str | None = None,
        step: float | timedelta | str | None = None,
        **options: Unpack[Options],
    ) -> "pd.DataFrame":
        """Give the fitted curve of a regression on one number or date.

        Parameters
        ----------
        start, stop : number or date, optional
            Both are included. By default they are the least and greatest stored values.
        step : number or str, optional
            For dates, a span such as "7D". By default there are 201 points, or one for each day.
        **options
            As for `predict`.

        Returns
        -------
        DataFrame
            A row for each point: the feature and `prediction`.

        Examples
        --------
        >>> line = db.create("example_line", {"x": [0, 1, 2, 3], "y": [0.5, 1.5, 4.5, 9.5]}, target="y", k=2)
        >>> line.smooth(0.5, 2.5, step=1)
             x  prediction
        0  0.5         1.0
        1  1.5         3.0
        2  2.5         7.0
        >>> db.drop("example_line")
        """
        with self._session(options) as session:
            return smoothing.smooth(session, start, stop, step)

    def smooth_arrow(
        self,
        start: float | date | str | None = None,
        stop: float | date | str | None = None,
        step: float | timedelta | str | None = None,
        **options: Unpack[Options],
    ) -> pa.Table:
        """As `smooth`, but as an Arrow table. A date stays a date, where pandas gives it a time of day.

        Examples
        --------
        >>> from datetime import date
        >>> rows = {"day": [date(2025, 1, 1), date(2025, 1, 3)], "y": [0.5, 2.5]}
        >>> days = db.create("example_days", rows, target="y", task="regression")
        >>> days.smooth_arrow().to_pylist()[1]
        {'day': datetime.date(2025, 1, 2), 'prediction': 1.5}
        >>> db.drop("example_days")
        """
        with self._session(options) as session:
            return answer_tables.curve(session, smoothing.smooth(session, start, stop, step))

    def _details(self, rows: Rows, request: details.DetailOptions, options: Options) -> details.Details:
        given = query_input(rows, options)
        found = self._call(partial(details.details, given=given, request=request), options)
        self._warn_beyond_last_date(given)
        return found

    def _warn_beyond_last_date(self, given: QueryInput, session: Session | None = None) -> None:
        if (version := self._cache.version) and lone_date(version.info):
            queries = given.read(version.info.schema).table
            warn_beyond_last_date(
                version.info, queries, lambda: nullcontext(session) if session else self._session()
            )
