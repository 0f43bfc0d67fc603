"""Values, powers and widths at which plain float arithmetic would overflow, underflow or raise an error."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from tests.conformance.interfaces import INTERFACES, also_on_estimators
from tests.random_tables import FIXED_METRICS

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@also_on_estimators
@pytest.mark.parametrize("size", [1e-300, 1e-200, 3e-161, 1e99])
def test_distances_keep_their_digits_at_any_size(create, size):
    rows = [{"a": 3 * size, "b": 4 * size, "y": "p"}, {"a": 0.0, "b": 0.0, "y": "q"}]
    ds = create(rows, target="y", scaling="none", metric="minkowski")
    for p, length in [(2, 5), (3, 91 ** (1 / 3)), (5000, 4)]:
        assert ds.distances({"a": 0, "b": 0}, p=p) == [approx([0, length * size], rel=1e-12, abs=0)], p


@also_on_estimators
def test_cosine_copes_with_rows_of_any_length(create):
    rows = {"a": [1e-250, 1e99, 1e-250], "b": [0.0, 1e99, 1.0], "y": list("pqp")}
    ds = create(rows, target="y", scaling="none", metric="cosine")
    assert ds.distances({"a": 1e-200, "b": 0}) == [approx([0, 1 - 0.5**0.5, 1])]


def test_weights_cope_with_distances_of_very_different_size(create):
    ds = create({"a": [1e-300, 1e100], "y": [1.0, 3.0]}, target="y", task="regression", scaling="none")
    for weights, mean in [("distance", 1), ("gaussian", (1 + 3 * np.exp(-2)) / (1 + np.exp(-2)))]:
        assert ds.predict({"a": 0}, weights=weights) == approx([mean]), weights


@pytest.mark.parametrize("size", [1e-40, 1e-23, 1e20, 1e37])
@pytest.mark.slow
def test_vectors_beyond_the_range_of_float32_squares_are_ranked_alike(create, adapter, size):
    points = np.float32(np.random.default_rng(0).integers(-9, 9, size=(40, 3)) * size)
    ds, query = create({"v": list(points)}), {"v": points[0].tolist()}
    for metric in FIXED_METRICS:
        for weights in (None, {"v": [1, 1e-3, 2]}):
            settings = {"metric": metric, "p": 3, "feature_weights": weights}
            assert ds.ids(query, **settings) == adapter("brute", ds.dataset).ids(query, **settings), settings


@pytest.mark.slow
def test_a_thousand_columns_are_searched_and_returned(db, adapter):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 999))).add_prefix("x")
    dataset, query = db.create("wide", frame), frame.iloc[3].to_dict()
    for metric in ("euclidean", "chebyshev", "cosine"):
        (expected,) = adapter("brute", dataset).distances(query, metric=metric)
        for interface in INTERFACES:
            assert adapter(interface, dataset).distances(query, metric=metric) == [approx(expected)], (
                interface
            )
    assert adapter("sql", dataset).sql.neighbors(query, k=1)[0]["data"] == {"id": 3, **query}
