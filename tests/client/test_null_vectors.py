"""A query with no vector is refused by its row, and never answered from another row's values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pgknn

VECTORS = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
QUERIES = [[0.0, 1.0], None]


@pytest.fixture
def dataset(db):
    return db.create("dataset", {"e": VECTORS, "y": list("abc")}, target="y", k=1)


def test_every_kind_of_rows_in_memory_is_refused(dataset):
    dataset.predict(np.array(VECTORS))
    for rows in [
        [{"e": each} for each in QUERIES],
        [{"e": np.array(QUERIES[0])}, {"e": float("nan")}],
        [{"e": QUERIES[0]}, {"other": 1}],
        {"e": QUERIES},
        {"e": ["[0, 1]", None]},
        QUERIES,
        pd.DataFrame({"e": QUERIES}),
        pd.DataFrame({"e": [np.array(QUERIES[0]), pd.NA]}),
        pd.Series(QUERIES, name="e"),
        pl.DataFrame({"e": QUERIES}),
        pl.DataFrame({"e": QUERIES}, schema={"e": pl.Array(pl.Float32, 2)}),
        pa.table({"e": pa.array(QUERIES, pa.list_(pa.float32(), 2))}),
        pa.table({"e": pa.chunked_array([QUERIES[:1], QUERIES[1:]], pa.list_(pa.float64()))}),
        np.array([QUERIES[0], [np.nan, np.nan]]),
        np.ma.masked_array([QUERIES[0], [1.0, 0.0]], [[0, 0], [1, 1]]),
    ]:
        with pytest.raises(pgknn.InputError, match=r"[Rr]ow 1 \(counting from 0\)"):
            dataset.predict(rows)
    for rows in [{"e": None}, QUERIES[::-1], pd.Series([np.nan, QUERIES[0]]), pl.Series(QUERIES[::-1])]:
        with pytest.raises(pgknn.InputError, match=r"row 0.* is no vector"):
            dataset.predict(rows)


def test_a_file_is_refused(dataset, tmp_path):
    (tmp_path / "q.csv").write_text('n,e\n1,"[0, 1]"\n2,NA\n')
    (tmp_path / "q.jsonl").write_text('{"e": [0, 1]}\n{"e": null}\n')
    pq.write_table(pa.table({"e": QUERIES}), tmp_path / "q.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(pgknn.InputError, match=r"'e', row 2.* is no vector"):
            dataset.predict(path)


@pytest.mark.parametrize("algorithm", ["auto", "scan"])
def test_every_call_refuses_it_among_other_features(db, algorithm):
    stored = {"e": VECTORS, "f": VECTORS, "x": [1.0, 2.0, 3.0], "y": list("abc")}
    dataset = db.create("several", stored, target="y", k=1, algorithm=algorithm)
    rows = {"e": VECTORS[:2], "f": QUERIES, "x": [1.0, 2.0], "y": ["a", "b"]}
    for call in ["predict", "predict_proba", "predict_set", "neighbors", "score", "evaluate"]:
        with pytest.raises(pgknn.InputError, match=r"'f', row 1"):
            getattr(dataset, call)(rows)


def test_the_refusal_names_features_only_where_there_are_others(db, dataset):
    mixed = db.create("mixed", {"e": VECTORS, "x": [1.5, 2.5, 3.5], "y": list("abc")}, target="y", k=1)
    with pytest.raises(pgknn.InputError, match=r"is no vector.* name them in features="):
        mixed.predict({"e": None, "x": 2.4})
    assert mixed.predict({"e": None, "x": 2.4}, features=["x"]).tolist() == ["b"]
    with pytest.raises(pgknn.InputError, match=r"leave the row out\.$"):
        dataset.predict({"e": None})
