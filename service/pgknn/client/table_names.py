"""The name of a table that an application describes with SQLAlchemy."""

import sqlalchemy
from psycopg import sql

from pgknn.errors import InputError

Table = str | sqlalchemy.FromClause | type
"""A table's name as it is written after FROM, a SQLAlchemy `Table`, or a mapped class."""


def table_name(table: Table) -> str:
    """As it is written after FROM."""
    if isinstance(table, str):
        return table
    mapper: object = sqlalchemy.inspect(table, raiseerr=False) if isinstance(table, type) else None
    if getattr(mapper, "inherits", None) is not None:
        raise InputError(
            f"{table!r} is a mapped subclass, whose rows are not all of one table. Give its base class."
        )
    found = getattr(mapper, "local_table", table)
    if not isinstance(found, sqlalchemy.TableClause):
        raise InputError(
            f"A table is given by its name, a SQLAlchemy Table or a mapped class, and not as {table!r:.100}."
        )
    return sql.Identifier(*filter(None, (found.schema, found.name))).as_string()
