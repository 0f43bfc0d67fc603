"""Seeded random tables, full of ties and gaps, against the slow reference and scikit-learn."""

import random

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from tests.random_tables import draw, draw_settings
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


def same(found, expected, task):
    if task == "classification":
        return list(found) == list(expected)
    return list(found) == approx([np.nan if each is None else each for each in expected], nan_ok=True)


@pytest.mark.parametrize("seed", range(24))
def test_every_exact_path_gives_the_references_answers(db, compiled, seed):
    rows, features, task, queries = draw(seed)
    ds = db.create("drawn", rows, target="y", task=task, features=list(features))
    dice = random.Random(seed)
    paths = [{"algorithm": name} for name in ("brute", "kd_tree", "ball_tree", "scan")] + [
        {"memory_limit": 1}
    ]
    for _ in range(4):
        settings = draw_settings(dice, features, task)
        reference = Reference(rows, features, "y", task, **settings)
        where, keep = (
            ({"part": 0}, lambda row: row["part"] == 0) if dice.random() < 0.3 else (None, lambda row: True)
        )
        predictions = [reference.predict(query, keep) for query in queries]
        distances, ids = zip(*(reference.neighbors(query, keep) for query in queries), strict=True)
        shares = [reference.shares(query, keep) for query in queries]
        for path in paths:
            call = {**settings, **path, "where": where}
            assert same(ds.predict(queries, **call), predictions, task), call
            found = ds.neighbors(queries, **call)
            assert found.ids.tolist() == list(ids), call
            assert found.distances == approx(np.array(distances), rel=1e-7, abs=1e-12), call
            if task == "classification":
                expected = [[share.get(label, 0) for label in ds.classes] for share in shares]
                assert ds.predict_proba(queries, **call) == approx(np.array(expected)), call


@pytest.mark.parametrize("seed", range(100, 108))
def test_row_order_and_column_order_change_nothing(db, seed):
    rows, features, task, queries = draw(seed)
    dice = random.Random(seed)
    settings = draw_settings(dice, features, task) | {"ties": "share"}
    answers = []
    for _ in range(2):
        columns = dice.sample([*features, "y"], len(features) + 1)
        shuffled = [{name: row[name] for name in columns} for row in dice.sample(rows, len(rows))]
        answers.append(
            db.create("drawn", shuffled, target="y", task=task, replace=True, **settings).predict(queries)
        )
    assert same(*answers, task)


@pytest.mark.parametrize("seed", range(200, 206))
def test_an_explanations_weights_add_up_to_its_vote(db, seed):
    rows, features, _, queries = draw(seed)
    rows = [row | {"y": row["y"] and ("a" if row["y"] in ("a", 2.0) else "b")} for row in rows]
    settings = draw_settings(random.Random(seed), features, "classification")
    ds = db.create("drawn", rows, target="y", features=list(features), **settings)
    for query in queries:
        why = ds.explain(query)
        totals = {
            label: sum(row.weight for row in why.neighbors if row.target == label) for label in why.votes
        }
        assert totals == approx(why.votes)
        assert why.votes == approx(Reference(rows, features, "y", **settings).shares(query))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("scaling", "scaler", "metric"),
    [
        ("standard", StandardScaler, "euclidean"),
        ("minmax", MinMaxScaler, "manhattan"),
        ("robust", RobustScaler, "chebyshev"),
        ("standard", StandardScaler, "cosine"),
    ],
)
def test_answers_without_ties_are_scikit_learns(db, weights, scaling, scaler, metric):
    dice = np.random.default_rng(0)
    points = (dice.normal(size=(400, 6)) * [1, 10, 100, 1, 1, 0.1] + 3).astype(np.float32).astype(float)
    train, test = points[:300], points[300:]
    for model, target in (
        (KNeighborsClassifier, dice.integers(3, size=300)),
        (KNeighborsRegressor, dice.normal(size=300)),
    ):
        theirs = make_pipeline(scaler(), model(6, weights=weights, metric=metric)).fit(train, target)
        settings = {"k": 6, "weights": weights, "scaling": scaling, "metric": metric, "ties": "first"}
        ours = db.create("plain", train, target=target, replace=True, **settings)
        assert ours.predict(test) == approx(theirs.predict(test))
