"""Under seeded random writes, a long-lived client, a new one, SQL and the reference give one answer."""

import random

import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.conformance.interfaces import Client, reference_answers
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

FEATURES = {"t": "number", "c": "category", "e": "vector"}
NEAR, FAR = 24, 400  # so many are far that a client patches its rows, and does not rebuild them


class RandomTable:
    """A dataset, and the rows that it should hold."""

    def __init__(self, db, sql, seed):
        self.rng, self.sql = random.Random(seed), sql
        self.features = {name: FEATURES[name] for name in ["t", "tc", "te", "tce"][seed % 4]}
        self.task = "regression" if seed % 3 == 2 else "classification"
        self.id_type = str if seed % 5 == 4 else int
        # The tolerance at this distance is 1.2, so steps make lone rows, near ties and chains.
        self.step, self.span = self.rng.choice([(1, 8), (1, 40), (0.25, 60), (0.25, 4)])
        ids = self.rng.sample(range(1000), NEAR + FAR)
        self.rows = {self.id_type(id): self.row(id, far=place >= NEAR) for place, id in enumerate(ids)}
        self.near = [self.id_type(id) for id in ids[:NEAR]]
        self.ds = db.create(
            "written", list(self.rows.values()), target="y", task=self.task, scaling="none", replace=True
        )

    def point(self, t):
        values = {
            "t": t,
            "c": self.rng.choice(["p", "P", None]),
            "e": [self.rng.choice([0.0, -0.0, 1.0]) for _ in range(2)],
        }
        return {name: values[name] for name in self.features}

    def label(self):
        return self.rng.choice([0.0, -0.0, 0.5, 2.0, None])

    def row(self, id, far=False):
        t = 2e9 + 1000 * id if far else 1.2e9 + self.step * self.rng.randrange(self.span)
        return {
            "id": self.id_type(id),
            **self.point(t if self.rng.random() < 0.95 else None),
            "y": self.label(),
        }

    def write(self):
        id, new = self.rng.choice(self.near), self.row(self.rng.randrange(1000))
        kind = self.rng.choice(["upsert", "upsert", "relabel", "delete", "SQL"])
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
                "UPDATE knn_data.written SET t = %s, y = %s WHERE id = %s", [new["t"], new["y"], id]
            )
            self.rows[id] |= {"t": new["t"], "y": new["y"]}

    def settings(self):
        return {
            "k": self.rng.choice([1, 1, 2, 3, 5, 9]),
            "ties": self.rng.choice(["share", "share", "first"]),
            "metric": self.rng.choice(["euclidean", "manhattan"]),
            "weights": self.rng.choice(["uniform", "distance", "gaussian"]),
            "class_weight": self.rng.choice([None, "balanced"]) if self.task == "classification" else None,
        }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_every_reader_agrees_under_random_writes(db, sql, adapter, monkeypatch, request, seed):
    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 1)
    monkeypatch.setattr("pgknn.store.rows.PIECES", 1)  # a streamed search then merges a block for each page
    if seed % 2:
        request.getfixturevalue("compiled")
    table = RandomTable(db, sql, seed)
    queries = [table.point(t) for t in (0.0, -0.0, 1e8, 1.2e9 + 2)]
    table.ds.predict(queries)
    for _ in range(3):
        for _ in range(4):
            table.write()
        settings = table.settings()
        reference = Reference(
            list(table.rows.values()), table.features, "y", table.task, scaling="none", **settings
        )
        expected = reference_answers(reference, queries)
        with pgknn.connect(db.url) as new:
            for reader, interface in {
                "the long-lived client": Client(table.ds),
                "a new client": Client(new["written"]),
                "a new client, streaming": Client(new["written"], "streamed"),
                "SQL": adapter("sql", table.ds),
            }.items():
                assert interface.answers(queries, table.task, **settings) == expected, (reader, settings)
        for query in queries:  # the reference's tie rule lists no row that is not among the nearest
            distances, _ = reference.neighbors(query)
            least = sorted(reference.distance(query, row) for row in table.rows.values())
            assert distances == approx(least[: len(distances)], rel=1e-9)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_null_vector_never_takes_another_querys_values(db, sql, seed):
    table = RandomTable(db, sql, seed)
    queries = [table.point(0.0) for _ in range(3)]
    table.ds.predict(queries)
    table.write()
    with pgknn.connect(db.url) as new:
        for ds in (table.ds, new["written"]):
            for size in (1, 2):
                with pytest.raises(pgknn.InputError, match="row"):
                    ds.predict([*queries[:size], queries[0] | {"e": None}])
