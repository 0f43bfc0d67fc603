"""What `score`, `evaluate` and sets judge: a stated cost, a filter, stored rows, and many classes."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import pgknn
from pgknn.predict import voting

approx = pytest.approx
PATHS = [{"algorithm": "brute"}, {"algorithm": "scan"}, {"memory_limit": 1000}]


def noise(rows, seed=0):
    """Labels that the features do not explain, so only a row's own vote can get them all right."""
    rng = np.random.default_rng(seed)
    x = np.where(np.arange(rows) % 10, rng.normal(size=rows), np.nan)
    columns = {"x": x, "z": rng.normal(size=rows), "kind": rng.choice(["p", "q", None], rows)}
    return pd.DataFrame(columns).assign(y=rng.choice(["a", "b"], rows))


def tenants(rows=90):
    """Three tenants, each with labels and amounts of its own."""
    rng, tenant = np.random.default_rng(0), np.arange(rows) % 3
    labels = [f"t{each}{'aabab'[row % 5]}" for row, each in enumerate(tenant)]
    amounts = 100 * tenant + rng.normal(size=rows)
    return pd.DataFrame({"x": rng.normal(size=rows), "tenant": tenant, "y": labels, "amount": amounts})


def test_evaluate_reports_the_stated_cost_beside_the_cheapest_single_answer(db):
    rows = noise(120).assign(y=["bad", "good", "good"] * 40)
    ds, test = db.create("loans", rows[:90], target="y", class_weight={"bad": 5}), rows[90:]
    cost = ((ds.predict(test) != test.y) * np.where(test.y == "bad", 5, 1)).mean()
    found = ds.evaluate(test)
    assert found.scores["cost"] == ds.score(test, scoring="cost") == approx(cost)
    assert (found.baseline["cost"], found.baseline["accuracy"]) == approx((2 / 3, 2 / 3))
    assert found.notes[0].startswith("cost")
    assert ds.score(test) == found.scores["accuracy"]
    balanced = ds.evaluate(test, class_weight="balanced").scores
    assert balanced["cost"] == approx(1 - balanced["balanced_accuracy"])
    assert "cost" not in ds.evaluate(test, class_weight="none").scores


@pytest.mark.parametrize("target", ["y", "amount"])
def test_a_filtered_evaluation_is_that_of_the_matching_rows_alone(db, target):
    rows, options = tenants(120), {"target": target, "features": ["x"], "scaling": "none"}
    known, test = rows[:90], rows[90:].query("tenant == 1")
    ds, alone = db.create("all", known, **options), db.create("one", known.query("tenant == 1"), **options)
    for given in (None, test):
        expected = alone.evaluate(given)
        for path in PATHS:
            found = ds.evaluate(given, where={"tenant": 1}, **path)
            assert (found.rows, found.notes) == (expected.rows, expected.notes)
            assert (found.scores, found.baseline) == (approx(expected.scores), approx(expected.baseline))
            assert found.to_dict().get("confusion") == expected.to_dict().get("confusion")
    assert ds.score(where={"tenant": 1}) == approx(alone.score())
    with pytest.raises(pgknn.InputError, match="Check `where`"):
        ds.evaluate(where={"tenant": 9})


def test_no_label_from_outside_a_filter_shows(db):
    ds, where = db.create("all", tenants(15), target="y", features=["x"], k=1), {"tenant": 1}
    for path in PATHS:
        with pytest.warns(pgknn.DataWarning, match="every label"):
            assert sorted(ds.predict_set({"x": 0}, where=where, **path)[0]) == ["t1a", "t1b"]
    legend = [text.get_text() for each in ds.plot(where=where).legends for text in each.get_texts()]
    assert legend == ["t1a", "t1b"]
    for result in (ds.explain({"x": 0}, where=where), ds.evaluate(where=where)):
        shown = str(result) + json.dumps(result.to_dict())
        assert [label in shown for label in ("t0", "t1", "t2")] == [False, True, False]


@pytest.mark.parametrize("ids", [range(60), [f"row-{each}" for each in range(60)]])
def test_a_given_row_with_a_stored_id_and_features_is_left_out_of_its_vote(db, ids, tmp_path):
    rows = noise(60).assign(id=ids)
    ds = db.create("noise", rows, target="y", k=1)
    right = [ds.explain(id=id).prediction == label for id, label in zip(ids[:10], rows.y, strict=False)]
    rows.to_csv(tmp_path / "train.csv", index=False)
    assert ds.score(tmp_path / "train.csv") == ds.score() < 0.8
    others = noise(20, seed=1).assign(
        id=ids[:20]
    )  # a test file that numbers its rows as the training file does
    expected = np.mean([*right, *(ds.predict(others) == others.y)])
    mixed = pd.concat([others[:5], rows[:10], others[5:]])
    assert [ds.score(mixed, **path) for path in PATHS] == approx([expected] * 3)
    assert "10 of the rows are stored" in str(ds.evaluate(mixed))


def test_a_row_that_only_repeats_a_stored_id_keeps_that_row_as_a_neighbor(db):
    ds = db.create("line", [{"id": x, "x": x, "y": x % 2} for x in range(8)], target="y", k=1)
    assert ds.score([{"id": x, "x": x + 0.1, "y": x % 2} for x in range(8)]) == 1
    assert ds.score([{"id": id, "x": 3.1, "y": 1} for id in ("new", None, "3")]) == 1


def test_residuals_keep_the_order_of_rows_that_are_stored_and_new(db):
    rows = [{"id": x, "x": x * x, "y": x + 0.5} for x in range(5)]
    ds = db.create("curve", rows, target="y", k=1)
    found = ds.evaluate([{"id": 9, "x": 15, "y": 7}, rows[2], {"id": 8, "x": 0.1, "y": 8}, rows[0]]).residuals
    assert found[["actual", "prediction"]].to_numpy().tolist() == [[7, 4.5], [2.5, 1.5], [8, 0.5], [0.5, 1.5]]


def test_the_training_rows_without_ids_are_left_out_and_a_part_of_them_is_warned_of(db, tmp_path):
    rows = pd.concat([noise(60), noise(60)[:5].assign(y="a")])
    rows.to_csv(tmp_path / "train.csv", index=False)
    ds = db.create("noise", tmp_path / "train.csv", target="y", k=1)
    assert ds.score(tmp_path / "train.csv") == ds.score(rows[::-1]) == ds.score() < 0.8
    assert ds.evaluate(rows).leave_one_out
    with pytest.warns(pgknn.DataWarning, match="20 of the rows equal stored rows.*not left out"):
        assert ds.score(rows[10:30]) == 1
    assert "not left out" in ds.evaluate(rows[10:30]).notes[0]


def test_new_rows_that_equal_stored_ones_as_often_as_those_do_are_scored_in_silence(db):
    rows, test = (noise(200, seed)[["z", "y"]].round(2) for seed in (0, 1))
    ds = db.create("coarse", rows, target="y")
    assert ds.score(test) == (ds.predict(test) == test.y).mean()


@pytest.mark.slow
def test_many_classes_are_scored_without_a_matrix_of_rows_by_classes(db, compiled):
    rng, labels = np.random.default_rng(0), np.arange(9000) // 3
    points = rng.normal(size=(3000, 2))[labels] + rng.normal(scale=0.01, size=(9000, 2))
    ds = db.create("many", points, target=labels, task="classification", k=3)
    voting.warm()
    ds.score()  # loads rows and kernels
    tracemalloc.start()
    try:
        found = ds.evaluate()
        shown, plain, loss = str(found), found.to_dict(), ds.score(scoring="log_loss")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2
    assert loss == found.scores["log_loss"] < found.baseline["log_loss"] == approx(np.log(3000))
    assert found.baseline["roc_auc"] == 0.5
    assert "Commonest mistakes" in shown
    right = sum(row.get(label, 0) for label, row in plain["confusion"].items())
    assert right == np.trace(found.confusion.to_numpy()) == round(9000 * found.scores["accuracy"])


def test_scores_from_sparse_shares_are_scikit_learns(db):
    rng, labels = np.random.default_rng(0), np.arange(900) % 150
    points = rng.normal(size=(150, 2))[labels] + rng.normal(scale=0.1, size=(900, 2))
    ds = db.create("many", points[:600], target=labels[:600], task="classification", weights="distance")
    found, shares = ds.evaluate(points[600:], labels[600:]).scores, ds.predict_proba(points[600:])
    assert found["log_loss"] == approx(metrics.log_loss(labels[600:], shares))
    assert found["roc_auc"] == approx(metrics.roc_auc_score(labels[600:], shares, multi_class="ovr"))


def test_ties_among_many_classes_are_scored_in_blocks_as_they_are_at_once(db):
    rows = pd.DataFrame({"x": np.arange(4000) // 200, "y": np.arange(4000) // 2})
    found = db.create("tied", rows, target="y", task="classification").evaluate().scores
    assert found["log_loss"] == approx(np.log(199))  # one of a row's 199 twins has its label
    assert "roc_auc" in found  # a vote has 100 classes
    assert "roc_auc" not in db["tied"].evaluate(k=300).scores


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_scores_are_scikit_learns(db, classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=400)
    points = rng.normal(size=(400, 3)) + labels[:, None]
    ds = db.create("blobs", points[:300], target=labels[:300])
    test, truth = points[300:], labels[300:]
    predicted, shares = ds.predict(test), ds.predict_proba(test)
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "f1_macro": metrics.f1_score(truth, predicted, average="macro"),
        "log_loss": metrics.log_loss(truth, shares),
        "roc_auc": metrics.roc_auc_score(truth, shares[:, 1] if classes == 2 else shares, multi_class="ovr"),
    }
    found = ds.evaluate(test, truth)
    assert found.scores == approx(expected)
    assert {name: ds.score(test, truth, scoring=name, algorithm="scan") for name in expected} == approx(
        expected
    )
    assert (found.confusion.to_numpy() == metrics.confusion_matrix(truth, predicted)).all()


def test_regression_scores_are_scikit_learns_at_a_large_offset(db):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 2))
    values = 1e9 + points.sum(axis=1)
    ds = db.create("plane", points[:200], target=values[:200])
    truth, predicted = values[200:], ds.predict(points[200:])
    found = ds.evaluate(points[200:], truth)
    assert found.scores == approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "mae": metrics.mean_absolute_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
        }
    )
    assert found.baseline["mae"] == approx(abs(truth - values[:200].mean()).mean(), rel=1e-4)
    assert found.residuals["residual"].to_numpy() == approx(truth - predicted)


def test_a_model_that_misses_the_rare_class_cannot_hide_behind_its_accuracy(db):
    rng = np.random.default_rng(0)
    loans = db.create("loans", rng.normal(size=(400, 2)), target=["bad"] * 20 + ["good"] * 380, k=15)
    found = loans.evaluate()
    assert found.scores["accuracy"] == found.baseline["accuracy"] == 0.95
    assert found.by_class["recall"].to_dict() == {"bad": 0, "good": 1}
    assert ["does not beat" in found.notes[0], "'bad'" in found.notes[1]] == [True, True]


def test_noise_columns_do_not_drown_an_embedding(db):
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=900)
    embeddings = (rng.normal(size=(10, 128))[labels] + 2 * rng.normal(size=(900, 128))) / 100
    frame = pd.DataFrame(rng.normal(size=(900, 3)) * 1000, columns=[*"abc"])
    ds = db.create("noisy", frame.assign(e=list(embeddings), y=labels), target="y", k=15)
    with_noise = ds.score()
    ds.configure(features=["e"])
    assert with_noise == approx(ds.score(), abs=0.01)
    assert with_noise > 0.9


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_both_zeros_are_one_label_in_scores_explanations_and_jobs(db):
    x = np.linspace(-0.4, 1.4, 1200)
    ds = db.create("zeros", {"x": x, "y": np.round(x)}, target="y")
    assert ds.evaluate().scores["accuracy"] > 0.99
    assert ds.score([{"x": -0.3}, {"x": 0.3}, {"x": 0.9}], [0.0, -0.0, 1.0]) == 1
    assert ds.explain({"x": -0.3}).votes == {0: 1}
    assert ds.tune(k=[1, 3]).run().trials["score"].min() > 0.99
    assert all(abs(x[id] - 0.5) < 0.02 for id in ds.audit().run().findings["id"])


@pytest.mark.parametrize("settings", [{"metric": "learned"}, {"feature_weights": {"area": 0}}], ids=str)
def test_rows_are_equal_by_their_values_and_not_by_a_distance_that_ignores_some(db, settings):
    def sales(count, least, seed):
        area = np.random.default_rng(seed).uniform(least, least + 160, count)
        return pd.DataFrame({"area": area, "ward": np.arange(count) % 2 == 0, "price": 2.5 * area})

    stored = sales(200, 40, 0)
    ds = db.create("sales", stored, target="price", **settings)
    ds.upsert(sales(50, 300, 1))
    assert not any("equal stored" in note for note in ds.evaluate(sales(50, 300, 2)).notes)
    with pytest.warns(pgknn.DataWarning, match="30 of the rows equal stored rows"):
        ds.score(pd.concat([stored[:30], sales(20, 300, 3)]))
