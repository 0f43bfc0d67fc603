"""What stored rows show when each is left out and searched for, kept until it no longer holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
from psycopg import sql

from pgknn.engine.loading import searched_columns
from pgknn.engine.view import View
from pgknn.store import rows, samples

T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    ids: pa.Array
    queries: pa.Table
    targets: pa.ChunkedArray | None


def calibrated(view: View, name: str, most: int, measure: Callable[[Sample], T], *, voting: bool = True) -> T:
    """`measure` of at most so many rows that match the filter. A write, a setting or a filter renews it."""

    def draw_and_measure() -> T:
        schema, entry = view.schema, view.entry
        among = sql.SQL("({}) AND {}").format(
            view.matching, rows.has_target(entry) if voting else rows.EVERY_ROW
        )
        table = samples.draw(view.connection, entry, searched_columns(entry), among, most)
        targets = table[schema.target] if schema.target else None
        return measure(Sample(table[schema.id].combine_chunks(), table.select(schema.features), targets))

    key = (dict(view.settings), json.dumps(view.request.where), most, voting)
    return view.remembered(name, key, draw_and_measure)
