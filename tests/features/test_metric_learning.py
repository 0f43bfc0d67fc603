"""Learning a metric from arrays."""

import json
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist
from scipy.special import huber, softmax

from pgknn import InputError
from pgknn.features import metric_basis, metric_objective
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.metric_basis import Basis
from pgknn.features.metric_learning import learn_metric
from pgknn.features.schema import Column
from pgknn.features.settings import Settings

ROWS, TRAINING = 500, 400


def encoded(columns, codebook):
    """The layout and points of arrays by name."""
    features, arrays = [], {}
    for name, values in columns.items():
        if values.ndim == 2:
            features.append(Column(name, "vector", "vector", values.shape[1]))
            arrays[name] = pa.FixedSizeListArray.from_arrays(values.astype("f4").ravel(), values.shape[1])
        else:
            kinds = {"f": ("float", "number"), "M": ("timestamp", "date"), "O": ("date", "category")}
            features.append(Column(name, *kinds.get(values.dtype.kind, ("text", "category"))))
            arrays[name] = pa.array(values, from_pandas=True)
    layout = Layout(tuple(features))
    return layout, layout.encode(pa.table(arrays), codebook, learn=True)


class Fitted:
    """A metric learned from the first `training` rows. Integer targets are classes."""

    def __init__(self, columns, targets, training=TRAINING, weights=None, **options):
        codebook, self.targets, self.training = Codebook(), targets, training
        layout, self.points = encoded(columns, codebook)
        rows = EncodedRows(np.arange(len(targets)), self.points, targets.astype(float))[:training]
        has_classes, settings = targets.dtype.kind != "f", Settings(feature_weights=weights)
        self.metric = learn_metric(layout, rows, has_classes, settings, codebook=codebook, **options)
        self.metric_map = self.metric.bind(layout, codebook)

    def error(self, features=None):
        """The RMSE or error rate of the other rows."""
        (vectors, g), known = self.metric_map(self.points, features), self.training
        weights = softmax(-cdist(vectors[known:], vectors[:known]), axis=1)
        if g is None:
            shares = weights @ (self.targets[:known, None] == np.arange(self.targets.max() + 1))
            return np.mean(shares.argmax(axis=1) != self.targets[known:])
        return np.sqrt(np.mean((weights @ (self.targets - g)[:known] + (g - self.targets)[known:]) ** 2))

    def spread(self, feature):
        """How far a feature moves rows apart."""
        return np.sqrt(self.metric_map.term(feature, self.points)[:, : self.metric.dims].var(axis=0).sum())


@pytest.fixture
def random():
    return np.random.default_rng(0)


def mixed(random, rows=ROWS):
    columns = {
        "x": random.normal(size=rows),
        "noise": np.where(random.random(rows) < 0.1, np.nan, 1000 * random.normal(size=rows)),
        "kind": random.choice(["a", "b", "c"], rows),
        "tag": random.choice([date(2020, 1, day) for day in range(1, 5)], rows),
    }
    return columns, np.sin(3 * columns["x"]) + (columns["kind"] == "b") + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize("has_classes", [False, True])
def test_the_gradient_is_that_of_the_softmax_vote_among_allowed_rows(random, has_classes):
    columns, targets = mixed(random, 60)
    layout, points = encoded(columns | {"v": random.normal(size=(60, 3))}, Codebook())
    basis, rows = Basis(layout, points, layout.axes), np.arange(60)
    targets, masses = (targets > 0.3 if has_classes else targets).astype("f4"), 0.5 + random.random(60, "f4")
    partitions, periods = rows % 2, rows // 6
    objective = metric_objective.Objective(basis, targets, has_classes, masses, partitions, periods)
    barred = (partitions[:, None] != partitions) | (abs(periods[:, None] - periods) <= 1)

    def loss(coefficients):
        outputs = basis.map(coefficients.astype("f4"), rows).astype(float)
        vectors = outputs if has_classes else outputs[:, :-1]
        distances = np.sqrt(cdist(vectors, vectors, "sqeuclidean") + 0.01)
        weights = softmax(np.where(barred, -np.inf, np.log(masses) - distances), axis=1)
        if has_classes:
            return np.mean(masses * -np.log((weights * (targets[:, None] == targets)).sum(axis=1) + 1e-3))
        left, bend = targets - outputs[:, -1], metric_objective.HUBER
        alone = metric_objective.G_ALONE * huber(bend, left - centre)
        return np.mean(masses * huber(bend, weights @ left - left) + alone)

    coefficients = 0.1 * random.standard_normal((len(basis.gains), 32), "f4")
    centre = np.mean(targets - basis.map(coefficients, rows)[:, -1])
    gradient = objective.gradient(coefficients, rows)
    for direction in random.normal(size=(3, *gradient.shape)):
        slope = (loss(coefficients + 1e-4 * direction) - loss(coefficients - 1e-4 * direction)) / 2e-4
        assert (gradient * direction).sum() == pytest.approx(slope, rel=0.01, abs=2e-3)


def test_curves_and_categories_are_learned_and_noise_fades(random):
    columns, targets = mixed(random)
    fitted = Fitted(columns, 1e6 * targets)
    assert fitted.error() < 0.14e6
    assert fitted.error(["x"]) < 0.6e6
    assert fitted.spread("x") > 3 * fitted.spread("noise")
    assert Fitted(columns, (targets > 0.3).astype(int)).error() < 0.1


def test_terms_are_centred_and_survive_json(random):
    columns, targets = mixed(random)
    fitted = Fitted(columns | {"v": 5 + random.normal(size=(ROWS, 3))}, targets)
    for feature in fitted.metric.terms:
        centre = fitted.metric_map.term(feature, fitted.points[:TRAINING]).mean(axis=0)
        assert np.count_nonzero(abs(centre) > 1e-3) == (feature == "kind")  # which lies apart from new kinds
    assert LearnedMetric.from_json(json.loads(json.dumps(fitted.metric.to_json()))) == fitted.metric


def test_only_features_that_matter_move_beyond_what_was_seen_and_g_never_does(random):
    columns, targets = mixed(random)
    columns["x"][-4:] = columns["noise"][-4:] = [-1e4, -1e100, 1e4, 1e100]
    columns["kind"][-4:], columns["tag"][-4:] = "d", date(2021, 1, 1)
    fitted = Fitted(columns, targets)
    metric_map, wild = fitted.metric_map, fitted.points[ROWS - 4 :]
    assert {name for name in columns if metric_map.are_new(name, wild).all()} == {"x", "kind"}
    assert not any(metric_map.are_new(name, fitted.points[:TRAINING]).any() for name in columns)
    assert (metric_map.term("noise", wild) == metric_map.as_fitted().term("noise", wild)).all()
    assert (metric_map(wild).g == metric_map.as_fitted()(wild).g).all()
    assert abs(metric_map(wild).vectors).max() < 1e4


def test_a_category_with_many_rare_values_keeps_new_ones_at_its_centre(random):
    columns, targets = mixed(random)
    columns["kind"] = np.where(random.random(ROWS) < 0.05, np.arange(ROWS).astype(str), columns["kind"])
    fitted = Fitted(columns, targets)
    assert fitted.metric_map.term("kind", fitted.points[:TRAINING]).mean(axis=0) == pytest.approx(0, abs=0.1)


def test_the_metric_depends_on_the_seed_and_not_on_the_order_of_rows_or_columns(random):
    columns, targets = mixed(random, 100)
    metric, order = Fitted(columns, targets).metric, random.permutation(100)
    assert Fitted({name: columns[name][order] for name in reversed(columns)}, targets[order]).metric == metric
    assert Fitted(columns, targets, seed=1).metric != metric


def test_a_feature_of_no_weight_or_one_value_gets_no_term(random):
    columns, targets = mixed(random, 50)
    columns |= {"still": np.ones(50), "empty": np.full(50, np.nan), "same": np.full(50, "a")}
    assert set(Fitted(columns, targets, weights={"x": 0}).metric.terms) == {"noise", "kind", "tag"}
    assert Fitted({"still": np.ones(50)}, targets).metric.terms == {}


@pytest.mark.parametrize("targets", [np.zeros(40), np.zeros(40, int), np.arange(40)])
def test_a_target_that_teaches_nothing_gives_finite_numbers(random, targets):
    json.dumps(Fitted(mixed(random, 40)[0], targets).metric.to_json(), allow_nan=False)


def test_too_few_rows_with_a_target_are_refused(random):
    columns, targets = mixed(random, 40)
    targets[29:] = np.nan
    with pytest.raises(InputError, match="at least 30 rows with a target, and there are only 29"):
        Fitted(columns, targets)


def test_progress_rises_to_one_and_a_cancel_stops_it(random):
    shares = []
    Fitted(*mixed(random, 50), progress=shares.append)
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)

    def cancel():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        Fitted(*mixed(random, 50), check_cancelled=cancel)


def test_being_missing_can_be_what_matters(random):
    targets = random.integers(2, size=ROWS)
    assert Fitted({"x": np.where(targets, np.nan, 7.0), "y": random.normal(size=ROWS)}, targets).error() == 0


def test_categories_that_are_nearly_ids_do_little_harm(random):
    columns, targets = mixed(random)
    columns |= {"pair": (np.arange(ROWS) % 200).astype(str), "id": np.arange(ROWS).astype(str)}
    fitted = Fitted(columns, targets)
    assert "id" not in fitted.metric.terms
    assert fitted.error() < 0.17


def test_outliers_in_a_feature_and_in_the_target_do_not_hide_the_rest(random):
    columns, targets = mixed(random)
    columns["x"][:3], targets[3] = [1e100, -1e30, 1e9], 1e4
    fitted = Fitted(columns, targets)
    targets[3] = 0  # or it would spoil its neighbours' answers under any metric
    assert fitted.error() < targets.std() / 3


def test_a_wild_vector_leaves_the_numbers_finite(random, monkeypatch):
    monkeypatch.setattr(metric_basis, "COMPONENT_ROWS", 5)  # as if most rows played no part in the scale
    vectors = random.normal(size=(100, 3))
    vectors[0] = 1e30
    json.dumps(Fitted({"v": vectors}, random.normal(size=100)).metric.to_json(), allow_nan=False)


def test_a_vector_keeps_the_directions_that_tell_many_classes_apart(random):
    targets = random.integers(20, size=ROWS)
    parts = [
        random.normal(size=(20, 20))[targets],
        1.5 * random.normal(size=(ROWS, 20)),
        np.zeros((ROWS, 400)),
    ]
    vectors = (np.hstack(parts) + 0.3 * random.normal(size=(ROWS, 440)))[:, random.permutation(440)]
    nearest = cdist(vectors[TRAINING:], vectors[:TRAINING]).argmin(axis=1)
    assert Fitted({"v": vectors}, targets).error() < np.mean(targets[nearest] != targets[TRAINING:]) / 2


def test_a_timestamp_offers_its_time_of_day_and_weekday(random):
    hours = np.sort(random.integers(24 * 300, size=ROWS))
    targets = np.cos(hours * 2 * np.pi / 24) + 2 * (hours // 24 % 7 == 2)
    assert (
        Fitted({"at": hours.astype("M8[h]").astype("M8[us]")}, targets, times=hours[:TRAINING]).error() < 0.45
    )


def test_rows_close_in_time_are_not_neighbours(random):
    clock = np.arange(float(TRAINING))
    columns, targets = {"clock": clock}, random.integers(2, size=TRAINING // 10).repeat(10)
    assert (
        Fitted(columns, targets, times=clock).spread("clock") < Fitted(columns, targets).spread("clock") / 4
    )


@pytest.mark.slow
def test_neighbours_come_from_a_rows_own_partition(random):
    rows = 2_500  # more than a step takes
    partitions, x = random.integers(100, size=rows), random.normal(size=rows)
    targets = ((x > 0) ^ (partitions % 2 == 1)).astype(int)  # so across partitions x tells nothing
    fitted = Fitted({"x": x, "noise": random.normal(size=rows)}, targets, rows, partitions=partitions)
    assert fitted.spread("x") > 5 * fitted.spread("noise")


def test_rows_that_are_alone_in_their_partitions_leave_about_the_plain_distance(random):
    columns, targets = mixed(random, 40)
    fitted = Fitted(columns, (targets > 0).astype(int), partitions=np.arange(40))
    assert fitted.spread("x") == pytest.approx(1, abs=0.3)
