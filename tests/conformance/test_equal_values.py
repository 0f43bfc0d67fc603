"""Values that Postgres takes for equal, though their bytes differ, get one answer."""

from uuid import UUID

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import pgknn

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

CASELESS = ["citext", "text COLLATE caseless"]


@pytest.fixture(scope="module", autouse=True)
def _types(sql):
    sql.execute("""
        CREATE EXTENSION citext;
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE DOMAIN ratio AS real;
        CREATE DOMAIN code AS char(4)
    """)


def test_both_zeros_are_one_label(create):
    x = np.linspace(-0.4, 1.4, 1200)
    ds = create({"x": x, "y": np.round(x)}, target="y")
    queries = [{"x": -0.3}, {"x": 0.3}, {"x": 0.9}]
    assert str([float(label) for label in ds.predict(*queries)]) == "[0.0, 0.0, 1.0]"
    assert ds.votes(*queries) == [{0: 1}, {0: 1}, {1: 1}]
    assert ds.votes({"x": 0.5}, k=4, class_weight={-0.0: 3}) == [approx({0: 0.75, 1: 0.25})]


@pytest.mark.parametrize(
    ("type", "one", "same", "other"),
    [
        ("float8", "-0", "0", "1e20"),
        ("real", "-0", "0", "0.1"),
        ("numeric", "1.0", "1.00", "2"),
        ("numeric", "0.1", "0.10000000000000000000001", "2"),
        ("bpchar", "a", "a  ", "b"),
        *((type, "spam", "Spam", "ham") for type in CASELESS),
    ],
)
@pytest.mark.slow
def test_equal_values_are_one_label_and_one_category(create, type, one, same, other):
    values = ", ".join(f"({x}, '{value}')" for x, value in enumerate([one, same, one, other, other]))
    source = f"SELECT x, v::{type} AS c, v::{type} AS y FROM (VALUES {values}) given (x, v)"
    ds = create(pgknn.Query(source), target="y", task="classification", categorical=["c"], scaling="none")
    label, other_label = ds.dataset.get([0, 3])["y"].tolist()
    query = {"x": 1, "c": label}
    assert len(ds.dataset.classes) == 2
    assert ds.dataset.score(k=1) == 1
    assert ds.predict(query, k=3) == [label]
    assert ds.distances(query, k=3) == [[0, 1, 1]]
    for weights, share in ((None, 0.6), ("balanced", 0.5), ({label: 2, other_label: 3}, 0.5)):
        assert ds.votes(query, class_weight=weights)[0][label] == approx(share)


@pytest.mark.parametrize("types", [("real", "char(4)"), ("ratio", "code")], ids=["plain", "domains"])
def test_a_real_and_a_padded_char_are_at_zero_from_what_was_stored(create, types):
    source = "SELECT r::{}, c::{} FROM (VALUES (0.1, 'AB'), (0.7, 'CD')) given (r, c)".format(*types)
    ds = create(pgknn.Query(source), k=1, scaling="none")
    for metric in ("hamming", "euclidean"):
        assert ds.distances({"r": 0.1, "c": "AB  "}, {"r": 0.1, "c": "AB"}, metric=metric) == [[0], [0]]
    assert ds.distances({"r": 1e60, "c": "AB"}) == [approx([1e60])]


@pytest.mark.parametrize("type", CASELESS)
def test_a_spelling_that_plain_sql_adds_is_its_own_label(create, sql, type):
    source = (
        f"SELECT 0 AS x, (CASE WHEN n < 20 THEN 'a' ELSE 'b' END)::{type} AS y FROM generate_series(0, 39) n"
    )
    ds = create(pgknn.Query(source), name="labels", target="y", k=1)
    ds.predict({"x": 0})
    sql.execute("UPDATE knn_data.labels SET y = 'A' WHERE id < 5")
    assert ds.votes({"x": 0}) == [approx({"A": 1 / 8, "a": 3 / 8, "b": 1 / 2})]
    assert ds.votes({"x": 0}, class_weight="balanced") == [approx(dict.fromkeys("Aab", 1 / 3))]


@pytest.mark.parametrize(
    ("type", "stored", "given", "other"),
    [
        *((type, "a", "A", "b") for type in CASELESS),
        ("char(3)", "a", "a ", "bbb"),
        ("uuid", str(UUID(int=0xAA)), UUID(int=0xAA).hex.upper(), str(UUID(int=0xBB))),
    ],
    ids=[*CASELESS, "char", "uuid"],
)
def test_an_id_is_found_as_its_column_would_find_it(create, type, stored, given, other):
    source = f"SELECT id::{type} AS id, x FROM (VALUES ('{stored}', 0), ('{other}', 1)) given (id, x)"
    ds = create(pgknn.Query(source), k=1)
    assert ds.neighbors_of(given) == [[other]]
    assert ds.dataset.get([given, stored])["id"].tolist() == [stored, stored]
    with pytest.raises(pgknn.InputError, match="one id"):
        ds.dataset.upsert([{"id": stored, "x": 5}, {"id": given, "x": 6}])


@pytest.mark.parametrize("type", CASELESS)
def test_a_respelled_id_replaces_the_old_one(create, sql, type):
    source = f"SELECT ('a' || x)::{type} AS id, x FROM generate_series(1, 50) x"
    ds = create(pgknn.Query(source), name="ids", k=2)
    assert ds.ids({"x": 0}) == [["a1", "a2"]]
    sql.execute("UPDATE knn_data.ids SET id = 'A1' WHERE x = 1")
    assert ds.ids({"x": 0}) == [["A1", "a2"]]
