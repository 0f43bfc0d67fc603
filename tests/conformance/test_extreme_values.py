"""Values, powers and widths at which plain float8 arithmetic would raise an error."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from pgknn.features.settings import CHOICES

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.mark.parametrize("size", [1e-300, 1e-200, 3e-161, 1e99])
@pytest.mark.parametrize(("p", "length"), [(2, 5), (3, 91 ** (1 / 3)), (5000, 4)])
def test_distances_keep_their_digits_at_any_size(db, in_sql, size, p, length):
    db.create(
        "d", [{"a": 3 * size, "b": 4 * size}, {"a": 0.0, "b": 0.0}], scaling="none", metric="minkowski", p=p
    )
    assert in_sql.distances([0, 0]) == approx([0, length * size], rel=1e-12, abs=0)


@pytest.mark.parametrize("size", [1e-40, 1e-23, 1e20, 1e37])
def test_vectors_beyond_the_range_of_float32_squares_are_ranked_right(db, in_sql, size):
    points = np.float32(np.random.default_rng(0).integers(-9, 9, size=(40, 3)) * size)
    ds = db.create("d", points)
    for metric in CHOICES["metric"]:
        for weights in (None, {ds.describe().features[0]: [1, 1e-3, 2]}):
            settings = {"metric": metric, "p": 3, "feature_weights": weights}
            expected = ds.neighbors(points[0], algorithm="brute", **settings)
            assert in_sql.ids(points[0].tolist(), **settings) == expected.ids[0].tolist(), settings


def test_cosine_copes_with_rows_of_any_length(db, in_sql):
    rows = [{"a": 1e-250, "b": 0.0}, {"a": 1e99, "b": 1e99}, {"a": 1e-250, "b": 1.0}]
    db.create("d", rows, scaling="none", metric="cosine")
    assert in_sql.distances([1e-200, 0]) == approx([0, 1 - 0.5**0.5, 1])


@pytest.mark.parametrize(
    ("weights", "mean"), [("distance", 1), ("gaussian", (1 + 3 * np.exp(-2)) / (1 + np.exp(-2)))]
)
def test_weights_cope_with_distances_of_very_different_size(db, in_sql, weights, mean):
    rows = [{"a": 1e-300, "y": 1.0}, {"a": 1e100, "y": 3.0}]
    db.create("d", rows, target="y", task="regression", scaling="none", weights=weights)
    assert in_sql.value([0]) == approx(mean)


def test_a_thousand_columns_are_searched_and_returned(db, in_sql):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 999))).add_prefix("x")
    ds = db.create("d", frame)
    query = frame.iloc[3].to_dict()
    for metric in ("euclidean", "chebyshev", "cosine"):
        listed = in_sql.neighbors(query, metric=metric)
        expected = ds.neighbors(query, metric=metric, algorithm="brute")
        assert [row["distance"] for row in listed] == approx(expected.distances[0])
    assert listed[0]["data"] == {"id": 3, **query}
