"""A predict_into job whose worker or Postgres is killed."""

import os
import signal

import psycopg
import pytest

import pgknn
from pgknn import Query
from tests.faults.breaking import kill_postgres
from tests.services import backends, eventually, running_worker

pytestmark = pytest.mark.faults

POINTS = "SELECT n AS id, sin(n) AS x, cos(3 * n) AS z, sin(2 * n) > 0 AS y FROM generate_series(1, {}) n"


def test_a_part_whose_worker_is_killed_after_it_answered_is_written_once(stack, url, db, sql):
    dataset, source = db.create("d", Query(POINTS.format(200)), target="y"), Query(POINTS.format(30_000))
    job = dataset.predict_into("p", source)
    answers = f"knn_data._knn_job_{job.id}_answers"
    with psycopg.connect(url) as before_answering, psycopg.connect(url) as after_answering:
        before_answering.execute(f"LOCK {answers}")
        with (
            running_worker(url, stack.start_broker(), concurrency=1) as doomed,
            running_worker(url, stack.broker_url, concurrency=1),
        ):
            eventually(lambda: len(backends(sql, "wait_event = 'relation'")) == 2)
            after_answering.execute("SELECT FROM knn._jobs WHERE id = %s FOR NO KEY UPDATE", [job.id])
            before_answering.commit()
            eventually(lambda: len(backends(sql, "wait_event IN ('transactionid', 'tuple')")) == 2)
            os.killpg(doomed.pid, signal.SIGKILL)
            doomed.wait()
            assert sql.execute(f"SELECT count(*), to_regclass('p') FROM {answers}").fetchone() == (2, None)
            after_answering.commit()
            assert job.wait(timeout=120).rows == 30_000
    written = sql.execute("SELECT id, prediction FROM p ORDER BY id").fetchall()
    assert written == list(enumerate(dataset.predict(source), 1))
    assert sql.execute("SELECT to_regclass(%s)", [answers]).fetchone() == (None,)


def test_readers_keep_the_old_table_when_postgres_is_killed_as_it_is_replaced(own_stack):
    # The job's last step stops at this trigger, with the old rows deleted and the new ones written.
    pause = """
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER pause AFTER INSERT ON p EXECUTE FUNCTION pause();
        SELECT pg_advisory_lock(1)
    """
    with pgknn.connect() as db:
        dataset = db.create("d", Query(POINTS.format(200)), target="y")
        dataset.predict_into("p", Query(POINTS.format(10))).wait()
        with psycopg.connect(db.url, autocommit=True) as sql:
            sql.execute(pause)
            job = dataset.predict_into("p", source := Query(POINTS.format(500)), replace=True)
            eventually(lambda: backends(sql, "wait_event = 'advisory'"))
            assert sql.execute("SELECT count(*) FROM p").fetchone() == (10,)
            kill_postgres(own_stack)
        eventually(lambda: not own_stack.postgres.daemon.is_running())
        with psycopg.connect(own_stack.start_database(), autocommit=True) as sql:
            assert sql.execute("SELECT count(*) FROM p").fetchone() in [(10,), (500,)]
            assert job.wait(timeout=120).rows == 500
            written = sql.execute("SELECT id, prediction FROM p ORDER BY id").fetchall()
        assert written == list(enumerate(dataset.predict(source), 1))
