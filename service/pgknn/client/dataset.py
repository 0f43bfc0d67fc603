"""One dataset: its rows, its settings, and the questions that it answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.client.neighbors import Neighbors
from pgknn.engine import answers, creation, description, editing, evaluation, explanation, series, surface
from pgknn.engine.codebook import as_labels
from pgknn.engine.confidence import predict_interval, predict_set
from pgknn.engine.mirror import Mirror
from pgknn.engine.queries import Source, look_up, plain_filter, stored_rows
from pgknn.engine.view import Request, View, answer, viewing
from pgknn.errors import InputError
from pgknn.model.settings import DEFAULT_K, Settings
from pgknn.report.description import Description
from pgknn.report.evaluation import Evaluation
from pgknn.report.explanation import Explanation
from pgknn.report.progress import Bar
from pgknn.search.points import Floats
from pgknn.store import catalog
from pgknn.store import rows as stored
from pgknn.tables import export
from pgknn.tables.frames import to_frame
from pgknn.tables.rows import read_ids

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.report.figure import Destination, Picture

T = TypeVar("T")
Where = Mapping[str, Any] | None


class Dataset:
    """Get one from `Database.create` or `db[name]`. Threads may share it.

    `rows` is a path, a frame, an Arrow table, a list of dicts or a 2-D array. A dict or a vector is one row.
    A method that searches also takes `where=`, which picks the rows that may be neighbours, and any setting,
    which then holds for that call alone.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._server = mirror.server
        self.name = mirror.name

    def __repr__(self) -> str:
        return f"<pgknn.Dataset {self.name!r}>"

    def __len__(self) -> int:
        return self._ask(lambda view: view.census.rows)

    @property
    def settings(self) -> Settings:
        settings = self._ask(lambda view: view.settings)
        return settings.changed({"k": settings.k or DEFAULT_K})

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        return as_labels(self._ask(answers.require_classes))

    def describe(self) -> Description:
        """What each column was taken for, missing counts, class balance, settings and index."""
        return Description.of(self._ask(description.describe))

    def configure(self, **changes: Any) -> None:
        """Change settings, `features=` or `exclude=` for every client. None restores a default."""
        lists = {each: names(changes[each]) for each in ("features", "exclude") if each in changes}
        creation.configure(self._server, self.name, changes | lists)

    def refit(self) -> None:
        """Take the scaling statistics and fill values from the rows as they are now."""
        self._call("refit")

    def refresh(self) -> None:
        """Run the dataset's source query again, and replace its rows with the result."""
        self._call("refresh")

    def upsert(
        self, rows: Any, *, target: Any = None, id: Any = None, header: bool | None = None
    ) -> NDArray[Any]:
        """Insert rows, or change the given columns of those whose id is stored. Returns the rows' ids."""
        return editing.upsert(self._server, self.name, rows, target=target, id=id, header=header)

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """Delete rows by id or by filter. Returns how many there were."""
        return editing.delete(self._server, self.name, ids, plain_filter(where))

    def get(self, ids: Any) -> "pd.DataFrame":
        """The stored rows with these ids, in the order asked for."""
        return to_frame(self._ask(lambda view: stored_rows(view, ids)))

    def export(self, destination: str | PathLike[str], *, where: Where = None) -> None:
        """Write the rows as CSV, TSV, Parquet or JSON Lines, by the file's extension."""
        with viewing(self._mirror, Request(where=plain_filter(where))) as view:
            columns = view.schema.columns
            shape = stored.with_ids(view.connection, view.entry, columns, []).schema
            export.write(
                stored.batches(view.connection, view.entry, columns, view.matching),
                shape,
                destination,
                target=view.schema.target,
            )

    def predict(
        self, rows: Any, *, where: Where = None, header: bool | None = None, **settings: Any
    ) -> NDArray[Any]:
        """A label or value for each row; None or NaN where no stored row matches `where`.

        >>> penguins.predict({"island": "Dream", "bill_length_mm": 39.1}, k=7)
        array(['Adelie'], dtype=object)
        """
        return self._about(answers.predict, rows, where, header, settings)

    def predict_proba(
        self, rows: Any, *, where: Where = None, header: bool | None = None, **settings: Any
    ) -> Floats:
        """Each class's share of the vote, as (rows, classes) in the order of `classes`."""
        return self._about(answers.predict_proba, rows, where, header, settings)

    def predict_set(
        self,
        rows: Any,
        confidence: float = 0.9,
        *,
        where: Where = None,
        header: bool | None = None,
        **settings: Any,
    ) -> list[list[Any]]:
        """For each row the labels, prediction first, that hold the true one with this confidence."""
        return self._about(partial(predict_set, confidence=confidence), rows, where, header, settings).sets

    def predict_interval(
        self,
        rows: Any,
        confidence: float = 0.9,
        *,
        where: Where = None,
        header: bool | None = None,
        **settings: Any,
    ) -> tuple[Floats, Floats]:
        """Arrays `(low, high)` around the predictions, which hold the true value with this confidence."""
        found = self._about(partial(predict_interval, confidence=confidence), rows, where, header, settings)
        return found.low, found.high

    def neighbors(
        self, rows: Any, *, where: Where = None, header: bool | None = None, **settings: Any
    ) -> Neighbors:
        """The k nearest stored rows, as `(distances, ids)`. `.to_frame()` adds their stored columns."""
        return Neighbors(*self._about(answers.neighbors, rows, where, header, settings), self._look_up)

    def neighbors_of(self, ids: Any, *, where: Where = None, **settings: Any) -> Neighbors:
        """The neighbours of one stored row or several, each left out of its own list."""
        return Neighbors(*self._about_stored(answers.neighbors, ids, where, settings), self._look_up)

    def neighbors_within(
        self, rows: Any, radius: float, *, where: Where = None, header: bool | None = None, **settings: Any
    ) -> list[tuple[Floats, NDArray[Any]]]:
        """For each row, `(distances, ids)` of all stored rows no farther than `radius`."""
        return self._about(
            lambda view, queries: answers.neighbors_within(view, queries, radius),
            rows,
            where,
            header,
            settings,
        )

    def explain(
        self,
        row: Any = None,
        *,
        id: Any = None,
        where: Where = None,
        header: bool | None = None,
        **settings: Any,
    ) -> Explanation:
        """The vote on one row, or on a stored row that is itself left out, and the rows behind it."""
        if (row is None) == (id is None):
            raise InputError("explain takes either a row or id=.")
        if id is not None:
            return Explanation.of(self._about_stored(explanation.explain, id, where, settings))
        return Explanation.of(self._about(explanation.explain, row, where, header, settings))

    def score(
        self,
        rows: Any = None,
        target: Any = None,
        *,
        scoring: str | None = None,
        where: Where = None,
        header: bool | None = None,
        **settings: Any,
    ) -> float:
        """Accuracy or RMSE, unless `scoring` says otherwise. With no rows, leave-one-out."""
        labelled = _labelled(rows, target, header)
        return self._ask(lambda view: evaluation.score(view, labelled(view), scoring), where, settings)

    def evaluate(
        self,
        rows: Any = None,
        target: Any = None,
        *,
        where: Where = None,
        header: bool | None = None,
        **settings: Any,
    ) -> Evaluation:
        """Scores, a do-nothing baseline, and a confusion matrix or residuals. With no rows, leave-one-out."""
        labelled = _labelled(rows, target, header)
        return Evaluation.of(
            self._ask(lambda view: evaluation.evaluate(view, labelled(view)), where, settings)
        )

    def smooth(
        self, start: Any = None, stop: Any = None, step: Any = None, *, where: Where = None, **settings: Any
    ) -> "pd.DataFrame":
        """The fitted curve of a one-feature regression, both ends included. Dates step by "7D" or so."""
        return self._ask(lambda view: series.smooth(view, start, stop, step), where, settings)

    def plot(
        self,
        path: "Destination" = None,
        *,
        k: int | Iterable[int] | None = None,
        where: Where = None,
        **settings: Any,
    ) -> "Picture":
        """The fitted curve for one feature, or decision regions for two, with a panel for each `k`."""
        from pgknn.report.surface_picture import draw

        return draw(self._ask(lambda view: surface.surface(view, k), where, settings)).saved(path)

    def _ask(
        self, work: Callable[[View], T], where: Where = None, settings: Mapping[str, Any] | None = None
    ) -> T:
        with Bar(f"Searching {self.name}") as bar:
            return answer(
                self._mirror, Request(settings or {}, plain_filter(where), bar.expect, bar.advance), work
            )

    def _about(
        self,
        work: Callable[[View, pa.Table], T],
        rows: Any,
        where: Where,
        header: bool | None,
        settings: Mapping[str, Any],
    ) -> T:
        source = Source(rows, {"header": header})
        return self._ask(lambda view: work(view, source.read(view.schema).table), where, settings)

    def _about_stored(
        self,
        work: Callable[[View, pa.Table, pa.Array], T],
        ids: Any,
        where: Where,
        settings: Mapping[str, Any],
    ) -> T:
        def ask(view: View) -> T:
            queries = stored_rows(view, ids).select(view.schema.features)
            return work(view, queries, read_ids(ids, view.schema))

        return self._ask(ask, where, settings)

    def _look_up(self, ids: NDArray[Any]) -> pa.Table:
        """Stored rows by id. One deleted since it was found keeps its id and nothing else."""

        def ask(view: View) -> pa.Table:
            wanted = read_ids(ids, view.schema)
            table, places = look_up(view, wanted)
            return table.take(places).drop_columns(view.schema.id).add_column(0, view.schema.id, wanted)

        return self._ask(ask)

    def _call(self, function: str) -> None:
        with self._server.connection() as connection:
            catalog.call(connection, function, self.name)


def names(columns: str | int | Sequence[str | int] | None) -> list[str] | None:
    """One column or several, as a list."""
    if columns is None:
        return None
    return [str(each) for each in ([columns] if isinstance(columns, str | int) else columns)]


def _labelled(rows: Any, target: Any, header: bool | None) -> Callable[[View], pa.Table | None]:
    source = Source(rows, {"header": header, "labelled": True, "target": target})

    def read(view: View) -> pa.Table | None:
        answers.require_target(view)
        return None if rows is None else source.read(view.schema).table

    return read
