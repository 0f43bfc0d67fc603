"""Queries that are compared on only some features: those that a call names, and those that they have."""

import random

import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.store import catalog
from tests.conformance.interfaces import INTERFACES, Client, reference_answers
from tests.random_tables import VALUES, random_settings
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

METRICS = ["euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming"]
SELDOM_MISSING = {
    "size": ("number", lambda rng: rng.gauss(0, 3)),
    "rooms": ("number", lambda rng: float(rng.randint(1, 4))),
    "age": ("number", lambda rng: 1e3 + rng.random()),
    "floor": ("number", lambda rng: float(rng.randint(0, 9))),
    "town": ("category", lambda rng: rng.choice("abcd")),
    "listed": ("category", lambda rng: rng.random() < 0.5),
}
KINDS = SELDOM_MISSING | {name: VALUES[name] for name in ("coarse", "colour", "shape")}


def random_table(seed):
    """Rows in which `size` and `town` have a few gaps, and queries that have many."""
    rng = random.Random(seed)
    names = list(KINDS) if seed % 3 == 0 else rng.sample(sorted(KINDS), 2 + seed % 4)
    task = ["classification", "regression"][seed % 2]

    def point():
        return {name: KINDS[name][1](rng) for name in names}

    rows = [{"id": id, **point(), "part": id % 3} for id in range(90)]
    for row in rows:
        value = (row.get("size") or 0) + (row.get("rooms") or 0) + rng.gauss(0, 1)
        row["y"] = None if rng.random() < 0.1 else value if task == "regression" else "abc"[round(value) % 3]
    for name in {"size", "town"}.intersection(names):
        for row in rng.sample(rows, 2):
            row[name] = None
    queries = [
        {name: None if name != "shape" and rng.random() < share else value for name, value in each.items()}
        for share, each in [(0.3, point()), (0.9, point()), (0, point()), (1, point()), (0.3, rows[0])]
        + [(0.4, point()) for _ in range(3)]
    ]
    queries = [{name: each[name] for name in names} for each in queries]
    return rows, {name: KINDS[name][0] for name in names}, task, queries


def expected_answers(reference, queries, features, keep):
    return [reference_answers(reference.for_query(query, features), [query], keep)[0] for query in queries]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_every_interface_gives_the_references_answers(db, adapter, compiled, seed):
    rows, kinds, task, queries = random_table(seed)
    dataset = db.create("random", rows, target="y", task=task, features=list(kinds), replace=True)
    rng = random.Random(seed)
    for turn, metric in enumerate(rng.sample(METRICS, 3)):
        settings = random_settings(rng, kinds, task) | {"metric": metric}
        features = rng.sample(sorted(kinds), rng.randint(1, len(kinds))) if turn == 1 else None
        where, keep = (
            ({"part": [0, 2]}, lambda row: row["part"] != 1) if turn == 2 else (None, lambda _: True)
        )
        asked = [{name: query[name] for name in features or kinds} for query in queries]
        expected = expected_answers(Reference(rows, kinds, "y", task, **settings), asked, features, keep)
        for interface in INTERFACES[: None if turn == seed % 3 else -1]:  # each command opens a connection
            count = 4 if interface == "sql" else len(asked)
            found = adapter(interface, dataset).answers(
                asked[:count], task, where=where, features=features, **settings
            )
            assert found == expected[:count], (interface, settings, features)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3])
def test_a_learned_metric_drops_the_terms_on_both_sides(db, sql, adapter, compiled, seed):
    rows, kinds, task, queries = random_table(seed)
    settings = {"metric": "learned", "k": 7}
    dataset = db.create(
        "learned", rows, target="y", task=task, features=list(kinds), replace=True, **settings
    )
    learned = catalog.describe(sql, "learned").learned_metric.to_json()
    reference = Reference(rows, kinds, "y", task, learned, **settings)
    for features in (None, ["town", "size", "shape"]):
        expected = expected_answers(reference, queries, features, lambda _: True)
        for interface in ("auto", "streamed", "scan", "sql"):
            found = adapter(interface, dataset).answers(queries, task, features=features)
            assert found == expected, (interface, features)
        assert Client(dataset).answers(queries * 20, task, features=features) == expected * 20  # on indexes


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_partitions_and_recent_writes_give_the_references_answers(db, adapter, compiled, seed):
    rows, kinds, task, queries = random_table(seed)
    options = {"target": "y", "task": task, "features": list(kinds), "replace": True}
    whole, parted = (
        db.create("whole", rows, **options),
        db.create("parted", rows, partition_by="part", **options),
    )
    queries = [query | {"part": place % 3} for place, query in enumerate(queries)]
    for _ in range(2):
        reference = Reference(rows, kinds, "y", task)
        expected = expected_answers(reference, queries, None, lambda _: True)
        assert Client(whole, "brute").answers(queries * 20, task) == expected * 20
        assert Client(whole, "brute").answers(queries, task) == expected
        expected = [
            expected_answers(reference, [query], None, lambda row, query=query: row["part"] == query["part"])[
                0
            ]
            for query in queries
        ]
        for interface in ("brute", "scan"):
            assert adapter(interface, parted).answers(queries, task) == expected
        rows = [*rows[1:], rows[5] | {"id": 1000 + rows[0]["id"]}]
        for dataset in (whole, parted):
            dataset.delete([rows[-1]["id"] - 1000])
            dataset.upsert(rows[-1:])


def lacking(rows):
    """A hundred rows on a diagonal, of which the first so many lack `b`."""
    return [{"id": i, "a": float(i), "b": None if i < rows else float(i), "y": i + 0.5} for i in range(100)]


def test_a_null_leaves_its_feature_out_unless_more_than_a_twentieth_of_the_rows_lack_it(create):
    options, query = {"target": "y", "scaling": "none", "k": 1}, {"a": 90.0, "b": None}
    assert create(lacking(5), **options).neighbors(query) == [([90], [0])]
    assert create(lacking(6), **options).ids(query) == [[71]]  # halfway to the median of b, which is 52.5


def test_a_query_with_nothing_filled_in_is_equally_near_every_row(create):
    dataset = create(lacking(0), target="y")
    assert dataset.predict({"a": None, "b": None}) == [approx(50)]
    assert dataset.neighbors({"a": None, "b": None}, k=2) == [([0, 1], [0, 0])]


def test_a_stored_row_is_compared_on_the_features_that_it_has(create):
    dataset = create(lacking(1), target="y", scaling="none", k=2)
    assert dataset.neighbors_of(0) == [[1, 2]]
    assert dataset.neighbors_of(50, features=["b"]) == [[0, 49]]


def test_a_location_alone_is_measured_in_kilometres(create):
    rows = [{"id": i, "lat": float(i), "lon": 0.0, "x": float(i % 7)} for i in range(30)]
    dataset = create(rows, location=("lat", "lon"), k=1)
    expected = [([29], [approx(111.2 * 31, rel=1e-3)])]
    assert dataset.neighbors({"lat": 60.0, "lon": 0.0, "x": None}) == expected
    assert dataset.neighbors({"lat": 60.0, "lon": 0.0}, features=["lon"]) == expected
    assert dataset.distances({"lat": 60.0, "lon": None, "x": 3.0}) == [[0]]


def test_a_name_that_is_no_feature_is_refused(create):
    dataset = create(lacking(0), target="y")
    with dataset.raises(pgknn.InputError, "Unknown feature.*y"):
        dataset.predict({"a": 1.0, "y": 2.0}, features=["a", "y"])
    with dataset.raises(pgknn.InputError, "lack.*'b'"):
        dataset.predict({"a": 1.0}, features=["a", "b"])
