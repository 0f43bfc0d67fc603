"""Distances within the tie tolerance of each other, here timestamps seen from 0, rank alike everywhere."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.conformance.interfaces import also_on_estimators
from tests.reference import Reference

ORIGIN = {"t": 0}


def test_a_near_tie_has_one_answer_after_a_write(create, db):
    t = 1.2e9 + np.r_[1, 2, 2, 2, 1e6 + np.arange(2000)]
    ds = create({"t": t, "y": ["A"] + ["B"] * 2003}, name="near", target="y", scaling="none", k=1)
    assert ds.predict(*[ORIGIN] * 3) == ["B"] * 3
    ds.dataset.upsert({"t": 1.2e9, "y": "A"})
    assert ds.predict(*[ORIGIN] * 3) == ["A"] * 3
    with pgknn.connect(db.url) as new:
        assert new["near"].predict([ORIGIN] * 3).tolist() == ["A"] * 3


@also_on_estimators
@pytest.mark.parametrize("step", [1, 0.01])
@pytest.mark.slow
def test_rows_whose_ties_chain_are_listed_by_their_own_distances(create, step):
    t = 1.7e9 + step * np.arange(1000.0)[::-1]
    ds = create({"t": t, "y": t}, target="y", task="regression", scaling="none")
    for k in (1, 5, 200):
        mean = approx(1.7e9 + step * (k - 1) / 2, abs=1e-4, rel=0)
        assert ds.ids(*[ORIGIN] * 3, k=k) == [list(range(999, 999 - k, -1))] * 3
        assert ds.predict(*[ORIGIN] * 3, k=k) == [mean] * 3
        assert sum(ds.dataset.predict_interval(ORIGIN, k=k)) / 2 == mean


@also_on_estimators
def test_a_row_left_out_links_no_ties(create):
    t = 1.2e9 + np.array([3.0, 2, 1, -1.2e9])
    assert create({"t": t, "y": [*"abcd"]}, target="y", scaling="none", k=1).neighbors_of(3) == [[2]]


def test_a_sweep_scores_each_k_as_a_search_for_it_alone_does(db):
    rng = np.random.default_rng(0)
    # Each row has a category of its own, so all are about 1 apart, and x leaves near ties and chains.
    rows = pd.DataFrame({"c": map(str, range(40)), "x": rng.integers(60, size=40) * 3e-10})
    settings = {"scaling": "none", "metric": "manhattan", "weights": "uniform"}
    rows["y"] = rng.normal(size=40)
    ds = db.create("swept_ties", rows, target="y", features=["c", "x"], categorical=["c"], **settings)
    records = rows.to_dict("records")
    for ties in ("share", "first"):
        trials = ds.tune(k=range(1, 7), cv="loo", ties=ties, **settings).run().trials
        for k, score in zip(trials["k"], trials["score"], strict=True):
            reference = Reference(
                records, {"c": "category", "x": "number"}, "y", "regression", k=k, ties=ties, **settings
            )
            errors = [
                reference.predict(row, lambda other, own=row: other["c"] != own["c"]) - row["y"]
                for row in records
            ]
            assert score == approx(np.sqrt(np.mean(np.square(errors))))
            assert score == approx(ds.score(k=k, ties=ties))
