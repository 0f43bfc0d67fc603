"""Clients and Postgres, killed at the worst moments."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from threading import Event

import numpy as np
import psutil
import psycopg
import pytest

import pgknn
from tests.faults.breaking import database_objects, kill_postgres
from tests.faults.proxy import Proxy
from tests.plants import answers, plants
from tests.services import PGKNN, backends, client_process, configure, eventually, stopped, stopped_idle
from tests.sql_dataset import holding_builds

pytestmark = pytest.mark.faults

LOADS = {
    "create": ["create", "other", "--target", "kind"],
    "replace": ["create", "plants", "--target", "kind", "--replace"],
    "upsert": ["upsert", "plants"],
}


@pytest.mark.parametrize("moment", ["mid-copy", "at the last step"])
@pytest.mark.parametrize("load", LOADS)
def test_a_client_killed_mid_load_leaves_nothing_behind(url, sql, ds, tmp_path, load, moment):
    plants(20_000, seed=1).to_parquet(file := tmp_path / "rows.parquet")
    (scratch := tmp_path / "scratch").mkdir()
    before = database_objects(sql), answers(ds)
    with closing(Proxy(url)) as proxy, psycopg.connect(url) as holder:
        if moment == "mid-copy":
            proxy.allowance = 500_000
            reached = "pid IN (SELECT pid FROM pg_stat_progress_copy WHERE tuples_processed > 0)"
        else:
            holder.execute("LOCK TABLE knn._fits IN SHARE MODE")
            reached = "wait_event_type = 'Lock'"
        with client_process(proxy.url, [*PGKNN, *LOADS[load], file], TMPDIR=str(scratch)) as process:
            eventually(lambda: process.poll() is not None or backends(sql, reached))
            assert process.poll() is None, process.stderr.read()
    eventually(lambda: not backends(sql, "xact_start IS NOT NULL"))
    assert (database_objects(sql), answers(ds)) == before
    assert not list(scratch.iterdir())


def test_killing_postgres_loses_no_acknowledged_write_and_splits_none(own_stack):
    acknowledged, errors, finished = [], [], Event()

    def write(ds, first):
        for batch in count(first, 2):
            try:
                ds.upsert(plants(10, batch).assign(id=np.arange(10) + 10 * batch))
                acknowledged.append(batch)
            except pgknn.ServerError as error:
                errors.append(error)
            if finished.is_set():
                return

    with pgknn.connect() as db, ThreadPoolExecutor() as pool:
        ds = db.create("plants", plants(2_000), target="kind")
        writers = [pool.submit(write, ds, first) for first in (200, 201)]
        try:
            for kills in count():
                enough = len(acknowledged) + 10
                eventually(lambda enough=enough: len(acknowledged) > enough)
                answers(ds)
                if kills >= 3 and errors:  # a kill may fall between writes, and go unnoticed
                    break
                kill_postgres(own_stack)
        finally:
            finished.set()
        for writer in writers:
            writer.result()
        with psycopg.connect(db.url) as sql:
            sizes = dict(sql.execute("SELECT id / 10, count(*) FROM knn_data.plants GROUP BY 1").fetchall())
        assert set(acknowledged) <= sizes.keys()
        assert set(sizes.values()) == {10}
        assert answers(ds) == answers(ds, algorithm="scan")


def test_an_index_build_outlasts_a_kill_of_postgres(own_stack):
    points = np.random.default_rng(0).normal(size=(6_000, 8)).astype(np.float32)
    with pgknn.connect() as db:
        ds = db.create("points", points, index=False, algorithm="hnsw")
        with holding_builds(db.url) as is_building:
            job = ds.create_index()
            eventually(is_building)
            worker = psutil.Process(own_stack.worker.pid())
            with stopped(*(process.pid for process in (worker, *worker.children()))):  # nor begin again
                kill_postgres(own_stack)
                eventually(lambda: not own_stack.postgres.daemon.is_running())
                with pytest.warns(pgknn.DataWarning, match="was scanned"):
                    assert ds.neighbors(points[:50], k=1).ids.ravel().tolist() == list(range(50))
        job.wait()
        with psycopg.connect(db.url) as sql:
            indexes = "SELECT indisvalid FROM pg_index WHERE indexrelid::regclass::text LIKE '%hnsw%'"
            assert sql.execute(indexes).fetchall() == [(True,)]
            nearest = "SELECT id, exact FROM knn.neighbors('points', %s::float8[], 1)"
            assert sql.execute(nearest, [points[7].tolist()]).fetchall() == [("7", False)]


def test_the_next_call_reconnects_after_a_restart(own_stack):
    with pgknn.connect(own_stack.start_database()) as outside, pgknn.connect() as embedded:
        ds = outside.create("plants", plants(300), target="kind")
        before = answers(ds)
        own_stack.down()
        with pytest.raises(pgknn.ServerError, match="server running"):
            answers(ds)
        assert answers(embedded["plants"]) == before  # which starts it
        assert answers(ds) == before
        own_stack.down()
        own_stack.start_database()
        assert answers(ds) == before


def test_rows_in_memory_are_not_trusted_after_a_backend_crashes(own_stack):
    """Recovery undoes commits that were not yet on disk, and gives their transaction ids to others."""
    with pgknn.connect() as db:
        configure(own_stack, "autovacuum = off")  # its commits would put the others on disk
        ds = db.create("plants", plants(2_000), target="kind")
        with psycopg.connect(db.url, autocommit=True) as sql:
            answers(ds), answers(ds)
            [(writer,)] = sql.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
            with stopped_idle(sql, writer):
                sql.execute("SET synchronous_commit = off")
                sql.execute("DELETE FROM knn_data.plants WHERE id = 0")
                assert len(ds) == 1_999
                psutil.Process(writer).kill()
            with pytest.raises(psycopg.OperationalError):
                sql.execute("SELECT pg_sleep(120)")
        with psycopg.connect(own_stack.start_database(), autocommit=True) as sql:
            sql.execute("DELETE FROM knn_data.plants WHERE id IN (1, 2)")
        assert len(ds) == 1_998
        assert answers(ds) == answers(ds, algorithm="scan")
