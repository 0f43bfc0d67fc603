import pytest

EXACT = ["brute", "kd_tree", "ball_tree", "scan"]


@pytest.fixture(params=EXACT)
def algorithm(request):
    return request.param
