"""Jobs on a real Celery worker."""

import pytest

from pgknn import InputError, JobError
from pgknn.jobs import waiting
from pgknn.jobs.runner import run_here
from pgknn.jobs.waiting import wait
from pgknn.store import jobs
from pgknn_workers.worker import share_cores
from tests.jobs.helpers import SUMS, add_numbers, leftovers, scripted_worker, value
from tests.services import eventually


def submit(server, request):
    return jobs.submit(server, add_numbers(server), "scripted", request)


@pytest.mark.slow
def test_rounds_of_parts_come_back_in_planning_order_and_leave_nothing_behind(served):
    seen = []
    job = submit(served, {"rounds": 3, "padding": 1_200_000})  # three chunks
    state = wait(served, job, progress=lambda *counts: seen.append(counts))
    assert state.result == {"sums": SUMS * 3}
    assert seen == sorted(seen)
    assert seen[-1] == (12, 12)
    assert leftovers(served, job) == 0


@pytest.mark.slow
def test_notifications_alone_wake_the_worker_and_the_client(stack, url, server, monkeypatch):
    monkeypatch.setenv("TEST_POLL_SECONDS", "3600")
    monkeypatch.setattr(waiting, "POLL_SECONDS", 3600)
    with scripted_worker(url, stack.start_broker()):
        for _ in range(3):
            assert wait(server, submit(server, {})).result == {"sums": SUMS}


@pytest.mark.slow
def test_a_short_job_passes_one_whose_parts_fill_the_worker(served, gate):
    long = submit(served, gate.request())
    eventually(lambda: len(gate.starts()) == 2)
    assert wait(served, submit(served, {}), timeout=120).result == {"sums": SUMS}
    assert len(gate.starts()) == 2  # and the long one never took the spare process
    gate.open()
    assert wait(served, long).result == {"sums": SUMS}


def test_bad_input_fails_the_job_at_once_and_is_raised_as_such(served, gate):
    job = submit(served, gate.request(parts=1, hold=1, **{"raise": "InputError"}))
    with pytest.raises(InputError, match=rf"Job {job} .* failed: k is too large"):
        wait(served, job)
    assert len(gate.starts()) == 1
    assert leftovers(served, job) == 0


def test_an_unexpected_error_is_named_as_the_cause(served):
    with pytest.raises(JobError, match="ZeroDivisionError: k is too large"):
        wait(served, submit(served, {"raise": "ZeroDivisionError"}))


def test_a_job_of_unknown_kind_fails_without_importing_anything(served):
    with pytest.raises(InputError, match="Unknown kind of job 'runner'"):
        wait(served, jobs.submit(served, add_numbers(served), "runner", {}))


@pytest.mark.slow
def test_cancelling_stops_a_statement_under_way(served):
    job = submit(served, {"statement": "SELECT pg_sleep(600)"})
    sleeping = """
        SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()
    """
    eventually(lambda: value(served, sleeping) == 2)
    assert jobs.cancel(served, job)
    with pytest.raises(JobError, match="was cancelled"):
        wait(served, job)
    eventually(lambda: value(served, sleeping) == 0)
    assert leftovers(served, job) == 0
    assert not jobs.cancel(served, job)


def test_a_timeout_leaves_the_job_running(served, gate):
    job = submit(served, gate.request())
    with pytest.raises(JobError, match=r"is still \w+ after 0.2 s"):
        wait(served, job, timeout=0.2)
    gate.open()
    assert wait(served, job).status == "done"


def test_a_client_and_a_worker_share_a_job_without_repeating_a_part(served, gate):
    job = submit(served, gate.request(parts=50, hold=50))
    assert sum(run_here(served, job).result["sums"]) == sum(SUMS)
    assert [part for part, _ in gate.starts()] == list(range(50))


@pytest.mark.parametrize(
    ("cores", "concurrency", "shares"),
    [
        (1, None, (1, 1)),
        (2, None, (2, 1)),
        (6, None, (3, 2)),
        (64, None, (4, 16)),
        (8, 3, (3, 2)),
        (2, 5, (5, 1)),
    ],
)
def test_cores_are_divided_among_processes(cores, concurrency, shares):
    assert share_cores(cores, concurrency) == shares
