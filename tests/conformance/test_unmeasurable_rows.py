"""A stored row that cannot be measured is kept, and every answer is as if it were not there."""

import numpy as np
import pandas as pd
import pytest

import pgknn

QUERIES = [{"x": x, "n": 3, "day": "2024-01-05", "e": [x, 1]} for x in (0.5, 4.2, 30.0)]
GOOD = """
    SELECT i AS id, i * i / 3.0::float8 AS x, i % 4 + 0.5 AS n, date '2024-01-01' + i AS day,
        ARRAY[i, i % 3]::vector(2) AS e, (i / 5)::float8 AS y
    FROM generate_series(1, 12) i
"""
SPOILED = [
    "x = 'NaN'",
    "x = '-inf'",
    "x = 1e200",
    "n = 1e400",
    "n = 'NaN'",
    "day = 'infinity'",
    "e = NULL",
    "y = 'inf'",
]


@pytest.fixture(scope="module")
def datasets(db, sql):
    """`good` has the rows that can be measured. `attached` has more, half of them written since."""

    def spoil(changes, first):
        for id, change in enumerate(changes, first):
            sql.execute(f"INSERT INTO spoiled VALUES ({id}, 0.5, 3, '2024-01-05', '[0.5,1]', 7)")
            sql.execute(f"UPDATE spoiled SET {change} WHERE id = {id}")

    options = {"target": "y", "task": "classification", "class_weight": "balanced", "k": 4}
    sql.execute(f"CREATE TABLE spoiled AS {GOOD}; ALTER TABLE spoiled ADD PRIMARY KEY (id)")
    spoil(SPOILED, 100)
    attached = db.attach("attached", "spoiled", **options)
    attached.predict(QUERIES)
    spoil(SPOILED, 200)
    good = db.create("good", pgknn.Query(GOOD), **options)
    rows = good.get(range(1, 13))
    owned = db.create(
        "owned", pd.concat([rows, rows[:3].assign(id=[100, 101, 102], e=None, x=99.0)]), **options
    )
    owned.upsert({"id": 200, "x": 0.5, "e": None, "y": 7.0})
    return {"good": good, "attached": attached, "owned": owned}


@pytest.mark.parametrize("name", ["attached", "owned"])
def test_answers_are_those_without_them(datasets, adapter, interface, compiled, name):
    ours, theirs = adapter(interface, datasets[name]), adapter(interface, datasets["good"])
    assert ours.ids(*QUERIES, k=12) == theirs.ids(*QUERIES, k=12)
    assert np.allclose(ours.distances(*QUERIES), theirs.distances(*QUERIES))
    assert ours.votes(*QUERIES) == [pytest.approx(each) for each in theirs.votes(*QUERIES)]
    with ours.raises(pgknn.InputError, "cannot be measured"):
        ours.neighbors_of(100)


@pytest.mark.parametrize(("name", "count"), [("attached", 16), ("owned", 4)])
def test_they_are_kept_and_counted_and_take_no_part(datasets, tmp_path, name, count):
    ds, good = datasets[name], datasets["good"]
    about = ds.describe()
    assert (len(ds), about.rows, about.unmeasurable) == (12 + count, 12 + count, count)
    assert f"{count} rows cannot be measured" in str(about)
    assert (about.classes, ds.score()) == (good.describe().classes, good.score())
    assert ds.tune(k=[1, 3]).run().best_score == good.tune(k=[1, 3]).run().best_score
    assert ds.audit().run().rows == 12
    assert ds.get([100, 200]).id.tolist() == [100, 200]
    ds.export(tmp_path / "rows.csv")
    assert len(pd.read_csv(tmp_path / "rows.csv")) == 12 + count


def test_a_row_counts_once_it_has_a_vector(create):
    ds = create({"e": [[0.0, 0.0], [5.0, 0.0], None]}, name="late", k=1)
    for vector, nearest in [(None, 1), ([9.0, 0.0], 2), (None, 1)]:
        ds.dataset.upsert({"id": 2, "e": vector})
        assert ds.ids({"e": [9, 0]}) == [[nearest]]
