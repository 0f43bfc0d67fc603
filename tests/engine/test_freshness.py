"""A client's copy of the rows never answers for a version that is past."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psycopg
import pytest
from pytest import approx  # noqa: PT013

import pgknn


@pytest.fixture
def line(db):
    """2,000 rows at x = 0, 0.5, 1 and so on, already in memory."""
    ds = db.create("line", pd.DataFrame({"x": np.arange(2000) / 2, "y": ["a", "b"] * 1000}), target="y", k=1)
    ds.predict([{"x": 0}] * 3)
    return ds


@pytest.mark.parametrize(("seed", "task"), [*enumerate(["classification", "regression"] * 2)])
@pytest.mark.slow
def test_a_patched_cache_answers_as_a_fresh_scan_does(db, seed, task):
    rng = random.Random(seed)
    name = str if seed >= 2 else int

    def row(id):
        label = rng.choice([0, 1, 2, None])
        return {"id": name(id), "x": rng.choice([None, *range(30)]), "c": rng.choice("pqrs"), "y": label}

    ds = db.create(
        "live", [row(id) for id in range(0, 3000, 2)], target="y", task=task, algorithm="brute", k=9
    )
    queries = [row(0) for _ in range(6)]
    for _ in range(12):
        if rng.random() < 0.7:
            ds.upsert([row(id) | {"c": rng.choice("pqnew")} for id in rng.sample(range(3000), 12)])
        else:
            ds.delete([name(id) for id in rng.sample(range(3000), 20)])
        call = {
            "ties": rng.choice(["share", "first"]),
            "where": rng.choice([None, None, {"c": ["p", "n"]}]),
        }
        assert ds.predict(queries, **call) == approx(ds.predict(queries, algorithm="scan", **call))
        assert (
            ds.neighbors(queries, **call).ids == ds.neighbors(queries, algorithm="scan", **call).ids
        ).all()


@pytest.mark.parametrize("ties", ["share", "first"])
def test_rows_written_since_the_load_reach_only_the_queries_near_them(db, url, ties):
    rng = np.random.default_rng(0)
    points, labels = rng.integers(40, size=(2020, 2)).astype(np.float32), rng.integers(3, size=2020)
    ds = db.create("grid", points[:2000], target=labels[:2000], k=4, ties=ties)
    ds.predict(points[:3])
    ds.upsert(points[2000:], target=labels[2000:])
    with pgknn.connect(url) as other:
        reloaded = other["grid"]
        np.testing.assert_equal(ds.neighbors(points[-300:]), reloaded.neighbors(points[-300:]))
        assert ds.predict_proba(points[-300:]) == approx(reloaded.predict_proba(points[-300:]))


def test_a_transaction_that_commits_late_is_seen(line, url):
    with psycopg.connect(url) as slow:
        slow.execute("INSERT INTO knn_data.line (x, y) VALUES (-5, 'b')")
        line.upsert({"x": -9, "y": "a"})
        assert line.predict({"x": -5}).tolist() == ["a"]
    assert line.predict({"x": -5}).tolist() == ["b"]


def test_neither_an_error_nor_a_warning_comes_from_rows_that_are_past(db, sql):
    ds = db.create("few", {"x": [0.5, 1.5], "y": ["a", "b"]}, target="y", algorithm="brute")
    assert ds.predict({"x": 0}, k=1).tolist() == ["a"]
    sql.execute("INSERT INTO knn_data.few (x, y) VALUES (2.5, 'b')")
    assert ds.predict({"x": 0}, k=3).tolist() == ["b"]
    sql.execute("UPDATE knn_data.few SET y = NULL")
    with pytest.warns(pgknn.DataWarning, match="no row that could vote"):
        assert ds.predict({"x": 0}).tolist() == [None]
    sql.execute("UPDATE knn_data.few SET y = 'c'")
    assert ds.predict({"x": 0}).tolist() == ["c"]


def test_classes_come_and_go_with_their_rows(line):
    (id,) = line.upsert({"x": -1, "y": "A first"})
    assert line.classes.tolist() == ["A first", "a", "b"]
    assert line.predict_proba({"x": -1}).tolist() == [[1, 0, 0]]
    line.delete(id)
    assert line.classes.tolist() == ["a", "b"]
    assert line.predict_proba({"x": -1}).tolist() == [[1, 0]]


def test_truncate_and_replace_and_drop_are_seen(line, url, sql):
    sql.execute("TRUNCATE knn_data.line; INSERT INTO knn_data.line (x, y) VALUES (3, 'z')")
    assert line.predict({"x": 0}).tolist() == ["z"]
    with pgknn.connect(url) as other:
        other.create("line", [{"w": 1.5, "y": "new"}], target="y", replace=True)
        assert line.predict({"w": 0}).tolist() == ["new"]
        other.drop("line")
    with pytest.raises(pgknn.NotFoundError, match="line"):
        line.predict({"w": 0})


def test_threads_see_their_own_writes(line):
    def write_then_read(number):
        (id,) = line.upsert({"x": 5000.0 + number, "y": "b"})
        return line.neighbors({"x": 5000.0 + number}).ids[0, 0] == id

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(write_then_read, range(60)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_keep_working(line):
    def write_then_read():
        line.upsert({"x": -3, "y": "b"})
        assert line.predict([{"x": -3}] * 5000).tolist() == ["b"] * 5000

    line.predict([{"x": 0}] * 5000)
    child = multiprocessing.get_context("fork").Process(target=write_then_read)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert line.predict({"x": -3}).tolist() == ["b"]


def test_the_next_call_reconnects_after_its_connection_was_cut(line, sql):
    sql.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    assert line.predict({"x": 0.5}).tolist() == ["b"]
