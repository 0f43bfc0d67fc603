"""The methods of a dataset that queue jobs."""

from datetime import timedelta
from typing import Literal, Unpack

from pgknn.choices import ScoringName, Selection
from pgknn.client.dataset.base import DatasetBase
from pgknn.client.job import Job
from pgknn.client.options import Columns, SettingGrid, SettingOptions, Where, column_names
from pgknn.client.table_names import Table, table_name
from pgknn.engine.calls.filters import plain_filter
from pgknn.engine.calls.sql_sources import Query, Statement
from pgknn.engine.managing import maintenance
from pgknn.imports import load_pandas
from pgknn.results.audit import AuditResult
from pgknn.results.embedding import EmbedResult
from pgknn.results.index import IndexResult
from pgknn.results.predict_into import PredictIntoResult
from pgknn.results.tuning import TuneResult


class JobMethods(DatasetBase):
    def tune(
        self,
        *,
        where: Where | None = None,
        cv: float | Literal["loo"] | None = None,
        seed: int | None = None,
        groups: str | int | None = None,
        order_by: str | int | None = None,
        gap: int | str | timedelta | None = None,
        folds: str | int | None = None,
        sample: int | None = None,
        scoring: ScoringName | None = None,
        select: Selection | None = None,
        **grid: Unpack[SettingGrid],
    ) -> Job[TuneResult]:
        """Queue a cross-validated grid search over settings. Nothing changes until its result is applied.

        Parameters
        ----------
        where : dict, optional
            Picks both the rows that are judged and their neighbours.
        cv : int, float or "loo", default 5
            A number of folds, a share of the rows to hold out, or leave-one-out. With no `cv`, `groups` or
            `folds`, a dataset that has a time order judges its later rows from earlier ones.
        seed : int, default 0
            For the shuffle.
        groups : str, optional
            A column whose equal values stay within one fold.
        order_by : str, optional
            A column of times. Each fold is then trained on earlier rows alone.
        gap : int, str or timedelta, optional
            What is skipped between a fold's training rows and its own: a number of distinct times, or a
            duration such as "7 days".
        folds : str, optional
            A column that assigns each row to a fold.
        sample : int, optional
            The most rows to validate on. Each fold still trains on all its rows.
        scoring : ScoringName, optional
            By default "rmse" in a regression. For classes it follows `class_weight`: "accuracy" with none,
            "balanced_accuracy" with "balanced", and "cost" with a mapping.
        select : {"best", "one_se", "brier"}, optional
            "one_se" takes the largest k within one standard error of the best score. "brier" takes the least
            Brier score among those near the best accuracy, and is the default of a bare tune by accuracy.
        **grid
            One value or several of `k`, `weights`, `metric`, `p`, `scaling`, `ties`, `class_weight` and
            `feature_weights`. Every combination is tried, and a setting left out keeps the dataset's value.
            With none at all, pgknn chooses a grid that suits the table.

        Returns
        -------
        Job[TuneResult]

        Examples
        --------
        >>> result = penguins.tune(k=range(1, 31), weights=["uniform", "distance"]).wait()
        >>> result.best["k"], round(result.best_score, 3)
        (5, 0.956)
        """
        load_pandas()
        splits = {"cv": cv, "seed": seed, "groups": groups, "order_by": order_by, "gap": gap, "folds": folds}
        options = {
            **grid,
            **splits,
            "sample": sample,
            "scoring": scoring,
            "select": select,
            "where": plain_filter(where),
        }
        return self._jobs.submit(self.name, "tune", options)

    def create_index(self, recall: float = 0.99) -> Job[IndexResult]:
        """Queue the building of a pgvector HNSW index, for searches in Postgres.

        Parameters
        ----------
        recall : float, default 0.99
            The index is used only if its measured recall reaches this.

        Returns
        -------
        Job[IndexResult]

        Examples
        --------
        >>> penguins.create_index(recall=0.9).wait().target
        0.9
        >>> penguins.drop_index()
        """
        return self._jobs.submit(self.name, "index", {"recall": recall})

    def drop_index(self) -> None:
        """Drop the index and cancel its jobs. None is queued again until `create_index` asks for one.

        Examples
        --------
        >>> penguins.drop_index()
        >>> print(penguins.describe().index)
        None
        """
        maintenance.drop_index(self._cache.server, self.name)
        self._jobs.ensure_worker(self.name)

    def audit(self, min_score: float | None = None, limit: int | None = None) -> Job[AuditResult]:
        """Queue a search for suspect labels, conflicting duplicates and outliers. It changes no row.

        Parameters
        ----------
        min_score : float, default 0.5
            List suspect labels and outliers above this score, from 0 to 1.
        limit : int, default 50,000
            The most findings of each kind.

        Returns
        -------
        Job[AuditResult]

        Examples
        --------
        >>> penguins.audit(min_score=0.9).wait().found
        {'outlier': 0, 'suspect_label': 3, 'conflicting_duplicate': 2}
        """
        return self._jobs.submit(self.name, "audit", {"min_score": min_score, "limit": limit})

    def embed(self) -> Job[EmbedResult]:
        """Queue the embedding of the texts that are not embedded yet, such as those written by plain SQL.

        Workers queue this by themselves. Call it to wait for them, or to `run` it where there is none.

        Returns
        -------
        Job[EmbedResult]

        Examples
        --------
        >>> notes = db.create("example_notes", {"body": ["a lost card", "a late parcel"]}, text="body")
        >>> notes.embed().wait()
        Embedded 0 new texts for 0 rows of example_notes.
        >>> db.drop("example_notes")
        """
        return self._jobs.submit(self.name, "embed", {})

    def predict_into(
        self,
        table: Table,
        source: Query | str | Statement,
        confidence: float = 0.9,
        proba: bool = False,
        *,
        replace: bool = False,
        id: Columns | None = None,
        where: Where | None = None,
        features: Columns | None = None,
        **settings: Unpack[SettingOptions],
    ) -> Job[PredictIntoResult]:
        """Queue the writing of a new table, with each source row's id and the columns of `predict_details`.

        The source is read now, with your rights. The table is yours, and appears whole or not at all.

        Parameters
        ----------
        table : str
            Its name as after CREATE TABLE, with its schema and any quotes.
        source : Query, or what `Query` takes
            The rows to predict. One that cannot be measured, such as one with a null vector, gets nulls.
        confidence, proba
            As for `predict_details`.
        replace : bool, default False
            Replace a table that `predict_into` made. Its grants, indexes and views stay.
        id : str or list of str, optional
            The source's columns that identify a row. By default they are the primary key of its table, the
            dataset's id, or a column called id.
        where, features, **settings
            As for `predict`.

        Returns
        -------
        Job[PredictIntoResult]

        Examples
        --------
        >>> unsexed = pgknn.Query("select * from knn_data.example_penguins where sex is null")
        >>> penguins.predict_into("example_species", unsexed, replace=True).wait()
        Wrote 11 rows to public.example_species.
        """
        load_pandas()
        options = {
            "table": table_name(table),
            "source": (source if isinstance(source, Query) else Query(source)).sql,
            "confidence": confidence,
            "proba": bool(proba),
            "replace": bool(replace),
            "id": column_names(id),
            "filter": plain_filter(where),
            "settings": settings,
            "features": column_names(features),
        }
        return self._jobs.submit(self.name, "predict_into", options)
