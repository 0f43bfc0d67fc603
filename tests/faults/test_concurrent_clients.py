"""Clients that read, write and reconfigure one dataset at the same time."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.faults import concurrent_client
from tests.faults.deadlocks import lose_a_deadlock, with_short_deadlock_timeout
from tests.plants import plants
from tests.services import backends, client_process, eventually

TURNS = 50


def possible_values(events, key, call):
    """The values of `key` written by the end of `call`, and not surely replaced before it began."""
    writes = [event for event in events if key in event]
    latest = max(write["began"] for write in writes if write["ended"] < call["began"])
    return {write[key] for write in writes if write["began"] < call["ended"] and write["ended"] >= latest}


@pytest.mark.faults
def test_eight_clients_at_once_all_succeed_and_get_answers_of_a_current_version(db, url):
    concurrent_client.create(db, 0, 0)
    events = [{"version": 0, "configuration": 0, "began": 0, "ended": 0}]
    with ExitStack() as stack:
        commands = (
            [sys.executable, "-m", concurrent_client.__name__, str(number), str(TURNS)] for number in range(8)
        )
        processes = [stack.enter_context(client_process(url, command)) for command in commands]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        outputs = [process.communicate() for process in processes]
    assert not (failures := "\n".join(errors for _, errors in outputs).strip()), failures
    events += [json.loads(line) for lines, _ in outputs for line in lines.splitlines()]
    assert len(events) == 1 + 8 * TURNS
    for call in (event for event in events if "answer" in event):
        assert any(
            np.allclose(call["answer"], concurrent_client.expected(version, configuration), rtol=0, atol=1e-7)
            for version in possible_values(events, "version", call)
            for configuration in possible_values(events, "configuration", call)
        ), call


IDS = [1, 2, 3]
WRITES = {
    "upsert": lambda ds: ds.upsert([{"id": id, "kind": "tree"} for id in IDS]).tolist() == IDS,
    "upsert from an iterator": lambda ds: len(ds.upsert({"id": id, "kind": "tree"} for id in IDS)) == 3,
    "delete": lambda ds: ds.delete(IDS) == 3,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_postgres_picks_to_end_a_deadlock_is_made_again(url, sql, ds, write):
    first, second, third = (f"SELECT FROM knn_data.plants WHERE id = {id} FOR UPDATE" for id in IDS)
    with pgknn.connect(with_short_deadlock_timeout(url)) as db:
        assert lose_a_deadlock(url, sql, lambda: WRITES[write](db["plants"]), first, second, third)


def test_a_database_whose_default_is_serializable_fails_no_write(url, sql, ds):
    strict = make_conninfo(url, options="-c default_transaction_isolation=serializable")
    with pgknn.connect(strict) as db, ThreadPoolExecutor() as pool, psycopg.connect(url) as other:
        other.execute("UPDATE knn_data.plants SET height = 0")
        writing = pool.submit(db["plants"].upsert, plants(3, seed=1))
        eventually(lambda: backends(sql, "wait_event_type = 'Lock'"))
        other.commit()
        writing.result()
    assert ds.get([0, 1, 2])["height"].tolist() == plants(3, seed=1)["height"].tolist()


def test_rows_from_an_iterator_are_not_lost_when_the_dataset_changes_as_they_are_read(db):
    ds = db.create("d", [{"x": 1, "z": 1}, {"x": 2, "z": 2}])

    def rows(meanwhile):
        meanwhile()
        yield {"x": 3, "z": 3}

    assert ds.upsert(rows(lambda: ds.configure(features=["x"]))).tolist() == [2]
    with pytest.raises(pgknn.InputError, match="Nothing was written"):
        ds.upsert(rows(lambda: ds.upsert({"id": 0, "x": 1.5})))
    assert len(ds) == 3


def test_a_search_on_several_connections_finishes_while_a_truncate_waits_for_it(url, sql, db, ds):
    """Its further connections would queue behind the truncate, in a deadlock that Postgres cannot see."""
    queries = plants(200, seed=1)
    expected = ds.predict(queries).tolist()
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'knn_data.plants'::regclass"
    with psycopg.connect(url) as other, ThreadPoolExecutor() as pool, psycopg.connect(url) as blocker:
        blocker.execute("LOCK TABLE knn_data.plants")
        searching = pool.submit(db["plants"].predict, queries, algorithm="scan")
        eventually(lambda: sql.execute(waiting).rowcount == 1)
        emptying = pool.submit(other.execute, "SET lock_timeout = '2min'; TRUNCATE knn_data.plants")
        eventually(lambda: sql.execute(waiting).rowcount == 2)
        blocker.rollback()
        emptying.result()
        assert searching.result().tolist() == expected
