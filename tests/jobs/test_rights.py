"""SELECT to see a job; ownership to queue, run, cancel or apply it."""

import pytest

from pgknn import NotFoundError, RightsError
from pgknn.jobs.runner import run_here, run_parts
from pgknn.store import jobs, parts
from tests.jobs.helpers import SUMS, value

KEPT = {"result": {"apply": {"k": 3}}, "trials": [{"score": 1}], "findings": [{"id": 1}]}
VIEWS = ("jobs", "trials", "findings")


@pytest.fixture
def job(server, numbers):
    return run_here(server, jobs.submit(server, numbers, "scripted", KEPT)).id


def visible(server):
    return [value(server, f"SELECT count(*) FROM knn.{view}") for view in VIEWS]


def test_a_stranger_sees_no_job(role, job):
    with role() as (_, stranger):
        assert visible(stranger) == [0, 0, 0]
        for action in (jobs.state, jobs.findings, jobs.cancel, jobs.apply, run_here):
            with pytest.raises(NotFoundError):
                action(stranger, job)


def test_a_reader_sees_jobs_and_changes_none(role, server, numbers, job):
    queued = jobs.submit(server, numbers, "scripted", {})
    with role(f"GRANT SELECT ON knn_data.{numbers}") as (_, reader):
        assert visible(reader) == [2, 1, 1]
        with pytest.raises(RightsError, match="own"):
            jobs.submit(reader, numbers, "tune", {})
        for action in (jobs.cancel, jobs.apply, jobs.restore, run_here):
            with pytest.raises(RightsError, match="does not own"):
                action(reader, queued)
        assert parts.claim(reader, parts.Claimant(job=queued)) is None
        for statement in (
            "SELECT * FROM knn._job_data",
            "SELECT * FROM knn._parts",
            f"SELECT knn._end_job({queued}, 'done', NULL, NULL)",
            "INSERT INTO knn._jobs (dataset, kind, request) SELECT dataset, kind, request FROM knn._jobs",
        ):
            with pytest.raises(RightsError):
                value(reader, statement)


def test_row_level_security_hides_jobs_from_the_roles_that_it_restricts(role, server, sql, numbers, job):
    sql.execute(f"ALTER TABLE knn_data.{numbers} ENABLE ROW LEVEL SECURITY")
    assert run_here(server, jobs.submit(server, numbers, "scripted", {})).result["sums"] == SUMS
    with role(f"GRANT SELECT ON knn_data.{numbers}") as (_, reader):
        assert visible(reader) == [0, 0, 0]


def test_an_owner_runs_jobs_unless_row_level_security_is_forced_on_it(owner, sql, server):
    as_owner, dataset = owner
    sql.execute(f"ALTER TABLE knn_data.{dataset} ENABLE ROW LEVEL SECURITY")
    assert run_here(as_owner, jobs.submit(as_owner, dataset, "audit", {})).result["rows"] > 0
    claimant = parts.Claimant(job=jobs.submit(as_owner, dataset, "audit", {}))
    sql.execute(f"ALTER TABLE knn_data.{dataset} FORCE ROW LEVEL SECURITY")
    with pytest.raises(RightsError, match="Forced row-level security"):
        jobs.submit(as_owner, dataset, "audit", {})
    run_parts(as_owner, parts.claim(as_owner, claimant), claimant)
    assert "Forced row-level security" in jobs.state(server, claimant.job).error


def test_a_job_whose_table_is_dropped_reads_no_other_of_that_name(server, sql, numbers):
    claimant = parts.Claimant(job=jobs.submit(server, numbers, "scripted", {}))
    lease = parts.claim(server, claimant)
    sql.execute(f"DROP TABLE knn_data.{numbers}; CREATE TABLE knn_data.{numbers} (id int, x int)")
    run_parts(server, lease, claimant)
    assert value(server, "SELECT error FROM knn._jobs") == "Its table was dropped."


def test_an_ordinary_owner_queues_runs_and_applies(owner):
    server, dataset = owner
    job = jobs.submit(server, dataset, "scripted", KEPT)
    assert run_here(server, job).result["sums"] == SUMS
    assert jobs.apply(server, job) == {"k": 3}
    assert jobs.cancel(server, jobs.submit(server, dataset, "tune", {}))


def test_no_role_reads_what_another_has_saved(owner, server):
    own_server, dataset = owner
    job = jobs.submit(own_server, dataset, "scripted", {})
    run_parts(
        own_server, parts.claim(own_server, parts.Claimant(job=job)), parts.Claimant()
    )  # saves the rows and plans
    assert parts.claim(server, parts.Claimant(job=job)) is None
    value(server, f"UPDATE knn_data.{dataset} SET x = 2 * x")
    assert run_here(server, job).result["sums"] == [2 * total for total in SUMS]


def test_a_job_that_another_role_abandoned_starts_afresh(owner, server):
    own_server, dataset = owner
    job = jobs.submit(own_server, dataset, "scripted", {})
    run_parts(own_server, parts.claim(own_server, parts.Claimant(job=job)), parts.Claimant())
    parts.reclaim(server)
    assert jobs.state(server, job).parts_total == 4
    value(server, "UPDATE knn._parts SET lease_until = now()")
    parts.reclaim(server)
    assert parts.claim(server, parts.Claimant(job=job)).part == 0
