"""Diagonal neighbourhood components analysis."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from pgknn.features import nca
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learning import learn_weights
from pgknn.features.schema import Column
from pgknn.features.settings import Settings
from pgknn.search.points import Points

NAMES = ["signal", "noise", "still", "kind", "tag"]
LAYOUT = Layout(
    tuple(Column(name, "float", "number") for name in NAMES[:3])
    + tuple(Column(name, "text", "category") for name in NAMES[3:])
)


def mixed(rows=400):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, 3)) * [1, 1000, 0]
    codes = random.integers(3, size=(rows, 2), dtype=np.int32)
    targets = numbers[:, 0] + 2 * (codes[:, 0] == 1) + 0.1 * random.normal(size=rows)
    numbers[::20, 1] = targets[::31] = np.nan
    return EncodedRows(np.arange(rows), Points(numbers, np.empty((rows, 0), np.float32), codes), targets)


def with_vector(dims, rows=300):
    random = np.random.default_rng(0)
    vectors, numbers = random.normal(size=(rows, dims)).astype(np.float32), random.normal(size=(rows, 1))
    layout = Layout((Column("v", "vector", "vector", dims), Column("x", "float", "number")))
    return layout, Points(numbers, vectors, np.empty((rows, 0), np.int32))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("has_classes", [False, True])
def test_what_predicts_the_target_outweighs_what_does_not(metric, has_classes):
    rows = mixed()
    rows = EncodedRows(rows.ids, rows.points, np.clip(rows.targets.round(), 0, 3)) if has_classes else rows
    weights = learn_weights(LAYOUT, rows, has_classes, Settings(metric=metric, feature_weights="learned"))
    assert list(weights) == NAMES
    assert max(weights.values()) == 1
    assert min(weights["signal"], weights["kind"]) > 4 * max(
        weights["noise"], weights["tag"], weights["still"]
    )


def test_without_scaling_the_weights_make_up_for_the_columns_sizes():
    weights = learn_weights(LAYOUT, mixed(), False, Settings(scaling="none"))
    assert weights["signal"] > 4 * 1000 * weights["noise"]


def test_the_order_of_rows_columns_and_codes_changes_nothing():
    rows = mixed()
    moved = rows[np.random.default_rng(1).permutation(len(rows))]
    points = Points(moved.points.numbers[:, ::-1], moved.points.vectors, 2 - moved.points.codes[:, ::-1])
    turned = learn_weights(
        Layout(LAYOUT.features[::-1]), EncodedRows(rows.ids, points, moved.targets), False, Settings()
    )
    assert turned == learn_weights(LAYOUT, rows, False, Settings())


def test_a_weight_of_zero_stays_zero():
    weights = learn_weights(LAYOUT, mixed(), False, Settings(feature_weights={"signal": 0}))
    assert weights["signal"] == 0 < weights["kind"]


def test_too_few_rows_leave_the_weights_equal():
    assert learn_weights(LAYOUT, mixed()[:10], False, Settings()) == dict.fromkeys(NAMES, 1)


def test_a_narrow_vector_gets_a_weight_for_each_component():
    layout, points = with_vector(6)
    weights = learn_weights(
        layout, EncodedRows(np.arange(300), points, points.vectors[:, 4].astype(float)), False, Settings()
    )
    assert weights["v"][4] == 1
    assert sorted(weights["v"])[-2] < 0.25


def test_a_wide_vector_is_weighed_as_a_whole():
    layout, points = with_vector(128)
    weights = learn_weights(
        layout, EncodedRows(np.arange(300), points, points.numbers[:, 0]), False, Settings()
    )
    assert weights["v"] < 0.1 < weights["x"]


@pytest.mark.parametrize(("classes", "power"), [(0, 1), (3, 2)])
def test_the_gradient_matches_finite_differences(classes, power):
    random = np.random.default_rng(0)
    targets = random.integers(3, size=(50, 11)).astype(np.float64)
    terms = random.uniform(size=(50, 4, 10)).astype(np.float32)
    neighborhoods = nca.Neighborhoods(terms, targets[:, 1:].copy(), targets[:, 0].copy(), classes, power)
    parameters = random.normal(size=5) / 2 + nca.initial_parameters(4)
    expected = approx_fprime(parameters, lambda moved: nca.objective(neighborhoods, moved)[0], 1e-3)
    np.testing.assert_allclose(nca.objective(neighborhoods, parameters)[1], expected, rtol=0.02, atol=3e-4)
