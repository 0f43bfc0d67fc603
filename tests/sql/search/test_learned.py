"""A learned metric in SQL. The metrics here are random numbers, so that every kind of term counts."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pgknn.features.learned_metric import CategoryTerm, Curve, LearnedMetric, NumberTerm, VectorTerm
from pgknn.store import catalog
from tests.sql_dataset import raises_sqlstate

DIMS = 4


def make_rows(rows, seed=0):
    """`size` and `color` are often missing, and many rows are equal or lie either side of another."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.2, np.nan, random.integers(-2, 13, rows)),
            "day": (np.datetime64("2024-01-01") + random.integers(0, 9, rows)).astype(object),
            "color": random.choice(np.array(["red", "it's", "new", None]), rows),
            "code": random.choice([0.5, 2.0, 1e20], rows),
            "vector": list(random.choice([0, 1000.25], (rows, 3), p=[0.8, 0.2]).astype(np.float32)),
            "shop": random.integers(0, 3, rows),
        }
    )
    return frame.assign(price=random.normal(100, 30, rows), kind=random.choice(["a", "b", "c"], rows))


def make_metric(adjusts):
    random = np.random.default_rng(1)

    def numbers(*shape):
        return random.normal(size=(*shape, DIMS + adjusts))

    def curve(knots, period=None):
        return Curve(0, np.array(knots, np.float64), numbers(len(knots)), numbers(), period)

    terms = {
        "size": NumberTerm((curve([0, 4, 10]),)),
        "day": NumberTerm((curve([19724, 19730]), curve([0, 2, 7], period=7.0))),
        "color": CategoryTerm(("red", "it's", "gone", None), numbers(4)),
        "code": CategoryTerm((0.5, 1e20), numbers(2)),
        "vector": VectorTerm(numbers(3) / 1000, numbers()),
    }
    return LearnedMetric(DIMS, adjusts, terms)


def create(db, server, target, rows=300, **options):
    features = ["size", "day", "color", "code", "vector"]
    ds = db.create(
        "d", make_rows(rows), target=target, features=features, categorical=["code"], time=False, **options
    )
    use(server, make_metric(target == "price"))
    return ds


def use(server, metric):
    with server.transaction() as connection:
        saved = catalog.save_metric(connection, catalog.describe(connection, "d"), metric)
        catalog.configure(connection, "d", {"metric": "learned", "learned_metric": saved})


def as_objects(frame):
    listed = frame.assign(day=frame["day"].astype(str), vector=[each.tolist() for each in frame["vector"]])
    return json.loads(listed.to_json(orient="records"))


QUERIES = make_rows(6, seed=2).assign(color=["red", None, "gone", "unheard", "it's", "new"])


def assert_agrees(ds, in_sql, where=None, **settings):
    """SQL, and the client's search in Postgres, answer as the client does in memory."""
    call = {"where": where, **settings}
    predicted = ds.predict(QUERIES, algorithm="brute", **call)
    distances, ids = ds.neighbors(QUERIES, algorithm="brute", **call)
    is_found = np.isfinite(distances)  # a partition may have fewer than k rows
    found = [in_sql.neighbors(each, filter=where, exact=True, **settings) for each in as_objects(QUERIES)]
    assert [int(row["id"]) for rows in found for row in rows] == list(ids[is_found])
    assert [row["distance"] for rows in found for row in rows] == pytest.approx(
        distances[is_found], rel=1e-10
    )
    answers = [in_sql.predict(each, filter=where, exact=True, **settings) for each in as_objects(QUERIES)]
    for others in (answers, ds.predict(QUERIES, algorithm="scan", **call)):
        if predicted.dtype == float:
            assert [float(each) for each in others] == pytest.approx(predicted, rel=1e-10)
        else:
            assert list(others) == list(predicted)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "partition_by"), [("price", None), ("kind", "shop")])
def test_every_exact_path_answers_as_python_does(db, server, sql, in_sql, target, partition_by):
    ds = create(db, server, target, partition_by=partition_by)
    query = as_objects(QUERIES)[0]
    assert in_sql.takes_the_fast_path(query, voting=True)  # though no worker has run
    assert_agrees(ds, in_sql)
    assert_agrees(ds, in_sql, k=7, ties="first", weights="distance")
    assert_agrees(ds, in_sql, {"shop": {">": -1}, "code": 2.0}, k=3)

    ds.upsert(QUERIES.assign(id=[0, 1, 2, 1000, 1001, 1002]))
    ds.delete([3, 4])
    assert in_sql.distances(query, k=1) == [0]
    assert_agrees(ds, in_sql)
    assert "encode" in in_sql.upkeep(server)
    assert_agrees(ds, in_sql, k=7)

    sql.execute("DELETE FROM knn._encodings")
    with sql.transaction():
        sql.execute("SET TRANSACTION READ ONLY")
        assert_agrees(ds, in_sql, k=7)
    sql.execute("SELECT knn.refit('d')")
    assert in_sql.takes_the_fast_path(query, voting=True)


@pytest.mark.parametrize("target", ["price", "kind"])
def test_details_and_stored_queries_are_those_of_python(db, server, sql, in_sql, target):
    ds = create(db, server, target, rows=120, k=20)
    expected = ds.predict_details(QUERIES, algorithm="brute")
    sql.execute("DELETE FROM knn._calibrations")  # so that SQL measures its own
    asked = (
        "SELECT d.*, knn.outlier_score('d', q) FROM jsonb_array_elements(%s) q, knn.predict_details('d', q) d"
    )
    columns = ["prediction", "probability", "set", "low", "high", "outlier_score", "proba", "alone"]
    found = pd.DataFrame(sql.execute(asked, [json.dumps(as_objects(QUERIES))]).fetchall(), columns=columns)
    for name in ["outlier_score", *(["low", "high"] if target == "price" else ["probability"])]:
        assert list(found[name]) == pytest.approx(list(expected[name]))
    assert list(found["alone"]) == pytest.approx(list(expected["outlier_score"]))
    assert [int(row["id"]) for row in in_sql.rows("neighbors_of", 5)] == list(ds.neighbors_of([5])[1][0])


@pytest.mark.parametrize(
    "features", [["size", "day", "color"], ["size", "color", "code", "vector"], ["color"]]
)
def test_a_query_on_some_features_drops_the_other_terms(db, server, in_sql, features):
    ds = create(db, server, "price")
    ds.upsert(QUERIES[:2].assign(id=[0, 1000]))
    assert_agrees(ds, in_sql, k=7, features=features)
    assert_agrees(ds, in_sql, k=3, features=features, weights="distance")


@pytest.mark.parametrize("encoded", [True, False])
def test_rows_that_have_no_encoded_vector_are_bounded_and_none_is_missed(db, server, sql, in_sql, encoded):
    ds = db.create("d", make_rows(40), target="price", features=["size", "day", "color"], time=False)
    metric = make_metric(True)
    use(server, replace(metric, terms={name: metric.terms[name] for name in ["size", "day", "color"]}))
    ds.upsert(make_rows(300, seed=3))
    sql.execute("DELETE FROM knn._encodings WHERE NOT %s", [encoded])
    assert_agrees(ds, in_sql, k=7)


@pytest.mark.slow
def test_an_index_finds_the_learned_neighbours(db, server, in_sql):
    ds = create(db, server, "price", rows=1500, k=10)
    ds.configure(algorithm="hnsw")
    assert in_sql.index(server, recall=0.9)["recall"] >= 0.9
    ds.upsert(QUERIES[:1].assign(id=5000))
    exact = [in_sql.value(each, exact=True) for each in as_objects(QUERIES)]
    assert exact == pytest.approx(ds.predict(QUERIES, algorithm="brute"))
    for settings in ({}, {"ties": "first"}):  # the generated function, and the general path
        found = [in_sql.neighbors(each, **settings) for each in as_objects(QUERIES)]
        assert not any(rows[0]["exact"] for rows in found)
        assert (found[0][0]["distance"], "5000" in [row["id"] for row in found[0]]) == (0, True)
    assert np.isclose([in_sql.value(each) for each in as_objects(QUERIES)], exact).mean() > 0.6


def test_a_metric_that_the_client_learns_for_one_call_is_searched_in_postgres(db, server):
    ds = db.create("d", make_rows(40), target="price", exclude=["kind"], time=False)
    in_memory = ds.predict(QUERIES, metric="learned", algorithm="brute")
    assert ds.predict(QUERIES, metric="learned", algorithm="scan") == pytest.approx(in_memory, rel=1e-9)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"size": NumberTerm((Curve(0, np.ones(2), np.ones((2, DIMS)), np.ones(DIMS)),))}, "rising knots"),
        ({"size": NumberTerm((Curve(1, np.arange(2), np.ones((2, DIMS)), np.ones(DIMS)),))}, "its axes"),
        ({"color": CategoryTerm(("red",), np.ones((2, DIMS)))}, "1 lists of 4 finite numbers"),
        ({"color": CategoryTerm(("red",), np.array([["1); DROP TABLE d; --"] * DIMS]))}, "finite numbers"),
        ({"vector": VectorTerm(np.full((3, DIMS), 1e300), np.ones(DIMS))}, "finite numbers"),
        ({"size": CategoryTerm((1,), np.ones((1, DIMS)))}, "another kind"),
        ({"kind": CategoryTerm(("a",), np.ones((1, DIMS)))}, "Unknown feature"),
    ],
)
def test_only_numbers_of_the_right_shape_are_stored(db, sql, terms, words):
    db.create("d", make_rows(5), target="kind", time=False)
    with raises_sqlstate("22023", words):
        catalog.save_metric(sql, catalog.describe(sql, "d"), replace(make_metric(False), terms=terms))


def test_restore_brings_back_the_metric_that_apply_replaced(db, server, in_sql):
    ds = create(db, server, "price", rows=60)
    query = as_objects(QUERIES)[0]
    earlier = in_sql.value(query)
    tuned = ds.tune(metric=["manhattan"], k=[3], cv=2).run()
    tuned.apply()
    ds.configure(ties="first")  # which drops the metrics that nothing names
    assert in_sql.value(query) != earlier
    tuned.restore()
    assert in_sql.value(query) == pytest.approx(earlier)


def test_a_metric_goes_when_nothing_needs_it(db, server, sql):
    def stored():
        return sql.execute(
            "SELECT (SELECT count(*) FROM knn._metrics), count(*) FROM knn._encodings"
        ).fetchone()

    ds = create(db, server, "kind", rows=40)
    use(server, replace(make_metric(False), terms={"color": make_metric(False).terms["color"]}))
    assert stored() == (1, 1)
    ds.configure(metric="euclidean")
    assert stored()[0] == 0
    use(server, make_metric(False))
    db.drop("d")
    assert stored() == (0, 0)
