"""Fixtures that give a module's tests one database and one client, and drop the datasets after each test.

A new database and a cold connection cost more than most tests do. A folder opts in by importing these
into its conftest.py, where they take the place of the `db` and `url` that are new for every test.
"""

import pytest

import pgknn
from tests.services import database

__all__ = ["db", "module_db", "url"]


@pytest.fixture(scope="module")
def module_db(stack, template):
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
