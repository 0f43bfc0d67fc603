"""Seeded random tables, full of ties and gaps, against the slow reference and scikit-learn."""

import random

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from tests.conformance.interfaces import INTERFACES, Client, reference_answers
from tests.random_tables import FIXED_METRICS, random_settings, random_table
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


def filters(rows):
    """Filters, each with the same test in Python for the reference."""
    few = [row["id"] for row in rows[:9]]
    return [
        *[(None, lambda row: True)] * 4,
        ({"part": 0}, lambda row: row["part"] == 0),
        ({"part": [0, 2]}, lambda row: row["part"] in (0, 2)),
        ({"part": {"!=": 1}, "id": few}, lambda row: row["part"] != 1 and row["id"] in few),
    ]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(each, marks=pytest.mark.slow) for each in range(6, 24))]
)
def test_every_interface_gives_the_references_answers(db, adapter, compiled, seed):
    size = 130 if seed % 3 else 40  # 130 is more than the first pass of a scan in SQL keeps
    rows, features, task, queries = random_table(seed, size)
    queries.insert(1, {name: rows[0][name] for name in features})
    dataset = db.create("random", rows, target="y", task=task, features=list(features), replace=True)
    rng = random.Random(seed)
    for turn, metric in enumerate(FIXED_METRICS):
        settings = random_settings(rng, features, task) | {"metric": metric}
        where, keep = rng.choice(filters(rows))
        reference = Reference(rows, features, "y", task, **settings)
        expected = reference_answers(reference, queries, keep)
        for interface in INTERFACES:
            if interface == "cli" and turn != seed % 6:  # each command opens a connection
                continue
            count = 2 if interface == "sql" else len(queries)  # and each query in SQL is planned anew
            found = adapter(interface, dataset).answers(queries[:count], task, where=where, **settings)
            assert found == expected[:count], (interface, settings, where)


@pytest.mark.parametrize("seed", range(100, 108))
def test_row_order_and_column_order_change_nothing(db, seed):
    rows, features, task, queries = random_table(seed)
    rng = random.Random(seed)
    settings = random_settings(rng, features, task) | {"ties": "share"}
    answers = []
    for _ in range(2):
        columns = rng.sample([*features, "y"], len(features) + 1)
        shuffled = [{name: row[name] for name in columns} for row in rng.sample(rows, len(rows))]
        dataset = db.create("random", shuffled, target="y", task=task, replace=True, **settings)
        answers.append(Client(dataset).predict(*queries))
    assert answers[0] == approx(answers[1])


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
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(400, 6)) * [1, 10, 100, 1, 1, 0.1] + 3).astype(np.float32).astype(float)
    train, test = points[:300], points[300:]
    for model, target in (
        (KNeighborsClassifier, rng.integers(3, size=300)),
        (KNeighborsRegressor, rng.normal(size=300)),
    ):
        expected = make_pipeline(scaler(), model(6, weights=weights, metric=metric)).fit(train, target)
        settings = {"k": 6, "weights": weights, "scaling": scaling, "metric": metric, "ties": "first"}
        dataset = db.create("numbers", train, target=target, replace=True, **settings)
        assert dataset.predict(test) == approx(expected.predict(test))
