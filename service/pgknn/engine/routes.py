"""The cheapest way to search a view: in memory, streamed through memory, or in Postgres."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from pgknn.engine.codebook import Codebook
from pgknn.engine.loading import searched_columns, to_rows
from pgknn.engine.paths import ArrayPath, Path, PostgresPath
from pgknn.engine.segment import Segment
from pgknn.engine.view import View
from pgknn.store import rows

FEW_QUERIES = 2
"""For so few, a scan in Postgres is quicker than fetching the rows."""

STREAMED_BYTES = 256 << 20
ROWS_A_COPY = 100  # what an empty one weighs


def path_for(view: View, queries: int) -> Path:
    path = _choose(view, queries)
    view.request.expect(queries)
    return path


def in_postgres(view: View, where: dict[str, Any] | None, *, exact: bool) -> Path:
    return PostgresPath(view.server, view.connection, view.description, where, exact, view.request.advance)


def _choose(view: View, queries: int) -> Path:
    algorithm, where = view.settings.algorithm, view.request.where
    if algorithm in ("scan", "hnsw"):
        return in_postgres(view, where, exact=algorithm == "scan" or view.lacks_index)
    few = algorithm == "auto" and queries <= FEW_QUERIES
    if view.fits_in_memory:
        if not (few and view.is_first_call):
            return _in_memory(view)
    elif algorithm == "auto" and view.uses_index:
        return in_postgres(view, where, exact=False)
    elif not (few or view.secured):
        return _streamed(view)
    return in_postgres(view, where, exact=True)


def _in_memory(view: View) -> Path:
    snapshot = view.snapshot
    segments, size = snapshot.segments, snapshot.census.rows
    if view.request.where is not None:
        segments = _filtered(view)
        size = sum(map(len, segments))
    return _over(view, lambda: segments, size, snapshot.codebook, streamed=False)


def _filtered(view: View) -> list[Segment]:
    """The matching rows. Those of the latest filters are kept, as far as the budget goes."""
    key = json.dumps(view.request.where)
    kept: dict[str, tuple[list[Segment], float]] = view.remembered("filtered", None, dict)
    found = kept.pop(key, None)
    if found is None:
        ids, budget = (
            rows.ids(view.connection, view.entry, view.matching, among=view.census.rows),
            view.budget,
        )
        copy = len(ids) <= budget.filtered_rows
        weight = ROWS_A_COPY + (len(ids) if copy else budget.mask_rows)
        _make_room(kept, budget.filtered_rows - weight)
        found = view.snapshot.only(ids, copy=copy), weight
    kept[key] = found
    return found[0]


def _make_room(kept: dict[str, tuple[list[Segment], float]], room: float) -> None:
    for key, (_, weight) in reversed(kept.copy().items()):  # other threads change it too
        room -= weight
        if room < 0:
            kept.pop(key, None)


def _streamed(view: View) -> Path:
    view.require_transaction()
    entry, census, codebook = view.entry, view.census, Codebook()
    # The segment before is still held, and so are the tables that this one is made from.
    room = min(STREAMED_BYTES, view.settings.memory_limit) / 3
    most = census.rows * room / max(view.budget.needed, 1)

    def segment(tables: list[pa.Table]) -> Segment:
        read = to_rows(entry, pa.concat_tables(tables), codebook, census.classes)
        return Segment(read.by_id(), census.classes is not None)

    def segments() -> Iterator[Segment]:
        waiting: list[pa.Table] = []
        for table in view.batches(searched_columns(entry)):
            if sum(map(len, waiting)) > most:
                yield segment(waiting)
                waiting = []
            waiting.append(table)
        yield segment(waiting)

    return _over(view, segments, census.rows, codebook, streamed=True)


def _over(
    view: View, segments: Callable[[], Iterable[Segment]], size: int, codebook: Codebook, *, streamed: bool
) -> Path:
    classes, settings, progress = view.census.classes, view.settings, view.request.advance
    return ArrayPath(segments, size, codebook, streamed, classes, view.space, settings, progress)
