"""Bad requests are refused before they are queued, and in the job when they come from SQL."""

import itertools

import numpy as np
import psycopg
import pytest

import pgknn

REFUSED = [
    ({"k": 0}, "k must be"),
    ({"k": [1, 2.5]}, "k must be"),
    ({"k": []}, "from 1 to 10,000 values"),
    ({"k": itertools.count(1)}, "from 1 to 10,000 values"),
    ({"k": 10_001}, "up to 10,000"),
    ({"k": range(1, 5002), "ties": ["share", "first"]}, "10,002 candidates"),
    ({"k": 150}, "smallest k is 150.*150 rows"),
    ({"metric": ["manhatan"]}, "Did you mean 'manhattan'"),
    ({"p": [1, 3]}, "minkowski metric only"),
    ({"wieghts": "distance"}, "Did you mean 'weights'"),
    ({"algorithm": "brute"}, "changes no score"),
    ({"class_weight": {"7": 2}}, "label in class_weight"),
    ({"feature_weights": {"aa": 2}}, "Did you mean 'a'"),
    ({"scoring": "rmse"}, "scoring for classification"),
    ({"select": "1se"}, "one_se"),
    ({"cv": 1}, "cv must be"),
    ({"cv": 2.5}, "cv must be"),
    ({"cv": 151}, "needs 151 rows.*has 150"),
    ({"seed": -1}, "seed must be"),
    ({"sample": 0}, "sample must be"),
    ({"groups": "fodl"}, "Did you mean 'fold'"),
    ({"groups": "y"}, "target"),
    ({"groups": np.arange(150)}, "name of a stored column"),
    ({"groups": "fold", "order_by": "a"}, "Give one"),
    ({"folds": "fold", "cv": 3}, "Leave cv out"),
    ({"order_by": "a", "cv": "loo"}, "future"),
]


def test_bad_requests_are_refused_and_queue_nothing(db, table):
    dataset = db.create("t", table(), target="y")
    for options, message in REFUSED:
        with pytest.raises(pgknn.InputError, match=message):
            dataset.tune(**options)
    with pytest.raises(pgknn.InputError, match="no target"):
        db.create("search", table()).tune()
    assert db.jobs().empty


def test_axes_may_be_arrays_sets_and_generators(db, table):
    dataset = db.create("t", table(), target="y")
    job = dataset.tune(k=np.array([3, 1, 3]), weights={"distance"}, ties=iter(["first"]), seed=np.int64(1))
    assert list(job.run().trials["k"]) == [1, 3]


def test_a_request_from_sql_gives_pythons_trials_and_is_checked_in_the_job(db, sql, table):
    dataset = db.create("t", table(), target="y")
    (good,) = sql.execute("SELECT knn.tune('t', k => ARRAY[1, 5], cv => 0.4)").fetchone()
    assert db.job(good).run().trials.equals(dataset.tune(k=[1, 5], cv=0.4).run().trials)
    (bad,) = sql.execute("SELECT knn.tune('t', scoring => 'acuracy')").fetchone()
    with pytest.raises(pgknn.InputError, match="Did you mean 'accuracy'"):
        db.job(bad).run()


@pytest.mark.parametrize("k", ["0", "2.5", "ARRAY[3, -1]"])
def test_sql_refuses_an_impossible_k_without_queueing(db, sql, table, k):
    db.create("t", table(), target="y")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="k cannot be"):
        sql.execute(f"SELECT knn.tune('t', k => {k})")


def test_a_tune_applies_though_a_weighted_class_has_lost_its_rows(db):
    rows = [{"x": x, "y": "abc"[x % 3]} for x in range(30)]
    dataset = db.create("t", rows, target="y", class_weight={"a": 3})
    dataset.delete(range(0, 30, 3))
    dataset.tune(k=3).run().apply()
    assert (dataset.settings["k"], dataset.settings["class_weight"]) == (3, {"a": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "fold"}, "needs 5 groups, but there are 3"),
        ({"order_by": "fold", "cv": 3}, "needs 4 distinct values"),
        ({"order_by": "month"}, "may not sort by time"),
        ({"folds": "same"}, "2 to 1,000 folds, but gives 1"),
        ({"folds": "copy", "scoring": "roc_auc"}, "no fold validates two classes"),
    ],
)
def test_a_split_that_the_rows_cannot_give_fails_with_its_cause(db, table, options, message):
    frame = table().assign(same=1, month=["May", "June"] * 75, copy=lambda rows: rows["y"])
    with pytest.raises(pgknn.InputError, match=message):
        db.create("t", frame, target="y").tune(k=1, **options).run()
