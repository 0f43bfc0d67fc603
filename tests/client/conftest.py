import pytest

from pgknn.search import planner


@pytest.fixture
def compiled(monkeypatch):
    """Left alone, problems this small would be answered in plain numpy whatever the algorithm."""
    monkeypatch.setattr(planner.gate, "allowance", 0)


@pytest.fixture(params=["brute", "kd_tree", "ball_tree", "scan"])
def algorithm(request, compiled):
    return request.param
