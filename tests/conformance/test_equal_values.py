"""Values that Postgres takes for equal, though their bytes differ, get one answer everywhere."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.sql_dataset import SqlDataset

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

PATHS = [{"algorithm": "brute"}, {"algorithm": "scan"}, {"memory_limit": 1}]
CASELESS = ["citext", "text COLLATE caseless"]


@pytest.fixture
def sql(sql):
    sql.execute("""
        CREATE EXTENSION IF NOT EXISTS citext;
        CREATE COLLATION IF NOT EXISTS caseless
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false)
    """)
    return sql


def test_both_zeros_are_one_label(shared_db):
    x = np.linspace(-0.4, 1.4, 1200)
    ds = shared_db.create("zeros", {"x": x, "y": np.round(x)}, target="y")
    queries = [{"x": -0.3}, {"x": 0.3}, {"x": 0.9}]
    for path in PATHS:
        assert str(ds.predict(queries, **path).tolist()) == "[0.0, 0.0, 1.0]"
        assert ds.predict_proba(queries, **path).tolist() == [[1, 0], [1, 0], [0, 1]]
    assert ds.evaluate().scores["accuracy"] > 0.99
    assert ds.score(queries, [0.0, -0.0, 1.0]) == 1
    assert ds.predict_proba({"x": 0.5}, k=4, class_weight={-0.0: 3}) == approx(np.array([[0.75, 0.25]]))
    assert ds.explain({"x": -0.3}).votes == {0: 1}
    assert ds.tune(k=[1, 3]).wait().trials["score"].min() > 0.99
    assert all(abs(x[id] - 0.5) < 0.02 for id in ds.audit().wait().findings["id"])


@pytest.mark.parametrize(
    ("type", "one", "same", "other", "shown"),
    [
        ("float8", "-0", "0", "1e20", "0"),
        ("real", "-0", "0", "0.1", "0"),
        ("numeric", "1.0", "1.00", "2", "1.0"),
        ("numeric", "0.1", "0.10000000000000000000001", "2", "0.1"),
        ("bpchar", "a", "a  ", "b", "a"),
        *((type, "spam", "Spam", "ham", "spam") for type in CASELESS),
    ],
)
def test_equal_values_are_one_label_and_one_category(db, sql, type, one, same, other, shown):
    values = ", ".join(f"({x}, '{value}')" for x, value in enumerate([one, same, one, other, other]))
    source = f"SELECT x, v::{type} AS c, v::{type} AS y FROM (VALUES {values}) given (x, v)"
    ds = db.create(
        "d", pgknn.Query(source), target="y", task="classification", categorical=["c"], scaling="none"
    )
    in_sql, (label, rival) = SqlDataset(sql, "d"), ds.get([0, 3])["y"].tolist()
    query, place = {"x": 1, "c": label}, ds.classes.tolist().index(label)
    assert len(ds.classes) == 2
    assert in_sql.predict(query, k=3) == shown
    assert in_sql.distances(query, k=3) == [0, 1, 1]
    assert ds.score(k=1) == 1
    for weights, share in ((None, 0.6), ("balanced", 0.5), ({label: 2, rival: 3}, 0.5)):
        assert in_sql.votes(query, class_weight=weights)[shown] == approx(share)
        for path in PATHS:
            assert ds.predict_proba([query] * 3, class_weight=weights, **path)[0, place] == approx(share)
            assert ds.neighbors([query] * 3, k=3, **path).distances[0].tolist() == [0, 1, 1]


@pytest.mark.parametrize("type", CASELESS)
def test_a_spelling_that_plain_sql_adds_is_its_own_label_everywhere(db, sql, type):
    source = (
        f"SELECT 0 AS x, (CASE WHEN n < 20 THEN 'a' ELSE 'b' END)::{type} AS y FROM generate_series(0, 39) n"
    )
    ds = db.create("d", pgknn.Query(source), target="y", k=1, algorithm="brute")
    ds.predict({"x": 0})
    sql.execute("UPDATE knn_data.d SET y = 'A' WHERE id < 5")
    for weights, shares in ((None, [1 / 8, 3 / 8, 1 / 2]), ("balanced", [1 / 3] * 3)):
        assert SqlDataset(sql, "d").votes({"x": 0}, class_weight=weights) == approx(
            dict(zip("Aab", shares, strict=True))
        )
        for path in PATHS:
            assert ds.predict_proba({"x": 0}, class_weight=weights, **path)[0] == approx(shares)


@pytest.mark.parametrize(
    ("type", "stored", "given"),
    [
        *((type, "a", "A") for type in CASELESS),
        ("char(3)", "a", "a "),
        ("uuid", "aaaaaaaa-0000-0000-0000-000000000000", "AAAAAAAA000000000000000000000000"),
    ],
)
def test_an_id_is_found_as_its_column_would_find_it(db, sql, type, stored, given):
    source = f"SELECT id::{type} AS id, x FROM (VALUES ('{stored}', 0), ('{'b' * 32}', 1)) given (id, x)"
    ds = db.create("d", pgknn.Query(source), k=1)
    assert ds.get([given, stored])["id"].tolist() == [stored, stored]
    (other,) = [row["id"] for row in SqlDataset(sql, "d").rows("neighbors_of", given)]
    for path in PATHS:
        assert ds.neighbors_of([given] * 3, **path).ids.tolist() == [[other]] * 3
    with pytest.raises(pgknn.InputError, match="one id"):
        ds.upsert([{"id": stored, "x": 5}, {"id": given, "x": 6}])


@pytest.mark.parametrize("type", CASELESS)
def test_a_respelled_id_replaces_the_old_one_in_a_client(db, sql, type):
    source = f"SELECT ('a' || x)::{type} AS id, x FROM generate_series(1, 50) x"
    ds = db.create("d", pgknn.Query(source), k=2, algorithm="brute")
    assert ds.neighbors({"x": 0}).ids.tolist() == [["a1", "a2"]]
    sql.execute("UPDATE knn_data.d SET id = 'A1' WHERE x = 1")
    assert ds.neighbors({"x": 0}).ids.tolist() == [["A1", "a2"]]
