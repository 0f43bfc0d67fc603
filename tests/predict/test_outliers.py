"""The threshold on the distance to the nearest row."""

import numpy as np

from pgknn.predict.outliers import outlier_threshold
from pgknn.search.index import Index
from tests.search.oracle import metric_for, points_of


def distances_and_threshold(numbers):
    points = points_of(numbers)
    distances = (
        Index(points, metric_for(points)).nearest(points, 1, leave_out=np.arange(len(points))).distances
    )
    return distances, outlier_threshold(distances, points, metric_for(points))


def test_far_rows_are_over_the_threshold_and_hardly_move_it():
    usual = np.random.default_rng(0).uniform(size=(300, 3))
    distances, threshold = distances_and_threshold(np.vstack([usual, 1000 * np.eye(3)]))
    assert np.flatnonzero(distances > threshold).tolist() == [300, 301, 302]
    assert threshold < 1.1 * distances_and_threshold(usual)[1]


def test_rows_that_all_have_duplicates_get_the_threshold_of_the_distinct_ones():
    distinct = np.arange(10)[:, None]
    assert (
        distances_and_threshold(distinct.repeat(5, axis=0))[1] == distances_and_threshold(distinct)[1] == 2.5
    )


def test_nothing_is_far_from_rows_that_are_all_the_same():
    assert distances_and_threshold(np.zeros((5, 1)))[1] == np.inf
