"""What all of a dataset's methods share: its properties, and the two ways into the engine."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from pgknn.client.job import JobQueue
from pgknn.client.options import Options, Rows, column_names
from pgknn.engine.calls import fast_path
from pgknn.engine.calls.filters import plain_filter
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels
from pgknn.features.schema import Task
from pgknn.features.settings import Settings, k_or_default
from pgknn.imports import load_pandas
from pgknn.report.progress import ProgressBar

T = TypeVar("T")


class DatasetBase:
    def __init__(self, cache: DatasetCache, jobs: JobQueue) -> None:
        self._cache = cache
        self._jobs = jobs
        self.name: str = cache.name

    def __repr__(self) -> str:
        return f"<pgknn.Dataset {self.name!r}>"

    def __len__(self) -> int:
        with self._session() as session:
            return session.stored_count()

    @property
    def task(self) -> Task:
        """What the dataset is for: "classification", "regression", or "search" if it has no target.

        Examples
        --------
        >>> penguins.task
        'classification'
        """
        with open_session(self._cache) as session:
            return session.schema.task

    @property
    def target(self) -> str | None:
        """The name of the column that is predicted.

        Examples
        --------
        >>> penguins.target
        'species'
        """
        with open_session(self._cache) as session:
            return session.schema.target

    @property
    def features(self) -> list[str]:
        """The names of the columns that rows are compared by.

        Examples
        --------
        >>> penguins.features
        ['bill_length_mm', 'flipper_length_mm']
        """
        with open_session(self._cache) as session:
            return list(session.schema.features)

    @property
    def settings(self) -> Settings:
        """The stored settings, which `configure` changes.

        Examples
        --------
        >>> penguins.settings.k, penguins.settings.metric
        (5, 'euclidean')
        """
        with open_session(self._cache) as session:
            settings = session.info.settings
        return settings.changed({"k": k_or_default(settings)})

    @property
    def classes(self) -> NDArray[Any]:
        """The sorted labels, of shape (n_classes,). It is the order of `predict_proba`'s columns.

        Examples
        --------
        >>> penguins.classes.tolist()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        with self._session() as session:
            return as_labels(session.classes())

    @contextmanager
    def _session(self, options: Mapping[str, Any] = {}) -> Iterator[Session]:
        """A transaction on one version of the rows, with the call's options and a progress bar."""
        with (
            ProgressBar(f"Searching {self.name}") as bar,
            open_session(self._cache, _call_options(options, bar)) as session,
        ):
            yield session

    def _search(self, work: fast_path.Work[T], given: QueryInput, options: Options, *, voting: bool) -> T:
        """A search that needs no transaction once the rows are cached."""
        return self._call(partial(fast_path.search, given=given, work=work, voting=voting), options)

    def _call(self, function: Callable[[DatasetCache, CallOptions], T], options: Options) -> T:
        """An engine function that opens a session only if it needs one."""
        with ProgressBar(f"Searching {self.name}") as bar:
            return function(self._cache, _call_options(options, bar))


def query_input(rows: Rows | None, options: Options, by_id: str = "", **reading: Any) -> QueryInput:
    """A caller's rows, to be read once the dataset's columns are known."""
    return QueryInput(
        rows, {"header": options.get("header"), "features": compared(options), **reading}, by_id
    )


def compared(options: Mapping[str, Any]) -> list[str] | None:
    """The names in a call's `features`."""
    if (names := column_names(options.get("features"))) == []:
        raise InputError("features= is empty. Name at least one feature, or leave it out to compare all.")
    return names


def _call_options(options: Mapping[str, Any], bar: ProgressBar) -> CallOptions:
    load_pandas()
    settings = {name: value for name, value in options.items() if name not in ("where", "header", "features")}
    return CallOptions(
        settings, plain_filter(options.get("where")), bar.expect, bar.advance, compared(options)
    )
