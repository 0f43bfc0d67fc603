"""Jobs with no worker: running them here, their leases, and their SQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pgknn import InputError, JobError, NotFoundError
from pgknn.jobs import payloads, waiting
from pgknn.jobs.runner import run_here, run_parts
from pgknn.store import jobs, parts
from pgknn.store.server import Server
from tests.faults.deadlocks import lose_a_deadlock, with_short_deadlock_timeout
from tests.jobs.helpers import SUMS, leftovers, value
from tests.services import eventually


def finished(server, dataset, **request):
    return run_here(server, jobs.submit(server, dataset, "scripted", request)).id


def description(server, dataset):
    return value(server, "SELECT knn._describe(%s)", dataset)


def test_waiting_with_no_worker_points_to_running_here(server, numbers, monkeypatch):
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0)
    job = jobs.submit(server, numbers, "scripted", {})
    with pytest.raises(JobError, match=r"No worker is alive.*job\.run\(\)"):
        waiting.wait(server, job)
    seen = []
    assert run_here(server, job, lambda *counts: seen.append(counts)).result == {"sums": SUMS}
    assert {(done, 4) for done in range(5)} <= set(seen)
    assert [(state.id, state.status) for state in jobs.listing(server, numbers)] == [(job, "done")]


def test_whoever_waits_hears_once_that_the_job_waits_for_the_compiler(
    server, numbers, gate, monkeypatch, caplog
):
    monkeypatch.setattr("pgknn.search.jit.is_compiling", lambda: True)
    monkeypatch.setattr("pgknn.jobs.context.HEARTBEAT_SECONDS", 0.01)
    job = jobs.submit(server, numbers, "scripted", gate.request())
    with ThreadPoolExecutor() as pool:
        running, awaited = pool.submit(run_here, server, job), pool.submit(waiting.wait, server, job)
        try:
            eventually(lambda: caplog.messages)
        finally:
            gate.open()
        assert running.result().result == awaited.result().result
    (message,) = caplog.messages
    assert message.startswith(f"Job {job} waits for its worker to compile")


def test_a_job_interrupted_here_can_be_resumed_any_number_of_times(server, numbers, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    job = jobs.submit(server, numbers, "scripted", {})
    with monkeypatch.context() as patch:
        patch.setattr("tests.jobs.scripted.obey", interrupt)
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                run_here(server, job)
    assert run_here(server, job).result == {"sums": SUMS}


def test_an_expired_lease_can_commit_nothing(server, numbers):
    job = jobs.submit(server, numbers, "scripted", {})
    claimant = parts.Claimant(job=job)
    stale = parts.claim(server, claimant)
    assert parts.begin(server, stale, pid=1)
    value(server, "UPDATE knn._parts SET lease_until = now()")
    parts.reclaim(server)
    fresh = parts.claim(server, claimant)

    assert not parts.renew(server, stale)
    assert parts.commit_output(server, stale, claimant, {"sums": []}, [], []) is None
    parts.fail(server, stale, "late", "InputError", retry=False)
    with pytest.raises(NotFoundError, match="lease"):
        parts.save_data(server, stale, "rows", payloads.pack({}))
    run_parts(server, fresh, claimant)
    assert jobs.state(server, job).result == {"sums": SUMS}


@pytest.mark.slow
def test_a_server_fault_is_tried_three_times_and_then_reported(server, numbers, gate, monkeypatch):
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0.05)
    with pytest.raises(JobError, match=r"tried 3 times\. k is too large"):
        finished(server, numbers, **gate.request(parts=1, hold=1, **{"raise": "ServerError"}))
    assert len(gate.starts()) == 3


def test_a_table_that_was_changed_by_hand_fails_its_job_at_once(server, numbers):
    job = jobs.submit(server, numbers, "audit", {})
    value(server, f"ALTER TABLE knn_data.{numbers} DROP x CASCADE")
    with pytest.raises(JobError, match='no longer has the column "x"') as raised:
        run_here(server, job)
    assert "tried" not in str(raised.value)


def test_a_cancelled_job_never_starts(server, numbers, gate):
    job = jobs.submit(server, numbers, "scripted", gate.request())
    jobs.cancel(server, job)
    with pytest.raises(JobError, match="was cancelled"):
        run_here(server, job)
    assert (gate.starts(), leftovers(server, job)) == ([], 0)


def test_apply_changes_what_the_job_chose_and_restore_undoes_it(server, numbers):
    value(
        server,
        """SELECT knn._configure(%s, '{"metric": "manhattan", "feature_weights": {"z": 2}}')""",
        numbers,
    )
    before = description(server, numbers)
    chosen = {"k": 9, "metric": "chebyshev", "exclude": ["z"]}
    job = finished(server, numbers, result={"apply": chosen})
    assert description(server, numbers) == before

    assert jobs.apply(server, job) == jobs.apply(server, job) == chosen
    after = description(server, numbers)
    assert after["settings"] == {**before["settings"], "k": 9, "metric": "chebyshev", "feature_weights": None}
    assert after["features"] == ["x"]

    jobs.restore(server, job)
    restored = description(server, numbers)
    for key in ("settings", "features", "options"):
        assert restored[key] == before[key]
    with pytest.raises(InputError, match="is not applied"):
        jobs.restore(server, job)


def test_apply_and_restore_are_made_again_after_a_deadlock(url, server, sql, numbers):
    job = finished(server, numbers, result={"apply": {"k": 9}})
    locks = (
        f"SELECT knn._lock_dataset_name('{numbers}')",
        "SELECT FROM knn._datasets FOR NO KEY UPDATE",
        "SELECT FROM knn._jobs FOR NO KEY UPDATE",
    )
    with closing(Server(with_short_deadlock_timeout(url))) as victim:
        assert lose_a_deadlock(url, sql, lambda: jobs.apply(victim, job), *locks) == {"k": 9}
        assert lose_a_deadlock(url, sql, lambda: jobs.restore(victim, job), *locks) == {"k": None}


def test_apply_is_all_or_nothing(server, numbers):
    before = description(server, numbers)
    job = finished(server, numbers, result={"apply": {"k": 9, "features": ["gone"]}})
    with pytest.raises(InputError, match="gone"):
        jobs.apply(server, job)
    assert description(server, numbers) == before
    assert jobs.state(server, job).applied_at is None


def test_an_unfinished_job_cannot_be_applied(server, numbers):
    with pytest.raises(InputError, match=r"queued\) has no settings to apply"):
        jobs.apply(server, jobs.submit(server, numbers, "tune", {}))


@pytest.mark.parametrize("action", [jobs.state, jobs.cancel, jobs.apply, jobs.trials, run_here, waiting.wait])
def test_an_unknown_job_is_not_found(server, action):
    with pytest.raises(NotFoundError, match="no job 404"):
        action(server, 404)


def test_trials_and_findings_are_rows_in_sql(server, sql, numbers):
    trials = [{"settings": {"k": 3, "weights": "distance"}, "score": 0.5, "std": None, "train_score": 1.0}]
    findings = [{"id": 7, "kind": "label", "score": 0.9, "suggested": "it's"}, {"id": 2, "kind": "outlier"}]
    job = finished(server, numbers, trials=trials, findings=findings)
    assert (jobs.trials(server, job), jobs.findings(server, job)) == (trials, findings)
    assert sql.execute("SELECT job, k, weights, score, std FROM knn.trials").fetchall() == [
        (job, 3, "distance", 0.5, None)
    ]
    assert sql.execute("SELECT rank, id, suggested FROM knn.findings").fetchall() == [
        (1, "7", "it's"),
        (2, "2", None),
    ]


@pytest.mark.parametrize(
    ("arguments", "request_"),
    [
        ("", {}),
        (
            ", k => ARRAY[1, 3], weights => '{distance}', cv => 5",
            {"k": [1, 3], "weights": ["distance"], "cv": 5},
        ),
        (", k => 3, p => 1.5, metric => 'minkowski'", {"k": [3], "p": [1.5], "metric": ["minkowski"]}),
        (
            "::text, k => 3::smallint, p => 3::float8, ties => 'first'::text",
            {"k": [3], "p": [3], "ties": ["first"]},
        ),
        (", '{1,3}', ARRAY['uniform', 'distance']", {"k": [1, 3], "weights": ["uniform", "distance"]}),
        ("::text, k => 3, scaling => ARRAY['none'], cv => 3", {"k": [3], "scaling": ["none"], "cv": 3}),
        (
            ", class_weight => 'balanced', feature_weights => 'learned'",
            {"class_weight": ["balanced"], "feature_weights": ["learned"]},
        ),
        (", class_weight => jsonb_build_object('true', 2)", {"class_weight": [{"true": 2}]}),
        (", cv => 0.4, seed => 7, p => ARRAY[1.5]", {"cv": 0.4, "seed": 7, "p": [1.5]}),
        (""", cv => 'loo', "select" => 'one_se'""", {"cv": "loo", "select": "one_se"}),
        (""", class_weight => '[null, "balanced"]'""", {"class_weight": [None, "balanced"]}),
        (
            """, feature_weights => '{"x": 2}', groups => 'z'""",
            {"feature_weights": [{"x": 2}], "groups": "z"},
        ),
    ],
)
def test_sql_tune_queues_the_request_that_python_would(server, numbers, arguments, request_):
    state = jobs.state(server, value(server, f"SELECT knn.tune('{numbers}'{arguments})"))
    assert (state.kind, state.status, state.request) == ("tune", "queued", request_)
