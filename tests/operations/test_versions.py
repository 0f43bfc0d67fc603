"""A database that is dumped and restored, or upgraded, gives the same answers."""

import io
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

import pgknn
import pgknn_migrations
from tests.operations.rig import PGKNN, QUERIES, answers, client, plants, sql_answers


def alembic(**options):
    config = Config(**options)
    config.set_main_option("script_location", "pgknn_migrations:")
    return config


RELEASED = [script.revision for script in ScriptDirectory.from_config(alembic()).walk_revisions()]

NEXT_REVISION = """
from alembic import op
revision, down_revision = "9000", "{latest}"
def upgrade():
    op.execute("ALTER TABLE knn._jobs ADD priority int")
"""


def run(url, *arguments, **environment):
    with client(url, [*PGKNN, *arguments], **environment) as process:
        return "".join(process.communicate()), process.returncode


@pytest.mark.faults
@pytest.mark.parametrize("format", ["plain", "custom"])
def test_a_restored_dump_has_the_same_answers_index_and_jobs(stack, url, bare_url, db, ds, sql, format):
    ds.upsert(plants(20, seed=1).drop(columns="id").assign(id=range(300, 320)))
    tuned = ds.tune(k=[1, 7, 15], weights="distance").run()
    tuned.apply()
    ds.configure(algorithm="hnsw")
    index = ds.create_index().run()
    findings = ds.audit().run().findings
    queued = ds.tune(k=[3, 5])
    dump = subprocess.check_output([stack.program("pg_dump"), "--format", format, url])
    restore = ["psql", "-X", "-v", "ON_ERROR_STOP=1"] if format == "plain" else ["pg_restore", "-e"]
    subprocess.check_output([stack.program(restore[0]), *restore[1:], "-d", bare_url], input=dump)

    with pgknn.connect(bare_url) as new_db, psycopg.connect(bare_url, autocommit=True) as new_sql:
        new = new_db["plants"]
        assert new_db.jobs().equals(db.jobs())
        assert answers(new, algorithm="brute") == answers(ds, algorithm="brute")
        assert sql_answers(new_sql) == sql_answers(sql)
        assert {exact for *_, exact in sql_answers(new_sql)} == {False}
        assert new.describe().index["index"] == index.index
        assert new.create_index().run().index not in (index.index, None)
        assert new_db.job(tuned.tuning.job).wait().trials.equals(tuned.trials)
        assert new_db.job(queued.id - 1).wait().findings.equals(findings)
        assert new_db.job(queued.id).run().trials.equals(queued.run().trials)
        for each in (ds, new):
            each.upsert(plants(5, seed=2))
            each.delete([7])
        assert answers(new, algorithm="brute") == answers(ds, algorithm="brute")


@pytest.mark.parametrize("revision", RELEASED)
def test_a_database_of_each_revision_upgrades_to_the_same_predictions(bare_url, revision):
    script = io.StringIO()
    command.upgrade(alembic(output_buffer=script, attributes={"vector_schema": "public"}), revision, sql=True)
    with psycopg.connect(bare_url, autocommit=True) as sql:
        sql.execute(f"CREATE EXTENSION vector; CREATE SCHEMA knn; {script.getvalue()}")
        # Made in SQL, which is all of an old release that the database keeps.
        sql.execute("CREATE TABLE source (id int, height float8, soil text, leaf real[], kind text)")
        rows = plants(300).assign(leaf=lambda rows: rows["leaf"].map(lambda leaf: leaf.tolist()))
        sql.cursor().executemany("INSERT INTO source VALUES (%s, %s, %s, %s, %s)", rows.to_numpy().tolist())
        sql.execute(
            "SELECT knn.create('plants', 'source', target => 'kind'), knn.configure('plants', k => 7)"
        )
        before = sql_answers(sql)
        assert run(bare_url, "migrate")[1] == 0
        assert sql_answers(sql) == before
    with pgknn.connect(bare_url) as db:
        assert db["plants"].predict(QUERIES).tolist() == [label for label, *_ in before]
        db["plants"].upsert(plants(301))
        assert len(db["plants"]) == 301


@pytest.mark.faults
def test_clients_on_either_side_of_an_upgrade_are_told_what_to_do(url, ds, tmp_path):
    later = shutil.copytree(Path(pgknn_migrations.__file__).parent, tmp_path / "pgknn_migrations")
    (later / "__init__.py").write_text("REVISION = '9000'")
    (later / "versions/9000.py").write_text(NEXT_REVISION.format(latest=pgknn_migrations.REVISION))
    QUERIES.to_parquet(queries := tmp_path / "queries.parquet")
    newer = {"PYTHONPATH": str(tmp_path)}
    answers(ds)
    before = run(url, "predict", "plants", queries, "--proba")

    message, status = run(url, "predict", "plants", queries, **newer)
    assert (status, "Upgrade it with `pgknn migrate`" in message) == (1, True)
    assert run(url, "migrate", **newer)[1] == 0
    assert run(url, "predict", "plants", queries, "--proba", **newer) == before

    for call in (lambda: pgknn.connect(url), lambda: ds.predict(QUERIES), lambda: ds.upsert(plants(1))):
        with pytest.raises(pgknn.ServerError, match="pip install --upgrade pgknn"):
            call()
