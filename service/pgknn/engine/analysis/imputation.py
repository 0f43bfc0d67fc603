"""Filling the gaps in a caller's rows from their neighbours on the known features.

A *donor* is a neighbour that has the value. One search serves all of a row's gaps. A gap for which that list
has too few donors, or ends in the middle of a tie, is searched again among the rows that have the value.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.analysis import overlap
from pgknn.engine.calls.filters import negated
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.session import Session
from pgknn.engine.calls.sql_sources import Query, fetch_rows
from pgknn.errors import warn
from pgknn.features.comparison import Flags
from pgknn.features.encoders import Encoder
from pgknn.features.schema import NA_WORDS
from pgknn.features.settings import MAX_K, k_or_default
from pgknn.predict.imputation import imputed
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, NeighborLists, starts_and_stops
from pgknn.search.points import Integers
from pgknn.search.threads import spans
from pgknn.search.ties import within_lookahead
from pgknn.store import rows
from pgknn.tables import RowsWithGaps, arrow_type, as_array, read_with_gaps

SPARE_NEIGHBORS = 14  # in the first search, beyond twice k
TIED_DONORS = (100, 1_000)  # beyond k, in the later searches. No more share the last place.


def impute(session: Session, given: QueryInput) -> tuple[RowsWithGaps, dict[str, pa.Array]]:
    """The rows as they came, and for each column with a gap its fills, which are null elsewhere."""
    schema, source = session.schema, given.rows
    source = fetch_rows(session.connection, schema, source) if isinstance(source, Query) else source
    whole = read_with_gaps(source, schema, **given.options)
    queries = replace(given, rows=whole.aligned).respelled(session)
    session = session.with_options(omits_gaps=True)
    is_fillable = np.array(
        [each not in session.info.layout.texts for each in session.info.layout.encoders], np.bool_
    )
    gaps, own = session.comparison.gaps(queries.table) & is_fillable, None  # no text has the mean embedding
    if gaps.any() and queries.kept.num_columns:
        own = overlap.ids_by_id(session, queries.table, as_array(queries.kept[0]), session.matching)
    own = pa.nulls(len(gaps), arrow_type(schema.id_column)) if own is None else own
    imputer = _Imputer(session, queries.table, own)
    imputer.fill(gaps)
    return whole, imputer.fills(gaps)


@dataclass
class _Imputer:
    session: Session
    queries: pa.Table
    own_ids: pa.Array  # null for a query that is no stored row
    _found: defaultdict[str, list[tuple[Integers, pa.Array]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def __post_init__(self) -> None:
        self._extremes = cache(partial(_extremes, self.session))

    def fill(self, gaps: Flags) -> None:
        session = self.session
        if not gaps.any():
            return
        left = self._search(
            session, gaps, min(k_or_default(session.settings) + SPARE_NEIGHBORS, TIED_DONORS[-1])
        )
        for place in np.flatnonzero(left.any(axis=0)):
            having = session.with_filter(_having(session.where, session.info.layout.encoders[place]))
            own = left & (np.arange(left.shape[1]) == place)
            for tied in TIED_DONORS if session.settings.ties == "share" else (0,):
                if own.any():
                    own = self._search(having, own, tied, is_last=tied in (0, TIED_DONORS[-1]))

    def fills(self, gaps: Flags) -> dict[str, pa.Array]:
        """Half a location that is known stays as it is. A warning tells of gaps that stay open."""
        columns, unfilled = {}, {}
        for encoder, is_gap in zip(self.session.info.layout.encoders, gaps.T, strict=True):
            places = np.full(len(self.queries), -1)
            for column in (encoder.column, *encoder.column.companions):
                if parts := self._found[column.name]:
                    positions, values = zip(*parts, strict=True)
                    places[np.concatenate(positions)] = np.arange(sum(map(len, positions)))
                    is_kept = places < 0
                    if encoder.column.companions:
                        is_kept |= self.queries[column.name].is_valid().to_numpy()
                    columns[column.name] = pa.concat_arrays(values).take(pa.array(places, mask=is_kept))
            if count := np.count_nonzero(is_gap & (places < 0)):
                unfilled[encoder.name] = count
        if unfilled:
            listed = ", ".join(f"{count:,} in {name!r}" for name, count in unfilled.items())
            warn([f"Some gaps stay open, since no row that may be a neighbour has the value: {listed}."])
        return columns

    def _search(self, session: Session, gaps: Flags, spare: int, *, is_last: bool = False) -> Flags:
        """Fill the gaps that k and `spare` more neighbours settle, and return the others."""
        info, asked, left = session.info, np.flatnonzero(gaps.any(axis=1)), gaps.copy()
        searcher = searcher_for(session, len(asked), voting=False)
        k, places = searcher.k(), np.flatnonzero(gaps.any(axis=0))
        size = min(k + spare, MAX_K - 1)
        encoders = [info.layout.encoders[place] for place in places]
        columns = [column for each in encoders for column in (each.column, *each.column.companions)]
        for span in spans(len(asked), NEIGHBORS_AT_ONCE // size):
            block = asked[span]
            lists = searcher.nearest(self.queries.take(block), size + 1)  # one may be the row itself
            is_whole = lists.sizes <= size
            ids = pa.array(lists.ids, arrow_type(info.schema.id_column))
            wanted = list(dict.fromkeys([info.schema.id_column, *columns]))
            donors = rows.with_ids(session.connection, info, wanted, ids.unique().sort().to_pylist())
            found = pc.index_in(ids, value_set=donors[info.schema.id]).to_numpy().astype(np.int64)
            lists = replace(lists, ids=found, targets=found.astype(np.float64))
            own = pc.index_in(self.own_ids.take(block), value_set=donors[info.schema.id])
            lists = _first(lists, found != own.fill_null(-1).to_numpy().repeat(lists.sizes), size)
            for place, encoder in zip(places, encoders, strict=True):
                needy = np.flatnonzero(gaps[block, place])
                near, missing = lists.take_queries(needy), encoder.missing(donors)
                given = near if missing is None else _first(near, ~missing[near.ids], size)
                is_settled = is_whole[needy] | is_last | _is_complete(given, near, k, session.settings.ties)
                left[block[needy[is_settled]], place] = False
                if len(answered := np.flatnonzero(is_settled & (given.sizes > 0))):
                    extremes = partial(self._extremes, encoder.name)
                    values = imputed(
                        encoder, donors, given.take_queries(answered), k, session.settings, extremes
                    )
                    for name, each in values.items():
                        self._found[name].append((block[needy[answered]], each))
        return left


def _first(lists: NeighborLists, is_kept: np.ndarray, most: int) -> NeighborLists:
    """Of each list, the first `most` of the entries that are kept."""
    before, (starts, stops) = np.append(0, is_kept.cumsum()), starts_and_stops(lists.sizes)
    entries = np.flatnonzero(is_kept & (before[:-1] - before[starts].repeat(lists.sizes) < most))
    return lists.take_entries(entries, np.minimum(before[stops] - before[starts], most))


def _is_complete(donors: NeighborLists, near: NeighborLists, k: int, ties: str) -> np.ndarray:
    """Whether the `donors` among the `near` rows are k, with all that share the last place."""
    is_complete = donors.sizes >= k
    if ties == "share":
        kth = donors.distances[starts_and_stops(donors.sizes)[0][is_complete] + k - 1]
        is_complete[is_complete] = ~within_lookahead(
            kth, near.distances[near.sizes.cumsum()[is_complete] - 1]
        )
    return is_complete


def _having(where: dict[str, Any] | None, encoder: Encoder) -> dict[str, Any]:
    """The filter, narrowed to the rows that have a value of the feature."""
    narrowed, excluded = dict(where or {}), negated(where or {})
    words: list[str | None] = [None]
    if encoder.column.type == "text" and encoder.column.base_type in ("text", "varchar"):
        is_missing = encoder.missing(pa.table({encoder.name: NA_WORDS}))
        words += NA_WORDS if is_missing is not None and is_missing.all() else ()
    for name in (each.name for each in (encoder.column, *encoder.column.companions)):
        given = narrowed.get(name, {})
        bounds = given if isinstance(given, dict) else {"=": given}
        narrowed[name] = bounds | {"!=": [*excluded.get(name, ()), *words]}
    return narrowed


def _extremes(session: Session, name: str) -> tuple[float, float]:
    least, most = rows.extremes(session.connection, session.info, name)
    return float(least), float(most)
