"""When an index is built, when it is used, and that nothing is left when it goes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from pgknn.errors import Error, JobError
from pgknn.jobs.runner import run_here
from tests.services import eventually, running_worker
from tests.sql_dataset import holding_builds, raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    return [{"a": a, "b": b, "y": "pq"[int(a > 0)]} for a, b in rng.normal(size=(rows, 2)).tolist()]


def queued(sql):
    query = "SELECT id, request FROM knn.jobs WHERE kind = 'index' AND status = 'queued'"
    return sql.execute(query).fetchall()


def index_objects(sql):
    """Every index, table, function and record that index jobs have made."""
    query = """
        SELECT relname::text FROM pg_class WHERE relname ~ '^_knn_(hnsw|encoded)'
        UNION ALL SELECT proname::text FROM pg_proc WHERE proname ~ '^_knn_search'
        UNION ALL SELECT knn._index_name(id) FROM knn._indexes
        UNION ALL SELECT knn._encoded_table(id) FROM knn._encodings
    """
    return [name for (name,) in sql.execute(query)]


@pytest.mark.parametrize("is_timed", [False, True])
def test_an_index_no_faster_than_the_scan_is_used_only_on_demand(db, server, in_sql, monkeypatch, is_timed):
    if is_timed:  # as a large one is, against a speed-up that no machine measures
        monkeypatch.setattr("pgknn.engine.analysis.recall.MIN_ROWS", 0)
        monkeypatch.setattr("pgknn.engine.analysis.recall.MIN_SPEED_UP", np.inf)
    ds = db.create("d", table(60), target="y")
    measured = in_sql.index(server)
    assert (measured["status"], measured["recall"], measured["changed"]) == ("unused", 1, 0)
    assert (measured["ef_search"], measured["queries"]) == (54, 6)
    assert (measured["speed_up"] is not None) == is_timed
    assert "no faster" in ds.describe().index["reason"]
    assert in_sql.neighbors([0, 0])[0]["exact"]
    assert not in_sql.neighbors([0, 0], algorithm="hnsw")[0]["exact"]


@pytest.mark.slow
def test_an_index_that_misses_its_target_is_dropped_with_the_reason(db, server, sql, in_sql):
    # The key is the vector's bits, and here the ones that count are drowned by some that weigh nothing.
    points = np.float32(np.random.default_rng(0).random((1500, 12)) < 0.5)
    points[:, :4] += np.random.default_rng(1).integers(1, 3, size=(1500, 4))
    db.create(
        "d", pd.DataFrame({"v": list(points)}), metric="hamming", feature_weights={"v": [1] * 4 + [0] * 8}
    )
    measured = in_sql.index(server)
    assert measured["recall"] < 0.99
    assert "too little" in measured["reason"]
    assert (measured["ready"], measured["index"]) == (False, None)
    assert in_sql.neighbors(points[0].tolist(), algorithm="hnsw")[0]["exact"]


def test_a_stale_index_is_never_used_and_is_rebuilt(db, server, sql, in_sql):
    ds = db.create("d", table(60), target="y", algorithm="hnsw")
    ((job, _),) = queued(sql)
    run_here(server, job)
    in_sql.index(server, recall=0.95)
    ds.configure(k=3, weights="distance")
    assert not in_sql.neighbors([0, 0])[0]["exact"]
    assert in_sql.neighbors([0, 0], scaling="minmax")[0]["exact"]
    assert queued(sql) == []

    for change in (
        lambda: ds.configure(metric="manhattan"),
        lambda: ds.upsert([{"a": 9.0, "b": 9.0, "y": "q"}] * 30),
    ):
        before = set(index_objects(sql))
        change()
        assert in_sql.status()["status"] == "stale"
        assert in_sql.neighbors([0, 0])[0]["exact"]
        ((job, request),) = queued(sql)
        assert request["recall"] == 0.95
        run_here(server, job)
        assert not in_sql.neighbors([0, 0])[0]["exact"]
        assert before.isdisjoint(index_objects(sql))


def test_renaming_an_enums_values_makes_an_index_stale_and_adding_one_does_not(server, sql, in_sql):
    sql.execute("""
        CREATE TYPE side AS ENUM ('left', 'right');
        SELECT knn.create('d', $$SELECT n AS x, (enum_range(NULL::side))[1 + n % 2] AS side
                                 FROM generate_series(0, 29) n$$, settings => '{"algorithm": "hnsw"}')
    """)
    in_sql.index(server)
    sql.execute("ALTER TYPE side ADD VALUE 'middle' BEFORE 'right'")
    assert not in_sql.neighbors({"x": 0, "side": "left"})[0]["exact"]
    for old, new in (("left", "spare"), ("right", "left"), ("spare", "right")):
        sql.execute(f"ALTER TYPE side RENAME VALUE '{old}' TO '{new}'")
    (nearest,) = in_sql.neighbors({"x": 0, "side": "left"}, k=1)
    assert (nearest["id"], nearest["exact"]) == ("1", True)
    assert '"side" was renamed' in in_sql.status()["reason"]
    in_sql.index(server)
    with in_sql.scanning_the_index(times=1):
        assert in_sql.ids({"x": 0, "side": "left"}, k=1) == [1]


def test_a_large_dataset_queues_its_own_index_unless_told_not_to(db, sql, in_sql):
    points = np.random.default_rng(0).normal(size=(25_000, 2))
    db.create("small", points[:4000])
    db.create("declined", points, index=False)
    assert queued(sql) == []
    db.create("d", points).configure(metric="cosine")
    assert len(queued(sql)) == 1
    assert in_sql.status()["status"] == "queued"


def test_asking_again_builds_anew_and_the_old_index_answers_meanwhile(db, server, sql, in_sql, url):
    ds = db.create("d", table(30), target="y", algorithm="hnsw")
    first, before = in_sql.index(server), set(index_objects(sql))
    ((job,),) = sql.execute("SELECT knn.create_index('d')")
    with ThreadPoolExecutor() as pool, holding_builds(url) as is_building:
        running = pool.submit(run_here, server, job)
        eventually(is_building)
        assert ds.describe().index["index"] == first["index"]
        with in_sql.scanning_the_index(times=1):
            assert not in_sql.neighbors([0, 0])[0]["exact"]
    assert running.result().result["recall"] == 1
    assert before.isdisjoint(index_objects(sql))
    assert not in_sql.neighbors([0, 0])[0]["exact"]


@pytest.mark.slow
def test_the_ef_search_chosen_meets_the_target_on_new_queries_filtered_or_not(db, server, in_sql):
    points = np.float32(np.random.default_rng(0).normal(size=(2300, 40)))
    ds = db.create("d", points[:2000], target=points[:2000, 0] > 0)
    measured = in_sql.index(server, recall=0.96)
    assert 20 < measured["ef_search"] < 200

    def recall(queries, where=None):
        exact, found = (
            ds.neighbors(queries, k=10, algorithm=name, where=where) for name in ("brute", "hnsw")
        )
        return np.mean(found.distances <= exact.distances[:, -1:] * (1 + 1e-9))

    assert 0.96 <= recall(points[2000:]) < 1
    assert recall(points[2000:2060], where={"target": True}) >= 0.96


def test_an_index_dropped_by_hand_is_reported_and_not_relied_on(db, server, sql, in_sql):
    db.create("d", table(30), target="y")
    sql.execute(f"DROP INDEX {in_sql.index(server)['index']}")
    assert in_sql.status()["status"] == "missing"
    assert in_sql.neighbors([0, 0], algorithm="hnsw")[0]["exact"]


def test_a_bad_request_is_refused(db, server, sql, in_sql):
    db.create("d", table(1), target="y")
    with raises_sqlstate("22023", "1.5"):
        sql.execute("SELECT knn.create_index('d', recall => 1.5)")
    with pytest.raises(Error, match="too few to index"):
        in_sql.index(server)


def test_dropping_replacing_and_retyping_leave_nothing(db, server, sql, in_sql):
    rows = [row | {"n": place} for place, row in enumerate(table(30))]
    ds = db.create("d", rows, target="y")
    in_sql.index(server)
    ds.upsert([{"id": 0, "n": 0.5}])
    assert in_sql.status()["index"] is None
    in_sql.index(server)
    db.create("d", rows, target="y", replace=True)
    assert index_objects(sql) == []
    in_sql.index(server)
    db.drop("d")
    assert index_objects(sql) == []


@pytest.mark.slow
def test_a_cancelled_build_leaves_nothing_and_blocks_no_write_or_ddl(db, server, sql, url):
    ds = db.create("d", table(30), target="y")
    ((job,),) = sql.execute("SELECT knn.create_index('d')")
    with ThreadPoolExecutor() as pool, holding_builds(url) as is_building:
        running = pool.submit(run_here, server, job)
        eventually(is_building)
        ds.upsert([{"id": 1, "y": "p"}])
        sql.execute("ALTER TABLE knn_data.d ADD note text")
        sql.execute("SELECT knn.cancel(%s)", [job])
        with pytest.raises(JobError, match="cancelled"):
            running.result()
    assert index_objects(sql) == []


def test_two_jobs_at_once_leave_one_index(db, server, sql):
    db.create("d", table(30), target="y")
    jobs = [sql.execute("SELECT knn.create_index('d')").fetchone()[0] for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda job: run_here(server, job).result, jobs)
    assert first["index"] == second["index"]
    assert len({name for name in index_objects(sql) if "hnsw" in name}) == 1


@pytest.mark.slow
def test_a_dataset_can_be_dropped_during_a_build(db, server, sql, url):
    db.create("d", table(30), target="y")
    ((job,),) = sql.execute("SELECT knn.create_index('d')")
    with ThreadPoolExecutor() as pool, holding_builds(url) as is_building:
        running = pool.submit(run_here, server, job)
        eventually(is_building)
        sql.execute("SET statement_timeout = '2min'; SELECT knn.drop('d')")
        with pytest.raises(Error):
            running.result()
    assert index_objects(sql) == []


@pytest.mark.faults
@pytest.mark.parametrize("then", ["retried", "cancelled"])
def test_a_killed_build_leaves_nothing(db, server, sql, url, stack, in_sql, then):
    db.create("d", table(30), target="y")
    ((job,),) = sql.execute("SELECT knn.create_index('d')")
    with holding_builds(url) as is_building:
        with running_worker(url, stack.start_broker()) as worker:
            eventually(is_building)
            os.killpg(worker.pid, signal.SIGKILL)
        eventually(lambda: not is_building())
    abandoned = set(index_objects(sql))
    assert abandoned
    if then == "retried":
        sql.execute("UPDATE knn._parts SET lease_until = now()")  # rather than wait for it to lapse
        assert run_here(server, job).result["recall"] == 1
        assert abandoned.isdisjoint(index_objects(sql))
    else:
        sql.execute("SELECT knn.cancel(%s)", [job])
        assert index_objects(sql) == []
