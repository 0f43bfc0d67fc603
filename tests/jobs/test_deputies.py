"""Code that an owner attaches to a dataset never runs with a worker's wider rights."""

import uuid
from contextlib import closing

import pytest

from pgknn import ServerError, connect
from pgknn.jobs.runner import run_here, run_parts
from pgknn.store import deputies, jobs, parts
from tests.jobs import scripted
from tests.jobs.helpers import SUMS, value

# Postgres calls such a function while it plans a query, as the role that asked. It could RESET ROLE.
WITNESS = """
    CREATE FUNCTION witness() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF has_table_privilege(session_user, 'public.private', 'SELECT') THEN
            RAISE 'The owner''s code ran in a session that reads the private table.';
        END IF;
        RETURN 1;
    END $$;
"""
ATTACHMENTS = {
    "index": "CREATE INDEX ON {table} ((x + witness()))",
    "statistics": "CREATE STATISTICS extra ON (x + witness()) FROM {table}",
    "child": "CREATE TABLE heir () INHERITS ({table}); CREATE INDEX ON heir (x) WHERE x > witness()",
    "view": """
        ALTER TABLE {table} RENAME TO hidden;
        CREATE VIEW {table} AS SELECT * FROM knn_data.hidden WHERE witness() = 1
    """,
}


@pytest.fixture(autouse=True)
def private(sql):
    sql.execute("CREATE TABLE private ()")


def announce(server):
    claimant = parts.Claimant(worker=str(uuid.uuid4()))
    parts.report_worker(server, claimant.worker, parts.Worker("here", 1, 1), [])
    return claimant


def serve(server):
    """Run what a worker that logs in to `server` would be given."""
    claimant = announce(server)
    while lease := parts.claim(server, claimant):
        run_parts(server, lease, claimant)
        claimant = announce(server)


def result(server, job):
    (state := jobs.state(server, job)).raise_unless_done()
    return state.result


def deputy_count(server):
    return value(server, "SELECT count(*) FROM pg_roles WHERE starts_with(rolname, knn._deputy_prefix())")


@pytest.mark.parametrize("attachment", ATTACHMENTS)
def test_code_attached_while_a_part_runs_gains_nothing(owner, server, monkeypatch, attachment):
    own_server, dataset = owner
    table, advance = f"knn_data.{dataset}", scripted.advance

    def attach_then_read(job, done):
        if not done:
            value(own_server, WITNESS + ATTACHMENTS[attachment].format(table=table))
            with pytest.raises(ServerError, match="reads the private table"):
                value(server, f"SELECT count(*) FROM {table}")
        step = advance(job, done)
        if attachment == "view" and not done:
            value(own_server, f"DROP VIEW {table}; ALTER TABLE knn_data.hidden RENAME TO {dataset}")
        return step

    monkeypatch.setattr(scripted, "advance", attach_then_read)
    job = jobs.submit(own_server, dataset, "scripted", {})
    serve(server)
    assert result(own_server, job) == {"sums": SUMS}


def test_a_superusers_worker_tunes_audits_and_indexes_and_leaves_no_role(owner, server):
    own_server, dataset = owner
    value(own_server, WITNESS + ATTACHMENTS["index"].format(table=f"knn_data.{dataset}"))
    for kind, request in {"tune": {"k": [1, 3]}, "audit": {}, "index": {}}.items():
        job = jobs.submit(own_server, dataset, kind, request)
        serve(server)
        assert result(own_server, job)
    assert value(server, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'") == 1
    assert deputy_count(server) == 4  # one for each part that read the dataset
    deputies.drop_idle(server)
    assert deputy_count(server) == 0


def test_a_deputy_lasts_as_long_as_its_lease_whatever_it_is_given(owner, server):
    own_server, dataset = owner
    job = jobs.submit(own_server, dataset, "scripted", {})
    lease = parts.claim(server, announce(server))
    deputy = parts.begin(server, lease, pid=1).deputy
    with closing(deputies.create(server, deputy, lease)) as confined:
        deputies.drop_idle(server)
        value(confined, "CREATE TABLE keepsake ()")
        jobs.cancel(own_server, job)
        deputies.drop_idle(server)
        confined.close()
        with pytest.raises(ServerError, match="not permitted to log in"):
            value(confined, "SELECT 1")


def test_a_deputy_that_cannot_log_in_is_an_error_that_says_what_to_do(owner, server, sql):
    own_server, dataset = owner
    jobs.submit(own_server, dataset, "scripted", {})
    sql.execute(f"REVOKE CONNECT ON DATABASE {sql.info.dbname} FROM PUBLIC")
    lease = parts.claim(server, announce(server))
    deputy = parts.begin(server, lease, pid=1).deputy
    with pytest.raises(ServerError, match=r"(?s)could not log in.*CONNECT.*logs in as the owner"):
        deputies.create(server, deputy, lease)


def test_a_part_that_outlasts_an_uninstall_makes_no_deputy(owner, server, url):
    own_server, dataset = owner
    jobs.submit(own_server, dataset, "scripted", {})
    lease = parts.claim(server, announce(server))
    deputy = parts.begin(server, lease, pid=1).deputy
    with connect(url) as operator:
        operator.drop(dataset)
        operator.uninstall()
    with pytest.raises(ServerError, match="uninstalled"):
        deputies.create(server, deputy, lease)
    assert value(server, f"SELECT to_regrole('{deputy.name}')") is None


def test_a_part_loses_its_lease_when_the_dataset_passes_to_another_owner(server, sql, role, numbers):
    jobs.submit(server, numbers, "scripted", {})
    lease = parts.claim(server, announce(server))
    assert parts.begin(server, lease, pid=1).deputy is None
    assert parts.renew(server, lease)
    with role() as (heir, _):
        sql.execute(f"ALTER TABLE knn_data.{numbers} OWNER TO {heir}")
    assert not parts.renew(server, lease)


@pytest.mark.parametrize(
    ("more", "is_served", "deputy"),
    [
        ("SELECT '{worker}'", True, 0),
        ("GRANT SELECT ON private TO {worker}", False, 0),
        ("GRANT pg_read_all_data TO {worker}", False, 0),
        ("ALTER ROLE {worker} CREATEDB", False, 0),
        ("GRANT {owner} TO {worker} WITH ADMIN OPTION; ALTER ROLE {worker} CREATEROLE", True, 1),
    ],
)
def test_a_member_of_the_owner_serves_it_only_with_no_more_rights_or_by_a_deputy(
    owner, role, sql, more, is_served, deputy
):
    own_server, dataset = owner
    name = value(own_server, "SELECT current_user")
    job = jobs.submit(own_server, dataset, "scripted", {})
    with role(f"GRANT {name}") as (worker, server):
        sql.execute(more.format(worker=worker, owner=name))
        serve(server)
        state = jobs.state(own_server, job)
        assert (state.status, state.attended) == ("done" if is_served else "queued", False)
        assert deputy_count(server) == deputy
        deputies.drop_idle(server)
        assert deputy_count(server) == 0
        assert run_here(server, job).result == {"sums": SUMS}
