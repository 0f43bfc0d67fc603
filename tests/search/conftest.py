import pytest

from pgknn.search import planner


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Small problems go through the kernels too, unless a test says otherwise."""
    monkeypatch.setattr(planner.gate, "allowance", 0)
