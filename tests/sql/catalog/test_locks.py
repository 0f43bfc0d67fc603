"""A change that needs a table to itself waits for it without making others wait."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pgknn
from tests.services import eventually

ROWS = [{"x": x, "note": x, "y": "ab"[x % 2]} for x in range(6)]
CHANGES = {
    "widening": lambda db: db["d"].upsert({"x": 0.5, "y": "a"}),
    "replace": lambda db: db.create("d", ROWS[:4], target="y", replace=True),
    "drop": lambda db: db.drop("d"),
    "another feature": lambda db: db["d"].configure(exclude=[]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_others_go_on_while_a_change_waits_for_an_open_transaction(db, url, sql, change):
    db.create("d", ROWS, target="y", exclude=["note"])
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as holder:
        holder.execute("LOCK TABLE knn_data.d IN ROW EXCLUSIVE MODE")
        changing = pool.submit(CHANGES[change], db)
        eventually(lambda: sql.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        with pgknn.connect(url) as other:
            other["d"].upsert({"x": 9, "y": "c"})
            assert other["d"].predict({"x": 9}, k=1)[0] == "c"
        assert not changing.done()
    changing.result()


def test_dropping_an_index_waits_for_no_writer(shared_db, shared_url, sessions):
    indexed = shared_db.create("indexed_while_written", ROWS, target="y")
    indexed.create_index().wait()
    writer = sessions(shared_url)
    writer("BEGIN; INSERT INTO knn_data.indexed_while_written (x, note, y) VALUES (9, 9, 'a')")
    indexed.drop_index()
    assert writer("SELECT status FROM knn.indexes WHERE dataset = 'indexed_while_written'") is None
    writer("COMMIT")


def test_a_drop_gives_up_at_the_lock_timeout_and_names_the_holder(owner, connect):
    owner.create_line(3)
    reader = connect()
    reader("BEGIN; TABLE knn_data.d")
    owner("SET lock_timeout = '100ms'")
    assert f"process {reader.connection.info.backend_pid} " in owner.error("55P03", "SELECT knn.drop('d')")
    reader("COMMIT")
    owner("BEGIN; SELECT knn.drop('d')")
    assert owner("SHOW lock_timeout") == "100ms"


def test_a_drop_does_not_wait_for_a_transaction_that_waits_for_it(owner, connect):
    owner.create_line(3)
    rival = connect()
    owner("BEGIN; DELETE FROM knn_data.d WHERE id = 0")
    with rival.blocked_in("DELETE FROM knn_data.d WHERE id = 0"):
        owner.error("40P01", "SELECT knn.drop('d')")
        owner("ROLLBACK")
