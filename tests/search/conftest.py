import pytest

from pgknn.search import partitions, planner, threads
from pgknn.search.index import warm
from pgknn.search.planner import jit_policy


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Small problems go through the kernels too, unless a test says otherwise."""
    monkeypatch.setattr(jit_policy, "budget", 0)
    monkeypatch.setattr(planner, "SMALL_SEARCH", 0)
    monkeypatch.setattr(partitions.jit_policy, "budget", 0)


@pytest.fixture
def two_threads(compiled):
    """With the kernels loaded, so that a test measures nothing but the search."""
    warm()
    threads.limit(2)
    yield
    threads.limit(None)
