from contextlib import closing

import pytest

from pgknn.embedded.stack import Stack
from tests.faults.proxy import Proxy
from tests.plants import plants


@pytest.fixture
def ds(db):
    return db.create("plants", plants(300), target="kind")


@pytest.fixture
def proxy(url):
    with closing(Proxy(url)) as proxy:
        yield proxy


@pytest.fixture
def own_home(tmp_path):
    return tmp_path


@pytest.fixture
def own_stack(own_home, programs, monkeypatch):
    """The stack that a bare `pgknn.connect()` starts: this test's to break, with commits synced."""
    (own_home / "programs").symlink_to(programs)
    monkeypatch.setenv("PGKNN_HOME", str(own_home))
    stack = Stack()
    yield stack
    stack.down()
