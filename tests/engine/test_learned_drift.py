"""Rows beyond what a metric was learned from are found by queries like them, with no learning again."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

pytestmark = pytest.mark.slow

NOISE = 9


def houses(size, seed, areas=(40, 200), wards=("north", "south")):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"area": random.uniform(*areas, size), "ward": random.choice(wards, size)})
    premium = rows.ward.map({"south": 0, "north": 60, "east": 300})
    return rows.assign(price=2.5 * rows.area + premium + random.normal(0, NOISE, size))


def stale_notes(dataset):
    return " ".join(note for note in dataset.describe().notes if "learns it again" in note)


@pytest.mark.parametrize(
    ("feature", "drift"),
    [("area", {"areas": (200, 400)}), ("area", {"areas": (-160, 40)}), ("ward", {"wards": ["east"]})],
    ids=["larger", "smaller", "new ward"],
)
def test_new_kinds_of_rows_predict_their_like(db, sql, feature, drift):
    ds = db.create("d", houses(600, 0), target="price", metric="learned")
    usual, new = houses(100, 1), houses(100, 2, **drift)
    before = ds.score(usual)
    assert not stale_notes(ds)
    ds.upsert(houses(100, 3, **drift))
    assert ds.score(new) < min(1.5 * NOISE, 1.15 * ds.score(new, metric="euclidean"))
    assert ds.score(usual) < 1.03 * before
    assert f"values of {feature!r} beyond" in stale_notes(ds)
    query = new.drop(columns="price").iloc[0].to_dict()
    in_sql = sql.execute("SELECT knn.predict('d', %s::jsonb)", [json.dumps(query)]).fetchone()[0]
    assert float(in_sql) == approx(ds.predict(query))


def test_a_class_beyond_the_fitted_range_is_found(db):
    def sized(rows):
        return rows.assign(
            price=np.array(["small", "medium", "large", "huge"])[(rows.area // 100).astype(int)]
        )

    ds = db.create("d", sized(houses(300, 0)), target="price", metric="learned")
    ds.upsert(sized(houses(100, 1, areas=(200, 400))))
    assert ds.score(sized(houses(100, 2, areas=(200, 400)))) > 0.9


def test_a_trend_in_a_date_is_followed_as_rows_arrive(db):
    random = np.random.default_rng(0)
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400), "x": random.normal(size=400)})
    days["y"] = 0.2 * days.index + 5 * (days.day.dt.day_of_week > 4) + days.x + random.normal(0, 0.3, 400)
    ds = db.create("d", days[:300], target="y", metric="learned")
    at_first = ds.score(days[300:320])
    ds.upsert(days[300:380])
    assert ds.score(days[380:]) < min(1.5 * at_first, ds.score(days[380:], metric="euclidean"))


def test_a_wild_value_spoils_neither_predictions_nor_importance(db):
    rows = houses(300, 0)
    ds = db.create("d", rows, target="price", metric="learned")
    assert 400 < ds.predict({"area": 1e9, "ward": "south"}) < 600
    weights, curves = ds.describe().columns.weight.dropna().tolist(), ds.feature_curves().importance
    ds.upsert({"area": 1e9, "ward": "south", "price": 500})
    assert ds.describe().columns.weight.dropna().tolist() == approx(weights, rel=0.05)
    assert np.array(ds.feature_curves().importance.select_dtypes("number")) == approx(
        np.array(curves.select_dtypes("number")), rel=0.05
    )


def test_describe_tells_when_the_rows_have_doubled(db):
    ds = db.create("d", houses(100, 0), target="price", metric="learned")
    ds.upsert(houses(100, 1))
    assert "learned from 100 rows, and there are now 200" in stale_notes(ds)
    ds.configure(metric="learned")
    assert not stale_notes(ds)
