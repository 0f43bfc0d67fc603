"""Tuning as a job: on workers, from another client, and while rows change."""

import time

import pandas as pd
import pytest

import pgknn
from pgknn.jobs import runner
from pgknn.tuning import sweep
from tests.services import running_worker


def test_one_process_and_three_give_identical_trials(db, url, stack, table):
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


def test_writes_during_a_job_change_nothing_in_it(db, server, table):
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


def test_a_job_is_listed_and_found_again_by_another_client(db, url, table):
    job = db.create("t", table(), target="y").tune(k=[1, 3])
    assert (job.kind, job.dataset, job.status) == ("tune", "t", "queued")
    with pgknn.connect(url) as other:
        assert other.jobs()[["id", "dataset", "status"]].values.tolist() == [[job.id, "t", "queued"]]
        best = other.job(job.id).run().best
        with pytest.raises(pgknn.NotFoundError):
            other.job(job.id + 1)
    assert (job.status, job.wait().best, job.cancel()) == ("done", best, False)


def test_cancelling_stops_a_long_part_promptly(db, table, monkeypatch):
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
