"""The forms that a query may take in SQL, and what is said of those that are wrong."""

import numpy as np
import pytest

from tests.sql_dataset import SqlDataset, raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.fixture
def birds(db):
    rows = {"id": [10, 20, 30, 40], "Mass": [1.0, 2.0, 3.0, 4.0], "y": list("abbc")}
    return db.create("d", rows, target="y", features=["Mass"], k=4)


@pytest.mark.parametrize(
    "query",
    [
        "'[1, 2]'",
        "'{1, 2}'",
        "'[1, 2]'::jsonb",
        "'[1, 2]'::json",
        "'[1, 2]'::text",
        "'[1, 2]'::vector",
        "ARRAY[1, 2]",
        "ARRAY[1.0, 2.0]",
        "ARRAY[1, 2]::float8[]",
        "ARRAY[1, 2]::real[]",
    ],
)
def test_an_array_is_matched_by_position_on_a_vector_or_on_numbers(db, sql, query):
    db.create("lone", np.array([[2.0, 1.0], [1.0, 2.0]]))
    db.create("numbers", [{"b": 2, "a": 1}, {"b": 1, "a": 2}])
    for name in ("lone", "numbers"):
        assert sql.execute(f"SELECT id, distance FROM knn.neighbors('{name}', {query}, 1)").fetchall() == [
            ("1", 0)
        ]


def test_a_row_is_a_query_and_a_null_one_has_no_answer(birds, sql):
    query = """
        SELECT knn.predict('d', n, 1), knn.predict('d', to_jsonb(n), 1), knn.predict('d', NULL::jsonb)
        FROM (VALUES (1.1, 'extra'), (NULL, NULL)) AS n (mass, note)
    """
    assert sql.execute(query).fetchall() == [("a", "a", None), ("b", "b", None)]
    assert sql.execute("SELECT * FROM knn.neighbors('d', NULL)").fetchall() == []


def test_keys_match_ignoring_case_only_when_that_is_unambiguous(db, birds, in_sql, sql):
    assert in_sql.ids({"MASS": 4}, k=1) == in_sql.ids({"Mass": 4, "mass": 1}, k=1) == [40]
    with raises_sqlstate("22023", "lacks 'Mass'"):
        in_sql.ids({"MASS": 4, "mass": 1})
    sql.execute("""SELECT knn.create('twins', 'SELECT 1.5 AS "x", 2.5 AS "X"')""")
    with raises_sqlstate("22023", "lacks 'X'"):
        SqlDataset(sql, "twins").ids({"x": 1})


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"weight": 1}, ["lacks 'Mass'", "null"]),
        ({"Mass": "heavy"}, ["'Mass'", "heavy"]),
        ({"Mass": "Infinity"}, ["'Mass'", "Infinity"]),
        ({"Mass": 1e101}, ["'Mass'", "1e100"]),
        ({"Mass": [1]}, ["'Mass'"]),
        ([1, 2], ["[1, 2]", "Mass"]),
        ("{oops", ["oops"]),
        (3, ["JSON object"]),
    ],
)
def test_a_bad_query_is_named(birds, in_sql, query, words):
    with raises_sqlstate("22023", "'d'", *words):
        in_sql.predict(query)


@pytest.mark.parametrize(
    ("query", "word"), [([1], "has 1"), ([1, None], "null"), ([1, "NaN"], "NaN"), ([1, 1e39], "range")]
)
def test_a_bad_vector_is_named(db, in_sql, query, word):
    db.create("d", np.eye(2))
    with raises_sqlstate("22023", "vector of 2 numbers", word):
        in_sql.neighbors(query)


def test_a_call_that_the_dataset_cannot_answer_is_refused_with_advice(db, birds, in_sql, sql):
    with raises_sqlstate("22023", "knn.predict"):
        in_sql.value([1])
    with raises_sqlstate("22023", "k is 0"):
        in_sql.neighbors([1], k=0)
    with raises_sqlstate("54000", "100,000"):
        in_sql.neighbors([1], k=100_001)
    with raises_sqlstate("22023", "euclidean"):
        in_sql.neighbors([1], metric="euclidian")
    with raises_sqlstate("22023", "maps columns"):
        in_sql.neighbors([1], filter=["Mass"])
    with raises_sqlstate("P0002", "nothing"):
        SqlDataset(sql, "nothing").neighbors([1])
    db.create("d", [{"x": 1.0, "y": 0.5}], target="y", task="regression", replace=True)
    with raises_sqlstate("22023", "knn.predict_value"):
        in_sql.votes([1])
    db.create("d", [{"x": 1.0}], replace=True)
    with raises_sqlstate("22023", "no target"):
        in_sql.predict([1])


def test_odd_names_and_values_stay_data(db, server, sql):
    name = """it's 100% "é" $1 %s"""
    columns = ["xmin", "distance", "a'b\\", '%I "c" $2', "ü" * 50, "count"]
    rows = [
        {"id": f"'%s\\{row}", **dict.fromkeys(columns, row + 0.5), "target": f"%L'{row % 2}"}
        for row in range(9)
    ]
    rows = [row | {"count": f"\\'{place % 3}"} for place, row in enumerate(rows)]
    db.create(name, rows, target="target", class_weight="balanced")
    in_sql = SqlDataset(sql, name)
    assert in_sql.index(server)["recall"] == 1
    for algorithm, metric in (("scan", "euclidean"), ("scan", "cosine"), ("hnsw", "euclidean")):
        call = {"algorithm": algorithm, "metric": metric}
        first, *_ = in_sql.neighbors(rows[4], filter={columns[3]: {">": 0}}, **call)
        assert (first["data"], first["exact"]) == (rows[4], algorithm == "scan")
        assert in_sql.predict(rows[4], k=2, weights="distance", **call) == "%L'0"
        assert len(in_sql.rows("neighbors_of", rows[4]["id"], k=8, **call)) == 8


def test_a_null_vector_as_the_whole_query_has_a_null_answer(db, sql):
    db.create("d", {"e": [[1.0, 0.0], [0.0, 1.0]], "y": ["a", "b"]}, target="y", k=1)
    query = "SELECT knn.predict('d', e) FROM (VALUES ('[0, 1]'::vector), (NULL)) AS queries (e)"
    assert sql.execute(query).fetchall() == [("b",), (None,)]
