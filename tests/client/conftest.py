import pytest

import pgknn
from pgknn.search import planner
from tests.services import database


@pytest.fixture(scope="module")
def module_db(stack, template):
    """A new database and a cold connection would cost most of these tests more than they do themselves."""
    with database(stack, template) as url, pgknn.connect(url) as db:
        yield db


@pytest.fixture
def db(module_db):
    yield module_db
    for name in module_db.datasets()["name"]:
        module_db.drop(name)


@pytest.fixture
def url(db):
    return db.url


@pytest.fixture
def compiled(monkeypatch):
    """Left alone, problems this small would be answered in plain numpy whatever the algorithm."""
    monkeypatch.setattr(planner.gate, "allowance", 0)


@pytest.fixture(params=["brute", "kd_tree", "ball_tree", "scan"])
def algorithm(request, compiled):
    return request.param
