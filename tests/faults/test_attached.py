"""An application's table with tenants, while clients, workers and Postgres die or the disk fills."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

import numpy as np
import pandas as pd
import psycopg
import pytest

import pgknn
from tests.faults.breaking import database_objects, kill_postgres
from tests.services import PGKNN, backends, client_process, eventually, running_worker, stopped

pytestmark = pytest.mark.faults

TENANTS = 5
TICKETS = f"""
    CREATE TABLE tickets (id int PRIMARY KEY, tenant int, x float8, z float8, team text);
    INSERT INTO tickets
    SELECT i, i % {TENANTS}, sin(i), cos(3 * i), 'team ' || i % 3 FROM generate_series(1, 12000) i
"""
OPTIONS = {"target": "team", "partition_by": "tenant", "scaling": "none", "k": 3}
ATTACH = [*PGKNN, "attach", "d", "tickets", "--target", "team", "--partition-by", "tenant"]
QUERIES = pd.DataFrame({"tenant": np.arange(20) % TENANTS, "x": np.linspace(-1, 1, 20), "z": 0.3})
WAITING = "wait_event = 'relation'"


def assert_answers_are_those_of_the_table(ds, sql):
    """The client and pgknn's SQL both list the rows that a plain query of the table finds."""
    query = """
        SELECT ARRAY(SELECT id FROM tickets t WHERE t.tenant = q.tenant
                     ORDER BY (t.x - q.x) ^ 2 + (t.z - q.z) ^ 2, id LIMIT 3),
               ARRAY(SELECT id::int FROM knn.neighbors('d', q, exact => true))
        FROM jsonb_to_recordset(%s) AS q (tenant int, x float8, z float8)
    """
    nearest, in_sql = zip(*sql.execute(query, [QUERIES.to_json(orient="records")]), strict=True)
    assert ds.neighbors(QUERIES).ids.tolist() == list(in_sql) == list(nearest)


def move_onto_a_query(sql, turn):
    """Give a row another tenant, and a place where it changes an answer."""
    tenant, x, z = QUERIES.iloc[turn % len(QUERIES)]
    update = "UPDATE tickets SET tenant = %s, x = %s, z = %s WHERE id = %s"
    sql.execute(update, [int(tenant), x + 1e-3 / (1 + turn), z, 1 + turn % 12000])


@pytest.mark.parametrize("verb", ["attach", "drop"])
@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_client_that_stops_while_it_holds_the_table_changes_nothing_and_writes_go_on(
    url, db, sql, verb, fate
):
    sql.execute(TICKETS)
    if verb == "drop":
        db.attach("d", "tickets", **OPTIONS)
    command = ATTACH if verb == "attach" else [*PGKNN, "drop", "d"]
    holding = "pid IN (SELECT pid FROM pg_locks WHERE relation = 'tickets'::regclass AND mode ~ 'Exclusive')"
    before = database_objects(sql)
    with psycopg.connect(url) as holder:
        holder.execute("LOCK knn._fits IN SHARE MODE")
        with client_process(url, command) as process:
            eventually(lambda: process.poll() is not None or backends(sql, f"{WAITING} AND {holding}"))
            assert process.poll() is None, process.stderr.read()
            with stopped(process.pid):
                if fate == "killed":
                    process.kill()
                holder.rollback()
                sql.execute("SET lock_timeout = '1min'")
                move_onto_a_query(sql, 0)
    assert database_objects(sql) == before
    assert_answers_are_those_of_the_table(db.attach("d", "tickets", replace=True, **OPTIONS), sql)


def test_a_worker_killed_in_upkeep_costs_no_write_and_no_answer(stack, url, db, sql):
    sql.execute(TICKETS)
    ds = db.attach("d", "tickets", **OPTIONS)
    is_due = "SELECT FROM knn._datasets d WHERE knn._due_upkeep(d) <> '{}'"
    with psycopg.connect(url) as holder:
        holder.execute("LOCK knn._encodings IN SHARE MODE")
        with running_worker(url, stack.start_broker(), concurrency=1) as doomed:
            eventually(lambda: backends(sql, WAITING))
            move_onto_a_query(sql, 0)
            os.killpg(doomed.pid, signal.SIGKILL)
    for turn in range(1, 30):
        move_onto_a_query(sql, turn)
    assert_answers_are_those_of_the_table(ds, sql)
    with running_worker(url, stack.broker_url, concurrency=1):
        eventually(lambda: not sql.execute(is_due).rowcount)
    assert sql.execute("SELECT in_service FROM knn._encodings").fetchall() == [(True,)]
    assert_answers_are_those_of_the_table(ds, sql)


def test_a_warm_client_and_sql_follow_rows_between_tenants_through_kills_of_postgres(own_stack):
    finished, turns = Event(), []

    def write(url):
        while not finished.is_set():
            with suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as sql:
                for turn in count(len(turns)):
                    move_onto_a_query(sql, turn)
                    turns.append(turn)
                    if finished.wait(0.002):
                        return
            finished.wait(0.05)

    with pgknn.connect() as db, ThreadPoolExecutor() as pool:
        with psycopg.connect(db.url) as sql:
            sql.execute(TICKETS)
        ds = db.attach("d", "tickets", **OPTIONS)
        ds.tune(k=[3], sample=100).wait()  # which starts a worker, and so upkeep
        writing = pool.submit(write, db.url)
        try:
            for _ in range(3):
                enough = len(turns) + 50
                eventually(lambda enough=enough: len(ds.predict(QUERIES)) and len(turns) > enough)
                kill_postgres(own_stack)
                eventually(lambda: not own_stack.postgres.daemon.is_running())
                own_stack.start_database()
        finally:
            finished.set()
        writing.result()
        with psycopg.connect(db.url, autocommit=True) as sql:
            assert_answers_are_those_of_the_table(ds, sql)


def test_a_restored_dump_keeps_the_tenants_and_finishes_a_queued_predict_into(stack, url, bare_url, db, sql):
    sql.execute(TICKETS)
    ds = db.attach("d", "tickets", **OPTIONS)
    source = pgknn.Query("SELECT * FROM tickets WHERE id <= 50")
    job = ds.predict_into("suggestions", source)
    dump = subprocess.check_output([stack.program("pg_dump"), "--format", "custom", url])
    subprocess.check_output([stack.program("pg_restore"), "-e", "-d", bare_url], input=dump)
    with pgknn.connect(bare_url) as restored, psycopg.connect(bare_url, autocommit=True) as new_sql:
        assert restored.job(job.id).run().rows == job.run().rows == 50
        table = "TABLE suggestions ORDER BY id"
        assert new_sql.execute(table).fetchall() == sql.execute(table).fetchall()
        move_onto_a_query(new_sql, 0)
        assert_answers_are_those_of_the_table(restored["d"], new_sql)
