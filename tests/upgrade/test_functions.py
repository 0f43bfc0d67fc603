"""Functions and views are applied again whenever they change, and releases overlap while clients upgrade."""

import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
import pgknn_migrations
from pgknn.embedded.doctor import examine
from pgknn.store.migrate import check, migrate
from pgknn.store.server import Server
from tests.plants import QUERIES, answers, plants
from tests.services import PGKNN, client_process, eventually

PACKAGE = Path(pgknn_migrations.__file__).parent
NEXT_REVISION = f"""
from alembic import op
revision, down_revision = "9000", "{pgknn_migrations.REVISION}"
def upgrade():
    op.execute("ALTER TABLE knn._jobs ADD priority int")
"""
HINT = "SELECT knn._suggestion('x', '{y}')"


@pytest.fixture
def later(tmp_path):
    """A copy of the migrations package for a test to edit. `run` puts it before the real one."""
    return shutil.copytree(PACKAGE, tmp_path / "pgknn_migrations")


def run(url, package, *arguments):
    with client_process(url, [*PGKNN, *arguments], PYTHONPATH=str(package.parent)) as process:
        return "".join(process.communicate()), process.returncode


def outdate(sql):
    sql.execute("UPDATE knn._version SET digest = 'another'")


def schema_check(url):
    return next(each for each in examine(url) if each.name == "schema")


def test_sql_holds_only_what_can_be_applied_again_and_revisions_no_cascade():
    statements = {
        statement
        for path in (PACKAGE / "sql").rglob("*.sql")
        for statement in re.findall(r"^(?:CREATE(?: OR REPLACE)?|ALTER|DROP) \w+", path.read_text(), re.M)
    }
    assert statements == {"CREATE OR REPLACE FUNCTION", "CREATE OR REPLACE VIEW"}
    for path in (PACKAGE / "versions").rglob("*.sql"):
        assert not re.search(r"(?<!ON DELETE )CASCADE", path.read_text()), path


@pytest.mark.slow
def test_a_function_edited_in_place_is_applied_under_a_running_client(url, db, sql, later):
    ds = db.create("plants", plants(50), target="kind")
    before = answers(ds)
    names = later / "sql/1_common/15_names.sql"
    names.write_text(names.read_text().replace("Choose from: ", "Pick from: "))
    assert "is now up to date" in run(url, later, "migrate")[0]
    assert sql.execute(HINT).fetchone() == ('Pick from: "y".',)
    assert answers(ds) == before


def test_doctor_tells_of_functions_that_wait_to_be_applied(url, server, sql):
    outdate(sql)
    assert (schema_check(url).status, "pgknn migrate" in schema_check(url).detail) == ("warn", True)
    assert (migrate(server), migrate(server)) == (True, False)
    assert schema_check(url).status == "ok"


def test_an_earlier_release_leaves_a_later_ones_functions_alone(server, sql):
    sql.execute("UPDATE knn._version SET digest = 'another', release = '99.0.1'")
    assert not migrate(server)
    assert check(server).digest == "another"


@pytest.mark.faults
@pytest.mark.parametrize("oldest_client", [pgknn_migrations.REVISION, "9000"])
def test_running_clients_outlive_a_revision_unless_it_says_otherwise(url, db, later, tmp_path, oldest_client):
    (later / "__init__.py").write_text(f"REVISION, OLDEST_CLIENT = '9000', '{oldest_client}'")
    (later / "versions/9000.py").write_text(NEXT_REVISION)
    QUERIES.to_parquet(queries := tmp_path / "queries.parquet")
    ds = db.create("plants", plants(300), target="kind")
    before = answers(ds)

    message, status = run(url, later, "predict", "plants", queries)
    assert (status, "Upgrade it with `pgknn migrate`" in message) == (1, True)
    assert run(url, later, "migrate")[1] == 0
    assert run(url, later, "predict", "plants", queries)[0].split()[1:] == sql_predictions(url)

    if oldest_client == "9000":
        for call in (lambda: pgknn.connect(url), lambda: ds.predict(QUERIES), lambda: ds.upsert(plants(1))):
            with pytest.raises(pgknn.ServerError, match="pip install --upgrade pgknn"):
                call()
    else:
        assert answers(ds) == answers(pgknn.connect(url)["plants"]) == before
        assert ds.tune(k=[1, 3]).run().best["k"] in (1, 3)


def sql_predictions(url):
    with psycopg.connect(url) as sql:
        query = "SELECT knn.predict('plants', query) FROM jsonb_array_elements(%s) query"
        return [label for (label,) in sql.execute(query, [QUERIES.to_json(orient="records")])]


def test_an_upgrade_waits_for_an_open_transaction_and_others_go_on(url, server, db, sql):
    ds = db.create("plants", plants(50), target="kind")
    outdate(sql)
    with psycopg.connect(url) as reader, ThreadPoolExecutor(1) as pool:
        reader.execute("TABLE knn.datasets")
        upgrading = pool.submit(migrate, server)
        eventually(lambda: sql.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        assert len(ds.predict(QUERIES)) == len(QUERIES)
        assert not upgrading.done()
        reader.rollback()
        assert upgrading.result()


def test_a_superusers_upgrade_leaves_everything_to_the_schemas_owner(bare_url):
    role = f"role_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(bare_url, autocommit=True) as sql:
        sql.execute(
            f"CREATE EXTENSION vector; CREATE ROLE {role}; ALTER DATABASE {sql.info.dbname} OWNER TO {role}"
        )
        with closing(Server(make_conninfo(bare_url, options=f"-c role={role}"))) as owner:
            migrate(owner)
        sql.execute("DROP FUNCTION knn._delete_orphan")
        outdate(sql)
        with closing(Server(bare_url)) as superuser:
            assert migrate(superuser)
        owners = (
            "SELECT DISTINCT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'knn'::regnamespace"
        )
        assert sql.execute(owners).fetchall() == [(role,)]
