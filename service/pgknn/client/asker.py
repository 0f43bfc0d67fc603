"""A method's arguments turned into a call on the engine, with a progress bar."""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar

import pyarrow as pa

from pgknn.client.options import Options, settings_in
from pgknn.engine import answers
from pgknn.engine.filters import plain_filter
from pgknn.engine.mirror import Mirror
from pgknn.engine.paths import Asked
from pgknn.engine.queries import Source, stored_rows
from pgknn.engine.view import Request, View, answer, viewing
from pgknn.features.settings import Settings
from pgknn.imports import load_pandas
from pgknn.report.progress import Bar
from pgknn.tables.rows import Queries

T = TypeVar("T")


class Asker:
    """Runs `work` on one version of a dataset, under a call's options."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._title = f"Searching {mirror.name}"

    def settings(self) -> Settings:
        """Unlike any other question, this needs no rows, and so no pandas."""
        return answer(self._mirror, Request(), lambda view: view.settings)

    def ask(self, work: Callable[[View], T], options: Mapping[str, Any] = {}) -> T:
        with Bar(self._title) as bar:
            return answer(self._mirror, _request(options, bar), work)

    def stream(
        self, work: Callable[[View], Iterable[T]], options: Mapping[str, Any]
    ) -> Generator[T, None, None]:
        """As `ask`, for work that hands over part of its answer early and so cannot start again."""
        self._mirror.calls += 1
        with Bar(self._title) as bar, viewing(self._mirror, _request(options, bar)) as view:
            yield from work(view)

    def about(self, work: Callable[[View, pa.Table], T], rows: Any, options: Options, by_id: str = "") -> T:
        source = Source(rows, {"header": options.get("header")}, by_id)
        return self.ask(lambda view: work(view, source.read(view).table), options)

    def search(self, work: Callable[[View, Asked], T], rows: Any, options: Options, by_id: str = "") -> T:
        """As `about`, for work that only searches, and so needs no table of the rows."""
        source = Source(rows, {"header": options.get("header")}, by_id)
        with Bar(self._title) as bar:
            return answer(
                self._mirror,
                _request(options, bar),
                lambda view: work(view, source.asked(view)),
                source.prepare,
            )

    def about_labelled(
        self, work: Callable[[View, Queries | None], T], rows: Any, target: Any, options: Options
    ) -> T:
        source = Source(rows, {"header": options.get("header"), "labelled": True, "target": target})

        def ask(view: View) -> T:
            answers.require_target(view)
            return work(view, None if rows is None else source.read(view))

        return self.ask(ask, options)

    def about_stored(self, work: Callable[[View, pa.Table, pa.Array], T], ids: Any, options: Options) -> T:
        def ask(view: View) -> T:
            stored = stored_rows(view, ids)
            return work(view, stored.select(view.schema.features), stored[view.schema.id].combine_chunks())

        return self.ask(ask, options)


def _request(options: Mapping[str, Any], bar: Bar) -> Request:
    load_pandas()
    return Request(settings_in(options), plain_filter(options.get("where")), bar.expect, bar.advance)
