"""How much a dataset's values take."""

from psycopg import sql

from pgknn.store.catalog import Entry
from pgknn.store.rows import stored
from pgknn.store.server import Connection


def text_bytes(connection: Connection, entry: Entry, name: str) -> int:
    """A column's values together, in UTF-8."""
    query = sql.SQL("SELECT coalesce(sum(octet_length(convert_to({}::text, 'UTF8'))), 0) FROM {}")
    return int(connection.execute(query.format(stored(entry, name), entry.table)).fetchall()[0][0])
