import shutil

import psycopg
import pytest

import pgknn
from tests.services import database, running_worker


@pytest.fixture(scope="session")
def docs_url(stack, template):
    """Not the shared database, since examples list its datasets."""
    with database(stack, template) as url, running_worker(url, stack.start_broker()):
        yield url


@pytest.fixture
def readers_database(docs_url, tmp_path, monkeypatch):
    """What a reader starts with: an empty database with a worker, and a folder with the penguins."""
    shutil.copy(pgknn.PENGUINS_CSV, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "PGKNN_DATABASE_URL": docs_url,
        "TERM": "dumb",
        "COLUMNS": "92",
        "LINES": "50",
    }.items():
        monkeypatch.setenv(name, value)
    yield docs_url
    with psycopg.connect(docs_url, autocommit=True) as sql:
        for (name,) in sql.execute("SELECT name FROM knn.datasets").fetchall():
            sql.execute("SELECT knn.drop(%s)", [name])
        tables = "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public'"
        for (table,) in sql.execute(tables).fetchall():
            sql.execute(f"DROP TABLE IF EXISTS {table} CASCADE")
