"""Tuning as a job: its requests, workers and writes, and what `apply` does."""

import json
import time

import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

import pgknn
from pgknn.jobs import runner
from pgknn.store import parts
from pgknn.tuning import sweep
from tests.services import running_worker
from tests.tuning.grid_search import assert_equals_grid_search
from tests.tuning.in_memory import FEATURES, InMemory, notes_of, table, trials_of


@pytest.mark.slow
def test_one_process_and_three_give_identical_trials(db, url, stack):
    dataset = db.create("t", table(rows=6000, classes=0), target="y")
    options = {
        "k": [1, 8],
        "weights": ["distance", "gaussian"],
        "feature_weights": [None, "learned"],
        "cv": 2,
    }
    here = dataset.tune(**options).run()
    with running_worker(url, stack.start_broker(), concurrency=3):
        there = dataset.tune(**options).wait()
    pd.testing.assert_frame_equal(here.trials, there.trials, check_exact=True)
    assert here.best == there.best
    alone, shared = db.jobs()["parts_total"]
    assert alone < shared


@pytest.mark.slow
def test_writes_during_a_job_change_nothing_in_it(db, server):
    dataset = db.create("t", table(), target="y")
    undisturbed = dataset.tune(k=[1, 5], feature_weights="learned").run()
    job = dataset.tune(k=[1, 5], feature_weights="learned")

    def disturb(done, total):
        if done and len(dataset) == 150:
            dataset.delete(list(range(100)))
            dataset.configure(metric="chebyshev", exclude="c")

    runner.run_here(server, job.id, disturb)
    assert len(dataset) == 50
    result = job.wait()
    pd.testing.assert_frame_equal(result.trials, undisturbed.trials)
    assert result.best == undisturbed.best


def test_a_job_is_listed_and_found_again_by_another_client(db, url):
    job = db.create("t", table(), target="y").tune(k=[1, 3])
    assert (job.kind, job.dataset, job.status) == ("tune", "t", "queued")
    with pgknn.connect(url) as other:
        assert other.jobs()[["id", "dataset", "status"]].values.tolist() == [[job.id, "t", "queued"]]
        best = other.job(job.id).run().best
        with pytest.raises(pgknn.NotFoundError):
            other.job(job.id + 1)
    assert (job.status, job.wait().best, job.cancel()) == ("done", best, False)


@pytest.mark.slow
def test_cancelling_stops_a_long_part_promptly(db, monkeypatch):
    """Left alone, the part takes minutes. Time is the processor's, which other programs do not stretch."""
    job = db.create("t", table(rows=6000), target="y").tune(k=range(1, 3000), weights="gaussian", cv="loo")
    vote, cancelled_at = sweep.vote, []

    def vote_then_cancel(*arguments, **options):
        votes = vote(*arguments, **options)  # by now all is compiled, which cannot be interrupted
        if job.cancel():
            cancelled_at.append(time.process_time())
        return votes

    monkeypatch.setattr(sweep, "vote", vote_then_cancel)
    with pytest.raises(pgknn.JobError, match="cancelled"):
        job.run()
    assert time.process_time() - cancelled_at[0] < 10


def test_a_job_gives_the_trials_that_are_computed_in_memory(db):
    frame = table().assign(fold=lambda rows: rows["fold"].where(rows.index > 20))
    options = {"k": [1, 4], "feature_weights": [None, {"a": 2}], "folds": "fold", "scoring": "log_loss"}
    stored, expected = (
        db.create("t", frame, target="y").tune(**options).run(),
        InMemory(frame).tune(**options),
    )
    pd.testing.assert_frame_equal(stored.trials, trials_of(expected), check_dtype=False)
    assert (stored.baseline, list(stored.notes)) == (expected.baseline, expected.notes)


def test_a_bad_request_is_refused_and_queues_nothing(db):
    dataset = db.create("t", table(), target="y")
    for options, message in [
        ({"wieghts": "distance"}, "Did you mean 'weights'"),
        ({"k": 150}, "smallest k is 150.*150 rows"),
        ({"class_weight": {"7": 2}}, "label in class_weight"),
    ]:
        with pytest.raises(pgknn.InputError, match=message):
            dataset.tune(**options)
    with pytest.raises(pgknn.InputError, match="no target"):
        db.create("search", table()).tune()
    assert db.jobs().empty


def test_order_by_refuses_text_that_may_not_sort_by_time(db):
    with pytest.raises(pgknn.InputError, match="may not sort by time"):
        db.create("t", table().assign(month=["May", "June"] * 75), target="y").tune(
            k=1, order_by="month"
        ).run()


def test_axes_may_be_arrays_sets_and_generators(db):
    dataset = db.create("t", table(), target="y")
    job = dataset.tune(k=np.array([3, 1, 3]), weights={"distance"}, ties=iter(["first"]), seed=np.int64(1))
    assert list(job.run().trials["k"]) == [1, 3]


def test_a_request_from_sql_gives_pythons_trials_and_is_checked_in_the_job(db, sql):
    dataset = db.create("t", table(), target="y")
    (good,) = sql.execute("SELECT knn.tune('t', k => ARRAY[1, 5], cv => 0.4)").fetchone()
    assert db.job(good).run().trials.equals(dataset.tune(k=[1, 5], cv=0.4).run().trials)
    (bad,) = sql.execute("SELECT knn.tune('t', scoring => 'acuracy')").fetchone()
    with pytest.raises(pgknn.InputError, match="Did you mean 'accuracy'"):
        db.job(bad).run()


@pytest.mark.parametrize("k", ["0", "2.5", "ARRAY[3, -1]"])
def test_sql_refuses_an_impossible_k_without_queueing(db, sql, k):
    db.create("t", table(), target="y")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="k cannot be"):
        sql.execute(f"SELECT knn.tune('t', k => {k})")


def test_a_tune_applies_though_a_weighted_class_has_lost_its_rows(db):
    rows = [{"x": x, "y": "abc"[x % 3]} for x in range(30)]
    dataset = db.create("t", rows, target="y", class_weight={"a": 3})
    dataset.delete(range(0, 30, 3))
    dataset.tune(k=3).run().apply()
    assert (dataset.settings["k"], dataset.settings["class_weight"]) == (3, {"a": 3})


def test_order_by_equals_a_time_series_split_whatever_the_stored_order(db):
    frame = table(rows=100, classes=0).assign(day=pd.date_range("2024-01-01", periods=100))
    dataset = db.create("t", frame.sample(frac=1, random_state=0), target="y", features=FEATURES)
    trials = dataset.tune(k=[1, 5], order_by="day", cv=3).run().trials
    assert_equals_grid_search(trials, frame, "rmse", TimeSeriesSplit(3), StandardScaler())


@pytest.mark.parametrize(("classes", "scoring"), [(3, "f1_macro"), (2, "roc_auc"), (0, "rmse")])
def test_leave_one_out_equals_the_clients_own_score(db, classes, scoring):
    frame = table(classes=classes).round({"a": 0, "b": -2, "c": 1}).assign(fold=lambda rows: rows["fold"] > 0)
    dataset = db.create("t", frame, target="y")
    axes = {"ties": ["share", "first"], "weights": ["uniform", "gaussian"], "metric": ["cosine", "hamming"]}
    axes |= {"class_weight": ["balanced", {1: 3}]} if classes else {"feature_weights": [None, {"a": 3}]}
    for trial in dataset.tune(k=[1, 6], cv="loo", scoring=scoring, **axes).run().candidates:
        assert trial.score == pytest.approx(dataset.score(scoring=scoring, **trial.settings)), trial
        assert trial.std > 0


def test_balanced_weights_come_from_the_folds_training_rows(db):
    frame = table()
    frame["fold"] = np.where((frame["y"] == 2) & (frame.index % 5 > 0) | (frame.index % 4 == 0), 0, np.nan)
    result = db.create("t", frame, target="y").tune(k=9, class_weight="balanced", folds="fold").run()
    known, held = frame[frame["fold"].isna()], frame[frame["fold"] == 0]
    alone = db.create("known", known, target="y", features=FEATURES, k=9, class_weight="balanced")
    assert result.best_score == pytest.approx(alone.score(held, scoring="balanced_accuracy"))


def test_an_applied_scaling_reaches_a_new_client_and_sql_and_can_be_restored(db, url, sql):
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


@pytest.mark.parametrize("splitter", ["groups", "folds"])
def test_a_splitting_column_is_no_feature_unless_listed(db, splitter):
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


def test_rows_with_no_target_are_left_out_even_of_the_statistics(db):
    frame = table(classes=0)
    extra = frame.head(20).assign(y=np.nan, a=1e6)
    full = db.create("full", pd.concat([frame, extra], ignore_index=True), target="y").tune(k=[1, 5]).run()
    pd.testing.assert_frame_equal(full.trials, db.create("t", frame, target="y").tune(k=[1, 5]).run().trials)
    assert "no 'y' were left out: 20" in notes_of(full)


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
@pytest.mark.slow
def test_a_bare_tune_copes_with_odd_tables(db, rows):
    dataset = db.create("t", rows, target="y", task="regression" if isinstance(rows[0]["y"], float) else None)
    result = dataset.tune().run()
    assert np.isfinite(result.trials[["score", "std", "train_score"]]).all(axis=None)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["best"] == result.best
    result.apply()
    assert len(dataset.predict(rows)) == len(rows)


def test_a_tune_that_has_copied_its_rows_outlasts_the_loss_of_a_column(db, sql, server):
    sql.execute("""CREATE TABLE t AS SELECT n AS id, sin(n) AS x, cos(n) AS z, n > 30 AS y
                   FROM generate_series(1, 60) n; ALTER TABLE t ADD PRIMARY KEY (id)""")
    job = db.attach("t", "t", target="y").tune(k=[1, 3])
    claimant, drop = parts.Claimant(job=job.id), "ALTER TABLE t DROP IF EXISTS z"
    runner.run_parts(server, parts.claim(server, claimant), claimant, after_part=lambda: sql.execute(drop))
    assert job.wait().rows == 60
