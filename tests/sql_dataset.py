"""The SQL read functions as Python calls, and index jobs run in the test's own process."""

from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from pgknn.jobs import upkeep
from pgknn.jobs.runner import run_here


class SqlDataset:
    def __init__(self, connection, dataset):
        self.connection, self.dataset = connection, dataset

    def rows(self, function, query, *, k=None, filter=None, exact=False, features=None, **settings):
        given = query if function == "neighbors_of" else Jsonb(query)
        optional = [None if each is None else Jsonb(each) for each in (filter, settings or None)]
        call = f"SELECT * FROM knn.{function}(%s, %s, k => %s, exact => %s, filter => %s, settings => %s"
        call += ")" if features is None else ", features => %s)"  # which release 0.1 does not take
        optional += [] if features is None else [features]
        cursor = self.connection.cursor(row_factory=dict_row)
        return cursor.execute(call, [self.dataset, given, k, exact, *optional]).fetchall()

    def neighbors(self, query, **options):
        return self.rows("neighbors", query, **options)

    def ids(self, query, **options):
        return [int(row["id"]) for row in self.neighbors(query, **options)]

    def distances(self, query, **options):
        return [row["distance"] for row in self.neighbors(query, **options)]

    def votes(self, query, **options):
        return {row["label"]: row["share"] for row in self.rows("votes", query, **options)}

    def predict(self, query, **options):
        return self.rows("predict", query, **options)[0]["predict"]

    def value(self, query, **options):
        return self.rows("predict_value", query, **options)[0]["predict_value"]

    def index(self, server, recall=0.99):
        ((job,),) = self.connection.execute("SELECT knn.create_index(%s, %s)", [self.dataset, recall])
        return run_here(server, job).result

    def upkeep(self, server):
        """Do what a worker would, and return the names of the steps that were due."""
        return run_here(server, upkeep.submit(server, self.dataset, {})).result["steps"]

    def takes_the_fast_path(self, query, k=None, voting=False, filter=None):
        call = """
            SELECT (options).is_stored
                AND (knn._run_stored_plan(plan, knn._query_point(space, %s))).neighbors IS NOT NULL
            FROM knn._plan_call(%s, %s, %s, false, NULL, %s) AS plan
        """
        values = [Jsonb(query), self.dataset, k, filter and Jsonb(filter), voting]
        return self.connection.execute(call, values).fetchone()[0]

    def status(self):
        cursor = self.connection.cursor(row_factory=dict_row)
        return cursor.execute("SELECT * FROM knn.indexes WHERE dataset = %s", [self.dataset]).fetchone()

    @contextmanager
    def scanning_the_index(self, times):
        """Postgres itself must count this many scans of the index within the block."""
        count = "SELECT pg_stat_get_xact_numscans(%s::regclass)"
        index = self.status()["index"]
        with self.connection.transaction():
            ((before,),) = self.connection.execute(count, [index])
            yield
            assert self.connection.execute(count, [index]).fetchone() == (before + times,)


@contextmanager
def holding_builds(url):
    """No HNSW build ends within the block. Yields a function that tells whether one is waiting to."""
    with psycopg.connect(url, autocommit=True) as holder:
        holder.execute("""
            DROP EVENT TRIGGER IF EXISTS hold;
            CREATE OR REPLACE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_advisory_xact_lock_shared(77) WHERE current_query() LIKE '%USING hnsw%';
            END $$;
            CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock(77)
        """)
        waiting = "SELECT FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        yield lambda: holder.execute(waiting).rowcount > 0


@contextmanager
def raises_sqlstate(state, *words):
    """An error with this SQLSTATE and a hint, which between them say each of the words."""
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    report = caught.value.diag
    assert report.sqlstate == state, caught.value
    assert report.message_hint
    for word in words:
        assert word in f"{report.message_primary} {report.message_hint}"
