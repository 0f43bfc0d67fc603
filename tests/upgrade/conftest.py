import os
import subprocess
import sys
import uuid
from types import SimpleNamespace

import psycopg
import pytest

from tests.services import ROOT, database

RELEASE = "5d91956"


@pytest.fixture(scope="session")
def released_environment():
    """The environment in which a subprocess imports the released pgknn."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "service", "migrations"], cwd=ROOT, capture_output=True
    )
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    folder = ROOT / ".released_cache"  # kept, along with the kernels that it compiles
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    path = os.pathsep.join([*(str(folder / each) for each in ("service", "migrations")), str(ROOT)])
    return {**os.environ, "PYTHONPATH": path}


@pytest.fixture(scope="session")
def released(stack, released_environment):
    """A template database that the release's own client filled, with the roles that use it."""
    owner, reader = (f"{role}_{uuid.uuid4().hex[:8]}" for role in ("owner", "reader"))
    with database(stack, "template0", name="released") as url:
        with psycopg.connect(url, autocommit=True) as sql:
            sql.execute(f"CREATE ROLE {owner}; CREATE ROLE {reader}")
        fill = [sys.executable, "-m", "tests.upgrade.released", url, owner, reader]
        subprocess.run(fill, env=released_environment, check=True)
        yield SimpleNamespace(owner=owner, reader=reader, environment=released_environment)


@pytest.fixture
def old_url(stack, released):
    with database(stack, "released") as url:
        yield url


@pytest.fixture
def old(old_url):
    with psycopg.connect(old_url, autocommit=True, prepare_threshold=None) as sql:
        assert sql.execute("SELECT version_num FROM knn._version").fetchall() == [("0001",)]
        yield sql
