"""An upgrade from the release that is cut short, or made while the application is at work."""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import psycopg
import pytest

import pgknn
from tests.plants import answers
from tests.services import PGKNN, backends, client_process, eventually, stopped
from tests.upgrade.databases import catalog, stored, upgrade

pytestmark = pytest.mark.faults

# Stops the migration after its nth DDL command, for as long as the test holds advisory lock 1.
PAUSE = """
    CREATE SEQUENCE commands;
    CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
    BEGIN
        IF nextval('public.commands') = {} THEN PERFORM pg_advisory_xact_lock(1); END IF;
    END $$;
    CREATE EVENT TRIGGER pause ON ddl_command_end EXECUTE FUNCTION pause();
    SELECT pg_advisory_lock(1)
"""
AMONG_THE_TABLES, AMONG_THE_FUNCTIONS = 40, 400
WRITE = "UPDATE knn_data.plants SET height = height WHERE id = 1"


def paused(sql, process):
    """The pid of the migration's backend, once it has reached the pause."""
    pids = eventually(lambda: process.poll() is not None or backends(sql, "wait_event = 'advisory'"))
    assert process.poll() is None, process.stderr.read()
    return pids[0]


@pytest.mark.parametrize(
    ("interruption", "commands"),
    [("kill", AMONG_THE_TABLES), ("ctrl-c", AMONG_THE_FUNCTIONS), ("backend", AMONG_THE_FUNCTIONS)],
)
def test_an_interrupted_upgrade_changes_nothing_and_can_be_run_again(
    stack, url, old_url, old, interruption, commands
):
    old.execute(PAUSE.format(commands))
    before = stored(old), catalog(stack, old_url)
    with client_process(old_url, [*PGKNN, "migrate"]) as process:
        backend = paused(old, process)
        if interruption == "backend":
            old.execute("SELECT pg_terminate_backend(%s)", [backend])
        else:
            process.send_signal(signal.SIGKILL if interruption == "kill" else signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode
    old.execute("SELECT pg_advisory_unlock(1)")
    eventually(lambda: not backends(old))
    assert (stored(old), catalog(stack, old_url)) == before
    old.execute(WRITE)
    upgrade(old_url)
    assert stored(old)[0] == before[0][0]
    assert catalog(stack, old_url) == catalog(stack, url)


def test_an_upgrade_whose_client_freezes_does_not_hold_up_writes_for_ever(old_url, old):
    old.execute(PAUSE.format(AMONG_THE_FUNCTIONS))
    with client_process(old_url, [*PGKNN, "migrate"]) as process:
        paused(old, process)
        with stopped(process.pid):
            old.execute("SELECT pg_advisory_unlock(1); SET lock_timeout = '1min'")
            old.execute(WRITE)
    assert old.execute("SELECT version_num FROM knn._version").fetchall() == [("0001",)]


def test_an_upgrade_under_a_busy_application_fails_no_write_and_loses_none(old_url, old):
    finished, heights, predictions, failed_reads = Event(), {}, [], []

    def write(first):
        with psycopg.connect(old_url) as sql:
            for id in count(first, 3):
                sql.execute("INSERT INTO knn_data.plants VALUES (%s, 0, 'peat', '[1,0,0,0]', 'tree')", [id])
                sql.execute("UPDATE knn_data.plants SET height = id / 1e4 WHERE id = %s", [id])
                sql.execute("UPDATE knn_data.edited SET price = price WHERE id = %s", [first % 1000 + 1])
                sql.commit()
                heights[id] = id / 1e4
                if finished.is_set():
                    return

    def read():
        with psycopg.connect(old_url, autocommit=True) as sql:
            while not finished.is_set():
                try:
                    predictions.append(sql.execute("SELECT price FROM priced WHERE id = 7").fetchone())
                except psycopg.ProgrammingError as error:  # it had begun in the release's functions
                    failed_reads.append(error)

    def await_progress():
        written, asked = len(heights), len(predictions)
        eventually(
            lambda: (
                any(each.done() for each in running)
                or (len(heights) > written + 30 and len(predictions) > asked + 5)
            )
        )

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(read), *(pool.submit(write, first) for first in (1000, 1001, 1002))]
        try:
            await_progress()
            upgrade(old_url)
            await_progress()
        finally:
            finished.set()
        for each in running:
            each.result()
    assert len(set(predictions)) == 1
    assert len(failed_reads) <= 1
    assert dict(old.execute("SELECT id, height FROM knn_data.plants WHERE id >= 1000")) == heights
    with pgknn.connect(old_url) as db:
        assert answers(db["plants"], algorithm="brute") == answers(db["plants"], algorithm="scan")
