"""One dataset: its rows, its settings, and the questions that it answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.client import job
from pgknn.client.neighbors import Neighbors
from pgknn.client.options import Options, Where, call_options, names
from pgknn.embedded.stack import Stack
from pgknn.engine import confidence as conformal
from pgknn.engine import creation, description, editing, evaluation, explanation, fast_path, series, surface
from pgknn.engine.cache import DatasetCache
from pgknn.engine.filters import plain_filter
from pgknn.engine.queries import QueryInput
from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import Searcher, require_target
from pgknn.engine.session import Session, open_session
from pgknn.engine.stored_rows import look_up, stored_queries, stored_rows
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels
from pgknn.features.settings import DEFAULT_K, Settings
from pgknn.imports import importing, load_pandas
from pgknn.report.description import Description
from pgknn.report.evaluation import Evaluation
from pgknn.report.explanation import Explanation
from pgknn.report.progress import Bar
from pgknn.search.points import Floats
from pgknn.store import catalog, indexes
from pgknn.store import rows as stored
from pgknn.store.server import Connection
from pgknn.tables import Queries, read_ids, to_frame, write_file

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.report.figure import Destination, Picture

T = TypeVar("T")


class Dataset:
    """Get one from `Database.create` or `db[name]`. Threads may share it.

    `rows` is a path, a frame, an Arrow table, a list of dicts or a 2-D array. A dict or a vector is one row.
    A method that searches also takes `where=`, which picks the rows that may be neighbours, and any setting,
    which then holds for that call alone.
    """

    def __init__(self, cache: DatasetCache, stack: Stack | None) -> None:
        self._stack = stack
        self._cache = cache
        self._server = cache.server
        self.name = cache.name

    def __repr__(self) -> str:
        return f"<pgknn.Dataset {self.name!r}>"

    def __len__(self) -> int:
        with self._session() as session:
            return session.counts.rows

    @property
    def settings(self) -> Settings:
        with open_session(self._cache) as session:  # it needs no rows, and so no pandas
            settings = session.settings
        return settings.changed({"k": settings.k or DEFAULT_K})

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        with self._session() as session:
            return as_labels(session.classes())

    def describe(self) -> Description:
        """What each column was taken for, missing counts, class balance, settings and index."""
        with self._session() as session:
            return Description.of(description.describe(session))

    def configure(self, **changes: Any) -> None:
        """Change settings, `features=` or `exclude=` for every client. None restores a default."""
        lists = {each: names(changes[each]) for each in ("features", "exclude") if each in changes}
        creation.configure(self._server, self.name, changes | lists)
        job.attend(self._server, self._stack, self.name)

    def refit(self) -> None:
        """Take the scaling statistics and fill values from the rows as they are now."""
        self._write(catalog.refit)

    def refresh(self, *, discard: bool = False) -> None:
        """Run the dataset's source query again, and replace its rows with the result.

        It is refused if that would undo writes to the dataset itself, unless `discard` is true.
        """
        self._write(partial(catalog.refresh, discard=discard))
        with self._server.connection() as connection:
            warn(catalog.describe(connection, self.name).notes)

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
        asked = editing.UpsertRequest(rows, target, id, header, blanks)
        load_pandas()
        return editing.upsert(self._cache, asked)

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """Delete rows by id or by filter. Returns how many there were."""
        load_pandas()
        return editing.delete(self._server, self.name, ids, plain_filter(where))

    def get(self, ids: Any) -> "pd.DataFrame":
        """The stored rows with these ids, in the order asked for."""
        with self._session() as session:
            return to_frame(stored_rows(session, ids))

    def export(self, destination: str | PathLike[str], *, where: Where = None) -> None:
        """Write the rows as CSV, TSV, Parquet or JSON Lines, by the file's extension."""
        with self._session({"where": where}) as session:
            columns = session.schema.columns
            shape = stored.with_ids(session.connection, session.info, columns, []).schema
            write_file(
                session.batches(columns), shape, destination, target=session.schema.target, columns=columns
            )

    def predict(self, rows: Any, **options: Unpack[Options]) -> NDArray[Any]:
        """A label or value for each row; None or NaN where no stored row matches `where`.

        >>> penguins.predict({"island": "Dream", "bill_length_mm": 39.1}, k=7)
        array(['Adelie'], dtype=object)
        """
        return self._search(Searcher.predict, rows, options, voting=True)

    def predict_proba(self, rows: Any, **options: Unpack[Options]) -> Floats:
        """Each class's share of the vote, as (rows, classes) in the order of `classes`."""
        return self._search(Searcher.predict_proba, rows, options, voting=True)

    def predict_set(self, rows: Any, confidence: float = 0.9, **options: Unpack[Options]) -> list[list[Any]]:
        """For each row, labels among which the true one lies with this confidence. The likeliest is first."""
        with self._session(options) as session:
            return conformal.predict_set(
                session, _queries(rows, options).respelled(session).table, confidence
            ).sets

    def predict_interval(
        self, rows: Any, confidence: float = 0.9, **options: Unpack[Options]
    ) -> tuple[Floats, Floats]:
        """`(low, high)`, between which each row's true value lies with this confidence."""
        with self._session(options) as session:
            found = conformal.predict_interval(
                session, _queries(rows, options).respelled(session).table, confidence
            )
        return found.low, found.high

    def neighbors(self, rows: Any, **options: Unpack[Options]) -> Neighbors:
        """The k nearest stored rows, as `(distances, ids)`. `.to_frame()` adds their stored columns."""
        found = self._search(Searcher.neighbors, rows, options, voting=False, by_id="neighbors_of({})")
        return Neighbors(*found, self._look_up)

    def neighbors_of(self, ids: Any, **options: Unpack[Options]) -> Neighbors:
        """The neighbours of one stored row or several, each left out of its own list."""
        with self._session(options) as session:
            queries, own = stored_queries(session, ids)
            found = searcher_for(session, len(queries), voting=False).neighbors(queries, own)
            return Neighbors(*found, self._look_up)

    def neighbors_within(
        self, rows: Any, radius: float, **options: Unpack[Options]
    ) -> list[tuple[Floats, NDArray[Any]]]:
        """For each row, `(distances, ids)` of all stored rows no farther than `radius`."""
        return self._search(partial(Searcher.neighbors_within, radius=radius), rows, options, voting=False)

    def explain(self, row: Any = None, *, id: Any = None, **options: Unpack[Options]) -> Explanation:
        """The vote on one row, or on a stored row that is itself left out, and the rows behind it."""
        if (row is None) == (id is None):
            raise InputError("explain takes either a row or id=.")
        with self._session(options) as session:
            if id is not None:
                return Explanation.of(explanation.explain(session, *stored_queries(session, id)))
            query = _queries(row, options, by_id="explain(id={})").respelled(session).table
            return Explanation.of(explanation.explain(session, query))

    def score(
        self, rows: Any = None, target: Any = None, *, scoring: str | None = None, **options: Unpack[Options]
    ) -> float:
        """Accuracy or RMSE, unless `scoring` says otherwise. With no rows, leave-one-out."""
        with self._session(options) as session:
            return evaluation.score(session, _labelled(session, rows, target, options), scoring)

    def evaluate(self, rows: Any = None, target: Any = None, **options: Unpack[Options]) -> Evaluation:
        """Scores, a do-nothing baseline, and a confusion matrix or residuals. With no rows, leave-one-out."""
        with self._session(options) as session:
            return Evaluation.of(evaluation.evaluate(session, _labelled(session, rows, target, options)))

    def smooth(
        self, start: Any = None, stop: Any = None, step: Any = None, **options: Unpack[Options]
    ) -> "pd.DataFrame":
        """The fitted curve of a one-feature regression, both ends included. Dates step by "7D" or so."""
        with self._session(options) as session:
            return series.smooth(session, start, stop, step)

    def plot(
        self, path: "Destination" = None, *, k: int | Iterable[int] | None = None, **options: Any
    ) -> "Picture":
        """The fitted curve for one feature, or decision regions for two, with a panel for each `k`."""
        with importing():
            from pgknn.report.surface_picture import draw

        with self._session(options) as session:
            predicted = surface.surface(session, k)
        return draw(predicted).saved(path)

    def tune(self, **options: Any) -> job.Job:
        """Queue a cross-validated search over settings, each given as one value or a list.

        With none, it searches all that is worth searching. Splits: `cv`, `seed`, `groups`, `order_by` and
        `folds`. The choice: `scoring` and `select`. Nothing changes until the result is applied.

        >>> penguins.tune(k=range(1, 51), weights=["uniform", "distance"]).wait().apply()
        """
        load_pandas()
        return job.submit(self._server, self._stack, self.name, "tune", options)

    def create_index(self, recall: float = 0.99) -> job.Job:
        """Queue the building of a pgvector HNSW index, which is used if its measured recall reaches this."""
        return job.submit(self._server, self._stack, self.name, "index", {"recall": recall})

    def drop_index(self) -> None:
        """Drop the index and cancel its jobs. None is queued again until you ask for one."""
        self._write(indexes.discard)

    def audit(self, min_score: float | None = None, limit: int | None = None) -> job.Job:
        """Queue a search for suspect labels, conflicting duplicates and outliers. It changes no row."""
        request = {"min_score": min_score, "limit": limit}
        return job.submit(self._server, self._stack, self.name, "audit", request)

    def _look_up(self, ids: NDArray[Any]) -> pa.Table:
        """Stored rows by id. One deleted since it was found keeps its id and nothing else."""
        with self._session() as session:
            id, wanted = session.schema.id, read_ids(ids, session.schema)
            table, places = look_up(session, wanted)
        return table.take(places).drop_columns(id).add_column(0, id, wanted)

    @contextmanager
    def _session(self, options: Mapping[str, Any] = {}) -> Iterator[Session]:
        with (
            Bar(f"Searching {self.name}") as bar,
            open_session(self._cache, call_options(options, bar)) as session,
        ):
            yield session

    def _search(
        self, work: fast_path.Work[T], rows: Any, options: Options, *, voting: bool, by_id: str = ""
    ) -> T:
        with Bar(f"Searching {self.name}") as bar:
            return fast_path.search(
                self._cache, call_options(options, bar), _queries(rows, options, by_id), work, voting=voting
            )

    def _write(self, change: Callable[[Connection, str], T]) -> T:
        """Change this dataset in the catalog. That may queue a job, such as rebuilding the index."""
        result = self._server.write(lambda connection: change(connection, self.name))
        job.attend(self._server, self._stack, self.name)
        return result


def _queries(rows: Any, options: Options, by_id: str = "") -> QueryInput:
    return QueryInput(rows, {"header": options.get("header")}, by_id)


def _labelled(session: Session, rows: Any, target: Any, options: Options) -> Queries | None:
    require_target(session.info)
    if rows is None:
        return None
    return QueryInput(rows, {"header": options.get("header"), "labeled": True, "target": target}).respelled(
        session
    )
