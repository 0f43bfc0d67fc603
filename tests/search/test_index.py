import numpy as np
import pytest

from tests.search.oracle import METRICS, check_every_path, metric_for, random_points

SHAPES = [(3, 0, 0), (0, 5, 0), (0, 0, 4), (2, 3, 2), (18, 40, 1)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "p"), METRICS)
def test_answers_match_the_oracle(name, p, shape):
    rng = np.random.default_rng([*shape, len(name)])
    for levels, classes, k, rows in [
        (None, True, 5, 1100),
        (2, True, 7, 200),
        (3, False, 999, 40),
        (3, False, 1, 0),
    ]:
        points, queries = random_points(rng, rows, shape, levels), random_points(rng, 6, shape, levels)
        metric = metric_for(points, name, p, rng)
        targets = rng.integers(4, size=rows).astype(float) if classes else rng.lognormal(0, 4, rows)
        dead = rng.permutation(rows)[: rows // 5]
        leave_out = rng.integers(-1, rows, 6)
        check_every_path(
            points, metric, queries, k, targets=targets, classes=classes, leave_out=leave_out, dead=dead
        )
