"""Ties depend on the set of rows alone, however they are split up and searched."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.estimators import KNNRegressor
from tests.reference import Reference
from tests.sql_dataset import SqlDataset

PATHS = [{"algorithm": "brute"}, {"algorithm": "kd_tree"}, {"algorithm": "scan"}, {"memory_limit": 1}]


def test_a_near_tie_has_one_answer_after_a_write(db, url, sql):
    t = 1.2e9 + np.r_[1, 2, 2, 2, 1e6 + np.arange(2000)]
    ds = db.create("near", {"t": t, "y": ["A"] + ["B"] * 2003}, target="y", scaling="none", k=1)
    queries = [{"t": 0}] * 3
    assert ds.predict(queries).tolist() == ["B"] * 3
    ds.upsert({"t": 1.2e9, "y": "A"})
    with pgknn.connect(url) as new:
        assert ds.predict(queries).tolist() == new["near"].predict(queries).tolist() == ["A"] * 3
    assert SqlDataset(sql, "near").predict({"t": 0}) == "A"


@pytest.mark.parametrize("step", [1, 0.01])
def test_rows_whose_ties_chain_are_listed_by_their_own_distances(db, sql, compiled, step):
    t = 1.7e9 + step * np.arange(1000.0)[::-1]
    ds = db.create("chain", {"t": t, "y": t}, target="y", task="regression", scaling="none")
    estimator = KNNRegressor().fit(t[:, None], t)
    for k in (1, 5, 200):
        nearest = list(range(999, 999 - k, -1))
        for path in PATHS:
            assert ds.neighbors([{"t": 0}] * 3, k=k, **path).ids.tolist() == [nearest] * 3
            assert ds.predict([{"t": 0}] * 3, k=k, **path) - 1.7e9 == approx(step * (k - 1) / 2, abs=1e-4)
        assert sum(ds.predict_interval({"t": 0}, k=k)) / 2 - 1.7e9 == approx(step * (k - 1) / 2, abs=1e-4)
        assert SqlDataset(sql, "chain").ids({"t": 0}, k=k) == nearest
        assert estimator.kneighbors([[0.0]], k)[1].tolist() == [nearest]


def test_an_index_leaves_to_the_scan_what_float32_cannot_rank(db, sql, server):
    db.create("far", {"t": 1.7e9 + np.arange(400.0)[::-1]}, scaling="none", algorithm="hnsw")
    in_sql = SqlDataset(sql, "far")
    in_sql.index(server, recall=0.5)
    assert not in_sql.neighbors({"t": 1.7e9 + 7})[0]["exact"]
    assert in_sql.ids({"t": 0}) == [399, 398, 397, 396, 395]
    assert in_sql.ids({"t": 0}, k=1) == [399]


def test_a_row_left_out_links_no_ties(db):
    t = 1.2e9 + np.array([3.0, 2, 1, -1.2e9])
    ds = db.create("gap", {"t": t, "y": [*"abcd"]}, target="y", scaling="none", k=1)
    for path in PATHS:
        assert ds.neighbors_of(3, **path).ids.tolist() == [[2]]


def test_a_sweep_scores_each_k_as_a_search_for_it_alone_does(shared_db):
    dice = np.random.default_rng(0)
    # Each row has a category of its own, so all are about 1 apart, and x leaves near ties and chains.
    rows = pd.DataFrame({"c": map(str, range(40)), "x": dice.integers(60, size=40) * 3e-10})
    settings = {"scaling": "none", "metric": "manhattan", "weights": "uniform"}
    rows["y"] = dice.normal(size=40)
    ds = shared_db.create("swept_ties", rows, target="y", features=["c", "x"], categorical=["c"], **settings)
    records = rows.to_dict("records")
    for ties in ("share", "first"):
        trials = ds.tune(k=range(1, 7), cv="loo", ties=ties, **settings).wait().trials
        for k, score in zip(trials["k"], trials["score"], strict=True):
            slow = Reference(
                records, {"c": "category", "x": "number"}, "y", "regression", k=k, ties=ties, **settings
            )
            errors = [
                slow.predict(row, lambda other, own=row: other["c"] != own["c"]) - row["y"] for row in records
            ]
            assert score == approx(np.sqrt(np.mean(np.square(errors))))
            assert score == approx(ds.score(k=k, ties=ties))
