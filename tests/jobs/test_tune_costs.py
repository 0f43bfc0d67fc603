"""Tuning under a stated cost, and over many classes."""

import numpy as np
import pandas as pd
import pytest

approx = pytest.approx
COST = {"bad": 5}


def loans(rows, seed):
    dice = np.random.default_rng(seed)
    x = dice.normal(size=rows)
    return pd.DataFrame({"x": x, "y": np.where(x + dice.logistic(size=rows) > 1.2, "bad", "good")})


@pytest.mark.slow
def test_a_bare_tune_lowers_the_stated_cost_and_keeps_it(db):
    ds, test = db.create("loans", loans(600, 0), target="y", class_weight=COST), loans(3000, 1)
    result = ds.tune().run()
    result.apply()
    assert (result.scoring, ds.settings.class_weight) == ("cost", COST)
    assert result.best_score == result.trials["score"].min()
    assert result.baseline == approx((loans(600, 0).y == "good").mean())  # of refusing everyone
    assert ds.score(test, scoring="cost") < 0.9 * (test.y == "good").mean()


@pytest.mark.parametrize(
    ("stored", "tried", "scoring"),
    [
        ("balanced", None, "balanced_accuracy"),
        (None, COST, "cost"),
        (COST, "none", "accuracy"),
        (None, [None, COST], "accuracy"),
    ],
)
def test_the_default_score_follows_the_one_class_weight_in_force(db, stored, tried, scoring):
    ds = db.create("loans", loans(60, 0), target="y", class_weight=stored)
    result = ds.tune(k=5, class_weight=tried, cv="loo").run()
    assert result.scoring == scoring
    assert result.best_score == approx(ds.score(scoring=scoring, **result.best))


def test_a_job_from_sql_scores_every_class_weight_by_the_datasets_cost(db, sql):
    rows = loans(90, 0).assign(fold=[None, None, 1] * 30)
    ds, test = db.create("loans", rows, target="y", class_weight=COST), rows.dropna()
    tried = '[null, {"bad": 50}]'
    (job,) = sql.execute("SELECT knn.tune('loans', class_weight => %s, folds => 'fold')", [tried]).fetchone()
    known = db.create("known", rows.drop(test.index), target="y", features=["x"])
    for trial in db.job(job).run().candidates:
        missed = known.predict(test, class_weight=trial.settings["class_weight"] or "none") != test.y
        assert trial.score == approx((missed * np.where(test.y == "bad", 5, 1)).mean())
    assert ds.settings.class_weight == COST


def test_class_weights_follow_an_enum_renamed_before_apply_and_before_restore(db, sql):
    sql.execute("""
        CREATE TYPE risk AS ENUM ('bad', 'good');
        SELECT knn.create('loans', $$SELECT x, (enum_range(NULL::risk))[1 + x % 2] AS y
                                     FROM generate_series(1, 20) x$$, target => 'y')
    """)
    ds = db["loans"]
    ds.configure(class_weight={"good": 2})
    result = ds.tune(k=3, class_weight=COST).run()
    sql.execute("ALTER TYPE risk RENAME VALUE 'bad' TO 'poor'; ALTER TYPE risk RENAME VALUE 'good' TO 'bad'")
    assert result.apply()["class_weight"] == ds.settings.class_weight == {"poor": 5}
    sql.execute("ALTER TYPE risk RENAME VALUE 'bad' TO 'fine'")
    assert result.restore()["class_weight"] == ds.settings.class_weight == {"fine": 2}


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1_macro", "log_loss", "roc_auc"])
def test_a_tune_over_many_classes_scores_as_the_dataset_does(db, scoring):
    dice, labels = np.random.default_rng(0), np.arange(3300) // 3
    rows = pd.DataFrame({"x": labels + dice.normal(scale=0.5, size=3300), "y": labels})
    ds = db.create("many", rows, target="y", task="classification")
    for trial in ds.tune(k=[1, 4], cv="loo", scoring=scoring).run().candidates:
        assert trial.score == approx(ds.score(scoring=scoring, k=trial.settings["k"]))
