"""`duplicates`, against every pair measured by the slow reference."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest

import pgknn
from pgknn.engine.analysis import duplicates
from pgknn.store import rows as stored_rows
from tests.module_database import module_db  # noqa: F401
from tests.reference_kinds import Cyclic, KindsReference, Location, Ordinal

GRADES = ["poor", "fair", "good"]
KINDS = {
    "x": "number",
    "colour": "category",
    "grade": Ordinal(GRADES),
    "hour": Cyclic(24),
    "lat": Location("lon"),
}


@pytest.fixture(scope="module")
def db(module_db):  # noqa: F811
    return module_db


def pairs_of(frame):
    return list(zip(frame["id"], frame["other_id"], strict=True))


def groups_of(pairs):
    """Each pair's group, numbered by the lowest id that a chain of pairs reaches."""
    lowest = {id: id for pair in pairs for id in pair}
    for _ in range(len(lowest)):
        for a, b in pairs:
            lowest[a] = lowest[b] = min(lowest[a], lowest[b])
    order = sorted(set(lowest.values()))
    return [order.index(lowest[a]) for a, _ in pairs]


def random_rows(chance):
    def row(id):
        return {
            "id": id,
            "shop": chance.choice(["a", "b", "b", None]),
            "x": chance.choice([0.0, -0.0, 1.5, 4.0, None]),
            "colour": chance.choice(["red", "red", "blue", None]),
            "grade": chance.choice(GRADES),
            "hour": chance.choice([0, 24, 23]),
            "lat": chance.choice([10.0, 10.5]),
            "lon": chance.choice([180.0, -180.0, 179.0]),
        }

    return [row(id) for id in chance.sample(range(500), 45)]


@pytest.mark.parametrize("partition_by", [None, "shop"])
@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_random_tables_have_the_references_pairs_and_groups(db, partition_by):
    chance = random.Random(str(partition_by))
    rows = random_rows(chance)
    declared = {"ordinal": {"grade": GRADES}, "cyclic": {"hour": 24}, "features": [*KINDS, "lon"]}
    ds = db.create("random", rows, partition_by=partition_by, replace=True, **declared)
    for metric in ["euclidean", "manhattan", "chebyshev", "cosine"] * 2:
        names = chance.sample(list(KINDS), chance.choice([1, 2, 5]))
        settings = {"metric": metric, "feature_weights": {"x": chance.choice([0, 1, 2])}}
        where, radius = chance.choice([None, {"grade": GRADES[1:]}]), chance.choice([0, 0.37, 1.13])
        reference = KindsReference(rows, {name: KINDS[name] for name in names}, **settings)
        kept = sorted((row for row in rows if not where or row["grade"] != "poor"), key=lambda row: row["id"])
        expected = {
            (a["id"], b["id"]): distance
            for a, b in itertools.combinations(kept, 2)
            if (not partition_by or a["shop"] == b["shop"] is not None)
            and (distance := reference.distance(a, b)) <= radius
        }

        found = ds.duplicates(radius, features=names, where=where, **settings)

        assert dict(zip(pairs_of(found), found["distance"], strict=True)) == pytest.approx(expected, abs=1e-9)
        assert list(zip(found["group"], pairs_of(found), strict=True)) == sorted(
            zip(groups_of(list(expected)), expected, strict=True)
        )


def test_a_huge_set_of_equal_rows_is_listed_through_its_lowest_id(db, monkeypatch):
    x = np.arange(9000.0) * 10
    x[1::2], x[[0, 8998]], x[[2, 4000, 8000]] = -50, [-49, -51], 7
    ds = db.create("huge", pd.DataFrame({"id": range(9000), "x": x}), scaling="none")
    star = [(1, other) for other in range(3, 9000, 2)]

    found = ds.duplicates(1)

    assert pairs_of(found) == [(0, 1), *sorted([*star, (1, 8998)]), (2, 4000), (2, 8000), (4000, 8000)]
    assert found["group"].tolist() == [0] * 4501 + [1] * 3
    assert found["distance"].sum() == 2
    monkeypatch.setattr(stored_rows, "BATCH_BYTES", 1)  # so that the rows come in several runs
    assert ds.duplicates(1, memory_limit=0).equals(found)


def test_equal_rows_in_many_runs_take_no_room_from_the_pairs(db, monkeypatch):
    ds = db.create("spread", pd.DataFrame({"x": np.arange(9090.0) % 90}))
    monkeypatch.setattr(stored_rows, "BATCH_BYTES", 1)
    monkeypatch.setattr(duplicates, "LEAST_ROOM", 10)
    assert set(pairs_of(ds.duplicates(0, memory_limit=0))) == {(id % 90, id) for id in range(90, 9090)}


def test_up_to_100_equal_rows_give_every_pair_if_those_fit(db, monkeypatch):
    ds = db.create("hundred", pd.DataFrame({"x": [1.0] * 100 + [2.0] * 101}))
    assert ds.duplicates(0)["group"].value_counts().to_dict() == {0: 4950, 1: 100}

    monkeypatch.setattr(duplicates, "LEAST_ROOM", 1000)
    with pytest.warns(pgknn.DataWarning, match="listed through its lowest id"):
        assert ds.duplicates(0, memory_limit=0)["group"].value_counts().to_dict() == {0: 99, 1: 100}


def test_a_radius_whose_pairs_cannot_fit_is_refused(db, monkeypatch):
    ds = db.create("wide", pd.DataFrame({"x": np.random.default_rng(0).random(3000)}))
    monkeypatch.setattr(duplicates, "LEAST_ROOM", 10_000)
    with pytest.raises(pgknn.InputError, match=r"More than 10,000 pairs .* Lower the radius"):
        ds.duplicates(100, memory_limit="1 MB")
    for radius in (-1, np.nan, np.inf, "1"):
        with pytest.raises(pgknn.InputError, match="radius must be a finite number"):
            ds.duplicates(radius)


def test_no_rows_and_no_pairs_give_an_empty_frame(db):
    ds = db.create("apart", [{"id": "a", "x": 1.0}, {"id": "b", "x": 2.0}])
    for found in (ds.duplicates(0), ds.duplicates(9, where={"x": 3})):
        assert (list(found), len(found)) == (["id", "other_id", "distance", "group"], 0)
    assert pairs_of(ds.duplicates(9, algorithm="scan")) == [("a", "b")]


def test_zero_vectors_are_not_alike_under_cosine(db):
    ds = db.create("directions", {"v": [[0.0, 0.0], [0.0, 0.0], [1.0, 2.0], [2.0, 4.0]]}, metric="cosine")
    assert pairs_of(ds.duplicates(0.5)) == [(2, 3)]


def test_a_learned_metric_gives_the_pairs_that_a_radius_search_does(db):
    frame = pd.DataFrame(np.random.default_rng(0).integers(6, size=(120, 3)) / 2, columns=["a", "b", "c"])
    ds = db.create("learned", frame.assign(y=frame["a"] > 1), target="y")
    radius = np.median(ds.neighbors(frame, k=4, metric="learned").distances[:, 3])
    lists = ds.neighbors_within(frame, radius, metric="learned")

    assert set(pairs_of(ds.duplicates(radius, metric="learned"))) == {
        (own, other) for own, (_, ids) in enumerate(lists) for other in ids if own < other
    }


@pytest.mark.parametrize("memory_limit", ["1 GB", "100 kB"])
def test_small_partitions_that_are_searched_together_have_only_their_own_pairs(db, monkeypatch, memory_limit):
    monkeypatch.setattr(stored_rows, "BATCH_BYTES", 1)  # so that the rows come in several runs
    random = np.random.default_rng(0)
    shops = random.permutation(np.append(np.zeros(1200, np.int64), random.integers(1, 400, 2800)))
    rows = pd.DataFrame({"id": range(4000), "shop": shops, "x": random.uniform(0, 100, 4000)})
    ds = db.create("shops", rows, partition_by="shop", scaling="none", replace=True)
    both = rows.merge(rows, on="shop")
    near = both[(both["id_x"] < both["id_y"]) & (abs(both["x_x"] - both["x_y"]) <= 0.5)]

    found = ds.duplicates(0.5, memory_limit=memory_limit)

    assert sorted(pairs_of(found)) == sorted(zip(near["id_x"], near["id_y"], strict=True))
