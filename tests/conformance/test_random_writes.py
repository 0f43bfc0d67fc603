"""Under seeded random writes, a long-lived client, a new one, SQL and the reference give one answer."""

import random

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.reference import Reference
from tests.sql_dataset import SqlDataset

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

FEATURES = {"t": "number", "c": "category", "e": "vector"}
NEAR, FAR = 24, 400  # so many are far that a client patches its rows, and does not rebuild them


class World:
    """A dataset, and the rows that it should hold."""

    def __init__(self, db, sql, seed):
        self.dice, self.sql = random.Random(seed), sql
        self.features = {name: FEATURES[name] for name in ["t", "tc", "te", "tce"][seed % 4]}
        self.task = "regression" if seed % 3 == 2 else "classification"
        self.name = str if seed % 5 == 4 else int
        # The tolerance at this distance is 1.2, so steps make lone rows, near ties and chains.
        self.step, self.span = self.dice.choice([(1, 8), (1, 40), (0.25, 60), (0.25, 4)])
        ids = self.dice.sample(range(1000), NEAR + FAR)
        self.rows = {self.name(id): self.row(id, far=place >= NEAR) for place, id in enumerate(ids)}
        self.near = [self.name(id) for id in ids[:NEAR]]
        self.ds = db.create("world", list(self.rows.values()), target="y", task=self.task, scaling="none")

    def point(self, t):
        values = {
            "t": t,
            "c": self.dice.choice(["p", "P", None]),
            "e": [self.dice.choice([0.0, -0.0, 1.0]) for _ in range(2)],
        }
        return {name: values[name] for name in self.features}

    def label(self):
        return self.dice.choice([0.0, -0.0, 0.5, 2.0, None])

    def row(self, id, far=False):
        t = 2e9 + 1000 * id if far else 1.2e9 + self.step * self.dice.randrange(self.span)
        return {
            "id": self.name(id),
            **self.point(t if self.dice.random() < 0.95 else None),
            "y": self.label(),
        }

    def write(self):
        id, new = self.dice.choice(self.near), self.row(self.dice.randrange(1000))
        kind = self.dice.choice(["upsert", "upsert", "relabel", "delete", "SQL"])
        if kind == "upsert":
            self.ds.upsert(new)
            self.rows[new["id"]] = new
            self.near = list(dict.fromkeys([*self.near, new["id"]]))
        elif kind == "relabel":
            self.ds.upsert({"id": id, "y": new["y"]})
            self.rows[id]["y"] = new["y"]
        elif kind == "delete":
            self.ds.delete(id)
            self.near.remove(id)
            del self.rows[id]
        else:
            self.sql.execute(
                "UPDATE knn_data.world SET t = %s, y = %s WHERE id = %s", [new["t"], new["y"], id]
            )
            self.rows[id] |= {"t": new["t"], "y": new["y"]}

    def settings(self):
        return {
            "k": self.dice.choice([1, 1, 2, 3, 5, 9]),
            "ties": self.dice.choice(["share", "share", "first"]),
            "metric": self.dice.choice(["euclidean", "manhattan"]),
            "weights": self.dice.choice(["uniform", "distance", "gaussian"]),
            "class_weight": self.dice.choice([None, "balanced"]) if self.task == "classification" else None,
        }


@pytest.mark.parametrize("seed", range(8))
def test_every_reader_agrees_under_random_writes(db, url, sql, monkeypatch, request, seed):
    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 1)
    monkeypatch.setattr("pgknn.store.rows.PIECES", 1)  # a streamed search then merges a block for each page
    if seed % 2:
        request.getfixturevalue("compiled")
    world, in_sql = World(db, sql, seed), SqlDataset(sql, "world")
    queries = [world.point(t) for t in (0.0, -0.0, 1e8, 1.2e9 + 2)]
    world.ds.predict(queries)
    for _ in range(3):
        for _ in range(4):
            world.write()
        settings = world.settings()
        slow = Reference(
            list(world.rows.values()), world.features, "y", world.task, scaling="none", **settings
        )
        predictions = approx([slow.predict(query) for query in queries])
        ids = [slow.neighbors(query)[1] for query in queries]
        votes = [slow.shares(query) for query in queries]
        with pgknn.connect(url) as new:
            for ds, path in ((world.ds, {}), (new["world"], {}), (new["world"], {"memory_limit": 1})):
                assert ds.predict(queries, **settings, **path).tolist() == predictions, (settings, path)
                assert ds.neighbors(queries, **settings, **path).ids.tolist() == ids, (settings, path)
                if world.task == "classification":
                    classes = ds.classes
                    shares = [[vote.get(label, 0) for label in classes] for vote in votes]
                    assert ds.predict_proba(queries, **settings, **path) == approx(np.array(shares))
        assert [in_sql.value(query, **settings) for query in queries] == predictions, settings
        assert [
            [world.name(row["id"]) for row in in_sql.neighbors(query, **settings)] for query in queries
        ] == ids
        for listed, query in zip(ids, queries, strict=True):
            true = sorted(slow.distance(query, row) for row in world.rows.values())
            found = [slow.distance(query, world.rows[id]) for id in listed]
            assert found == approx(true[: len(found)], rel=1e-9)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_null_vector_never_takes_another_querys_values(db, url, sql, seed):
    world = World(db, sql, seed)
    queries = [world.point(0.0) for _ in range(3)]
    world.ds.predict(queries)
    world.write()
    with pgknn.connect(url) as new:
        for ds in (world.ds, new["world"]):
            for size in (1, 2):
                with pytest.raises(pgknn.InputError, match="row"):
                    ds.predict([*queries[:size], queries[0] | {"e": None}])
