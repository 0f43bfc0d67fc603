"""What a tune tries, what it chooses, what it says, and what `apply` does."""

import json

import numpy as np
import pandas as pd
import pytest

import pgknn


def notes_of(result):
    return " ".join(result.notes)


def test_a_k_that_a_fold_cannot_serve_is_listed_as_skipped(db):
    dataset = db.create("t", [{"x": x, "y": x * 0.5} for x in range(10)], target="y")
    result = dataset.tune(k=range(1, 21)).run()
    assert list(result.trials["k"]) == list(range(1, 9))
    assert result.skipped == list(range(9, 21))
    assert "Skipped k = 9 to 20" in notes_of(result)
    with pytest.raises(pgknn.InputError, match=r"smallest k is 9.*only 8 rows"):
        dataset.tune(k=9).run()


def test_an_applied_scaling_reaches_a_new_client_and_sql_and_can_be_restored(db, url, sql, table):
    dataset = db.create("t", table(), target="y", exclude="fold", scaling="none", k=2)
    query = {"a": 2.0, "b": 1000.0, "c": 0.0}
    before = dataset.neighbors(query).distances
    result = dataset.tune(scaling=["none", "standard"]).run()
    assert (result.best["scaling"], result.best["k"], dataset.settings.scaling) == ("standard", 2, "none")
    expected = dataset.neighbors(query, scaling="standard").distances
    result.apply()
    with pgknn.connect(url) as other:
        np.testing.assert_allclose(other["t"].neighbors(query).distances, expected)
    in_sql = sql.execute("SELECT distance FROM knn.neighbors('t', %s::jsonb)", [json.dumps(query)])
    np.testing.assert_allclose(np.ravel(in_sql.fetchall()), expected[0])
    result.restore()
    np.testing.assert_array_equal(dataset.neighbors(query).distances, before)


@pytest.mark.parametrize(("classes", "chosen"), [(2, 9), (3, 7), (0, 10)])
def test_equal_scores_go_to_a_k_that_cannot_tie_and_then_the_larger(db, classes, chosen):
    islands = np.arange(90) % (classes or 3)
    frame = pd.DataFrame({"x": 100 * islands + np.linspace(0, 1, 90), "y": islands})
    dataset = db.create("t", frame, target="y", task="classification" if classes else "regression")
    result = dataset.tune(k=range(1, 11)).run()
    assert result.trials["score"].nunique() == 1
    assert result.best["k"] == chosen


def test_one_se_takes_the_largest_k_within_a_standard_error(db, table):
    dataset = db.create("t", table(classes=0), target="y", exclude="fold")
    result = dataset.tune(k=range(1, 60), select="one_se").run()
    top = result.trials.loc[result.trials["score"].idxmin()]
    near = result.trials[result.trials["score"] <= top["score"] + top["std"] / 2]
    assert top["k"] < result.best["k"] == near["k"].max() < 59


@pytest.mark.parametrize("splitter", ["groups", "folds"])
def test_a_splitting_column_is_no_feature_unless_listed(db, table, splitter):
    frame = table(classes=0).assign(site=np.arange(150) % 6 * 1e6)
    options = {"k": [3, 7], "scaling": "none", splitter: "site"}
    unlisted = db.create("unlisted", frame, target="y", exclude="fold", feature_weights={"site": 2, "a": 50})
    without = db.create("without", frame, target="y", features=["a", "b", "c"], feature_weights={"a": 50})
    listed = db.create(
        "listed", frame, target="y", features=["a", "b", "c", "site"], feature_weights={"a": 50}
    )
    result, expected, kept = (each.tune(**options).run() for each in (unlisted, without, listed))
    pd.testing.assert_frame_equal(result.trials, expected.trials)
    assert kept.best_score > result.best_score

    result.apply()
    kept.apply()
    assert unlisted.describe().features == ["a", "b", "c"]
    assert "site" in listed.describe().features
    result.restore()
    assert unlisted.describe().features == ["a", "b", "c", "site"]
    pd.testing.assert_frame_equal(unlisted.tune(**options).run().trials, expected.trials)


def test_groups_stop_a_patient_from_predicting_itself(db):
    random = np.random.default_rng(0)
    patients = pd.DataFrame({"x": random.normal(size=60), "y": random.integers(2, size=60), "who": range(60)})
    dataset = db.create("t", pd.concat([patients] * 4), target="y", features="x")
    assert dataset.tune(k=1).run().best_score > 0.95
    for cv in (5, 0.4, "loo"):
        assert dataset.tune(k=1, groups="who", cv=cv).run().best_score < 0.7


def test_rows_with_no_target_are_left_out_even_of_the_statistics(db, table):
    frame = table(classes=0)
    extra = frame.head(20).assign(y=np.nan, a=1e6)
    full = db.create("full", pd.concat([frame, extra], ignore_index=True), target="y").tune(k=[1, 5]).run()
    pd.testing.assert_frame_equal(full.trials, db.create("t", frame, target="y").tune(k=[1, 5]).run().trials)
    assert "no 'y' were left out: 20" in notes_of(full)


def test_a_useless_model_and_missed_and_rare_classes_are_pointed_out(db):
    labels = ["common"] * 90 + ["scarce"] * 9 + ["lone"]
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100), "y": labels})
    result = db.create("t", frame, target="y").tune(k=[15, 25]).run()
    assert result.baseline == pytest.approx(0.9)
    for words in ("does not beat", "'scarce' (0% found)", "rough: 'lone'", "largest tried"):
        assert words in notes_of(result)


def test_a_sample_of_validation_rows_is_announced(db, table):
    dataset = db.create("t", table(), target="y")
    result = dataset.tune(k=1, cv=0.4, sample=7).run()
    assert "7 of the 60 validation rows" in notes_of(result)
    assert result.best_score * 7 == pytest.approx(round(result.best_score * 7))
    assert "sample" not in notes_of(dataset.tune(k=1).run())


def test_a_large_fold_may_train_on_two_rows(db, table):
    result = db.create("t", table(rows=4000, classes=0), target="y").tune(k=[1, 2, 3], cv=0.9995).run()
    assert (result.skipped, result.trials["train_score"][0]) == ([3], 0)


def test_the_seed_decides_the_folds(db, table):
    dataset = db.create("t", table(classes=0), target="y")
    first, again, other = (dataset.tune(k=3, seed=seed).run().best_score for seed in (1, 1, 2))
    assert first == again != other


def test_a_bare_tune_widens_k_while_the_best_lies_at_the_edge(db):
    random = np.random.default_rng(0)
    x = random.uniform(size=1500)
    dataset = db.create("t", pd.DataFrame({"x": x, "y": 0.3 * x + random.normal(size=1500)}), target="y")
    result = dataset.tune().run()
    assert result.best["k"] > 100
    assert result.best_score == result.trials["score"].min()


def test_a_bare_tune_keeps_learned_weights_where_they_gain_and_applies_numbers(db, sql, table):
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


def test_a_bare_tune_drops_learned_weights_that_gain_nothing(db):
    random = np.random.default_rng(0)
    islands = np.arange(100) % 2
    frame = (
        pd.DataFrame(random.normal(size=(100, 3)) + 20 * islands[:, None]).add_prefix("x").assign(y=islands)
    )
    result = db.create("t", frame, target="y").tune().run()
    assert "learned" in set(result.trials["feature_weights"])
    assert result.best["feature_weights"] is None
    assert "they scored no better" in notes_of(result)


def test_weights_are_learned_from_the_folds_training_rows_alone(db, table):
    frame = table(classes=0).assign(fold=lambda rows: rows["fold"].where(rows["fold"] == 0))
    result = db.create("t", frame, target="y").tune(feature_weights="learned", folds="fold").run()
    known, held = frame[frame["fold"].isna()], frame[frame["fold"] == 0]
    alone = db.create("known", known, target="y", exclude="fold", feature_weights="learned")
    assert result.best_score == pytest.approx(alone.score(held))
    everything = db.create("all", frame, target="y", exclude="fold", feature_weights="learned")
    assert result.best["feature_weights"] == everything.settings.feature_weights
    assert everything.tune(k=5, folds="fold").run().best_score == result.best_score


def test_weights_that_configure_learned_are_learned_again_in_a_tune_after_a_write(db, table):
    dataset = db.create("t", table(), target="y")
    dataset.configure(feature_weights="learned")
    dataset.delete(list(range(10)))
    honest = dataset.tune(k=5, feature_weights="learned").run().best_score
    result = dataset.tune(k=5).run()
    assert (result.best_score, set(result.trials["feature_weights"])) == (honest, {"learned"})
    own = dict.fromkeys(["a", "b", "c", "fold"], 2)
    dataset.configure(feature_weights=own)
    assert dataset.tune(k=5).run().best.get("feature_weights", own) == own


def test_weights_that_fitted_noise_do_not_flatter_leave_one_out_or_a_later_tune(db):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 61))).add_prefix("x")
    dataset = db.create("t", frame, target="x60", k=5)
    result = dataset.tune(feature_weights="learned", cv="loo", seed=1).run()
    result.apply()
    assert dataset.score() < result.baseline < result.best_score
    assert dataset.tune(k=5, cv="loo", seed=1).run().best_score == result.best_score


@pytest.mark.parametrize(
    "rows",
    [
        [{"x": 1, "y": "a"}] * 5,
        [{"x": None if n % 2 else 1.0, "c": "same", "y": "ab"[n % 2]} for n in range(40)],
        [{"x": 1e100 * (-1) ** n, "z": 1e-100 * n, "y": n * 0.5} for n in range(40)],
        [{"c": "uvw"[n % 3], "d": n % 2 == 0, "y": 0.5} for n in range(40)],
        [{"v": [n, n % 3, 1], "y": n % 3 == 0} for n in range(40)],
    ],
)
def test_a_bare_tune_copes_with_odd_tables(db, rows):
    dataset = db.create("t", rows, target="y", task="regression" if isinstance(rows[0]["y"], float) else None)
    result = dataset.tune().run()
    assert np.isfinite(result.trials[["score", "std", "train_score"]]).all(axis=None)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["best"] == result.best
    result.apply()
    assert len(dataset.predict(rows)) == len(rows)
