"""Leave-one-out measurements on a sample of the stored rows, cached until they no longer hold."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from pgknn.engine.routing import searcher_for
from pgknn.engine.session import Session
from pgknn.search.points import Floats
from pgknn.store import samples

T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    """Stored rows, to be used as queries that each leave themselves out."""

    ids: pa.Array
    queries: pa.Table
    targets: pa.ChunkedArray | None


def measure_sample(
    session: Session, name: str, size: int, measure: Callable[[Sample], T], *, voting: bool = True
) -> T:
    """`measure` of up to `size` rows that match the filter. A write, a setting or a filter renews it."""

    def draw_and_measure() -> T:
        info, schema = session.info, session.schema
        among = session.voting if voting else session.matching
        table = samples.sample_rows(session.connection, info, info.searched_columns, among, size)
        targets = table[schema.target] if schema.target else None
        return measure(Sample(table[schema.id].combine_chunks(), table.select(schema.features), targets))

    key = (dict(session.settings), json.dumps(session.where), size, voting)
    return session.memo.compute(name, key, draw_and_measure)


def nearest_distances(session: Session, sample: Sample, *, voting: bool) -> Floats:
    """From each sampled row to the nearest other row."""
    searcher = searcher_for(session, len(sample.ids), voting=voting)
    return searcher.nearest(sample.queries, 1, sample.ids).distances
