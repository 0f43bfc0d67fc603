import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pgknn import InputError
from pgknn.estimators import KNNClassifier, KNNRegressor

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(200, 4)), rng.normal(size=(40, 4))
VALUES = X @ [3, -2, 1, 0] + rng.normal(size=200)
LABELS = np.array(["low", "mid", "high"])[np.digitize(VALUES, [-2, 2])]

OPTIONS = [
    {},
    {"n_neighbors": 4},  # votes tie
    {"n_neighbors": 200, "weights": "distance"},
    {"weights": None, "n_jobs": -1, "leaf_size": 3},
    {"weights": lambda distances: np.exp(-distances)},
    {"weights": lambda distances: 1.0 * (distances < distances[:, 3:4])},  # some weigh nothing
    *({"metric": name} for name in ("l1", "l2", "cityblock", "chebyshev", "cosine", "sqeuclidean")),
    {"metric": "sqeuclidean", "weights": "distance"},
    *({"p": p} for p in (1, 3.5, np.inf)),
    {"p": 3, "metric_params": {"w": np.array([1, 2, 0.5, 0])}},
    {"metric": "seuclidean", "metric_params": {"V": np.array([1, 2, 3, 4.0])}},
    *({"algorithm": name} for name in ("brute", "kd_tree", "ball_tree")),
]


def fitted(options, y, *kinds):
    """Each gets a copy of `options`, since scikit-learn writes to metric_params."""
    return [kind(**copy.deepcopy(options)).fit(X, y) for kind in kinds]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [KNNClassifier(), KNNRegressor()], ids=str)
def test_check_estimator_passes(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


def test_parameters_and_defaults_are_those_of_scikit_learn():
    assert KNNClassifier().get_params() == KNeighborsClassifier().get_params()
    assert KNNRegressor().get_params() == KNeighborsRegressor().get_params()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["new rows", "left out"])
def test_answers_are_those_of_scikit_learn(options, queries):
    if queries is None and options.get("n_neighbors") == 200:
        options = {**options, "n_neighbors": 199}
    ours, theirs = fitted(options, LABELS, KNNClassifier, KNeighborsClassifier)
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), atol=1e-12)
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-10)
    assert_array_equal(ours.predict(queries), theirs.predict(queries))
    ours, theirs = fitted(options, VALUES, KNNRegressor, KNeighborsRegressor)
    assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-10)


def test_several_outputs_are_predicted_together():
    labels, values = np.column_stack([LABELS, LABELS[::-1]]), np.column_stack([VALUES, VALUES**2])
    ours, theirs = KNNClassifier().fit(X, labels), KNeighborsClassifier().fit(X, labels)
    assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
    assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    for y in (values, values[:, :1]):
        ours, theirs = KNNRegressor().fit(X, y), KNeighborsRegressor().fit(X, y)
        assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), strict=True)


def test_hamming_is_a_fraction():
    distances, _ = (
        KNNClassifier(1, metric="hamming").fit([[1, 0, 1, 1, 0]], [0]).kneighbors([[0, 0, 1, 0, 1]])
    )
    assert_allclose(distances, [[0.6]])


def test_float64_is_never_rounded():
    model = KNNClassifier(1).fit(1.7e9 + np.array([[0], [10], [20]]), ["a", "b", "c"])
    assert_array_equal(model.kneighbors([[1.7e9 + 19]]), ([[1]], [[2]]))
    narrow = KNNClassifier(1).fit(np.float32([[0], [2]]), ["a", "b"])
    assert narrow.predict([[1 + 1e-8]]) == ["b"]
    assert narrow.predict(np.float32([[0.9]])) == ["a"]


def test_a_row_at_distance_zero_takes_all_the_weight():
    assert KNNRegressor(3, weights="distance").fit([[1], [2], [3]], [1, 2, 3]).predict([[1]]) == [1]


def test_a_duplicate_is_left_out_by_its_row_number():
    model = KNNClassifier(1).fit([[0], [0], [5]], ["a", "b", "c"])
    assert model.kneighbors(return_distance=False).tolist() == [[1], [0], [0]]


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_graph_is_that_of_scikit_learn(mode):
    ours, theirs = (each().fit(X, VALUES) for each in (KNNRegressor, KNeighborsRegressor))
    assert_allclose(*(each.kneighbors_graph(QUERIES, 3, mode).toarray() for each in (ours, theirs)))


def test_a_pickle_holds_the_rows_and_no_search_structure():
    model = KNNClassifier().fit(X, LABELS)
    size, expected = len(pickle.dumps(model)), model.predict(QUERIES)
    assert len(pickle.dumps(model)) == size
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(QUERIES), expected)


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_a_pickle_names_no_class_but_numpys_and_the_estimators_own(kind):
    named = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    model = kind(p=3, metric_params={"w": [1, 2, 0.5, 0]}).fit(X, VALUES.round())
    loaded = Recording(io.BytesIO(pickle.dumps(model))).load()
    assert {name for name in named if not name.startswith("numpy")} == {f"pgknn.estimators.{kind.__name__}"}
    assert_array_equal(loaded.kneighbors(QUERIES), model.kneighbors(QUERIES))
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))


def test_a_grid_search_over_a_pipeline_scores_as_scikit_learn_does():
    def scores(model):
        step = type(model).__name__.lower()
        grid = {f"{step}__n_neighbors": [1, 4, 9], f"{step}__weights": ["uniform", "distance"]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3)
        return search.fit(pd.DataFrame(X, columns=list("abcd")), LABELS).cv_results_["mean_test_score"]

    assert_allclose(scores(KNNClassifier()), scores(KNeighborsClassifier()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "precomputed"}, "'precomputed' is not supported"),
        ({"metric": lambda a, b: 0}, "is not supported"),
        ({"p": 0.5}, "at least 1"),
        ({"metric_params": {"VI": 1}}, "VI"),
        ({"metric_params": {"w": [1, 2]}}, "4 finite numbers"),
        ({"metric": "seuclidean"}, "'V'"),
        ({"algorithm": "kdtree"}, "Did you mean 'kd_tree'"),
        ({"weights": "gaussian"}, "'distance', 'softmax' or a function"),
        ({"weights": np.zeros_like}, "not all 0"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 201}, "n_neighbors = 201 and n_samples_fit = 200"),
    ],
)
def test_what_is_unsupported_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(**options).fit(X, LABELS).predict(QUERIES)


def test_sparse_and_huge_values_are_refused():
    with pytest.raises(TypeError, match="toarray"):
        KNNRegressor().fit(csr_matrix(X), VALUES)
    with pytest.raises(InputError, match="beyond"):
        KNNRegressor().fit(X * 1e200, VALUES)


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_no_database_code_is_imported():
    loaded = set(run("import sys, pgknn.estimators; print(*sys.modules)").stdout.split())
    assert "pgknn.estimators" in loaded
    assert not loaded & {"psycopg", "sqlalchemy", "celery", "pgknn.store", "pgknn.engine"}


def test_without_scikit_learn_the_error_names_the_extra():
    assert (
        "pgknn[sklearn]" in run("import sys; sys.modules['sklearn'] = None; import pgknn.estimators").stderr
    )


def test_changing_the_training_arrays_after_fit_changes_no_answer():
    rows, values = X.copy(), VALUES.copy()
    model = KNNRegressor().fit(rows, values)
    rows[:], values[:] = 0, 0
    assert_allclose(model.predict(QUERIES), KNeighborsRegressor().fit(X, VALUES).predict(QUERIES))


def test_softmax_weights_are_exp_of_minus_the_distance():
    ours = KNNRegressor(9, weights="softmax").fit(X, VALUES)
    theirs = KNeighborsRegressor(9, weights=lambda distances: np.exp(-distances)).fit(X, VALUES)
    assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))
    assert np.isfinite(ours.predict(QUERIES * 1e6)).all()


@pytest.mark.parametrize("noise_columns", [6, 130], ids=["curves", "one vector"])
def test_a_learned_metric_sees_past_noise_and_survives_a_pickle(noise_columns):
    random = np.random.default_rng(0)
    rows = random.normal(size=(700, 1 + noise_columns))
    values = 3 * rows[:, 0] + random.normal(scale=0.1, size=700)
    for kind, y in ((KNNRegressor, values), (KNNClassifier, values > 0)):
        plain, learned = kind(15), kind(100, weights="softmax", metric="learned")
        errors = [1 - each.fit(rows[:500], y[:500]).score(rows[500:], y[500:]) for each in (plain, learned)]
        assert errors[1] < 0.75 * errors[0]
        loaded = pickle.loads(pickle.dumps(learned))
        for queries in (rows[500:], None):
            assert_array_equal(loaded.predict(queries), learned.predict(queries))
        assert learned.kneighbors(rows[7:8], 1)[0] == 0


def test_a_learned_metric_needs_one_target_and_enough_rows():
    with pytest.raises(InputError, match="one target, and y has 2 columns"):
        KNNRegressor(metric="learned").fit(X, np.column_stack([VALUES, VALUES]))
    with pytest.raises(InputError, match=r"at least \d+ rows"):
        KNNClassifier(metric="learned").fit(X[:10], LABELS[:10])
