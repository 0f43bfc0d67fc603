"""A server that is gone or frozen is an error within ten seconds, and Ctrl-C ends any wait."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import psutil
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.plants import QUERIES, answers, plants
from tests.services import (
    PGKNN,
    backends,
    client_process,
    deadline,
    eventually,
    free_port,
    stopped,
    stopped_idle,
)
from tests.sql_dataset import holding_builds

pytestmark = pytest.mark.faults


def connect_with_short_timeout(url):
    """Gives up in half the usual time."""
    return pgknn.connect(make_conninfo(url, connect_timeout=2))


def test_a_server_that_refuses_is_named_at_once():
    port = free_port()
    with deadline(4), pytest.raises(pgknn.ServerError, match=f"(?s)port={port}.*refused"):
        pgknn.connect(f"postgresql://app@127.0.0.1:{port}/app")


def test_a_server_that_accepts_and_says_nothing_fails_a_command():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://app@127.0.0.1:{silent.getsockname()[1]}/app"
        with client_process(url, [*PGKNN, "datasets"]) as process, closing(silent.accept()[0]), deadline(10):
            message = process.communicate()[1]
    assert process.returncode == 1
    assert "timeout" in message
    assert "Traceback" not in message


def test_a_server_that_freezes_fails_a_warm_prediction(ds, proxy):
    with pgknn.connect(proxy.url) as db:
        proxied = db["plants"]
        assert answers(proxied) == answers(ds)
        proxy.freeze(new_links=True)
        with deadline(10), pytest.raises(pgknn.ServerError, match="stopped answering"):
            proxied.predict(QUERIES)
        proxy.freeze(new_links=False)
        assert answers(proxied) == answers(ds)


def test_a_stopped_backend_fails_one_call_however_many_are_pooled(db, ds, sql):
    before = answers(ds, algorithm="scan")
    ds.predict(plants(600), algorithm="scan")
    assert len(backends(sql)) > 1
    with stopped_idle(sql, *backends(sql)):
        with deadline(10), pytest.raises(pgknn.ServerError, match="stopped answering"):
            ds.predict(QUERIES)
        assert answers(ds, algorithm="scan") == before


def test_a_link_that_dies_mid_load_leaves_no_lock_for_the_next_try(ds, proxy):
    proxy.allowance = 100_000
    with connect_with_short_timeout(proxy.url) as db:
        with deadline(10), pytest.raises(pgknn.ServerError, match="stopped answering"):
            db.create("plants", plants(5_000), target="kind", replace=True)
        with deadline(10), pytest.raises(pgknn.ServerError, match="stopped answering"):
            db["plants"].upsert(plants(5_000))
        assert len(ds) == 300
        db.drop("plants")


def test_a_long_query_and_a_long_wait_for_a_lock_are_not_cut_short(url, ds):
    slow = pgknn.Query("SELECT x, x % 2 AS y FROM pg_sleep(4), generate_series(1, 10) x")
    with connect_with_short_timeout(url) as db, psycopg.connect(url) as holder, ThreadPoolExecutor() as pool:
        holder.execute("LOCK TABLE knn_data.plants")
        waiting = pool.submit(db["plants"].delete, [1])
        assert len(db.create("slow", slow, target="y")) == 10
        holder.rollback()
        assert waiting.result() == 1


CLIENT_SCRIPT = """
import sys, numpy, pgknn
from tests.plants import QUERIES, answers, plants
ds = pgknn.connect()["plants"]
before = answers(ds, algorithm="scan")
assert answers(ds) == before
print(flush=True), input()
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True), input()
    sys.exit(answers(ds) != before)
"""


def resume(process):
    print(file=process.stdin, flush=True)


def interrupt(process):
    with deadline(5):  # waiting on a frozen server would take 6 or more
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"


@pytest.mark.parametrize(
    ("call", "allowance"), [("ds.predict(QUERIES)", None), ("ds.upsert(plants(50_000))", 500_000)]
)
def test_ctrl_c_ends_a_call_to_a_frozen_server_and_the_client_carries_on(ds, proxy, call, allowance):
    proxy.allowance = allowance or proxy.allowance
    with client_process(proxy.url, [sys.executable, "-c", CLIENT_SCRIPT.format(call=call)]) as process:
        process.stdout.readline()
        if not allowance:
            proxy.freeze(new_links=True)
        resume(process)
        eventually(lambda: proxy.has_dropped_data)
        proxy.freeze(new_links=True)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        interrupt(process)
        proxy.freeze(new_links=False)
        resume(process)
        assert process.wait() == 0


@pytest.mark.parametrize("frozen", [False, True])
def test_ctrl_c_ends_a_search_on_several_connections(url, ds, sql, frozen):
    call = "ds.predict(plants(200_000), algorithm='scan')"
    searching = "state = 'active' AND query LIKE '%knn._search%'"
    with client_process(url, [sys.executable, "-c", CLIENT_SCRIPT.format(call=call)]) as process:
        process.stdout.readline()
        resume(process)
        eventually(lambda: len(backends(sql, searching)) > 1)
        with stopped(*backends(sql, "xact_start IS NOT NULL")) if frozen else nullcontext():
            interrupt(process)
        eventually(lambda: not backends(sql, "xact_start IS NOT NULL"), seconds=15)
        resume(process)
        assert process.wait() == 0


def test_ctrl_c_ends_an_index_build_whose_backend_is_frozen(url, ds, sql):
    building = "query LIKE 'CREATE INDEX%' AND wait_event_type = 'Lock'"
    call = "ds.create_index().run()"
    with (
        client_process(url, [sys.executable, "-c", CLIENT_SCRIPT.format(call=call)]) as process,
        holding_builds(url),
    ):
        process.stdout.readline()
        resume(process)
        with stopped(*eventually(lambda: backends(sql, building))):
            interrupt(process)


def test_ctrl_c_stops_a_commands_statement_on_the_server_too(url, ds, sql):
    with psycopg.connect(url) as holder:
        holder.execute("LOCK TABLE knn_data.plants")
        with client_process(url, [*PGKNN, "refit", "plants"]) as process:
            eventually(lambda: backends(sql, "wait_event_type = 'Lock'"))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
            assert "Traceback" not in process.stderr.read()
        eventually(lambda: not backends(sql, "wait_event_type = 'Lock'"))
