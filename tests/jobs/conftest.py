import uuid
from contextlib import closing, contextmanager

import psycopg
import pytest

from pgknn.store.server import Server
from tests.jobs.helpers import add_numbers, scripted_worker
from tests.jobs.scripted import Gate
from tests.services import database


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def numbers(server):
    return add_numbers(server)


@pytest.fixture(scope="module")
def served(stack, template):
    """A server with one worker of two processes, shared by a module's tests."""
    with (
        database(stack, template) as url,
        scripted_worker(url, stack.start_broker()),
        closing(Server(url)) as server,
    ):
        yield server


@pytest.fixture
def role(url, sql):
    """`with role(grants...) as (name, server)`: a new role that is no superuser, logged in."""

    @contextmanager
    def make(*grants):
        name = f"role_{uuid.uuid4().hex[:8]}"
        sql.execute(f"CREATE ROLE {name} LOGIN")
        for grant in grants:
            sql.execute(f"{grant} TO {name}")
        with closing(Server(psycopg.conninfo.make_conninfo(url, user=name))) as server:
            yield name, server

    return make


@pytest.fixture
def owner(role):
    """The server of a role that is no superuser, and a dataset of its own."""
    with role("GRANT CREATE ON SCHEMA knn_data, public") as (_, server):
        yield server, add_numbers(server)
