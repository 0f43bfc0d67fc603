"""Under a learned metric, stored rows are judged by cross-fits that have not seen them."""

import numpy as np
import pandas as pd
import pytest

approx = pytest.approx


def wide(rows, seed):
    """So many features for the rows that a metric fits much of their noise."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 60))
    return pd.DataFrame({"v": list(x), "y": x.sum(axis=1) / 4 + random.normal(size=rows)})


@pytest.mark.slow
def test_scores_and_intervals_from_stored_rows_hold_for_new_ones(db):
    stored, new = wide(240, 0).assign(id=range(240)), wide(2000, 1)
    dataset = db.create("t", stored, target="y", id="id", metric="learned")
    delivered, evaluation = dataset.score(new), dataset.evaluate()
    assert 0.95 * delivered < dataset.score() < 1.4 * delivered
    assert list(evaluation.residuals["actual"]) == approx(list(stored["y"]))
    assert dataset.score(stored[::-1]) == approx(dataset.score())
    low, high = dataset.predict_interval(new)
    assert 0.88 < np.mean((low <= new["y"]) & (new["y"] <= high)) < 0.99
    assert np.mean(dataset.outlier_score(new) > 0.5) < 0.05

    plain = db.create("plain", stored, target="y", id="id")
    assert plain.score(metric="learned") == approx(dataset.score())


@pytest.mark.slow
def test_later_rows_are_judged_by_a_metric_that_saw_only_earlier_ones(db):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"at": np.arange(200.0), "x": random.normal(size=200)}).eval("y = x + at / 50")
    options = {"target": "y", "features": ["at", "x"], "time": "at", "metric": "learned", "k": 20}
    changed = frame.assign(y=frame["y"].where(frame["at"] < 180, -50))
    first, second = (
        db.create(name, rows, **options).evaluate().residuals["prediction"]
        for name, rows in {"first": frame, "second": changed}.items()
    )
    assert len(first) == 100
    assert list(first) == approx(list(second))


@pytest.mark.parametrize(
    ("has_classes", "options"),
    [(True, {}), (False, {"partition_by": "half"}), (False, {"time": "at"}), (False, {"rows": 40})],
)
@pytest.mark.slow
def test_sql_measures_the_same_calibration_as_python(db, sql, has_classes, options):
    random, rows = np.random.default_rng(0), options.pop("rows", 100)
    frame = pd.DataFrame({"x": random.normal(size=rows), "c": random.choice(list("abc"), rows)})
    y = frame["x"] + (frame["c"] == "a") + 0.5 * random.normal(size=rows)
    frame = frame.assign(y=y > 0 if has_classes else y, at=range(rows), half=np.arange(rows) % 2)
    dataset = db.create("t", frame, target="y", features=["x", "c"], metric="learned", k=9, **options)
    queries = frame[:20].assign(x=np.linspace(-3, 3, 20))
    in_python = dataset.predict_details(queries, confidence=0.8)
    sql.execute("DELETE FROM knn._calibrations; SELECT knn.calibrate('t')")
    pd.testing.assert_frame_equal(dataset.predict_details(queries, confidence=0.8), in_python, rtol=1e-9)
