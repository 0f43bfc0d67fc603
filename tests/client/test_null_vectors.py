"""A query with no vector is refused by its row, and never answered from another row's values."""

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pgknn

VECTORS = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
ASKED = [[0.0, 1.0], None]


@pytest.fixture
def lone(db):
    return db.create("lone", {"e": VECTORS, "y": list("abc")}, target="y", k=1)


def test_every_kind_of_rows_in_memory_is_refused(lone):
    lone.predict(np.array(VECTORS))
    for rows in [
        [{"e": each} for each in ASKED],
        [{"e": np.array(ASKED[0])}, {"e": float("nan")}],
        [{"e": ASKED[0]}, {"other": 1}],
        {"e": ASKED},
        {"e": ["[0, 1]", None]},
        ASKED,
        pd.DataFrame({"e": ASKED}),
        pd.DataFrame({"e": [np.array(ASKED[0]), pd.NA]}),
        pd.Series(ASKED, name="e"),
        pl.DataFrame({"e": ASKED}),
        pl.DataFrame({"e": ASKED}, schema={"e": pl.Array(pl.Float32, 2)}),
        pa.table({"e": pa.array(ASKED, pa.list_(pa.float32(), 2))}),
        pa.table({"e": pa.chunked_array([ASKED[:1], ASKED[1:]], pa.list_(pa.float64()))}),
        np.array([ASKED[0], [np.nan, np.nan]]),
        np.ma.masked_array([ASKED[0], [1.0, 0.0]], [[0, 0], [1, 1]]),
    ]:
        with pytest.raises(pgknn.InputError, match=r"[Rr]ow 1 \(counting from 0\)"):
            lone.predict(rows)
    for rows in [{"e": None}, ASKED[::-1], pd.Series([np.nan, ASKED[0]]), pl.Series(ASKED[::-1])]:
        with pytest.raises(pgknn.InputError, match=r"row 0.* is no vector"):
            lone.predict(rows)


def test_a_file_is_refused(lone, tmp_path):
    (tmp_path / "q.csv").write_text('n,e\n1,"[0, 1]"\n2,NA\n')
    (tmp_path / "q.jsonl").write_text('{"e": [0, 1]}\n{"e": null}\n')
    pq.write_table(pa.table({"e": ASKED}), tmp_path / "q.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(pgknn.InputError, match=r"'e', row 2.* is no vector"):
            lone.predict(path)


@pytest.mark.parametrize("algorithm", ["auto", "scan"])
def test_every_call_refuses_it_among_other_features(db, algorithm):
    stored = {"e": VECTORS, "f": VECTORS, "x": [1.0, 2.0, 3.0], "y": list("abc")}
    dataset = db.create("several", stored, target="y", k=1, algorithm=algorithm)
    rows = {"e": VECTORS[:2], "f": ASKED, "x": [1.0, 2.0], "y": ["a", "b"]}
    for call in ["predict", "predict_proba", "predict_set", "neighbors", "score", "evaluate"]:
        with pytest.raises(pgknn.InputError, match=r"'f', row 1"):
            getattr(dataset, call)(rows)


def test_sql_refuses_a_null_feature_and_answers_a_null_query_with_null(lone, sql):
    with pytest.raises(psycopg.DataError, match=r"'e'.* has null"):
        sql.execute("""SELECT knn.predict('lone', '{"e": null}')""")
    asked = "SELECT knn.predict('lone', e) FROM (VALUES ('[0, 1]'::vector), (NULL)) AS asked (e)"
    assert sql.execute(asked).fetchall() == [("b",), (None,)]
