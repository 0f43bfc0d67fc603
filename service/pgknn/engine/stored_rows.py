"""Reading stored rows: by id, or all of them into a file."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.session import Session
from pgknn.errors import NotFoundError
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.ids import stored_ids
from pgknn.tables import read_ids, write_file


def stored_rows(session: Session, ids: Any, columns: Sequence[Column] | None = None) -> pa.Table:
    """The rows with these ids, in the order asked for."""
    wanted = read_ids(ids, session.schema)
    table, places = look_up(session, wanted, columns)
    if places.null_count:
        absent = wanted.filter(places.is_null())
        more = f" or {len(absent) - 1} more of those ids" if len(absent) > 1 else ""
        raise NotFoundError(f"Dataset {session.info.name!r} has no row with id {absent[0].as_py()!r}{more}.")
    return table.take(places)


def stored_queries(session: Session, ids: Any) -> tuple[pa.Table, pa.Array]:
    """The rows with these ids as queries, and the ids as stored, for `leave_out`."""
    table = stored_rows(session, ids)
    return table.select(session.schema.query_columns), table[session.schema.id].combine_chunks()


def rows_or_nulls(session: Session, ids: Any) -> pa.Table:
    """As `stored_rows`, but an id that is not stored gets a row of nulls beside it."""
    id, wanted = session.schema.id, read_ids(ids, session.schema)
    table, places = look_up(session, wanted)
    return table.take(places).drop_columns(id).add_column(0, id, wanted)


def export_rows(session: Session, destination: str | PathLike[str]) -> None:
    """Write the rows that match the call's filter."""
    columns = session.schema.columns
    arrow_schema = rows.with_ids(session.connection, session.info, columns, []).schema
    write_file(
        session.batches(columns), arrow_schema, destination, target=session.schema.target, columns=columns
    )


def look_up(
    session: Session, ids: pa.Array, columns: Sequence[Column] | None = None
) -> tuple[pa.Table, pa.Array]:
    """The stored rows among `ids`, and the place of each id in them (null if it has none)."""
    table = rows.with_ids(
        session.connection, session.info, columns or session.schema.columns, pc.unique(ids).sort().to_pylist()
    )
    found = table[session.schema.id].combine_chunks()
    places = pc.index_in(ids, value_set=found)
    if places.null_count and len(found) and ids.type == pa.string():  # a uuid or citext has other spellings
        unmatched = places.is_null()
        spelled = stored_ids(session.connection, session.info, ids.filter(unmatched).to_pylist())
        places = pc.replace_with_mask(places, unmatched, pc.index_in(pa.array(spelled, pa.string()), found))
    if table.nbytes * len(ids) > len(table) << 30:  # taking the rows joins their text, which may pass 2 GB
        table = table.cast(
            pa.schema(
                each.with_type(pa.large_string()) if each.type == pa.string() else each
                for each in table.schema
            )
        )
    return table, places
