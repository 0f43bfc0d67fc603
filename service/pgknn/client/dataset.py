"""One dataset: its rows, its settings, and the questions that it answers."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.client import job, tuning
from pgknn.client.asker import Asker
from pgknn.client.neighbors import Neighbors
from pgknn.client.options import Options, Where, names
from pgknn.embedded.stack import Stack
from pgknn.engine import answers, creation, description, editing, evaluation, explanation, series, surface
from pgknn.engine import confidence as conformal
from pgknn.engine.codebook import as_labels
from pgknn.engine.filters import plain_filter
from pgknn.engine.mirror import Mirror
from pgknn.engine.queries import look_up, stored_rows
from pgknn.engine.spellings import Spellings
from pgknn.engine.view import Request, View, viewing
from pgknn.errors import InputError, warn
from pgknn.features.settings import DEFAULT_K, Settings, number
from pgknn.imports import importing, load_pandas
from pgknn.report.description import Description
from pgknn.report.evaluation import Evaluation
from pgknn.report.explanation import Explanation
from pgknn.search.points import Floats
from pgknn.store import catalog
from pgknn.store import rows as stored
from pgknn.tables import export
from pgknn.tables.frames import to_frame
from pgknn.tables.rows import read_ids

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.report.figure import Destination, Picture


class Dataset:
    """Get one from `Database.create` or `db[name]`. Threads may share it.

    `rows` is a path, a frame, an Arrow table, a list of dicts or a 2-D array. A dict or a vector is one row.
    A method that searches also takes `where=`, which picks the rows that may be neighbours, and any setting,
    which then holds for that call alone.
    """

    def __init__(self, mirror: Mirror, stack: Stack | None) -> None:
        self._stack = stack
        self._mirror = mirror
        self._server = mirror.server
        self._spellings = Spellings()
        self._asker = Asker(mirror)
        self.name = mirror.name

    def __repr__(self) -> str:
        return f"<pgknn.Dataset {self.name!r}>"

    def __len__(self) -> int:
        return self._asker.ask(lambda view: view.census.rows)

    @property
    def settings(self) -> Settings:
        settings = self._asker.settings()
        return settings.changed({"k": settings.k or DEFAULT_K})

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        return as_labels(self._asker.ask(answers.require_classes))

    def describe(self) -> Description:
        """What each column was taken for, missing counts, class balance, settings and index."""
        return Description.of(self._asker.ask(description.describe))

    def configure(self, **changes: Any) -> None:
        """Change settings, `features=` or `exclude=` for every client. None restores a default."""
        lists = {each: names(changes[each]) for each in ("features", "exclude") if each in changes}
        creation.configure(self._server, self.name, changes | lists)
        job.attend(self._server, self._stack, self.name)

    def refit(self) -> None:
        """Take the scaling statistics and fill values from the rows as they are now."""
        self._call("refit")

    def refresh(self, *, discard: bool = False) -> None:
        """Run the dataset's source query again, and replace its rows with the result.

        It is refused if that would undo writes to the dataset itself, unless `discard` is true.
        """
        self._call("refresh", discard)
        with self._server.connection() as connection:
            warn(catalog.describe(connection, self.name).description["notes"])

    def upsert(
        self,
        rows: Any,
        *,
        target: Any = None,
        id: Any = None,
        header: bool | None = None,
        blanks: editing.Blanks | None = None,
    ) -> NDArray[Any]:
        """Insert rows, or change the given columns of those whose id is stored. Returns the rows' ids.

        A file's blank cell over a stored value is an error, unless `blanks` is "keep" or "erase".
        """
        asked = editing.Upsert(rows, target, id, header, blanks)
        load_pandas()
        return editing.upsert(self._server, self.name, asked, self._spellings)

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """Delete rows by id or by filter. Returns how many there were."""
        load_pandas()
        return editing.delete(self._server, self.name, ids, plain_filter(where))

    def get(self, ids: Any) -> "pd.DataFrame":
        """The stored rows with these ids, in the order asked for."""
        return to_frame(self._asker.ask(lambda view: stored_rows(view, ids)))

    def export(self, destination: str | PathLike[str], *, where: Where = None) -> None:
        """Write the rows as CSV, TSV, Parquet or JSON Lines, by the file's extension."""
        with viewing(self._mirror, Request(where=plain_filter(where))) as view:
            columns = view.schema.columns
            shape = stored.with_ids(view.connection, view.entry, columns, []).schema
            export.write(
                view.batches(columns), shape, destination, target=view.schema.target, columns=columns
            )

    def predict(self, rows: Any, **options: Unpack[Options]) -> NDArray[Any]:
        """A label or value for each row; None or NaN where no stored row matches `where`.

        >>> penguins.predict({"island": "Dream", "bill_length_mm": 39.1}, k=7)
        array(['Adelie'], dtype=object)
        """
        return self._asker.search(answers.predict, rows, options)

    def predict_proba(self, rows: Any, **options: Unpack[Options]) -> Floats:
        """Each class's share of the vote, as (rows, classes) in the order of `classes`."""
        return self._asker.search(answers.predict_proba, rows, options)

    def predict_set(self, rows: Any, confidence: float = 0.9, **options: Unpack[Options]) -> list[list[Any]]:
        """For each row, labels among which the true one lies with this confidence. The likeliest is first."""
        return self._asker.about(partial(conformal.predict_set, confidence=confidence), rows, options).sets

    def predict_interval(
        self, rows: Any, confidence: float = 0.9, **options: Unpack[Options]
    ) -> tuple[Floats, Floats]:
        """`(low, high)`, between which each row's true value lies with this confidence."""
        found = self._asker.about(partial(conformal.predict_interval, confidence=confidence), rows, options)
        return found.low, found.high

    def neighbors(self, rows: Any, **options: Unpack[Options]) -> Neighbors:
        """The k nearest stored rows, as `(distances, ids)`. `.to_frame()` adds their stored columns."""
        return Neighbors(
            *self._asker.search(answers.neighbors, rows, options, "neighbors_of({})"), self._look_up
        )

    def neighbors_of(self, ids: Any, **options: Unpack[Options]) -> Neighbors:
        """The neighbours of one stored row or several, each left out of its own list."""
        return Neighbors(*self._asker.about_stored(answers.neighbors, ids, options), self._look_up)

    def neighbors_within(
        self, rows: Any, radius: float, **options: Unpack[Options]
    ) -> list[tuple[Floats, NDArray[Any]]]:
        """For each row, `(distances, ids)` of all stored rows no farther than `radius`."""
        return self._asker.search(partial(answers.neighbors_within, radius=radius), rows, options)

    def explain(self, row: Any = None, *, id: Any = None, **options: Unpack[Options]) -> Explanation:
        """The vote on one row, or on a stored row that is itself left out, and the rows behind it."""
        if (row is None) == (id is None):
            raise InputError("explain takes either a row or id=.")
        if id is not None:
            return Explanation.of(self._asker.about_stored(explanation.explain, id, options))
        return Explanation.of(self._asker.about(explanation.explain, row, options, "explain(id={})"))

    def score(
        self, rows: Any = None, target: Any = None, *, scoring: str | None = None, **options: Unpack[Options]
    ) -> float:
        """Accuracy or RMSE, unless `scoring` says otherwise. With no rows, leave-one-out."""
        return self._asker.about_labelled(partial(evaluation.score, scoring=scoring), rows, target, options)

    def evaluate(self, rows: Any = None, target: Any = None, **options: Unpack[Options]) -> Evaluation:
        """Scores, a do-nothing baseline, and a confusion matrix or residuals. With no rows, leave-one-out."""
        return Evaluation.of(self._asker.about_labelled(evaluation.evaluate, rows, target, options))

    def smooth(
        self, start: Any = None, stop: Any = None, step: Any = None, **options: Unpack[Options]
    ) -> "pd.DataFrame":
        """The fitted curve of a one-feature regression, both ends included. Dates step by "7D" or so."""
        return self._asker.ask(lambda view: series.smooth(view, start, stop, step), options)

    def plot(
        self, path: "Destination" = None, *, k: int | Iterable[int] | None = None, **options: Any
    ) -> "Picture":
        """The fitted curve for one feature, or decision regions for two, with a panel for each `k`."""
        with importing():
            from pgknn.report.surface_picture import draw

        return draw(self._asker.ask(lambda view: surface.surface(view, k), options)).saved(path)

    def tune(self, **options: Any) -> job.Job:
        """Queue a cross-validated search over settings, each given as one value or a list.

        With none, it searches all that is worth searching. Splits: `cv`, `seed`, `groups`, `order_by` and
        `folds`. The choice: `scoring` and `select`. Nothing changes until the result is applied.

        >>> penguins.tune(k=range(1, 51), weights=["uniform", "distance"]).wait().apply()
        """
        return tuning.submit(self._server, self._stack, self.name, **options)

    def create_index(self, recall: float = 0.99) -> job.Job:
        """Queue the building of a pgvector HNSW index, which is used if its measured recall reaches this."""
        id = self._call("create_index", number("recall", recall, least=0))
        return job.Job(self._server, id, self._stack)

    def drop_index(self) -> None:
        """Drop the index and cancel its jobs. None is queued again until you ask for one."""
        self._call("drop_index")

    def audit(self, min_score: float | None = None, limit: int | None = None) -> job.Job:
        """Queue a search for suspect labels, conflicting duplicates and outliers. It changes no row."""
        from pgknn.jobs.audit import check

        request = vars(check({"min_score": min_score, "limit": limit}))
        return job.submit(self._server, self._stack, self.name, "audit", request)

    def _look_up(self, ids: NDArray[Any]) -> pa.Table:
        """Stored rows by id. One deleted since it was found keeps its id and nothing else."""

        def ask(view: View) -> pa.Table:
            wanted = read_ids(ids, view.schema)
            table, places = look_up(view, wanted)
            return table.take(places).drop_columns(view.schema.id).add_column(0, view.schema.id, wanted)

        return self._asker.ask(ask)

    def _call(self, function: str, *arguments: Any) -> Any:
        """A SQL function of this dataset. It may have queued a job, such as rebuilding the index."""
        result = self._server.write(
            lambda connection: catalog.call(connection, function, self.name, *arguments)
        )
        job.attend(self._server, self._stack, self.name)
        return result
