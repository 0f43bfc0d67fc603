"""Tuning, evaluation and audits within partitions."""

import numpy as np
import pandas as pd
import pytest

import pgknn

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


def tenants(rows=480, seed=0):
    """The sign of `x` tells the label, one way round for even tenants and the other for odd ones."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"tenant": rng.integers(8, size=rows), "x": rng.normal(size=rows)})
    frame["noise"], frame["fold"] = rng.normal(size=rows), np.arange(rows) % 3
    return frame.assign(y=np.where((frame["x"] > 0.5) == (frame["tenant"] % 2), "a", "b"))


def create(db, rows, **options):
    features = [name for name in ("x", "noise") if name in rows]
    return db.create("d", rows, target="y", features=features, partition_by="tenant", replace=True, **options)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"ties": "first"}])
@pytest.mark.parametrize("scoring", ["accuracy", "log_loss", "roc_auc"])
@pytest.mark.slow
def test_leave_one_out_scores_as_evaluate_does_for_any_k(db, options, scoring):
    ds = create(db, tenants(), **options)
    result = ds.tune(k=[3, 200], cv="loo", scoring=scoring).run()
    reports = [ds.evaluate(k=k) for k in (3, 200)]
    assert result.trials["score"].tolist() == pytest.approx([each.scores[scoring] for each in reports])
    assert result.baseline == pytest.approx(reports[0].baseline[scoring])


def test_the_baseline_knows_the_partition(db):
    rows = tenants()
    commonest = rows.groupby("tenant")["y"].transform(lambda labels: labels.mode()[0])
    assert create(db, rows).evaluate().baseline["accuracy"] == pytest.approx((commonest == rows["y"]).mean())
    rows["y"] = 100.0 * rows["tenant"] + rows["x"]
    errors = rows["y"] - rows.groupby("tenant")["y"].transform("mean")
    ds = create(db, rows)
    assert ds.evaluate().baseline["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert 0.9 < ds.tune(k=[3], scoring="rmse").run().baseline < 1.2


@pytest.mark.slow
def test_a_bare_tune_learns_weights_from_neighbours_in_the_same_partition(db):
    ds = create(db, tenants())
    assert ds.tune().run().best_score > 0.93
    ds.configure(feature_weights="learned")
    assert ds.settings.feature_weights["noise"] < 0.3 * ds.settings.feature_weights["x"]


def test_rows_with_no_neighbour_are_counted_and_not_scored(db):
    rows = tenants(90).astype({"tenant": "Int64"})
    rows.loc[:2, "tenant"] = [100, 101, None]
    rows.loc[:1, "fold"] = 7  # a fold with nothing to score
    ds = create(db, rows)
    for options in ({"cv": "loo"}, {"folds": "fold"}, {"cv": 3, "scoring": "roc_auc"}):
        result = ds.tune(k=[1, 3], **options).run()
        assert np.isfinite([result.best_score, result.baseline]).all()
        assert "Rows with no 'tenant' were left out: 1." in result.notes
        assert "Rows whose partition had no row to train on were not scored: 2." in result.notes
    assert ds.evaluate().rows == ds.evaluate(rows).rows == 87
    with pytest.raises(pgknn.Error, match="No validation row has a row of its own 'tenant'"):
        ds.tune(k=[1], groups="tenant").run()


def test_a_filtered_tune_balances_by_all_the_rows_of_each_partition(db):
    ds = create(db, tenants(), class_weight="balanced")
    result = ds.tune(k=[15], cv="loo", where={"fold": 1}, scoring="log_loss").run()
    assert result.best_score == pytest.approx(ds.score(k=15, where={"fold": 1}, scoring="log_loss"))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_an_audit_suggests_only_labels_of_the_same_partition(db, class_weight):
    x = np.tile(np.r_[0:20, 100:120], 2) * 1.0
    rows = pd.DataFrame({"tenant": np.repeat([1, 2], 40), "x": x, "y": np.repeat(list("abcd"), 20)})
    rows.loc[[5, 70], "y"] = "b", "c"
    rows.loc[80], rows.loc[81] = (3, 5000.0, "e"), (None, 5.0, "f")
    findings = create(db, rows, class_weight=class_weight).audit().run().findings
    assert sorted(findings[["id", "kind", "suggested"]].to_numpy().tolist()) == [
        [5, "suspect_label", "a"],
        [70, "suspect_label", "d"],
    ]


def test_an_audit_of_values_goes_by_each_partitions_own_scale(db):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=200)
    rows = pd.DataFrame({"tenant": np.arange(200) % 2, "x": x, "y": x + 0.05 * rng.normal(size=200)})
    rows["y"] *= 1000.0 ** rows["tenant"]
    rows.loc[10, "y"] += 3
    findings = create(db, rows).audit(min_score=0.7).run().findings
    assert findings["id"].tolist() == [10]
    assert findings["suggested"][0] == pytest.approx(x[10], abs=0.1)
