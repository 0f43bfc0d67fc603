"""A learned metric, softmax weights and adjusted targets: on paper, and against the slow reference."""

import json
import math
import random
from contextlib import closing
from datetime import date, timedelta

import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.features.learned_metric import LearnedMetric
from pgknn.store import catalog
from pgknn.store.server import Server
from tests.conformance.interfaces import INTERFACES, also_on_estimators, reference_answers
from tests.random_tables import random_settings, random_table
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


def curve(knots, values, missing, period=None):
    return {"axis": 0, "knots": knots, "values": values, "missing": missing, "period": period}


# One dimension, and g. The size moves a row up to 10 and adds 2 a unit. The ward moves none, but adds 30.
ON_PAPER = {
    "dims": 1,
    "adjusts": True,
    "terms": {
        "size": {"curves": [curve([0, 10, 20], [[0, 0], [10, 20], [10, 40]], missing=[-5, 0])]},
        "ward": {"categories": ["north"], "values": [[0, 30]]},
    },
}
HOUSES = [
    {"size": 1.0, "ward": "south", "y": 100.0},
    {"size": 1.0, "ward": "north", "y": 140.0},
    {"size": 3.0, "ward": "south", "y": 110.0},
    {"size": 12.0, "ward": "south", "y": 200.0},
    {"size": 18.0, "ward": "north", "y": 260.0},
    {"size": None, "ward": "south", "y": 50.0},
]


def give_metric(db, name, document):
    with closing(Server(db.url)) as server, server.transaction() as connection:
        info = catalog.describe(connection, name)
        saved = catalog.save_metric(connection, info, LearnedMetric.from_json(document))
        catalog.configure(connection, name, {"metric": "learned", "learned_metric": saved})


def stored_metric(db, name):
    with closing(Server(db.url)) as server, server.connection() as connection:
        return catalog.describe(connection, name).learned_metric.to_json()


def assert_all_agree(adapter, dataset, reference, queries, keep=lambda row: True, *, cli=False, **options):
    expected = reference_answers(reference, queries, keep)
    for interface in INTERFACES:
        if cli or interface != "cli":  # each command opens a connection
            count = 2 if interface == "sql" else len(queries)  # and each query in SQL is planned anew
            found = adapter(interface, dataset).answers(queries[:count], reference.task, **options)
            assert found == expected[:count], (interface, options)


@also_on_estimators
def test_softmax_weighs_by_exp_of_minus_the_distance_however_far_the_rows(create):
    rows = [{"x": 0.0, "y": 10.5}, {"x": 1.0, "y": 20.5}, {"x": 5000.0, "y": 90.5}]
    ds = create(rows, target="y", scaling="none", weights="softmax", k=3)
    expected = (10.5 + 20.5 / math.e) / (1 + 1 / math.e)
    assert ds.predict({"x": -1.0}, {"x": -1e4}, {"x": 6000.0}) == approx([expected, expected, 90.5])


def test_each_neighbour_is_adjusted_by_its_own_g(db, create):
    ds = create(HOUSES, name="houses", target="y", task="regression")
    give_metric(db, "houses", ON_PAPER)
    near, beyond = {"size": 2.0, "ward": "north"}, {"size": 99.0, "ward": "unseen"}
    assert ds.neighbors(near, beyond, k=3) == [([0, 1, 2], [1, 1, 1]), ([3, 4, 2], [0, 0, 7])]
    # Three rows share one place, two of them as one point: 100 + 32, 140 + 2 and 110 + 28.
    assert ds.predict(near, k=1) == approx([(132 + 142 + 138) / 3])
    assert ds.predict(near, k=1, ties="first") == approx([132])
    # 200 + 16 and 260 - 26 at distance 0, and 110 + 34 at 7.
    assert ds.predict(beyond, k=3) == approx([(216 + 234 + 144 * math.exp(-7)) / (2 + math.exp(-7))])
    assert ds.predict({"size": None, "ward": "north"}, k=1) == approx([80])


def test_one_call_may_change_the_metric_but_not_a_learned_ones_feature_weights(db, create):
    ds = create(HOUSES, name="houses", target="y", task="regression")
    query = {"size": 2.5, "ward": "north"}
    plain = ds.predict(query, feature_weights={"ward": 0})
    give_metric(db, "houses", ON_PAPER)
    assert ds.predict(query, metric="euclidean", feature_weights={"ward": 0}) == approx(plain)
    with ds.raises(pgknn.InputError, "one call's feature_weights cannot change"):
        ds.predict(query, feature_weights={"ward": 0})


def test_a_category_keeps_its_term_when_no_row_has_it(db, create):
    ds = create(
        [row for row in HOUSES if row["ward"] == "south"], name="south", target="y", task="regression"
    )
    give_metric(db, "south", ON_PAPER)
    for _ in range(3):  # the later calls find the rows cached
        assert ds.predict({"size": 3.0, "ward": "north"}, k=1) == approx([140])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200, 204))
@pytest.mark.slow
def test_every_interface_gives_the_references_answers_before_and_after_writes(db, adapter, compiled, seed):
    rows, features, task, queries = random_table(seed, 140)
    queries.insert(1, {name: rows[0][name] for name in features})
    rng, options = random.Random(seed), {"target": "y", "task": task, "features": list(features)}
    dataset = db.create("random", rows[:136], metric="learned", replace=True, **options)
    learned = {"metric": "learned", "learned": stored_metric(db, "random")}
    reference = Reference(rows[:136], features, "y", task, **learned)
    assert_all_agree(adapter, dataset, reference, queries, cli=seed % 4 == 0)

    dataset.upsert(rows[136:], blanks="erase")  # few enough to be a tail beside the cached rows
    dataset.delete([rows.pop(1)["id"]])
    for where, keep in [(None, lambda row: True), ({"part": [0, 2]}, lambda row: row["part"] in (0, 2))]:
        settings = random_settings(rng, features, task)
        settings = {name: settings.get(name) for name in ("k", "weights", "ties", "class_weight")}
        reference = Reference(rows, features, "y", task, **learned, **settings)
        assert_all_agree(adapter, dataset, reference, queries, keep, where=where, **settings)


@pytest.mark.parametrize("ties", ["share", "first"])
def test_partitions_and_a_dates_periodic_curves_agree_with_the_reference(db, adapter, compiled, ties):
    rng, epoch = random.Random(0), date(1970, 1, 1)

    def as_given(row):
        return row | {"day": (epoch + timedelta(row["day"])).isoformat()}

    rows = [{"day": rng.randint(-40, 40), "shop": rng.randint(1, 3), "y": rng.random()} for _ in range(63)]
    queries = [{"day": row["day"], "shop": row["shop"]} for row in rows[60:]]
    weekly = curve([0, 2, 7], [[0, 1, 5], [3, 0, -5], [0, 1, 5]], missing=[0, 0, 0], period=7)
    trend = curve([-30, 30], [[0, 0, 0], [0, 2, 9]], missing=[0, 0, 0])
    learned = {"dims": 2, "adjusts": True, "terms": {"day": {"curves": [trend, weekly]}}}
    given = [row | {"day": epoch + timedelta(row["day"])} for row in rows[:60]]
    dataset = db.create("shops", given, target="y", partition_by="shop", k=6, ties=ties, replace=True)
    give_metric(db, "shops", learned)
    reference = Reference(
        rows[:60], {"day": "number"}, "y", "regression", learned, metric="learned", k=6, ties=ties
    )
    expected = [
        reference_answers(reference, [query], lambda row, shop=query["shop"]: row["shop"] == shop)[0]
        for query in queries
    ]
    for interface in INTERFACES:
        assert adapter(interface, dataset).answers(list(map(as_given, queries)), "regression") == expected, (
            interface
        )


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_radius_searches_and_details_agree_in_memory_and_in_postgres(db, sql, task):
    rng = random.Random(1)
    rows = [{"a": rng.gauss(0, 1), "b": rng.gauss(0, 1), "c": rng.choice("xyz")} for _ in range(84)]
    for row in rows:
        value = max(row["a"] + (row["c"] == "x") + rng.gauss(0, 0.2), 0)
        row["y"] = value if task == "regression" else "high" if value else "low"
    queries = [*rows[80:], rows[0] | {"b": 50.0}]
    dataset = db.create("detailed", rows[:80], target="y", task=task, metric="learned", replace=True)
    features = {"a": "number", "b": "number", "c": "category"}
    reference = Reference(rows[:80], features, "y", task, stored_metric(db, "detailed"), metric="learned")
    distances, ids = reference.neighbors(queries[0])
    for path in ({"algorithm": "brute"}, {"algorithm": "brute", "memory_limit": 1}, {"algorithm": "scan"}):
        ((_, within),) = dataset.neighbors_within(queries[0], radius=sum(distances[6:8]) / 2, **path)
        assert within.tolist() == ids[:7]

    details = dataset.predict_details(queries)
    assert details.prediction.tolist() == approx([reference.predict(query) for query in queries])
    assert details.outlier_score.iloc[-1] > 0.5
    numbers = ["outlier_score", *(["low", "high"] if task == "regression" else ["probability"])]
    scanned = dataset.predict_details(queries, algorithm="scan")
    assert scanned[numbers].to_numpy() == approx(details[numbers].to_numpy())
    statement = f"SELECT {', '.join(numbers)} FROM knn.predict_details('detailed', %s::jsonb)"
    for query, expected in zip(queries, details[numbers].to_numpy(), strict=True):
        assert sql.execute(statement, [json.dumps(query)]).fetchone() == approx(tuple(expected))


@pytest.mark.slow
def test_the_command_line_learns_what_python_does(db, adapter, command):
    rows = [{"x": number % 17, "z": number % 5, "y": number % 17 * 1.5} for number in range(60)]
    expected = db.create("from_python", rows, target="y", metric="learned").predict(rows[:3]).tolist()
    lines = "\n".join(map(json.dumps, rows))
    command("create", "made", "-", "--target=y", "--metric=learned", stdin=lines)
    command("create", "configured", "-", "--target=y", stdin=lines)
    command("configure", "configured", "--metric=learned")
    for name in ("made", "configured"):
        assert adapter("cli", db[name]).predict(*rows[:3]) == approx(expected)
    assert "softmax" in command("describe", "made").out
