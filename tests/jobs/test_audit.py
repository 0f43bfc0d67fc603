"""Audits as jobs, from Python and SQL."""

import numpy as np
import pandas as pd
import pytest

import pgknn
from pgknn.jobs import audit


def clusters(rows):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    return pd.DataFrame(
        {
            "x": 10 * labels + rng.uniform(size=rows),
            "y": rng.uniform(size=rows),
            "label": np.array(list("abc"))[labels],
        }
    )


def of_kind(result, kind):
    return result.findings[result.findings.kind == kind].set_index("id")


def test_a_worker_finds_each_kind_and_changes_no_row(shared_db):
    rows = clusters(300)
    rows.loc[[0, 3], "label"] = "c"
    rows.loc[300] = [rows.x[1], rows.y[1], "a"]
    rows.loc[301] = [10.5, 9, "b"]
    ds = shared_db.create("audited", rows, target="label", scaling="none")
    before = ds.get(rows.index)
    result = ds.audit().wait()
    assert of_kind(result, "suspect_label").suggested.to_dict() == {0: "a", 3: "a", 300: "b"}
    assert of_kind(result, "conflicting_duplicate").suggested.fillna("").to_dict() == {1: "", 300: "b"}
    assert list(of_kind(result, "outlier").query("score > 0.6").index) == [301]
    assert result.findings.score.is_monotonic_decreasing
    assert result.findings.score.between(0, 1).all()
    pd.testing.assert_frame_equal(ds.get(rows.index), before)


def test_sql_queues_an_audit_and_reads_its_findings(db, sql):
    rows = clusters(90).assign(
        id=lambda rows: "r" + rows.index.astype(str), label=lambda rows: rows.label == "a"
    )
    rows.loc[3, "label"] = False
    db.create("rows", rows, target="label", scaling="none")
    result = db.job(sql.execute("SELECT knn.audit('rows')").fetchone()[0]).run()
    assert result.findings[["id", "suggested", "target"]].to_numpy().tolist() == [["r3", True, False]]
    listed = sql.execute("SELECT id, kind, suggested FROM knn.findings").fetchall()
    assert listed == [("r3", "suspect_label", "true")]


def test_identical_rows_with_different_values_rank_by_the_difference(db):
    rows = [{"x": x, "value": x + 0.5} for x in range(50)]
    rows += [{"x": 10, "value": 11.0}, {"x": 20, "value": 90.0}, {"x": 30, "value": 30.5}]
    conflicts = of_kind(db.create("line", rows, target="value").audit().run(), "conflicting_duplicate")
    assert conflicts.suggested.dropna().to_dict() == {51: 20.5, 50: 10.5}
    assert list(conflicts.index) == [51, 50, 10, 20]


def test_a_missing_value_is_identical_only_to_a_missing_value(db):
    rows = [(None, "a"), (None, "b"), (1, "a"), (2, "b"), (3, "a")]
    ds = db.create("gaps", pd.DataFrame(rows, columns=["x", "label"]), target="label")
    assert set(of_kind(ds.audit().run(), "conflicting_duplicate").index) == {0, 1}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_outliers_are_found_with_no_target(db, metric):
    vectors = np.random.default_rng(0).normal(loc=3, size=(500, 30)).astype(np.float32)
    vectors[[7, 8]] *= -1  # near each other, and far from the rest
    result = db.create("vectors", vectors, metric=metric).audit().run()
    assert set(result.findings.id[:2]) == {7, 8}
    assert set(result.findings.kind) == {"outlier"}
    assert len(result.findings) < 8


def test_a_row_with_no_target_can_only_be_an_outlier(db):
    rows = clusters(90)
    rows.loc[90], rows.loc[91] = [rows.x[0], rows.y[0], None], [50, 50, None]
    rows.loc[89, "label"] = "a"
    rows.loc[[4, 5], "label"] = None
    result = db.create("rows", rows, target="label", scaling="none").audit().run()
    assert set(zip(result.findings.id, result.findings.kind, strict=True)) == {
        (89, "suspect_label"),
        (91, "outlier"),
    }


def test_clean_rows_have_no_findings(db):
    rows = [{"x": x, "value": 0.1} for x in range(100)]
    result = db.create("even", rows, target="value", task="regression").audit().run()
    assert result.findings.empty
    assert list(result.findings)[:4] == ["id", "kind", "score", "suggested"]


def test_many_duplicates_are_totalled_and_the_list_is_cut(db):
    rows = pd.DataFrame(
        {"x": np.arange(60_000) % 3, "label": np.where(np.arange(60_000) % 100, "usual", "odd")}
    )
    rows.loc[1, "x"] = 100
    result = db.create("crowds", rows, target="label", index=False).audit(limit=600).run()
    assert result.found == {"suspect_label": 600, "conflicting_duplicate": 59_999, "outlier": 1}
    assert set(of_kind(result, "conflicting_duplicate").index) == set(range(0, 60_000, 100))
    assert "59,999" in result.notes[0]


def test_findings_do_not_depend_on_the_parts(db, monkeypatch):
    ds = db.create("rows", clusters(300).sample(frac=1, random_state=0).round(1), target="label")
    whole = ds.audit(min_score=0).run().findings
    monkeypatch.setattr(audit, "MIN_ROWS_PER_PART", 70)
    pd.testing.assert_frame_equal(ds.audit(min_score=0).run().findings, whole)
    assert len(of_kind(db.job(db.jobs().id[0]).wait(), "suspect_label")) == 300
    assert db.jobs().parts_total.diff().iloc[-1] == 4


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": 2.5}, {"min_score": 2}, {"min_score": "high"}])
def test_bad_options_are_refused_before_queueing(db, options):
    with pytest.raises(pgknn.InputError, match=next(iter(options))):
        db.create("rows", clusters(9), target="label").audit(**options)
    assert db.jobs().empty


def test_one_row_cannot_be_audited(db):
    with pytest.raises(pgknn.Error, match="compares rows"):
        db.create("one", [{"x": 1.5}]).audit().run()
