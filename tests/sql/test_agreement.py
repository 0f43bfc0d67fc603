"""Seeded random tables, full of ties and gaps: SQL gives the reference's answers and the client's."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from pgknn.model.settings import CHOICES
from pgknn.store import catalog
from pgknn.store.search import search
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

VALUES = {
    "coarse": ("number", lambda dice: dice.choice([0.0, 1.0, 2.0, 3.0, None])),
    "offset": ("number", lambda dice: 1e6 + dice.gauss(0, 3)),
    "flat": ("number", lambda dice: 0.1),
    "colour": ("category", lambda dice: dice.choice(["red", "Red", "it's", None])),
    "flag": ("category", lambda dice: dice.random() < 0.5),
    "bits": ("vector", lambda dice: [float(dice.randint(0, 1)) for _ in range(4)]),
    "far": ("vector", lambda dice: [1000 + dice.gauss(0, size) for size in (0.01, 1, 30)]),
}
ROWS = 130  # more than a short list holds, so that the later passes run
FILTERS = [
    (None, lambda row: True),
    (None, lambda row: True),
    ({"part": [0, 2]}, lambda row: row["part"] in (0, 2)),
    ({"part": {"!=": 1}, "id": {"<": 9}}, lambda row: row["part"] != 1 and row["id"] < 9),
]


def draw_settings(dice, metric, features, task):
    settings = {name: dice.choice(CHOICES[name]) for name in ("weights", "scaling", "ties")}
    settings |= {"metric": metric, "k": dice.choice([1, 2, 5, 12]), "p": dice.choice([1, 1.5, 3])}
    if dice.random() < 0.5:
        weights = {name: dice.choice([0, 0.5, 2]) for name in features}
        settings["feature_weights"] = weights | ({"far": [1, 0, 0.25]} if "far" in features else {})
    if task == "classification":
        settings["class_weight"] = dice.choice([None, "balanced", {"a": 2.0}])
    return settings


@pytest.mark.parametrize("seed", range(20))
def test_sql_gives_the_references_answers_and_the_clients(db, ask, seed):
    dice = random.Random(seed)
    features = {name: VALUES[name][0] for name in dice.sample(sorted(VALUES), 1 + seed % 4)}
    task = dice.choice(["classification", "regression"])
    labels = ["a", "B2", "c", None] if task == "classification" else [0.5, 2.0, -7.25, None]

    def point():
        return {name: VALUES[name][1](dice) for name in features}

    ids = dice.sample(range(ROWS), ROWS)
    rows = [
        {"id": id, **point(), "y": dice.choice(labels), "part": dice.choice([0, 1, 2, None])} for id in ids
    ]
    ds = db.create("d", rows, target="y", task=task, features=list(features))
    for metric in CHOICES["metric"]:
        settings = draw_settings(dice, metric, features, task)
        reference = Reference(rows, features, "y", task, **settings)
        filter, keep = dice.choice(FILTERS)
        call = {**settings, "filter": filter}
        unseen = {name: new for name, new in {"colour": "unseen", "flat": 5.0}.items() if name in features}
        for query in (point() | unseen, {name: rows[0][name] for name in features}):
            distances, ids = reference.neighbors(query, keep)
            listed = ask.neighbors(query, **call)
            assert [int(row["id"]) for row in listed] == ids, call
            assert [row["distance"] for row in listed] == approx(distances, rel=1e-7, abs=1e-12), call
            (in_memory,) = ds.predict(query, algorithm="brute", where=filter, **settings)
            if task == "classification":
                assert ask.predict(query, **call) == reference.predict(query, keep) == in_memory, call
                assert ask.votes(query, **call) == approx(reference.shares(query, keep)), call
            else:
                assert [ask.value(query, **call)] * 2 == approx(
                    [reference.predict(query, keep), in_memory]
                ), call


@pytest.mark.parametrize("metric", CHOICES["metric"])
def test_the_scan_settles_near_duplicate_wide_vectors_in_float64(db, metric):
    dice = np.random.default_rng(0)
    # Seen from afar, these differ in distance by less than float32 sums can tell.
    points = (dice.normal(size=200) + dice.normal(size=(120, 200)) * 1e-6).astype(np.float32)
    ds = db.create("d", points, metric=metric, p=3)
    queries = np.vstack([dice.normal(size=(2, 200)).astype(np.float32), points[:1]])
    scanned, in_memory = (ds.neighbors(queries, algorithm=name) for name in ("scan", "brute"))
    assert scanned.ids.tolist() == in_memory.ids.tolist()
    assert scanned.distances == approx(in_memory.distances, rel=1e-8, abs=0)


@pytest.mark.parametrize("categorical", [[], ["day", "naive", "aware", "size"]])
def test_dates_compare_as_in_the_client_in_any_time_zone(db, ask, sql, categorical):
    start = datetime.datetime(2024, 3, 9, 12)
    moments = [start + datetime.timedelta(hours=7 * step, microseconds=step) for step in range(12)]
    rows = [
        {"day": at.date(), "naive": at, "aware": at.replace(tzinfo=datetime.UTC), "size": 0.1 * at.hour}
        for at in moments
    ]
    ds = db.create("d", rows, categorical=categorical, scaling="none")
    sql.execute("SET TimeZone = 'America/New_York'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3")
    query = {name: str(value) for name, value in rows[4].items()}
    expected = ds.neighbors(rows[4], algorithm="brute")
    assert ask.ids(query) == expected.ids[0].tolist()
    assert ask.distances(query) == approx(expected.distances[0], rel=1e-9, abs=0)


def test_a_large_batch_is_spread_over_connections_that_share_a_snapshot(db, server, sql):
    db.create("d", [{"x": float(x)} for x in range(100)], scaling="none")
    queries, told = pa.table({"x": np.arange(100.0)}), []
    with server.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
        description = catalog.describe(connection, "d").description
        sql.execute("DELETE FROM knn_data.d")
        found = search(server, connection, description, queries, k=1, progress=told.append)
    assert found["id"].to_pylist() == found["query"].to_pylist() == list(range(100))
    assert sum(told) == 100
    assert 1 < len(told) <= 4
