"""Sessions that speak plain SQL, as the superuser or as a role of their own."""

import uuid

import pytest

from tests.services import database


@pytest.fixture(scope="package")
def catalog_url(stack, template):
    with database(stack, template) as url:
        yield url


@pytest.fixture
def connect(catalog_url, sessions):
    """Opens sessions on a database that these tests share, and empties it after each."""
    opened = []

    def open_session(role=None):
        opened.append(sessions(catalog_url, role))
        return opened[-1]

    yield open_session
    for session in opened:
        session.connection.close()
    admin = sessions(catalog_url)
    for (table,) in admin.rows(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' "
        "AND relnamespace IN ('knn_data'::regnamespace, 'public'::regnamespace)"
    ):
        admin(f"DROP TABLE {table} CASCADE")
    admin("SELECT knn.drop(name) FROM unnest(ARRAY(SELECT name FROM knn._datasets)) name")


@pytest.fixture
def admin(connect):
    return connect()


@pytest.fixture
def new_role(admin, connect):
    """A session of a new role, with these grants."""

    def make(*grants):
        role = f"role_{uuid.uuid4().hex[:8]}"
        admin(f"CREATE ROLE {role}")
        for grant in grants:
            admin(f"GRANT {grant} TO {role}")
        return connect(role)

    return make


@pytest.fixture
def owner(new_role):
    """An ordinary role that may create datasets."""
    return new_role("CREATE ON SCHEMA knn_data, public")
