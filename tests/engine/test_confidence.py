"""Sets, intervals and the note on far queries, through the client."""

from contextlib import closing
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from psycopg.conninfo import make_conninfo

import pgknn
from pgknn.store import samples

PATHS = [{"algorithm": "kd_tree"}, {"algorithm": "scan"}, {"memory_limit": 1000}]


def blobs(rows, seed):
    """Four classes that overlap."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=rows)
    x, y = (side + rng.normal(scale=0.45, size=rows) for side in divmod(labels, 2))
    return pd.DataFrame({"x": x, "y": y, "label": np.array(list("abcd"))[labels]})


def fan(rows, seed):
    """A line whose noise grows tenfold along it."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 10, rows)
    return pd.DataFrame({"x": x, "value": 3 * x + rng.normal(scale=x)})


def covered(sets, truth):
    return np.mean([label in each for label, each in zip(truth, sets, strict=True)])


@pytest.mark.parametrize(
    "settings",
    [{"k": 1}, {"k": 4}, {"k": 80, "weights": "gaussian"}, {"class_weight": {"a": 5}, "ties": "first"}],
)
def test_sets_cover_as_asked_and_start_with_the_prediction(db, settings):
    ds, test = db.create("blobs", blobs(4000, 0), target="label", **settings), blobs(4000, 1)
    narrow, wide = (ds.predict_set(test, confidence=level) for level in (0.9, 0.97))
    assert covered(narrow, test.label) == pytest.approx(0.9, abs=0.02)
    assert covered(wide, test.label) == pytest.approx(0.97, abs=0.012)
    assert all(large[: len(small)] == small for small, large in zip(narrow, wide, strict=True))
    assert ds.predict_set(test, confidence=0.01) == [[label] for label in ds.predict(test)]


@pytest.mark.parametrize("settings", [{"k": 1}, {"k": 30, "weights": "distance"}])
def test_intervals_cover_as_asked_and_widen_with_the_noise(db, settings):
    ds, test = db.create("fan", fan(4000, 0), target="value", **settings), fan(4000, 1)
    low, high = ds.predict_interval(test, confidence=0.9)
    inside, calm, noisy = test.value.between(low, high), test.x < 3, test.x > 8
    assert inside.mean() == pytest.approx(0.9, abs=0.02)
    assert inside[noisy].mean() > 0.85
    assert (high - low)[noisy].mean() > 3 * (high - low)[calm].mean()
    assert_allclose((low + high) / 2, ds.predict(test), atol=1e-9)


@pytest.mark.parametrize("ties", ["share", "first"])
def test_every_path_gives_the_same_sets_and_intervals(db, ties):
    labelled = db.create("blobs", blobs(120, 0).round(1), target="label", ties=ties)
    valued = db.create("fan", fan(120, 0).round({"x": 0}), target="value", ties=ties)
    points, places = blobs(30, 1), fan(30, 1)
    for path in PATHS:
        assert labelled.predict_set(points, **path) == labelled.predict_set(points)
        assert_allclose(valued.predict_interval(places, **path), valued.predict_interval(places))


def test_intervals_on_duplicates_see_the_spread_within_each_group(db):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"kind": ["calm", "wild"] * 1000, "value": rng.normal(size=2000) * ([1, 20] * 1000)})
    ds = db.create("kinds", rows, target="value")
    low, high = ds.predict_interval([{"kind": "calm"}, {"kind": "wild"}])
    assert_allclose((low + high) / 2, rows.groupby("kind").value.mean(), atol=1e-9)
    assert 5 < (high - low)[1] / (high - low)[0] < 40


def test_a_constant_target_gets_a_point_interval_that_holds_it(db):
    ds = db.create(
        "flat", fan(50, 0).assign(value=0.1), target="value", task="regression", weights="distance"
    )
    low, high = ds.predict_interval(fan(50, 1))
    assert (low <= 0.1).all()
    assert (high >= 0.1).all()
    assert_allclose(high - low, 0, atol=1e-12)


def test_a_few_rows_that_disagree_get_wide_intervals_among_many_that_agree(db):
    rows = fan(2000, 0)
    ds = db.create(
        "rare", rows.assign(value=rows.value.where(rows.x > 9.7, 0)), target="value", task="regression"
    )
    low, high = ds.predict_interval([{"x": 3}, {"x": 9.9}])
    assert (high - low)[0] < 1
    assert (high - low)[1] > 15


def test_calibration_follows_writes_settings_and_the_filter(db, sql):
    rows = pd.concat([fan(300, 0).assign(site="old"), fan(300, 1).assign(site="new")], ignore_index=True)
    ds, query = db.create("fan", rows, target="value", features=["x"]), {"x": 5}
    before = ds.predict_interval(query)
    sql.execute("UPDATE knn_data.fan SET value = value + 1000 * (id % 2) WHERE x > 6")
    assert not np.allclose(ds.predict_interval(query), before)

    def fresh(name, stored, **settings):
        return db.create(name, stored, id="id", target="value", features=["x"], **settings).predict_interval(
            query
        )

    stored = ds.get(range(600))
    assert_allclose(ds.predict_interval(query), fresh("written", stored))
    assert_allclose(ds.predict_interval(query, k=1), fresh("nearest", stored, k=1))
    assert_allclose(
        ds.predict_interval(query, where={"site": "new"}), fresh("new", stored[stored.site == "new"])
    )


def test_a_warm_call_does_not_calibrate_again(db, monkeypatch):
    ds, test = db.create("blobs", blobs(200, 0), target="label"), blobs(50, 1)
    first = ds.predict_set(test)
    monkeypatch.setattr(samples, "sample_rows", lambda *_: pytest.fail("calibrated again"))
    ds.predict_set(test, confidence=0.8)
    assert ds.predict_set(test) == first


def test_a_sampled_calibration_is_the_same_for_every_client_and_storage_order(db, url, sql):
    ds, test = db.create("fan", fan(6000, 0), target="value"), fan(5, 1)
    first = ds.predict_interval(test)
    sql.execute("UPDATE knn_data.fan SET value = value WHERE id % 3 = 0")
    with closing(pgknn.connect(url)) as other:
        assert_allclose(other["fan"].predict_interval(test), first)


def test_under_row_level_security_only_visible_rows_calibrate(db, url, sql):
    rows, test, role = blobs(200, 0), blobs(40, 1), f"reader_{uuid4().hex}"
    db.create("blobs", rows, target="label", scaling="none")
    visible = db.create("visible", rows[rows.label != "d"], target="label", scaling="none")
    sql.execute(f"""
        CREATE ROLE {role};
        GRANT SELECT ON knn_data.blobs TO {role};
        ALTER TABLE knn_data.blobs ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hidden ON knn_data.blobs USING (label <> 'd')
    """)
    with closing(pgknn.connect(make_conninfo(url, options=f"-c role={role}"))) as reader:
        assert reader["blobs"].predict_set(test) == visible.predict_set(test)


def test_too_few_rows_give_every_label_or_an_unbounded_interval(db):
    labelled = db.create("few", [{"x": x, "label": x > 3} for x in range(8)], target="label", k=8)
    with pytest.warns(pgknn.DataWarning, match="at least 9 labelled rows"):
        assert labelled.predict_set({"x": 7}) == [[True, False]]
    assert labelled.predict_set({"x": 7}, confidence=0.5, k=1) == [[True]]
    valued = db.create("one", [{"x": 1, "value": 2.5}], target="value", task="regression")
    with pytest.warns(pgknn.DataWarning, match="unbounded"):
        assert_array_equal(valued.predict_interval({"x": 1}), [[-np.inf], [np.inf]])


@pytest.mark.parametrize("algorithm", ["brute", "scan"])
def test_with_no_matching_row_there_is_no_answer(db, algorithm):
    labelled = db.create("blobs", blobs(30, 0), target="label", algorithm=algorithm)
    valued = db.create("fan", fan(30, 0), target="value", algorithm=algorithm)
    assert labelled.predict_set({"x": 0, "y": 0}, where={"x": 99}) == [[]]
    assert np.isnan(valued.predict_interval({"x": 0}, where={"x": 99})).all()
    assert labelled.predict_set(blobs(0, 0)) == []
    assert np.shape(valued.predict_interval(fan(0, 0))) == (2, 0)


def test_a_wrong_task_or_confidence_is_refused(db):
    labelled, valued = (
        db.create("blobs", blobs(30, 0), target="label"),
        db.create("fan", fan(30, 0), target="value"),
    )
    with pytest.raises(pgknn.InputError, match="Use predict_set"):
        labelled.predict_interval(blobs(1, 0))
    with pytest.raises(pgknn.InputError, match="Use predict_interval"):
        valued.predict_set(fan(1, 0))
    for level in (0, 1, 90, "0.9", np.nan, True):
        with pytest.raises(pgknn.InputError, match="confidence is a share"):
            labelled.predict_set(blobs(1, 0), confidence=level)


def is_far(explanation):
    return any("far from all stored rows" in note for note in explanation.notes)


@pytest.mark.parametrize(
    "options", [{"target": "label"}, {"exclude": "label"}, {"target": "label", "algorithm": "scan"}]
)
def test_explain_says_when_a_query_is_far_from_all_rows(db, options):
    ds = db.create("blobs", blobs(200, 0), **options)
    assert is_far(ds.explain({"x": 5, "y": 5}))
    assert sum(is_far(ds.explain(row)) for row in blobs(30, 1).to_dict("records")) <= 1


def test_a_query_between_duplicates_is_not_far(db):
    ds = db.create("steps", [{"x": x % 10, "label": x % 2 == 0} for x in range(1000)], target="label")
    assert [is_far(ds.explain({"x": x})) for x in (4, 4.5, 10, 40)] == [False, False, False, True]
