"""Partial queries: their calibration, and the calls and paths that the conformance cases do not reach."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from psycopg.types.json import Jsonb

import pgknn
from tests.engine.test_details import assert_same, in_sql
from tests.sql_dataset import SqlDataset

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

NUMBERS = list("abcdefghij")


def houses(rows, seed):
    """`a` tells most of the price. A tenth of the houses have no `garage`, and are cheap."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 10)).round(6), columns=NUMBERS)
    frame["garage"] = random.choice(["own", "shared", None], rows, p=[0.5, 0.4, 0.1])
    frame["price"] = 20 + 3 * frame.a + frame.b - 4 * frame.garage.isna() + random.normal(0, 0.3, rows)
    return frame


def only(frame, *known):
    return frame.assign(**{name: None for name in [*NUMBERS, "garage"] if name not in known})


def coverage(ds, rows, **options):
    low, high = ds.predict_interval(rows, **options)
    return np.mean((low <= rows.price) & (rows.price <= high))


def test_a_few_facts_give_the_answers_of_a_dataset_of_just_those(db):
    training, test = houses(400, 0), houses(50, 1)
    ds = db.create("houses", training, target="price")
    expected = db.create("few", training, target="price", features=["a", "b"]).predict_details(test)
    assert_same(ds.predict_details(test[["b", "a"]], features=["b", "a"]), expected)
    assert_same(ds.predict_details(only(test, "a", "b")), expected)  # so sparse that `garage` goes too
    assert_allclose(ds.predict(test[["b", "a"]].to_numpy(), features=["b", "a"]), expected.prediction)
    assert ds.score(features=["a", "b"]) == pytest.approx(db["few"].score())
    for found, wanted in zip(
        ds.neighbors_within(only(test, "a", "b")[:3], 0.3),
        db["few"].neighbors_within(test[:3], 0.3),
        strict=True,
    ):
        assert_array_equal(found[1], wanted[1])


@pytest.mark.slow
def test_intervals_cover_whatever_the_gaps(db, compiled):
    ds, test = db.create("houses", houses(1000, 0), target="price"), houses(1500, 1)
    many = test.copy()
    many[NUMBERS] = many[NUMBERS].mask(np.random.default_rng(2).random((len(test), 10)) < 0.35)
    for rows in (only(test, "a"), test.assign(a=None), test.assign(c=None, garage=None), only(test), many):
        assert 0.87 < coverage(ds, rows) < 0.93
    assert np.mean(ds.outlier_score(many) > 0.5) < 0.05
    assert (ds.outlier_score(only(test[:2])) > 0.5).all()
    assert_allclose(ds.predict(many[:40]), [ds.predict(many[at : at + 1])[0] for at in range(40)])


@pytest.mark.parametrize(
    ("target", "options"), [("price", {}), ("band", {"time": "day"}), ("band", {"partition_by": "day"})]
)
def test_sql_calibrates_as_python_does_and_then_uses_what_python_stored(db, url, sql, target, options):
    training = houses(70, 0).assign(band=lambda rows: np.where(rows.price > 20, "high", "low"))
    training["day"] = np.arange(70) // 35 if "partition_by" in options else np.arange(70)
    ds = db.create("houses", training, target=target, features=["a", "b", "c", "garage"], **options)
    test = houses(4, 1).assign(day=1, garage=["own", None, "own", None], a=[0.5, None, None, 1.0])
    measured = in_sql(sql, "houses", test)
    assert_same(measured, ds.predict_details(test))
    assert_same(measured, ds.predict_details(test))  # from the cache
    sql.execute("UPDATE knn._partial_calibrations SET document = document || '{\"threshold\": 1e-9}'")
    with psycopg.connect(url) as other, pgknn.connect(url) as client:
        assert (in_sql(other, "houses", test).outlier_score > 0.99).tolist() == [False, True, True, False]
        assert_same(in_sql(other, "houses", test), client["houses"].predict_details(test))


def test_stored_rows_with_gaps_do_not_vote_for_themselves(db):
    training = houses(200, 0).assign(id=range(200))
    ds = db.create("houses", training, target="price", k=1)
    expected = pytest.approx(ds.score(features=["c", "d"]))
    assert ds.score(only(training, "c", "d")) == expected
    assert ds.score(training[["c", "d", "price"]], features=["c", "d"]) == expected


def test_a_vector_that_is_not_compared_need_not_be_given(db, sql):
    rows = pd.DataFrame(
        {"v": [[0.0, i] for i in range(30)], "w": [[i % 4, 0.5] for i in range(30)], "x": np.arange(30) / 2}
    )
    ds = db.create("vectors", rows, k=1)
    for algorithm in ("brute", "scan"):
        assert ds.neighbors({"x": 7.1}, features="x", algorithm=algorithm).ids.tolist() == [[14]]
        assert ds.neighbors([[3.0, 0.5]], features="w", algorithm=algorithm).ids.tolist() == [[3]]
    assert SqlDataset(sql, "vectors").ids([3, 0.5], features=["w"]) == [3]
    with pytest.raises(pgknn.InputError, match="features= is empty"):
        ds.neighbors({"x": 7.1}, features=[])
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="features cannot be"):
        sql.execute("SELECT knn.neighbors('vectors', '{}', features => '{}')")


def test_encoded_vectors_serve_only_complete_queries(db, sql, server):
    ds = db.create("houses", houses(2100, 0), target="price")
    in_postgres, (query,) = SqlDataset(sql, "houses"), houses(1, 1).to_dict("records")
    in_postgres.upkeep(server)
    assert in_postgres.takes_the_fast_path(query | {"garage": None})
    for asked in (query | {"a": None}, query | {"garage": None}):
        assert in_postgres.ids(asked) == ds.neighbors(asked, algorithm="brute").ids[0].tolist()
        assert in_postgres.value(asked) == pytest.approx(ds.predict(asked, algorithm="brute")[0])
    reordered = in_postgres.ids([query["b"], query["a"]], features=["b", "a"])
    assert reordered == ds.neighbors(query, features=["a", "b"]).ids[0].tolist()


def test_predict_into_from_an_attached_table_needs_only_the_features_named(db, sql):
    sql.execute("CREATE TABLE homes (id int PRIMARY KEY, a float8, b float8, garage text, price float8)")
    rows = Jsonb(houses(80, 0).reset_index(names="id").replace({np.nan: None}).to_dict("records"))
    sql.execute("INSERT INTO homes SELECT * FROM jsonb_populate_recordset(NULL::homes, %s)", [rows])
    ds = db.attach("homes", "homes", target="price", time=False)
    source = pgknn.Query(
        "SELECT id, a + 0.1 AS a, nullif(b, (SELECT max(b) FROM homes)) AS b FROM homes ORDER BY id"
    )
    ds.predict_into("guesses", source, features=["a", "b"]).run()
    written = sql.execute("SELECT prediction, low, high, outlier_score FROM guesses ORDER BY id").fetchall()
    assert_allclose(written, ds.predict_details(source, features=["a", "b"]))


def test_a_fit_with_no_shares_of_missing_values_gets_them_unasked(db, sql, url):
    db.create("houses", houses(100, 0), target="price")
    query = houses(1, 1).to_dict("records")[0] | {"a": None, "garage": None}
    expected, shares = SqlDataset(sql, "houses").ids(query), "SELECT statistics FROM knn._readable"
    fitted = sql.execute(shares).fetchall()
    sql.execute("""UPDATE knn._fits SET statistics = (
                   SELECT jsonb_object_agg(key, value - 'missing') FROM jsonb_each(statistics - 'garage'))""")
    assert SqlDataset(sql, "houses").ids(query) == expected
    with pgknn.connect(url) as client:
        assert client["houses"].neighbors(query).ids[0].tolist() == expected
    assert sql.execute(shares).fetchall() == fitted


@pytest.mark.parametrize("name", ["grade", "hour", "sold", "lat"])
def test_each_kind_of_feature_can_be_left_out(db, sql, name):
    rows = houses(40, 0)[["a", "price"]].assign(
        grade=["poor", "fair", "good", "fair"] * 10,
        hour=[f"{hour % 24}:30" for hour in range(40)],
        sold=pd.date_range("2024-01-01", periods=40).astype(str),
        lat=np.linspace(10, 20, 40),
        lon=np.linspace(5, 6, 40),
    )
    kinds = {
        "ordinal": {"grade": ["poor", "fair", "good"]},
        "cyclic": {"hour": 24},
        "location": ("lat", "lon"),
    }
    ds = db.create("kinds", rows, target="price", time=False, **kinds)
    others = [each for each in ds.features if each not in (name, name.replace("lat", "lon"))]
    test = rows[:2].assign(a=0.25)
    measured = in_sql(sql, "kinds", test.assign(**{name: None}))
    assert_same(ds.predict_details(test[others], features=others, k=5, weights="uniform"), measured)
    assert_same(ds.predict_details(test.assign(**{name: None}), algorithm="scan"), measured)


def test_a_stored_pattern_is_for_those_who_may_read_every_row(db, sql):
    db.create("houses", houses(60, 0), target="price").predict_details({"a": 1.0}, features="a")
    role, stored = f"reader_{sql.info.dbname}", "SELECT FROM knn._partial_calibrations"
    sql.execute(f"CREATE ROLE {role}; SET ROLE {role}")
    assert sql.execute(stored).rowcount == 0
    sql.execute(f"RESET ROLE; GRANT SELECT ON knn_data.houses TO {role}; SET ROLE {role}")
    assert (sql.execute(stored).rowcount, sql.execute("DELETE FROM knn._partial_calibrations").rowcount) == (
        1,
        0,
    )
