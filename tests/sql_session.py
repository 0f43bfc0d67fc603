"""A connection with short forms of the SQL that the catalog tests send."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.services import eventually


class SqlSession:
    """Calling it runs a statement. Its methods work on the dataset named "d" unless told another."""

    def __init__(self, connection):
        self.connection = connection
        self.role = self("SELECT current_user")

    def rows(self, query, *values):
        values = [Jsonb(value) if isinstance(value, dict) else value for value in values]
        found = self.connection.execute(query, values or None)
        return found.fetchall() if found.description else []

    def __call__(self, query, *values):
        """The first value of the first row."""
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def error(self, state, query, *values):
        """The message and hint with which `query` fails."""
        with pytest.raises(psycopg.Error) as caught:
            self(query, *values)
        assert caught.value.sqlstate == state, caught.value
        return " ".join(filter(None, (caught.value.diag.message_primary, caught.value.diag.message_hint)))

    def create(self, source, name="d", **options):
        return self("SELECT knn._create_from_query(%s, %s, %s)", name, source, options)

    def create_from_row(self, given, row, options, **summary):
        """Create a dataset of one row as a client does."""
        ((table, described),) = self.rows("SELECT * FROM knn._stage(%s -> 'given', 'id')", {"given": given})
        self(f"INSERT INTO {table} VALUES ({row})")
        staged = {"table_name": table, "columns": described, "id": "id", "generated_id": False}
        query = """SELECT knn._create_from_staged('d', jsonb_populate_record(NULL::knn._staged, %s), %s,
            jsonb_populate_record(NULL::knn._row_summary, %s))"""
        return self(query, staged, options, summary)

    def create_error(self, source, name="d", state="22023", **options):
        return self.error(state, "SELECT knn._create_from_query(%s, %s, %s)", name, source, options)

    def create_line(self, rows, **options):
        """Dataset d: x counts from 0, as the generated id does, and the label y alternates."""
        source = f"SELECT i::float8 AS x, (i % 2)::text AS y FROM generate_series(0, {rows - 1}) i"
        return self.create(source, target="y", **options)

    def describe(self, name="d"):
        return self("SELECT knn._describe(%s)", name)

    def fit(self):
        return self.describe()["fit"]

    def changes(self, since=None):
        query = "SELECT to_jsonb(c) FROM knn._changes('d', %s) c"
        return self(query, since and since["snapshot"])

    @contextmanager
    def blocked_in(self, query):
        """Starts `query`, waits until it waits for a lock, and yields its future."""
        waiting = "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted"
        pid = self.connection.info.backend_pid
        with (
            psycopg.connect(self.connection.info.dsn, autocommit=True) as watcher,
            ThreadPoolExecutor(1) as pool,
        ):
            future = pool.submit(self, query)
            eventually(lambda: future.done() or watcher.execute(waiting, [pid]).fetchone())
            assert not future.done(), future.result()
            yield future
