"""Each case here is written once. One that takes `create` runs on every interface in turn."""

import hashlib
import pickle

import psycopg
import pytest

from tests.command_line import command  # noqa: F401
from tests.conformance.interfaces import INTERFACES, Cli, Client, Estimator, Sql
from tests.module_database import module_db  # noqa: F401


@pytest.fixture(scope="module")
def db(module_db):  # noqa: F811
    """Its datasets last as long as the module, so that every interface is given the same ones."""
    return module_db


@pytest.fixture(scope="module")
def sql(db):
    with psycopg.connect(db.url, autocommit=True) as connection:
        yield connection


@pytest.fixture(params=INTERFACES)
def interface(request):
    return request.param


@pytest.fixture
def adapter(db, sql, command, monkeypatch):  # noqa: F811
    """`adapter(interface, dataset)` queries the dataset through the interface of that name."""
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)

    def adapt(interface, dataset):
        match interface:
            case "sql":
                return Sql(dataset, sql)
            case "cli":
                return Cli(dataset, command)
            case "estimator":
                return Estimator(dataset)
        return Client(dataset, interface)

    return adapt


@pytest.fixture
def create(db, adapter, interface, compiled):
    """As `db.create`, but it returns an adapter.

    Equal arguments share one dataset. A case that writes gives a `name`, and gets that dataset anew.
    """

    def create(rows, *, name=None, **options):
        if name is None:
            name = "shared_" + hashlib.sha256(pickle.dumps((rows, options))).hexdigest()[:16]
            if name in db:
                return adapter(interface, db[name])
        return adapter(interface, db.create(name, rows, replace=True, **options))

    return create
