"""Learned feature weights never see the rows that they are scored on."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.tuning.in_memory import table


@pytest.mark.slow
def test_a_bare_tune_keeps_learned_weights_where_they_gain_and_applies_numbers(db, sql):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 8))).add_prefix("noise")
    frame = table(rows=300, classes=0).drop(columns="fold").join(noise)
    dataset = db.create("t", frame, target="y")
    result = dataset.tune().run()
    assert result.chosen.settings["feature_weights"] == "learned"
    assert result.best_score == result.trials["score"].min()
    result.apply()
    weights = dataset.settings.feature_weights
    assert weights == result.best["feature_weights"]
    assert min(weights["a"], weights["b"]) > 2 * max(weights[name] for name in noise)
    query = frame.iloc[1].drop("y").add(0.01)
    (in_sql,) = sql.execute("SELECT knn.predict_value('t', %s::jsonb)", [query.to_json()]).fetchone()
    assert in_sql == pytest.approx(dataset.predict(query.to_dict())[0])


def test_weights_are_learned_from_the_folds_training_rows_alone(db):
    frame = table(classes=0).assign(fold=lambda rows: rows["fold"].where(rows["fold"] == 0))
    result = db.create("t", frame, target="y").tune(feature_weights="learned", folds="fold").run()
    known, held = frame[frame["fold"].isna()], frame[frame["fold"] == 0]
    alone = db.create("known", known, target="y", exclude="fold", feature_weights="learned")
    assert result.best_score == pytest.approx(alone.score(held))
    everything = db.create("all", frame, target="y", exclude="fold", feature_weights="learned")
    assert result.best["feature_weights"] == everything.settings.feature_weights
    assert everything.tune(k=5, folds="fold").run().best_score == result.best_score


@pytest.mark.slow
def test_weights_that_configure_learned_are_learned_again_in_a_tune_after_a_write(db):
    dataset = db.create("t", table(), target="y")
    dataset.configure(feature_weights="learned")
    dataset.delete(list(range(10)))
    honest = dataset.tune(k=5, feature_weights="learned").run().best_score
    result = dataset.tune(k=5).run()
    assert (result.best_score, set(result.trials["feature_weights"])) == (honest, {"learned"})
    own = dict.fromkeys(["a", "b", "c", "fold"], 2)
    dataset.configure(feature_weights=own)
    assert dataset.tune(k=5).run().best.get("feature_weights", own) == own


@pytest.mark.slow
def test_weights_that_fitted_noise_do_not_flatter_leave_one_out_or_a_later_tune(db):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 61))).add_prefix("x")
    dataset = db.create("t", frame, target="x60", k=5)
    result = dataset.tune(feature_weights="learned", cv="loo", seed=1).run()
    result.apply()
    assert dataset.score() < result.baseline < result.best_score
    assert dataset.tune(k=5, cv="loo", seed=1).run().best_score == result.best_score


def relearns(dataset):
    return set(dataset.tune(k=5, cv=2).run().trials["feature_weights"].map(str)) == {"learned"}


@pytest.mark.slow
def test_a_tunes_weights_count_as_learned_when_they_are_copied_by_hand(db, sql):
    dataset = db.create("t", table(), target="y")
    weights = dataset.tune(k=5, cv=2, feature_weights="learned").run().best["feature_weights"]
    assert not relearns(dataset)
    sql.execute("SELECT knn.configure('t', feature_weights => %s::jsonb)", [json.dumps(weights)])
    assert relearns(dataset)


def test_weights_stay_learned_through_a_restore_a_rewrite_and_a_change_of_features(db):
    dataset = db.create("t", table(), target="y", feature_weights="learned")
    weights = dataset.settings.feature_weights
    result = dataset.tune(k=5, cv=2, feature_weights={"a": 2}).run()
    result.apply()
    assert not relearns(dataset)
    assert result.restore().keys() == result.best.keys()
    dataset.configure(feature_weights=weights)
    dataset.configure(exclude="c")
    assert relearns(dataset)
