"""Uninstalling leaves a database as it was, and takes nothing of its users'."""

import re
import subprocess

import psycopg
import pytest

import pgknn
from tests.command_line import command  # noqa: F401
from tests.services import eventually, running_worker

TICKETS = """CREATE TABLE tickets AS
    SELECT n AS id, n % 3 AS shop, sin(n) AS x, cos(n) AS z, (sin(n) > 0)::text AS y
    FROM generate_series(1, 300) n;
    ALTER TABLE tickets ADD PRIMARY KEY (id)"""
OPTIONS = {"target": "y", "features": ["x", "z"]}


@pytest.mark.slow
def test_the_schema_is_as_before_and_can_be_installed_again(stack, bare_url):
    def dump():
        text = subprocess.check_output([stack.program("pg_dump"), "--schema-only", bare_url], text=True)
        return re.sub(r"(?m)^\\(un)?restrict .*", "", text)

    with psycopg.connect(bare_url, autocommit=True) as sql, pgknn.connect(bare_url) as db:
        sql.execute(f"CREATE EXTENSION vector; {TICKETS}")
        before = dump()
        db.attach("by_shop", "tickets", partition_by="shop", **OPTIONS).predict_into("never", "tickets")
        (plain := db.attach("plain", "tickets", **OPTIONS)).create_index().run()
        plain.predict_into("answers", "tickets").run()
        db.create("emptied", {"x": [1.5, 2.5]}).delete([0, 1])
        ((deputy,),) = sql.execute("SELECT knn._deputy_name(gen_random_uuid())")
        sql.execute(f"CREATE ROLE {deputy} LOGIN")

        assert db.uninstall()
        assert not db.uninstall()
        assert sql.execute("SELECT count(*) FROM answers").fetchone() == (300,)
        sql.execute("DROP TABLE answers; INSERT INTO tickets VALUES (0, 0, 0, 1, 'false')")
        assert dump() == before
        assert not sql.execute("SELECT FROM pg_roles WHERE rolname = %s", [deputy]).rowcount
        assert len(db.attach("plain", "tickets", **OPTIONS)) == 301


def test_it_names_the_datasets_whose_rows_would_be_lost(db, url, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    ds = db.create("kept", {"x": [1.5, 2.5]})
    assert re.search("would be lost: 'kept'.*pgknn export", command("uninstall", status=1).message)
    assert len(ds) == 2
    db.drop("kept")
    assert "Uninstalled" in command("uninstall").message


def test_it_names_each_object_of_the_users_that_would_go(db, sql):
    sql.execute(TICKETS)
    ds = db.attach("d", "tickets", **OPTIONS)
    objects = {
        "view public.guesses": "CREATE VIEW guesses AS SELECT knn.predict('d', t) FROM tickets t",
        "materialized view public.past": "CREATE MATERIALIZED VIEW past AS SELECT id FROM knn.jobs",
        "function public.alive()": "CREATE FUNCTION alive() RETURNS int RETURN (SELECT 1 FROM knn.workers)",
        "function knn.drop(integer)": "CREATE FUNCTION knn.drop(int) RETURNS int RETURN 1",
        "table knn_data.mine": "CREATE TABLE knn_data.mine (x int)",
        "table knn._notes": "CREATE TABLE knn._notes (x int)",
        "table column public.hits.hit": "CREATE TABLE hits (hit knn.neighbor)",
        "trigger route on public.tickets (its function public.route calls pgknn)": """
            CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM knn.predict(''d'', NEW); RETURN NEW; END';
            CREATE TRIGGER route BEFORE INSERT ON tickets FOR EACH ROW EXECUTE FUNCTION route()""",
    }
    sql.execute("; ".join(objects.values()))
    with pytest.raises(pgknn.InputError) as refused:
        db.uninstall()
    assert f"schemas: {', '.join(sorted(objects))}. Drop" in str(refused.value)
    assert len(ds) == 300


@pytest.mark.slow
def test_running_clients_and_workers_say_so_and_install_nothing(db, url, sql, stack, tmp_path):
    sql.execute(TICKETS)
    ds, rows = db.attach("d", "tickets", **OPTIONS), [[0.5, 0.5]] * 3
    ds.predict(rows)
    log = tmp_path / "log"
    with log.open("w") as output, running_worker(url, stack.start_broker(), stderr=output):
        with pgknn.connect(url) as operator:
            operator.uninstall()
        for call in (lambda: ds.predict(rows), ds.tune, db.datasets, db.jobs, lambda: db.create("e", rows)):
            with pytest.raises(pgknn.ServerError, match=r"uninstalled.*pgknn migrate"):
                call()
        eventually(lambda: "pgknn is not set up" in log.read_text())
        assert sql.execute("SELECT to_regnamespace('knn')").fetchone() == (None,)
        pgknn.migrate(url)
        assert db.attach("d", "tickets", **OPTIONS).audit().wait().rows == 300
