"""The rows that a call asks about: given by the caller, or stored and named by id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.paths import Asked
from pgknn.engine.plain import plain_points
from pgknn.engine.spellings import are_stored, stored_looks, with_stored_categories
from pgknn.engine.view import View
from pgknn.errors import InputError, NotFoundError, warn
from pgknn.features.schema import Column, Schema
from pgknn.search.points import Points
from pgknn.store import rows
from pgknn.store.ids import stored_ids
from pgknn.tables import spool
from pgknn.tables.categories import Category, Looks
from pgknn.tables.long_table import Table, with_columns
from pgknn.tables.rows import Queries, read_ids, read_queries

BRIEF_QUERIES = 8
BRIEF_VALUES = 10_000_000  # in the stored rows


@dataclass
class Source:
    """A caller's rows, read once: a call may start again, and standard input would be empty by then."""

    rows: Any
    options: dict[str, Any] = field(default_factory=dict)  # those of `read_queries`
    by_id: str = ""  # the call that takes an id in place of a row, such as "explain(id={})"
    _read: tuple[Schema, Queries] | None = None
    _points: Points | None = None  # in the codes of the warm view, of which a call has at most one

    def asked(self, view: View) -> Asked:
        """The queries alone, by the shortest way."""
        if view.is_warm and self._points is not None:
            return view.space.fill(self._points)
        return self.read(view).table

    def prepare(self, view: View) -> bool:
        """Take the short way if there is one. Tells whether the search will be brief and silent."""
        self._points = points = plain_points(view.entry.layout, view.snapshot.codebook, self.rows)
        return (
            points is not None
            and len(points) <= BRIEF_QUERIES
            and view.census.rows * points.width <= BRIEF_VALUES
            and (view.census.labelled > 0 or view.schema.target is None)
        )

    def read(self, view: View) -> Queries:
        if self._read is None or self._read[0] != view.schema:
            try:
                queries = read_queries(self.rows, view.schema, **self.options)
            except InputError as error:
                if not (self.by_id and _looks_like_id(self.rows, view.schema)):
                    raise
                call = self.by_id.format(repr(np.asarray(self.rows).tolist()))
                raise InputError(f"{error} For the stored row with that id, call {call}.") from None
            self._read = view.schema, replace(queries, table=_as_stored(queries.table, view.schema))
            warn(queries.notes)
        table = with_stored_categories(
            self._read[1].table, view.entry, partial(_looks, view), lambda: view.connection, asking=True
        )
        self._read = view.schema, replace(self._read[1], table=table)
        return self._read[1]


def _looks_like_id(value: Any, schema: Schema) -> bool:
    if schema.by_name[schema.id].type == "integer":
        return isinstance(value, int | np.integer)
    return isinstance(value, str) and not {".", "/"} & set(value)  # or it is meant for a path


def _as_stored(table: Table, schema: Schema) -> Table:
    """Values as their columns would hold them: a `real` rounds 0.1, and a `char(4)` ignores its padding."""
    changes: dict[str, Callable[[pa.Array], pa.Array]] = {
        "float4": _rounded,
        "bpchar": partial(pc.utf8_rtrim, characters=" "),
    }
    changed = {
        column.name: spool.each(changes[column.base_type], table[column.name])
        for column in schema.columns
        if column.base_type in changes and column.name in table.column_names
    }
    return with_columns(table, changed) if changed else table


def _rounded(numbers: pa.Array) -> pa.Array:
    """Those that a `real` cannot hold stay as they are."""
    size = pc.abs(numbers)
    fits = pc.and_(pc.greater_equal(size, 1e-44), pc.less_equal(size, 3e38))
    return pc.if_else(fits, numbers.cast(pa.float32()).cast(pa.float64()), numbers)


def _looks(view: View, column: Column, given: list[Category]) -> Looks:
    if view.is_warm:
        if all(view.snapshot.codebook.known(column.name, each) is not None for each in given):
            return {}
    elif are_stored(view.connection, view.entry, column, given):
        return {}
    return view.remembered(
        f"looks of {column.name}", None, lambda: stored_looks(view.connection, view.entry, column)
    )


def stored_rows(view: View, ids: Any, columns: Sequence[Column] | None = None) -> pa.Table:
    """The rows with these ids, in the order asked for."""
    wanted = read_ids(ids, view.schema)
    table, places = look_up(view, wanted, columns)
    if places.null_count:
        absent = wanted.filter(places.is_null())
        more = f" or {len(absent) - 1} more of those ids" if len(absent) > 1 else ""
        raise NotFoundError(f"Dataset {view.schema.name!r} has no row with id {absent[0].as_py()!r}{more}.")
    return table.take(places)


def look_up(view: View, ids: pa.Array, columns: Sequence[Column] | None = None) -> tuple[pa.Table, pa.Array]:
    """The stored rows among `ids`, and the place of each id in them (null if it has none)."""
    table = rows.with_ids(
        view.connection, view.entry, columns or view.schema.columns, pc.unique(ids).sort().to_pylist()
    )
    found = table[view.schema.id].combine_chunks()
    places = pc.index_in(ids, value_set=found)
    if places.null_count and len(found) and ids.type == pa.string():  # a uuid or citext has other spellings
        unmatched = places.is_null()
        spelled = stored_ids(view.connection, view.entry, ids.filter(unmatched).to_pylist())
        places = pc.replace_with_mask(places, unmatched, pc.index_in(pa.array(spelled, pa.string()), found))
    if table.nbytes * len(ids) > len(table) << 30:  # taking the rows joins their text, which may pass 2 GB
        table = table.cast(
            pa.schema(
                each.with_type(pa.large_string()) if each.type == pa.string() else each
                for each in table.schema
            )
        )
    return table, places
