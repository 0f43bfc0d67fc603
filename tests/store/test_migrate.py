import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory
from psycopg.conninfo import make_conninfo

from pgknn.errors import RightsError, ServerError
from pgknn.store.migrate import check, ensure, migrate, migration_sql
from pgknn.store.server import Server
from pgknn_migrations import REVISION

NEIGHBORS = "SELECT id, distance FROM knn.neighbors('d', '{\"x\": 2.2, \"v\": [1, 2]}')"
SOURCE = "SELECT i * 1.0 AS x, ARRAY[i, 1]::float8[] AS v, i % 2 AS y FROM generate_series(1, 6) i"


@pytest.fixture
def bare(bare_url):
    with closing(Server(bare_url)) as server:
        yield server


def run(stack, program, *arguments, input=None):
    return subprocess.run(
        [stack.program(program), *arguments], input=input, capture_output=True, check=True
    ).stdout


def test_the_stated_revision_is_the_latest():
    config = Config()
    config.set_main_option("script_location", "pgknn_migrations:")
    assert ScriptDirectory.from_config(config).get_heads() == [REVISION]


def test_of_several_migrations_at_once_one_does_the_work(bare):
    assert not check(bare)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(migrate, [bare] * 3)) == [False, False, True]
    assert check(bare)
    assert "up to date" in migration_sql(bare)


def test_the_printed_script_sets_a_database_up(stack, bare, bare_url, sessions):
    run(stack, "psql", "-X", "-v", "ON_ERROR_STOP=1", bare_url, input=migration_sql().encode())
    assert check(bare)
    assert sessions(bare_url).create_line(3)["fit"]["rows"] == 3


def test_an_owner_who_is_no_superuser_needs_only_pgvector_in_any_schema(bare_url, sessions):
    admin, role = sessions(bare_url), f"role_{uuid.uuid4().hex[:8]}"
    admin(f"CREATE ROLE {role}; ALTER DATABASE {admin('SELECT current_database()')} OWNER TO {role}")
    with closing(Server(make_conninfo(bare_url, options=f"-c role={role}"))) as server:
        with pytest.raises(RightsError, match="administrator"):
            ensure(server)
        admin('CREATE SCHEMA "My ext"; GRANT USAGE ON SCHEMA "My ext" TO PUBLIC')
        admin('CREATE EXTENSION vector SCHEMA "My ext"')
        ensure(server)
    owner = sessions(bare_url, role)
    owner.create(SOURCE, target="y")
    owner("INSERT INTO knn_data.d (x, v, y) VALUES (2.2, '[1,2]', 1)")
    assert owner.rows(NEIGHBORS)[0] == ("6", 0)
    owner("SELECT knn.refresh('d', discard => true); SELECT knn.drop('d')")


@pytest.mark.parametrize(("version", "advice"), [("0000", "pgknn migrate"), ("9999", "upgrade pgknn")])
def test_another_schema_version_is_refused_with_advice(server, sql, version, advice):
    sql.execute("UPDATE knn._version SET (version_num, oldest_client) = (%s, %s)", [version, version])
    for call in (check, ensure, *([migrate, migration_sql] if version > REVISION else [])):
        with pytest.raises(ServerError, match=advice):
            call(server)


def test_checking_does_not_import_alembic(url):
    code = (
        "import sys; from pgknn.store import migrate, server; migrate.ensure(server.Server(sys.argv[1]));"
        "sys.exit('alembic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, url], check=True)


@pytest.mark.slow
def test_a_restored_dump_answers_the_same_and_is_another_version(stack, url, bare_url, sessions):
    old = sessions(url)
    old.create(SOURCE, target="y")
    old("DELETE FROM knn_data.d WHERE id = 5")
    before = old.changes()
    run(stack, "pg_restore", "--exit-on-error", "-d", bare_url, input=run(stack, "pg_dump", "-Fc", url))
    new = sessions(bare_url)
    assert new.describe() == old.describe() | {"relation": new("SELECT 'knn_data.d'::regclass::oid::text")}
    assert new.rows(NEIGHBORS) == old.rows(NEIGHBORS)
    assert new.changes(before)["version"].rpartition(":")[0] != before["version"].rpartition(":")[0]
    assert new("INSERT INTO knn_data.d (x, v, y) VALUES (1, '[1,1]', 1) RETURNING id") == 6
    assert new.fit()["rows"] == 6
    new("SELECT knn.refresh('d', discard => true); SELECT knn.drop('d')")
