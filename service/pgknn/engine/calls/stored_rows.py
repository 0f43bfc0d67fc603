"""Reading stored rows: by id, or all of them into a file."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.session import Session
from pgknn.errors import InputError, NotFoundError
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import measures_all_rows
from pgknn.store.ids import stored_ids
from pgknn.tables import read_ids, write_file


def stored_rows(session: Session, ids: Any, columns: Sequence[Column] | None = None) -> pa.Table:
    """The rows with these ids, in the order asked for, whether or not they can be measured."""
    wanted = read_ids(ids, session.schema)
    table, places = look_up(session, wanted, columns)
    if places.null_count:
        absent = wanted.filter(places.is_null())
        more = f" or {len(absent) - 1} more of those ids" if len(absent) > 1 else ""
        raise NotFoundError(f"Dataset {session.info.name!r} has no row with id {absent[0].as_py()!r}{more}.")
    return table.take(places)


def stored_queries(session: Session, ids: Any) -> tuple[pa.Table, pa.Array]:
    """The rows with these ids as queries, and the ids as stored, for `leave_out`."""
    info = session.info
    table = stored_rows(session, ids, info.searched_columns)
    found = table[info.schema.id].combine_chunks()
    if not measures_all_rows(info):
        measurable = rows.with_ids(
            session.connection, info, [info.schema.id_column], found.unique().to_pylist()
        )
        for id in found.filter(pc.invert(pc.is_in(found, measurable.column(0)))).to_pylist()[:1]:
            raise InputError(
                f"The row with id {id!r} of dataset {info.name!r} cannot be measured, so it has no "
                "neighbours. Give it a vector, and finite values. A text must be embedded first."
            )
    return table.select(info.schema.query_columns), found


def rows_or_nulls(session: Session, ids: Any) -> pa.Table:
    """As `stored_rows`, but an id that is not stored gets a row of nulls beside it."""
    id, wanted = session.schema.id, read_ids(ids, session.schema)
    table, places = look_up(session, wanted)
    if session.schema.id_column.parts:
        return table.take(places)
    return table.take(places).drop_columns(id).add_column(0, id, wanted)


def export_rows(session: Session, destination: str | PathLike[str]) -> None:
    """Write the rows that match the call's filter."""
    columns = session.schema.table_columns
    arrow_schema = rows.with_ids(session.connection, session.info, columns, []).schema
    write_file(
        session.batches(columns, unmeasurable=True),
        arrow_schema,
        destination,
        target=session.schema.target,
        columns=columns,
    )


def look_up(
    session: Session, ids: pa.Array, columns: Sequence[Column] | None = None
) -> tuple[pa.Table, pa.Array]:
    """The stored rows among `ids`, and the place of each id in them (null if it has none)."""
    columns, id = columns or session.schema.table_columns, session.schema.id_column
    table = rows.with_ids(
        session.connection,
        session.info,
        list(dict.fromkeys([*columns, id])),
        pc.unique(ids).sort().to_pylist(),
        unmeasurable=True,
    )
    found = table[id.name].combine_chunks()
    table = table if id in columns else table.drop_columns(id.name)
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
