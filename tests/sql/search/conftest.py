import psycopg
import pytest

from tests.services import database


@pytest.fixture(scope="package")
def kept_url(stack, template):
    with database(stack, template) as url:
        yield url


@pytest.fixture
def url(kept_url):
    """One database for these tests, emptied after each: functions are compiled anew in every database."""
    yield kept_url
    with psycopg.connect(kept_url, autocommit=True) as connection:
        connection.execute("SELECT knn.drop(name) FROM (SELECT name FROM knn.datasets OFFSET 0) AS every")
