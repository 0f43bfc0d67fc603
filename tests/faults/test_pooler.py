"""No call waits for a second connection while it holds one, so a pool of one is enough."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

import pgknn
from tests.faults.external_servers import pgbouncer, postgres, server_url, set_up_app
from tests.plants import plants

pytestmark = pytest.mark.faults

ROWS, QUERIES = plants(1200), plants(100, seed=1).drop(columns=["id", "kind"])


@pytest.fixture(scope="module")
def port(home):
    with postgres(home, "18") as port:
        set_up_app(port)
        yield port


@pytest.fixture
def pooled(port, size):
    """It lets a stalled call wait past the test's own timeout, or a retry would hide the stall."""
    with pgbouncer(port, ["owner"], f"default_pool_size = {size}\nquery_wait_timeout = 310\n") as pooled:
        yield server_url(pooled, "owner")


@pytest.mark.parametrize(("size", "clients"), [(1, 2), (4, 8)])
def test_clients_that_fill_the_pool_scan_and_stream(pooled, clients, monkeypatch):
    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 1)
    monkeypatch.setattr("pgknn.store.rows.PIECES", 1)

    def predict(options):
        with pgknn.connect(pooled) as db:
            return db["plants"].predict(QUERIES, **options).tolist()

    with pgknn.connect(pooled) as db, ThreadPoolExecutor(clients) as pool:
        expected = db.create("plants", ROWS, target="kind", replace=True).predict(QUERIES).tolist()
        for options in ({"algorithm": "scan"}, {"memory_limit": 100_000}):
            assert list(pool.map(predict, [options] * clients)) == [expected] * clients


@pytest.mark.parametrize("size", [2])
def test_warm_clients_follow_writes_and_leave_nothing_prepared(pooled):
    with pgknn.connect(pooled) as db, pgknn.connect(pooled) as other:
        ds = db.create("line", {"x": np.arange(2000.0)}, k=1, algorithm="brute", replace=True)
        for step in range(5):
            (id,) = ds.upsert({"x": step + 0.5})
            assert [each["line"].neighbors({"x": step + 0.5}).ids.item() for each in (db, other)] == [id] * 2
    with psycopg.connect(pooled, autocommit=True) as sql:
        assert sql.execute("SELECT FROM pg_prepared_statements").fetchall() == []


@pytest.mark.parametrize("size", [1])
def test_jobs_run_side_by_side_on_one_connection(pooled):
    with pgknn.connect(pooled) as db, ThreadPoolExecutor() as pool:
        one, other = (db.create(name, ROWS, target="kind") for name in ("one", "other"))
        jobs = [one.create_index(), other.create_index(), one.tune(k=[1, 7]), other.audit()]
        list(pool.map(lambda job: job.run(), jobs))
        assert [job.status for job in jobs] == ["done"] * 4
