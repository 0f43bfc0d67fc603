"""Text in an application's table: tenants under row-level security, migrations, and workers."""

import os
import signal
import uuid

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.services import backends, eventually, running_worker

TICKETS = """
    CREATE TABLE app.tickets (tenant int, number int, body varchar(200), hours float8, team_id int,
                              opened date, PRIMARY KEY (tenant, number));
    INSERT INTO app.tickets
    SELECT tenant, number, body || repeat(' secret', tenant - 1), number * tenant, 10 * tenant + number % 2,
        date '2030-01-01' + number::int
    FROM generate_series(1, 2) tenant,
        unnest('{my card is lost, I forgot my password, a stolen wallet, I cannot log in}'::text[])
            WITH ORDINALITY _ (body, number);
    ALTER TABLE app.tickets ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON app.tickets USING (tenant = 1)
"""
ASKED = {"tenant": 1, "body": "someone took my purse", "hours": 2}
TABLE = "SELECT 'knn_data.' || tablename FROM pg_tables WHERE starts_with(tablename, '_knn_embeddings_')"


@pytest.fixture
def role(url, sessions):
    def new(grants):
        name = f"role_{uuid.uuid4().hex[:8]}"
        sessions(url)(f"CREATE ROLE {name}; {grants.format(name)}")
        return sessions(url, name)

    return new


@pytest.fixture
def app(role):
    app = role("CREATE SCHEMA app AUTHORIZATION {0}; GRANT CREATE ON SCHEMA knn_data TO {0}")
    app(TICKETS)
    return app


def connect_as(url, session):
    return pgknn.connect(make_conninfo(url, options=f"-c role={session.role}"))


@pytest.fixture
def ds(url, app):
    with connect_as(url, app) as db:
        yield db.attach(
            "d", "app.tickets", target="team_id", task="classification", features="hours", text="body",
            partition_by="tenant", time="opened", k=1,
        )  # fmt: skip


@pytest.mark.slow
def test_an_embedding_is_as_private_as_its_row(url, app, role, ds):
    tenant = role("GRANT USAGE ON SCHEMA app TO {0}; GRANT SELECT, INSERT ON app.tickets TO {0}")
    stranger, table = role("GRANT USAGE ON SCHEMA app TO {0}"), app(TABLE)
    assert [each(f"SELECT count(*) FROM {table}") for each in (app, tenant, stranger)] == [8, 4, 0]
    with connect_as(url, tenant) as db:
        theirs, owners = (each.neighbors(ASKED, k=8, where={"hours": {"<": 4}}) for each in (db["d"], ds))
        assert theirs.ids.tolist() == owners.ids.tolist()
        np.testing.assert_allclose(theirs.distances, owners.distances, rtol=1e-6)
        assert db["d"].describe().unembedded == 0
    ask = "SELECT knn.predict('d', %s)"
    assert tenant(ask, ASKED | {"body": "my card is lost"}) == "11"
    assert "SQL cannot embed" in tenant.error("22023", ask, ASKED | {"body": "my card is lost secret"})
    tenant.error("42501", f"INSERT INTO {table} SELECT 'x', _knn_digest, _knn_vector FROM {table}")
    tenant.error("42501", "SELECT knn.embed('d')")
    tenant(f"DELETE FROM {table}")
    app("UPDATE app.tickets SET tenant = 2, number = 9 WHERE (tenant, number) = (1, 1)")
    assert [each(f"SELECT count(*) FROM {table}") for each in (app, tenant)] == [8, 3]


@pytest.mark.slow
def test_the_table_stays_the_applications_through_writes_and_migrations(url, app, ds):
    rows = "SELECT xmin, * FROM app.tickets ORDER BY tenant, number"
    assert ds.predict([ASKED, ASKED | {"tenant": 2}]).tolist() == [11, 21]
    app("INSERT INTO app.tickets VALUES (1, 5, 'someone took my purse', 2, 99, '2030-02-01')")
    before = app.rows(rows)
    assert (ds.predict(ASKED).tolist(), ds.describe().unembedded) == ([11], 1)
    ds.embed().run()
    assert (ds.predict(ASKED).tolist(), app.rows(rows), len(before[0])) == ([99], before, 7)
    assert ds.explain(ASKED).neighbors[0].id == (1, 5)

    app("""ALTER TABLE app.tickets RENAME body TO message; ALTER TABLE app.tickets RENAME number TO n;
           ALTER TABLE app.tickets ALTER message TYPE text""")
    assert ds.predict({"tenant": 1, "message": ASKED["body"], "hours": 2}).tolist() == [99]
    assert ds.embed().run().rows == 0
    app("ALTER TABLE app.tickets DROP message; DELETE FROM app.tickets WHERE n = 1")
    with pytest.raises(pgknn.Error, match="no longer has the column"):
        ds.describe()
    app("DROP TABLE app.tickets; SELECT knn.drop('d')")
    assert app(TABLE) is None


def test_a_table_that_no_job_could_read_is_refused(app):
    app("ALTER TABLE app.tickets FORCE ROW LEVEL SECURITY")
    assert "BYPASSRLS" in app.error("42501", "SELECT knn.attach('d', 'app.tickets', text => '{body}')")
    assert app(TABLE) is None


@pytest.mark.slow
def test_workers_embed_what_sql_creates_and_writes_and_then_learn_the_metric(shared_url, shared_db, sessions):
    sql = sessions(shared_url)
    sql("""CREATE TABLE letters AS
           SELECT i AS id, (ARRAY['my card is lost', 'I forgot my password'])[1 + i % 2] || ' ' || i AS body,
               (ARRAY['card', 'login'])[1 + i % 2] AS team FROM generate_series(1, 40) i;
           ALTER TABLE letters ADD PRIMARY KEY (id);
           SELECT knn.attach('letters', 'letters', 'team', text => '{body}',
                             settings => '{"metric": "learned"}')""")
    learned = "SELECT 1 FROM knn.jobs WHERE (dataset, kind, status) = ('letters', 'learn', 'done')"
    eventually(lambda: sql(learned))
    ds = shared_db["letters"]
    assert (ds.describe().unmeasurable, ds.predict("a stolen card").tolist()) == (0, ["card"])
    sql("UPDATE letters SET body = 'my parcel is late' WHERE id = 7")
    eventually(lambda: not ds.describe().unembedded)
    assert ds.neighbors("my parcel is late", k=1).ids.tolist() == [[7]]
    assert sql("SELECT id FROM knn.neighbors('letters', 'my parcel is late', 1)") == "7"
    sql("SELECT knn.drop('letters'); DROP TABLE letters")


@pytest.mark.faults
def test_workers_share_the_embedding_and_a_kill_loses_no_stored_part(stack, url, db, sql):
    sql.execute("""SELECT knn.create('d', $$SELECT 'ticket ' || i AS body FROM generate_series(1, 3000) i$$,
                                     text => '{body}')""")
    job, ds = db.job(int(db.jobs()["id"][0])), db["d"]
    with (
        running_worker(url, stack.start_broker(), concurrency=1) as doomed,
        running_worker(url, stack.broker_url, concurrency=1),
        psycopg.connect(url) as holder,
    ):
        eventually(lambda: ds.describe().unembedded < 3000)
        holder.execute(f"LOCK {sql.execute(TABLE).fetchone()[0]} IN SHARE MODE")
        eventually(lambda: len(backends(sql, "wait_event = 'relation'")) >= 2)  # each worker has a part
        os.killpg(doomed.pid, signal.SIGKILL)
        doomed.wait()
        holder.commit()
        result = job.wait(timeout=200)
    assert (result.rows, ds.describe().unmeasurable) == (3000, 0)
    assert result.texts <= 3000
    assert ds.neighbors("ticket 2999", k=1).ids.tolist() == [[2998]]
