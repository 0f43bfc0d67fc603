"""A column of any of Postgres's vector types is a feature, and its own values are queries."""

import psycopg
import pytest

import pgknn

VALUES = {
    "int[]": ("{1,0,0}", "{0,1,1}"),
    "numeric[]": ("{1,0,0}", "{0,1,1}"),
    "bit(3)": ("100", "011"),
    "varbit": ("100", "011"),
    "halfvec(3)": ("[1,0,0]", "[0,1,1]"),
    "sparsevec(3)": ("{}/3", "{2:1,3:1.5}/3"),
}


@pytest.mark.slow
def test_a_columns_own_values_are_queries(db, sql):
    for type, (first, second) in VALUES.items():
        sql.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {type}, y text)")
        sql.execute(f"INSERT INTO t VALUES (1, '{first}', 'a'), (2, '{second}', 'b')")
        dataset = db.create("d", pgknn.Query("TABLE t"), target="y", k=1, replace=True)
        dataset.refresh()
        for query in ["v", "v::text", "t", "to_jsonb(t)"]:
            found = sql.execute(
                f"SELECT n.id, n.distance FROM t, knn.neighbors('d', {query}) n ORDER BY t.id"
            )
            assert found.fetchall() == [("1", 0), ("2", 0)], (type, query)
        values = [value for (value,) in sql.execute("SELECT v FROM t ORDER BY id")]
        for rows in [values, [{"v": value} for value in values]]:
            assert dataset.predict(rows).tolist() == ["a", "b"], type
        assert dataset.predict(values[1]).tolist() == ["b"], type
        dataset.upsert({"id": 3, "v": values[1], "y": "b"})
        assert dataset.neighbors_of(3).distances.tolist() == [[0]]

    for wrong in ["10", "{4:1}/3", "{1:1}/4"]:
        with pytest.raises(pgknn.InputError, match="'v', row 0"):
            dataset.predict({"v": wrong})
        with pytest.raises(psycopg.DataError):
            sql.execute("SELECT knn.predict('d', %s)", [wrong])


def test_integer_lists_of_several_lengths_stay_lists_through_a_refresh(db, sql):
    sql.execute("CREATE TABLE u AS SELECT * FROM (VALUES (1.5, ARRAY[1, 2]), (2.5, ARRAY[3])) t (x, tags)")
    sql.execute("SELECT knn.create('u', 'u'); UPDATE u SET tags = '{5,6}'; SELECT knn.refresh('u')")
    assert sql.execute("SELECT tags FROM knn_data.u").fetchall() == [([5, 6],), ([5, 6],)]
