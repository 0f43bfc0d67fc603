"""How a dataset gets, keeps and uses a learned metric. tests/conformance checks its answers."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn

pytestmark = pytest.mark.slow


def houses(size, seed=0):
    """The price rises with the area and is higher in one ward. The rest is noise."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(size, 4)), columns=["a", "b", "c", "d"])
    rows["area"], rows["ward"] = random.uniform(0, 10, size), random.choice(["north", "south"], size)
    rows["price"] = 10 * rows.area + 20 * (rows.ward == "north") + random.exponential(2, size)
    return rows


ROWS, NEW = houses(200), houses(100, seed=1)


def error(dataset, **options):
    return float(np.sqrt(np.mean((dataset.predict(NEW, **options) - NEW.price) ** 2)))


def metric_id(sql):
    query = "SELECT description #>> '{learned_metric,id}' FROM knn._datasets WHERE name = 'd'"
    return sql.execute(query).fetchone()[0]


def copy_to_own_table(sql):
    sql.execute("DROP TABLE IF EXISTS own")
    sql.execute("CREATE TABLE own AS TABLE knn_data.d; ALTER TABLE own ADD PRIMARY KEY (id)")


def test_the_metric_alone_brings_its_k_and_weights_and_far_better_answers(db):
    ds = db.create("d", ROWS, target="price")
    plain, for_one_call = ds.predict(NEW), ds.predict(NEW, metric="learned")
    assert ds.settings.metric == "euclidean"
    ds.configure(metric="learned")
    assert (ds.settings.k, ds.settings.weights) == (100, "softmax")
    assert ds.predict(NEW) == approx(for_one_call)
    assert ds.predict(NEW, metric="euclidean") == approx(plain)
    assert error(ds) < error(ds, metric="euclidean") / 2
    assert ds.describe().columns.set_index("name").importance.idxmax() == "area"

    ds.configure(weights="distance")
    assert ds.predict(NEW, weights=None) == approx(for_one_call)
    ds.configure(weights=None)
    assert ds.settings.weights == "softmax"
    ds.configure(metric=None)
    assert (ds.settings.k, ds.settings.weights) == (5, "uniform")
    ds.configure(k=9, weights="gaussian")
    ds.configure(metric="learned")
    assert (ds.settings.k, ds.settings.weights) == (9, "gaussian")


def test_new_rows_vote_at_once_and_only_configure_learns_again(db, sql):
    ds = db.create("d", ROWS, target="price", metric="learned")
    first, query = metric_id(sql), NEW.iloc[:1]
    before = ds.neighbors(query, k=3, algorithm="brute").distances[0]
    (added,) = ds.upsert(query.assign(price=777.0))
    ds.refit()
    ds.configure(scaling="minmax", k=4)
    found = ds.neighbors(query)
    assert (found.ids[0, 0], found.distances[0].tolist()) == (added, [0, *before])
    assert ds.predict(query, k=1) == approx([777])
    assert metric_id(sql) == first
    ds.configure(metric="learned")
    assert metric_id(sql) not in (None, first)


def test_a_change_of_features_or_their_weights_learns_again(db):
    ds = db.create("d", ROWS, target="price", metric="learned", exclude=["area"])
    without_area = error(ds)
    ds.configure(exclude=[])
    assert error(ds) < without_area / 4
    ds.configure(feature_weights={"area": 0})
    assert error(ds) == approx(without_area, rel=0.2)
    with pytest.raises(pgknn.InputError, match="one call's feature_weights cannot change"):
        ds.predict(NEW, feature_weights={"area": 2})


@pytest.mark.parametrize(
    ("rows", "target", "message"),
    [(ROWS, None, "learned from a target"), (ROWS[:12], "price", r"too few rows .* at least \d+ .* has 12")],
    ids=["no target", "few rows"],
)
def test_what_cannot_be_learned_from_is_refused_and_changes_nothing(db, sql, rows, target, message):
    with pytest.raises(pgknn.InputError, match=message):
        db.create("d", rows, target=target, metric="learned")
    assert "d" not in db
    ds = db.create("d", rows, target=target)
    with pytest.raises(pgknn.InputError, match=message):
        ds.configure(metric="learned")
    with pytest.raises(pgknn.InputError, match=message):
        ds.neighbors(NEW, metric="learned")
    assert ds.settings.metric == "euclidean"
    copy_to_own_table(sql)
    with pytest.raises(pgknn.InputError, match=message):
        db.attach("own", "own", target=target, metric="learned")
    assert "own" not in db


def test_an_attached_table_learns_what_a_copy_does(db, sql):
    copy = db.create("d", ROWS, target="price", metric="learned")
    copy_to_own_table(sql)
    attached = db.attach("own", "own", target="price", metric="learned")
    assert attached.predict(NEW) == approx(copy.predict(NEW))


def test_a_dataset_that_waits_for_its_metric_gets_it_from_the_owners_first_call(db, sql):
    ds = db.create("d", [], target="price", metric="learned")
    ds.upsert(ROWS[:10])
    with pytest.raises(pgknn.InputError, match="too few rows"):
        ds.predict(NEW)
    ds.upsert(ROWS[10:])
    assert any("yet to be learned" in note for note in ds.describe().notes)
    answers = ds.predict(NEW)
    assert metric_id(sql)
    assert ds.predict(NEW) == approx(answers)


def test_the_outlier_score_sees_what_the_metric_flattens(db):
    ds = db.create("d", ROWS, target="price", metric="learned")
    usual = ROWS.iloc[0].to_dict()
    far = [usual | {"a": 40}, usual | {"area": 1e4}, usual | {"area": -30}, usual | {"ward": "west"}]
    assert (ds.outlier_score(far) > 0.5).all()
    assert np.mean(ds.outlier_score(NEW) > 0.5) < 0.05


def test_intervals_of_adjusted_values_stop_at_0(db):
    rows = ROWS.assign(price=(ROWS.price - 40).clip(lower=0))
    details = db.create("d", rows, target="price", metric="learned").predict_details(NEW)
    assert details.prediction.min() < 0
    assert details.low.min() == 0
    assert (details.low <= details.high).all()


def test_smooth_follows_a_trend_to_the_ends_of_the_rows(db):
    ds = db.create(
        "d", ROWS.assign(price=10 * ROWS.area), target="price", features=["area"], metric="learned"
    )
    curve = ds.smooth()
    assert curve.prediction.to_numpy() == approx(10 * curve.area.to_numpy(), abs=2)
