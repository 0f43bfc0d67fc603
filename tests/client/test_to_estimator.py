"""`to_estimator` against the dataset that it copies."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import pgknn
from tests.command_line import command  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

KINDS = {"ordinal": {"grade": ["poor", "fair", "good"]}, "cyclic": {"hour": 24}, "location": ("lat", "lon")}
FEATURES = ["x", "colour", "day", "v", "grade", "hour", "lat", "lon"]


def frame(seed, size):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size).round(1)
    return pd.DataFrame(
        {
            "x": x,
            "colour": rng.choice(["crimson", "green", "blue"], size),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, size), "D"),
            "v": list(rng.normal(size=(size, 2)).astype(np.float32)),
            "grade": rng.choice(KINDS["ordinal"]["grade"], size),
            "hour": rng.integers(0, 24, size),
            "lat": rng.uniform(-50, 50, size),
            "lon": rng.uniform(-170, 170, size),
            "shop": rng.integers(0, 2, size),
            "label": np.where(x + rng.normal(size=size) > 0.7, "high", "low"),
            "price": 3 * x + rng.normal(size=size),
        }
    )


ROWS, QUERIES = frame(0, 120), frame(1, 20)
QUERIES.loc[0, "x"], QUERIES.loc[1, "colour"], QUERIES.loc[2, "colour"] = np.nan, None, "Crimson "
QUERIES.loc[3, "shop"], QUERIES.loc[4, "colour"], QUERIES.loc[5, "grade"] = 9, "pink", None


def assert_same(model, ds, **settings):
    distances, ids = ds.neighbors(QUERIES, **settings)
    assert_allclose(model.kneighbors(QUERIES)[0], distances)
    assert_array_equal(model.kneighbors(QUERIES, return_distance=False), ids)
    if ds.task == "classification":
        assert_array_equal(model.predict(QUERIES), ds.predict(QUERIES, **settings))
        assert_allclose(model.predict_proba(QUERIES), ds.predict_proba(QUERIES, **settings))
        assert model.score(QUERIES, QUERIES["label"]) == pytest.approx(ds.score(QUERIES, **settings))
    elif ds.task == "regression":
        assert_allclose(model.predict(QUERIES), ds.predict(QUERIES, **settings))
        assert model.score(QUERIES) == pytest.approx(ds.score(QUERIES, scoring="r2", **settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"target": "label", "class_weight": {"high": 3}, "feature_weights": "learned"},
        {"target": "label", "class_weight": "balanced", "partition_by": "shop", "weights": "distance"},
        {"target": "price", "metric": "learned"},
        {"scaling": "robust", "metric": "manhattan", "ties": "first"},
    ],
    ids=["weighted", "partitioned", "learned", "search"],
)
@pytest.mark.slow
def test_it_answers_as_the_dataset_and_a_refit_as_a_dataset_of_those_rows(db, options):
    ds = db.create("d", ROWS, features=FEATURES, **KINDS, **options)
    model = pickle.loads(pickle.dumps(ds.to_estimator()))
    assert_same(model, ds)
    assert_array_equal(model.kneighbors()[1], ds.neighbors_of(range(len(ROWS))).ids)
    assert_same(model.set_params(k=3), ds, k=3)
    other = {"metric": "chebyshev", "scaling": "minmax"}
    assert_same(ds.to_estimator(**other), ds, **other)

    rows, fresh = frame(2, 100), clone(ds.to_estimator())
    with pytest.raises(NotFittedError):
        fresh.kneighbors(QUERIES)
    fresh.fit(rows, rows[ds.target] if ds.target else None)
    assert_same(fresh, db.create("e", rows, features=FEATURES, **KINDS, **options))


def test_it_is_cross_validated_in_a_pipeline(db):
    model = make_pipeline(db.create("d", ROWS, target="label", features=["x", "colour"]).to_estimator())
    X, y = ROWS[["x", "colour"]], ROWS["label"]
    assert model.predict(X).shape == (len(X),)
    assert 0.6 < cross_val_score(model, X, y, cv=3, scoring="roc_auc", error_score="raise").mean() < 0.95
    assert cross_val_predict(model, X, y, cv=3, method="predict_proba").shape == (len(X), 2)
    with pytest.raises(pgknn.InputError, match="class_weight names"):
        model[0].set_params(class_weight={"high": 2}).fit(X, y == "high")
    with pytest.raises(pgknn.InputError, match="no where="):
        db["d"].to_estimator(where={"shop": 1})


@pytest.mark.slow
def test_the_command_writes_a_file_that_loads_with_no_server(db, command, monkeypatch, tmp_path):  # noqa: F811
    source = "SELECT i AS id, i AS x, i % 2 = 0 AS y, 'private' AS note FROM generate_series(1, 9) i"
    db.create("d", pgknn.Query(source), target="y", features=["x"])
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)
    command("to-estimator", "d", "model.pkl", "--k", 1)
    assert "Cannot write" in command("to-estimator", "d", "no/model.pkl", status=None).message
    stored = (tmp_path / "model.pkl").read_bytes()
    assert [each for each in (db.url, "postgres", "psycopg", "private") if each.encode() in stored] == []
    db.drop("d")
    monkeypatch.delenv("PGKNN_DATABASE_URL")
    program = "import pickle; print(pickle.load(open('model.pkl', 'rb')).predict({'x': [2.1, 3.1]}).tolist())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[True, False]\n"
