"""A dataset that a subscription writes to, on a Postgres of its own that allows logical replication."""

import shutil
import tempfile
from pathlib import Path

import pytest

from pgknn.embedded.stack import Stack
from pgknn.store.migrate import migration_sql
from tests.services import configure, eventually, skip_syncing


@pytest.fixture
def postgres(programs):
    home = Path(tempfile.mkdtemp(prefix="pgknn-test-"))
    home.chmod(0o711)  # Postgres, under an account of its own, connects to its own socket
    (home / "programs").symlink_to(programs)
    stack = Stack(home)
    try:
        skip_syncing(stack)
        for setting in ("wal_level = logical", "max_wal_senders = 4", "wal_retrieve_retry_interval = '10ms'"):
            configure(stack, setting)
        stack.postgres.stop()
        stack.postgres.start()
        yield stack.postgres
    finally:
        stack.down()
        shutil.rmtree(home)


@pytest.mark.faults
@pytest.mark.parametrize("is_attached", [False, True])
def test_rows_that_a_subscription_writes_are_logged_and_refitted(postgres, sessions, is_attached):
    source, admin = sessions(postgres.url("postgres")), sessions(postgres.url("template1"))
    source(
        "CREATE SCHEMA knn_data; CREATE TABLE knn_data.d (id bigint PRIMARY KEY, x float8, y text);"
        "INSERT INTO knn_data.d VALUES (10, 1, '0'), (11, 2, '1'); CREATE PUBLICATION rows FOR ALL TABLES"
    )
    source("SELECT pg_create_logical_replication_slot('rows', 'pgoutput')")
    admin(migration_sql())
    admin("CREATE ROLE keeper; GRANT CREATE ON SCHEMA knn_data TO keeper")
    owner = sessions(postgres.url("template1"), "keeper")
    if is_attached:
        owner("CREATE TABLE knn_data.d (id bigint PRIMARY KEY, x float8, y text)")
        owner("SELECT knn.attach('d', 'knn_data.d', target => 'y')")
    else:
        owner.create_line(0)

    def has_caught_up():
        rows = "TABLE knn_data.d ORDER BY id"
        return owner.rows(rows) == source.rows(rows)

    seen = owner.changes()
    admin(
        f"CREATE SUBSCRIPTION rows CONNECTION $${postgres.url('postgres')}$$ "
        "PUBLICATION rows WITH (create_slot = false)"
    )
    eventually(has_caught_up)
    assert owner.rows("SELECT ids FROM knn._log") == [(["10", "11"],)]  # the first copy is one statement
    for statement, ids, mean in [
        ("SELECT 1", ["10", "11"], 1.5),
        ("INSERT INTO knn_data.d VALUES (12, 6, '0')", ["12"], 3),
        ("UPDATE knn_data.d SET id = 13, x = 9 WHERE id = 12", ["12", "13"], 4),
        ("DELETE FROM knn_data.d WHERE id < 12", ["10", "11"], 9),
    ]:
        source(statement)
        eventually(has_caught_up)
        seen = owner.changes(seen)
        assert (sorted(seen["ids"]), owner.fit()["statistics"]["x"]["mean"]) == (ids, mean)
    source("TRUNCATE knn_data.d")
    eventually(has_caught_up)
    assert owner.changes(seen)["reload"]
