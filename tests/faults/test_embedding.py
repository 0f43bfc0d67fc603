"""Embedding that is cut short keeps what it stored, and the next job goes on from there."""

from contextlib import closing

import psycopg
import pytest

import pgknn
from pgknn.store.migrate import migrate
from pgknn.store.server import Server
from tests.faults.breaking import kill_postgres
from tests.services import PGKNN, backends, client_process, eventually

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.faults

TEXTS = """SELECT knn.create('d', $$SELECT 'ticket ' || i AS body FROM generate_series(1, 700) i$$,
                             text => '{body}')"""
# Once some embeddings are stored, a transaction that stores more waits for advisory lock 1.
PAUSE = """
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
        IF (SELECT count(*) FROM {0}) > 500 THEN PERFORM pg_advisory_xact_lock(1); END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER pause AFTER INSERT ON {0} EXECUTE FUNCTION pause();
    SELECT pg_advisory_lock(1)
"""
TABLE = "SELECT 'knn_data.' || tablename FROM pg_tables WHERE starts_with(tablename, '_knn_embeddings_')"


@pytest.mark.parametrize("killed", ["client", "postgres"])
def test_a_kill_loses_only_the_rows_under_way(own_stack, killed):
    url = own_stack.start_database()
    with closing(Server(url)) as server:
        migrate(server)
    with pgknn.connect(url) as db:
        with psycopg.connect(url, autocommit=True) as sql:
            sql.execute(TEXTS)
            sql.execute(PAUSE.format(*sql.execute(TABLE).fetchone()))
            with client_process(url, [*PGKNN, "embed", "d", "--run"]) as process:
                eventually(lambda: process.poll() is not None or backends(sql, "wait_event = 'advisory'"))
                assert process.poll() is None, process.stderr.read()
                if killed == "postgres":
                    kill_postgres(own_stack)
                    assert "Traceback" not in process.communicate()[1]
        own_stack.start_database()
        ds = db["d"]
        assert ds.describe().unembedded == 200
        assert ds.neighbors("ticket 7", k=1).ids.tolist() == [[6]]
        ds.embed().run()
        assert ds.describe().unembedded == 0
        assert ds.neighbors("ticket 699", k=1).ids.tolist() == [[698]]
