"""`Query`, which stands for rows that are in Postgres already, and reading those rows."""

from dataclasses import dataclass

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.store import catalog, selects
from pgknn.store.server import Connection
from pgknn.store.sqlalchemy_inputs import Statement as Statement
from pgknn.store.sqlalchemy_inputs import statement_text
from pgknn.tables import RawTable, read_batches


@dataclass(frozen=True, init=False)
class Query:
    """Rows in the dataset's own database. It is accepted wherever rows are, and runs with your rights.

    `create` copies its rows, and `refresh` copies them again. Other methods read it anew in each call, in
    its own order and in a read-only transaction.

    Parameters
    ----------
    sql : str, or a SQLAlchemy select(), Table or mapped class
        One SELECT, or the name of a table or view as it is written after FROM.

    Attributes
    ----------
    sql : str
        The values bound to a `select()` are quoted literals here.

    Examples
    --------
    >>> source = pgknn.Query("select bill_length_mm, sex from knn_data.example_penguins where year = 2009")
    >>> len(db.create("example_2009", source, target="sex"))
    120
    >>> db.drop("example_2009")
    >>> penguins.predict(pgknn.Query("knn_data.example_penguins")).shape
    (344,)
    """

    sql: str

    def __init__(self, sql: str | Statement) -> None:
        text = sql if isinstance(sql, str) else statement_text(sql)
        if "\0" in text:
            raise InputError(
                "The query has a NUL character, at which Postgres would cut it short. Remove it."
            )
        object.__setattr__(self, "sql", text)


def fetch_rows(connection: Connection, schema: Schema, query: Query) -> RawTable:
    """In a read-only transaction. Many rows are spilled to disk, as those of a large file are."""
    renamed = {each.stored: each.name for each in schema.columns if each.stored not in schema.by_name}
    with selects.reading(connection, catalog.source_query(connection, schema.name, query.sql)) as selected:
        names = [renamed.get(column.name, column.name) for column in selected.columns]
        numbers = [
            name for name, each in zip(names, selected.columns, strict=True) if each.base_type == "numeric"
        ]
        return read_batches(names, selected.batches, numbers)
