"""Everything that pgknn does, on one server with all that a managed service or a container may impose."""

import json

import pandas as pd
import pytest

import pgknn
from pgknn.embedded.doctor import examine
from tests.faults.external_servers import PASSWORD, postgres, server_url, session, set_up_app
from tests.plants import QUERIES, answers, plants, sql_answers
from tests.services import PGKNN, client_process, eventually, running_worker

pytestmark = pytest.mark.faults

SETTINGS = [
    "wal_level=logical",
    "logging_collector=on",
    "maintenance_work_mem=256MB",  # a parallel index build asks for this much shared memory
    "idle_in_transaction_session_timeout=20s",
    "idle_session_timeout=20s",
    "statement_timeout=60s",
    "transaction_timeout=60s",
    # So that even these small tables are read and indexed in parallel, through shared memory.
    "min_parallel_table_scan_size=0",
    "parallel_setup_cost=0",
    "parallel_tuple_cost=0",
]
IMPOSED = [
    "CREATE PUBLICATION everything FOR ALL TABLES",
    "REVOKE TEMPORARY ON DATABASE app FROM PUBLIC, owner",
    "UPDATE pg_extension SET extversion = '0.8.6.google-3' WHERE extname = 'vector'",
    f"CREATE ROLE writer LOGIN PASSWORD '{PASSWORD}'",
]
# Such a table cannot be updated or deleted from once it is published.
WITHOUT_REPLICA_IDENTITY = """
    SELECT relname FROM pg_class c
    WHERE relkind = 'r' AND pg_relation_is_publishable(oid) AND relreplident <> 'f'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate)
"""
EVERYWHERE = "SELECT * FROM knn_data.plants"


@pytest.fixture(scope="module")
def port(home):
    with postgres(home, "18", *SETTINGS, shared_memory="64m") as port:
        set_up_app(port, *IMPOSED)
        assert pgknn.migrate(server_url(port, "owner")).changed
        yield port


@pytest.fixture
def ask(port):
    """Runs a statement in a session of its own, which is never idle."""

    def ask(statement, role="owner"):
        with session(server_url(port, role)) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    return ask


@pytest.fixture
def managed(port, ask):
    with pgknn.connect(server_url(port, "owner")) as db:
        yield db
        assert ask(WITHOUT_REPLICA_IDENTITY) == []
        for name in db.datasets()["name"]:
            db.drop(name)


def test_writes_and_answers_are_those_of_any_other_server(managed, ds, port):
    there = managed.create("plants", plants(10), target="kind")
    there = managed.create("plants", plants(300), target="kind", replace=True)
    for each in (ds, there):
        each.upsert(plants(320, seed=1)[280:])
        each.upsert([{"id": 1, "height": 9}])
        each.delete([3])
        each.refit()
        each.configure(k=7, feature_weights="learned")
    assert (
        answers(there) == answers(there, algorithm="scan") == answers(there, memory_limit=1000) == answers(ds)
    )
    pd.testing.assert_frame_equal(there.predict_details(QUERIES), ds.predict_details(QUERIES))
    with session(server_url(port, "owner")) as sql:
        assert [label for label, _, _ in sql_answers(sql)] == ds.predict(QUERIES).tolist()


def test_every_kind_of_job_runs_and_leaves_tables_that_can_be_published(managed, ask):
    ds = managed.create("plants", plants(300), target="kind")
    ds.tune(k=[1, 7]).run().apply()
    assert len(ds.audit().run().findings) > 0
    for source in (
        EVERYWHERE,
        f"{EVERYWHERE} UNION ALL {EVERYWHERE}",
        f"{EVERYWHERE} UNION ALL {EVERYWHERE}",
        EVERYWHERE,
    ):
        job = ds.predict_into("guesses", source, replace=True)  # with a key, and twice with none
        assert ask(WITHOUT_REPLICA_IDENTITY) == []
        assert job.run().rows == 300 * source.count("SELECT")
    ds.configure(metric="learned")
    ds.configure(metric="euclidean")
    for _ in range(2):
        assert ds.create_index().run().recall >= 0.99
        assert ask(WITHOUT_REPLICA_IDENTITY) == []
        ds.upsert(plants(20, seed=2))
    assert ds.predict(QUERIES, algorithm="hnsw").tolist() == ds.predict(QUERIES).tolist()
    ds.drop_index()
    log = ask("SELECT pg_read_file(pg_current_logfile())", "admin")[0][0]
    assert "could not resize shared memory segment" in log  # the parallel build was tried


def test_a_worker_keeps_up_an_attached_table_with_text_and_a_dataset_made_in_sql(managed, ask, port, stack):
    ask("""
        CREATE TABLE notes (id int PRIMARY KEY, body text, team text);
        INSERT INTO notes VALUES (1, 'I lost my card', 'cards'), (2, 'I forgot my password', 'accounts');
        CREATE TABLE line AS SELECT n AS id, n / 10.0 AS x, (n > 1500)::text AS y
        FROM generate_series(1, 2500) n;
        ALTER TABLE line ADD PRIMARY KEY (id);
        SELECT knn.create('copied', 'SELECT * FROM line', target => 'y')
    """)
    notes = managed.attach("notes", "notes", target="team", text="body", k=1)
    with running_worker(server_url(port, "owner"), stack.start_broker(), concurrency=1):
        ask("UPDATE notes SET body = 'the parcel is late', team = 'post' WHERE id = 2")
        notes.embed().wait()
        assert notes.predict({"body": "where is my parcel?"}).tolist() == ["post"]
        eventually(lambda: ask("SELECT id FROM knn._encodings WHERE in_service"))
        ask("UPDATE line SET y = 'low' WHERE id < 20; DELETE FROM line WHERE id = 30")
        ask("SELECT knn.refresh('copied'); SELECT knn.calibrate('copied')")
        assert ask("""SELECT knn.predict('copied', '{"x": 1}')""") == [("low",)]
        checks = {check.name: check for check in examine(server_url(port, "owner"))}
        assert (checks["pgvector"].detail, checks["workers"].status) == ("0.8.6.google-3", "ok")
        assert "fail" not in [check.status for check in checks.values()]


def test_a_role_with_only_grants_on_the_table_upserts_from_the_command_line(managed, ask, port):
    ds = managed.create("plants", plants(30), target="kind")
    ask("GRANT SELECT, INSERT, UPDATE ON knn_data.plants TO writer")
    rows = plants(35, seed=1)[25:]
    with client_process(server_url(port, "writer"), [*PGKNN, "upsert", "plants", "-"]) as process:
        lines = (json.dumps(row) for row in json.loads(rows.to_json(orient="records")))
        message = process.communicate("\n".join(lines))[1]
    assert process.returncode == 0, message
    assert ds.get(range(25, 35))["height"].tolist() == pytest.approx(rows["height"].tolist())
