"""Searches on an index: that it is really used, and that it returns the rows it should."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from pgknn import DataWarning
from tests.services import eventually
from tests.sql_dataset import raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

ROWS = 120


def vectors(rng, width, rows=ROWS):
    """Wide, but with few true dimensions, as real data has."""
    return np.float32(rng.normal(size=(rows, 4)) @ rng.normal(size=(4, width)))


def mixed(rng):
    return pd.DataFrame(
        {
            "moment": 1.7e9 + rng.normal(size=ROWS),
            "gaps": np.where(rng.random(ROWS) < 0.1, np.nan, rng.integers(4, size=ROWS)),
            "day": [datetime.date(2024, 1, 1 + day) for day in rng.integers(28, size=ROWS)],
            "colour": rng.choice(["red", "green", None], ROWS),
            "shop": [f"s{shop}" for shop in rng.integers(45, size=ROWS)],
            "shape": list(vectors(rng, 3)),
        }
    )


SPACES = {
    "euclidean vector": (lambda rng: vectors(rng, 80), {}),
    "cosine vector": (lambda rng: vectors(rng, 80), {"metric": "cosine"}),
    "manhattan vector": (lambda rng: vectors(rng, 8), {"metric": "manhattan"}),
    "chebyshev vector": (lambda rng: vectors(rng, 4), {"metric": "chebyshev"}),
    "scaled vector": (lambda rng: vectors(rng, 8), {"metric": "cosine", "scaling": "standard"}),
    "bits": (lambda rng: np.float32(vectors(rng, 70) > 0), {"metric": "hamming"}),
    "halfvec": (lambda rng: vectors(rng, 3072, rows=50) * 1e5, {}),
    "projection": (lambda rng: vectors(rng, 4100, rows=16), {"metric": "cosine"}),
    "euclidean table": (mixed, {}),
    "manhattan table": (mixed, {"metric": "manhattan", "scaling": "minmax"}),
    "cosine table": (mixed, {"metric": "cosine"}),
    "hamming table": (lambda rng: mixed(rng)[["gaps", "colour", "day"]], {"metric": "hamming"}),
    "date category": (mixed, {"categorical": ["day"]}),
    "wide table": (lambda rng: pd.DataFrame(vectors(rng, 110, rows=40)).add_prefix("x"), {}),
}


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.slow
def test_every_kind_of_space_is_indexed_and_the_index_is_used(db, server, sql, in_sql, space):
    draw, settings = SPACES[space]
    ds = db.create("d", draw(np.random.default_rng(0)), **settings)
    measured = in_sql.index(server)
    assert measured["recall"] >= 0.99
    with in_sql.scanning_the_index(times=8):  # plans can turn generic after five calls
        listings = [in_sql.rows("neighbors_of", id, k=3, algorithm="hnsw") for id in range(8)]
    expected = ds.neighbors_of(list(range(8)), k=3, algorithm="brute").distances
    assert not any(row["exact"] for listing in listings for row in listing)
    assert np.array([[row["distance"] for row in listing] for listing in listings]) == approx(
        expected, abs=1e-6, rel=1e-5
    )
    assert ds.neighbors_of(list(range(8)), k=3, algorithm="hnsw").distances == approx(expected, rel=1e-9)
    with in_sql.scanning_the_index(times=0):
        assert in_sql.rows("neighbors_of", 0, exact=True, algorithm="hnsw")[0]["exact"]


@pytest.mark.slow
def test_a_large_dataset_uses_its_index_and_always_gives_k_rows(db, server, sql, in_sql, monkeypatch):
    monkeypatch.setattr("pgknn.engine.analysis.recall.MIN_SPEED_UP", 0)  # whatever this machine measures
    db.create(
        "d",
        pd.DataFrame({"id": np.arange(1, 5001), "x": np.arange(1.0, 5001), "y": 0.5}),
        target="y",
        task="regression",
    )
    measured = in_sql.index(server, recall=0.9)
    assert measured["recall"] >= 0.9
    assert measured["ready"]
    assert not in_sql.neighbors([0])[0]["exact"]
    sql.execute("""SELECT knn.configure('d', '{"algorithm": "hnsw"}')""")
    with in_sql.scanning_the_index(times=3):
        assert in_sql.ids([0], filter={"x": {">": 4990}}) == [4991, 4992, 4993, 4994, 4995]
        many = in_sql.neighbors([0], k=300)
        assert in_sql.value([0]) == 0.5
    assert [(row["id"], row["exact"]) for row in many] == [(str(id), False) for id in range(1, 301)]
    assert [(row["id"], row["exact"]) for row in in_sql.neighbors([0], k=1500)] == [
        (str(id), True) for id in range(1, 1501)
    ]
    sql.execute("DELETE FROM knn_data.d WHERE x <= 4000")
    assert in_sql.ids([0]) == [4001, 4002, 4003, 4004, 4005]


def test_duplicates_give_k_rows(db, server, in_sql):
    db.create("d", np.float32(np.arange(600) % 3)[:, None] * [1, 1], algorithm="hnsw")
    in_sql.index(server)
    assert in_sql.distances([1, 1], k=150) == [0] * 150


def test_a_zero_row_is_found_though_a_cosine_index_leaves_it_out(db, server, in_sql):
    db.create("d", np.array([[1, 0], [0, 0], [0.9, 0.1], [-1, 0.1]]), metric="cosine", algorithm="hnsw")
    assert in_sql.index(server)["recall"] == 1
    with in_sql.scanning_the_index(times=4):  # by the fast path and then the general one
        assert in_sql.distances([1, 0], k=3) == approx([0, 0.006116, 1], abs=1e-6)
        assert in_sql.distances([0, 0], k=2) == [1, 1]


def test_search_settings_are_restored(db, server, sql, in_sql):
    db.create("d", vectors(np.random.default_rng(0), 4), algorithm="hnsw")
    in_sql.index(server)
    names = ["hnsw.ef_search", "hnsw.iterative_scan", "hnsw.max_scan_tuples", "enable_seqscan"]
    with in_sql.scanning_the_index(times=1):
        sql.execute("SET LOCAL hnsw.ef_search = 77")
        in_sql.neighbors([0, 0, 0, 0])
        assert [sql.execute(f"SHOW {name}").fetchone()[0] for name in names] == ["77", "off", "20000", "on"]


@pytest.mark.slow
def test_an_index_refuses_no_write(db, server, sql, in_sql):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1100) * 1e-3, "c": "a", "v": list(vectors(rng, 2, rows=1100))})
    db.create("d", frame, algorithm="hnsw")
    in_sql.index(server, recall=0.5)
    sql.execute(
        "INSERT INTO knn_data.d (x, c, v) VALUES (1e100, 'new', '[3e38, -3e38]'), "
        "(5e-324, NULL, '[1e-45, 0]'), (NULL, 'a', '[0, 0]')"
    )
    with in_sql.scanning_the_index(times=1):
        assert in_sql.ids({"x": frame["x"].median(), "c": "a", "v": [0, 0]}, k=1) == [1102]
    with in_sql.scanning_the_index(times=0):  # a partial query, and a category that it has no axis for
        assert in_sql.ids({"x": 0, "c": None, "v": [0, 0]}, k=1) == [1101]
        assert in_sql.ids({"x": 1e100, "c": "new", "v": [3e38, -3e38]}, k=1) == [1100]


def test_python_says_why_it_scans_when_asked_for_the_index(db, server, in_sql):
    points = vectors(np.random.default_rng(0), 4, rows=30)
    ds = db.create("d", points)
    with pytest.warns(DataWarning, match="was scanned.*has none"):
        assert ds.neighbors(points[:2], k=1, algorithm="hnsw").ids.tolist() == [[0], [1]]
    in_sql.index(server)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds.neighbors(points[:2], algorithm="hnsw")
    with pytest.warns(DataWarning, match="this call has others"):
        ds.neighbors(points[:2], algorithm="hnsw", metric="cosine")
    ds.configure(metric="cosine")
    with pytest.warns(DataWarning, match="is stale"):
        ds.neighbors(points[:2], algorithm="hnsw")


def test_prediction_sets_on_an_index_are_the_exact_ones(db, server, sql, in_sql):
    rng = np.random.default_rng(0)
    points = vectors(rng, 4, rows=180)
    ds = db.create("d", points[:150], target=np.where(points[:150, 0] > rng.normal(size=150), "p", "q"))
    index = in_sql.index(server)["index"]
    sets = ds.predict_set(points[150:], confidence=0.9, algorithm="hnsw")
    assert sets == ds.predict_set(points[150:], confidence=0.9, algorithm="brute")
    assert {len(each) for each in sets} == {1, 2}
    db.close()  # a backend reports its scans when it ends
    eventually(lambda: sql.execute("SELECT pg_stat_get_numscans(%s::regclass) >= 180", [index]).fetchone()[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_fast_path_gives_the_answers_and_refusals_of_the_general_one(db, server, sql, in_sql, metric):
    points = vectors(np.random.default_rng(0), 80, rows=40)
    points[7] = points[3]
    ds = db.create("d", points, target=np.arange(40) % 3, metric=metric, algorithm="hnsw")
    in_sql.index(server)
    query = points[3].tolist()

    def listing(form="%s::real[]", query=query, k=None):
        return sql.execute(f"SELECT * FROM knn.neighbors('d', {form}, %s)", [query, k]).fetchall()

    def by_the_general_path(k):
        call = "SELECT * FROM knn.neighbors('d', %s::real[], %s, settings => '{}')"
        return sql.execute(call, [query, k]).fetchall()

    assert in_sql.takes_the_fast_path(query)
    with in_sql.scanning_the_index(times=1):
        assert [row[1] for row in listing(k=2)] == ["3", "7"]
    for k in (None, 10, 30):
        assert listing(k=k) == listing("to_jsonb(%s::real[])", k=k) == by_the_general_path(k)
    with raises_sqlstate("22023", "80 numbers"):
        listing(query=query[1:])
    with raises_sqlstate("22023", "k is 0"):
        listing(k=0)
    sql.execute("ALTER TABLE knn_data.d RENAME target TO other")
    with raises_sqlstate("55000", "target"):
        listing()
    sql.execute("ALTER TABLE knn_data.d RENAME other TO target")
    in_sql.upkeep(server)
    for change in ({"algorithm": "auto"}, {"metric": "manhattan"}, {"scaling": "standard"}):
        ds.configure(**change)
        assert listing()[0][-1]  # exact
        ds.configure(algorithm="hnsw", metric=metric, scaling="auto")
        assert not listing()[0][-1]
        in_sql.upkeep(server)
        assert in_sql.takes_the_fast_path(query)


def test_an_index_leaves_to_the_scan_what_float32_cannot_rank(db, in_sql, server):
    db.create("d", {"t": 1.7e9 + np.arange(400.0)[::-1]}, scaling="none", algorithm="hnsw")
    in_sql.index(server, recall=0.5)
    assert not in_sql.neighbors({"t": 1.7e9 + 7})[0]["exact"]
    assert in_sql.ids({"t": 0}) == [399, 398, 397, 396, 395]
    assert in_sql.ids({"t": 0}, k=1) == [399]


def test_the_scan_answers_where_postgres_does_not_count_index_entries(db, server, sql, in_sql):
    db.create("d", vectors(np.random.default_rng(0), 16, rows=60), algorithm="hnsw")
    in_sql.index(server)
    assert not in_sql.neighbors([0] * 16)[0]["exact"]
    sql.execute("SET track_counts = off")
    assert in_sql.neighbors([0] * 16)[0]["exact"]
