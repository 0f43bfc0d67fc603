"""The vote on one row, with the rows behind it."""

import random

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from tests.random_tables import random_settings, random_table
from tests.reference import Reference


def test_a_stored_row_is_left_out_and_its_duplicate_is_not(db, algorithm):
    ds = db.create("d", {"x": [0, 0], "y": ["a", "b"]}, target="y", k=1, scaling="none", algorithm=algorithm)
    assert [ds.explain(id=id).prediction for id in (0, 1)] == ["b", "a"]
    assert ds.score() == 0


def test_a_stored_row_is_left_out_before_places_are_shared(db, algorithm):
    ds = db.create("d", {"x": [0] * 3, "y": [*"aab"]}, target="y", k=1, scaling="none", algorithm=algorithm)
    assert ds.explain(id=0).votes == ds.explain(id=1).votes == approx({"a": 0.5, "b": 0.5})


def test_the_nearest_row_with_another_label_is_found_however_far(db):
    rows = pd.DataFrame({"x": np.arange(500) / 2, "y": ["near"] * 498 + ["far", "farther"]})
    ds = db.create("far", rows, target="y", scaling="none")
    assert (ds.explain(id=0).rival.id, ds.explain(id=0).rival.distance) == (498, 249)
    assert ds.explain(id=0, where={"y": ["near", "farther"]}).rival.id == 499


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
@pytest.mark.parametrize("seed", range(200, 206))
def test_an_explanations_weights_add_up_to_its_vote(db, seed):
    rows, features, _, queries = random_table(seed)
    rows = [row | {"y": row["y"] and ("a" if row["y"] in ("a", 2.0) else "b")} for row in rows]
    settings = random_settings(random.Random(seed), features, "classification")
    ds = db.create("d", rows, target="y", features=list(features), **settings)
    for query in queries:
        why = ds.explain(query)
        totals = {
            label: sum(row.weight for row in why.neighbors if row.target == label) for label in why.votes
        }
        assert totals == approx(why.votes)
        assert why.votes == approx(Reference(rows, features, "y", **settings).shares(query))
