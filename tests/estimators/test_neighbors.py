import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pgknn import InputError
from pgknn.estimators import KNeighborsTransformer, NearestNeighbors

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(80, 3)), rng.normal(size=(10, 3))


@pytest.mark.parametrize("estimator", [NearestNeighbors(), KNeighborsTransformer()], ids=str)
def test_the_checks_pass_and_the_parameters_are_scikit_learns(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert estimator.get_params() == getattr(neighbors, type(estimator).__name__)().get_params()


@pytest.mark.parametrize("metric", ["minkowski", "l1", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("queries", [None, QUERIES])
def test_lists_and_graphs_equal_scikit_learns(metric, queries):
    ours = pickle.loads(pickle.dumps(NearestNeighbors(metric=metric, radius=0.7).fit(X)))
    theirs = neighbors.NearestNeighbors(metric=metric, radius=0.7).fit(X)
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), atol=1e-9)
    lists = ours.radius_neighbors(queries), theirs.radius_neighbors(queries, sort_results=True)
    for found, expected in zip(*lists, strict=True):
        assert list(map(len, found)) == list(map(len, expected))
        assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-9)
    for mode in ("distance", "connectivity"):
        graphs = (each.radius_neighbors_graph(queries, mode=mode).toarray() for each in (ours, theirs))
        assert_allclose(*graphs, atol=1e-9)


def test_graphs_keep_zeros_and_ascend_through_near_ties():
    grid = np.tile(np.mgrid[:6, :6].reshape(2, -1).T * 0.1, (2, 1))
    within = NearestNeighbors(radius=0.25).fit(grid).radius_neighbors_graph(grid, mode="distance")
    for graph in (within, KNeighborsTransformer(n_neighbors=12).fit_transform(grid)):
        assert (graph.data == 0).sum() == 2 * len(grid)
        assert all((np.diff(row) >= 0).all() for row in np.split(graph.data, graph.indptr[1:-1]))


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_the_graphs_feed_isomap_tsne_and_dbscan():
    isomap = make_pipeline(KNeighborsTransformer(n_neighbors=8), Isomap(n_neighbors=8, metric="precomputed"))
    assert_allclose(abs(isomap.fit_transform(X)), abs(Isomap(n_neighbors=8).fit_transform(X)), atol=1e-6)
    tsne = TSNE(metric="precomputed", init="random", perplexity=3, max_iter=250, random_state=0)
    assert make_pipeline(KNeighborsTransformer(n_neighbors=10), tsne).fit_transform(X[:20]).shape == (20, 2)
    graph = NearestNeighbors(radius=0.7).fit(X).radius_neighbors_graph(X, mode="distance")
    assert_array_equal(DBSCAN(0.7, metric="precomputed").fit_predict(graph), DBSCAN(0.7).fit_predict(X))


def test_bad_parameters_are_named():
    for estimator, message in [
        (NearestNeighbors(radius=-1), "radius"),
        (NearestNeighbors(metric="learned"), "target"),
        (KNeighborsTransformer(mode="far"), "mode"),
    ]:
        with pytest.raises(InputError, match=message):
            estimator.fit(X)
