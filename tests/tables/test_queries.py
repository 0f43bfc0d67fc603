from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pgknn.errors import InputError
from pgknn.tables import read_queries
from tests.tables.reading import query, schema_of, upsert, values

BIRDS = schema_of("id,mass,island,note,species\n1,30,Dream,,a\n", target="species", exclude="note")
VECTORS = schema_of(np.eye(2), target=[0, 1])
SERIES = schema_of({"x": [1.5], "y": [2]}, target="y", task="regression")
DAYS = schema_of("day,y\n2024-01-31,2\n", target="y", task="regression")


@pytest.mark.parametrize(
    "source",
    [
        {"mass": 41, "island": "Dream"},
        {"island": "Dream", "extra": object(), "mass": np.float32(41)},
        {"MASS": "41", " Island": "Dream"},
        {"mass": [41], "island": ["Dream"]},
        [{"mass": 41, "island": "Dream"}],
        pd.Series({"mass": 41, "island": "Dream"}),
        pd.DataFrame({"island": ["Dream"], "mass": [41], "extra": [object()]}),
        [41, "Dream"],
        [(41, "Dream")],
        np.array([[41, "Dream"]], object),
        "Island,Mass\nDream,41\n",
    ],
    ids=lambda source: type(source).__name__,
)
def test_one_row_is_the_same_in_any_form(source):
    assert query(source, BIRDS).table == pa.table({"mass": [41.0], "island": ["Dream"]})


@pytest.mark.parametrize(
    "source", [[1, 2], np.array([1.0, 2.0]), [[1, 2]], {"vector": [1, 2]}, pd.Series([1, 2])]
)
def test_a_flat_vector_is_one_row(source):
    assert values(query(source, VECTORS), "vector") == [[1, 2]]


def test_with_one_feature_each_value_is_a_row():
    assert values(query([1, 2, None], SERIES), "x") == [1, 2, None]
    assert values(query(np.array([1, 2]), SERIES), "x") == [1, 2]
    assert values(query(6.5, SERIES), "x") == [6.5]
    for day in ("2024-02-01", date(2024, 2, 1), datetime(2024, 2, 1), np.datetime64("2024-02-01")):
        assert values(read_queries(day, DAYS), "day") == [date(2024, 2, 1)]


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA])
def test_an_explicit_null_is_a_missing_value(missing):
    assert query({"mass": missing, "island": missing}, BIRDS).table.to_pylist() == [
        {"mass": None, "island": None}
    ]


def test_a_lone_dict_gives_what_it_gives_in_a_list():
    schema = schema_of({"n": [5], "code": [7], "ok": [True], "town": ["x"]}, categorical="code")
    for row in (
        {"n": 2**60 + 1, "code": None, "ok": False, "town": ""},
        {"n": None, "code": 3, "ok": 1, "town": None},
    ):
        assert query(row, schema).table == query([row], schema).table


def test_no_queries_give_an_empty_typed_table():
    for source in ([], "mass,island\n", np.empty((0, 2))):
        assert query(source, BIRDS).table == query([41, "Dream"], BIRDS).table.slice(0, 0)


@pytest.mark.parametrize(
    ("source", "schema", "message"),
    [
        ({"mass": 1}, BIRDS, "lack the feature column 'island'"),
        ({"mass": 1, "islnd": "x"}, BIRDS, "Is 'islnd' meant to be 'island'"),
        ([{"mass": 1, "island": "x"}, {"Mass": 2}], BIRDS, "absent from row 1"),
        ({"mass": "heavy", "island": "x"}, BIRDS, "'heavy' is not a number"),
        ({"mass": float("inf"), "island": "x"}, BIRDS, "infinite"),
        ({"mass": 10**200, "island": "x"}, BIRDS, "1e100"),
        ({"mass": 1, "island": "x\0"}, BIRDS, "NUL"),
        (np.zeros((1, 7)), BIRDS, "7 unnamed values"),
        ([1, 2, 3], VECTORS, "3 values each.*have 2"),
        ([1, np.nan], VECTORS, "component 1"),
        ({"day": "2024-01-31 12:00"}, DAYS, "time of day"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(source, schema, message):
    with pytest.raises(InputError, match=f"Dataset 'd': .*{message}"):
        query(source, schema)


def test_rounding_that_damages_is_noted_in_a_query_and_refused_in_a_write():
    assert "float32" in query([1e8 + 1, 0], VECTORS).notes[0]
    with pytest.raises(InputError, match="float32 would damage"):
        upsert([1e8 + 1, 0], VECTORS)


def test_the_id_and_chosen_columns_are_kept():
    read = query("tag,ID,mass,island\n007,12,41,Dream\n", BIRDS, keep=["TAG"])
    assert read.kept.to_pydict() == {"id": [12], "tag": ["007"]}
    assert query({"id": 3, "mass": 41, "island": "Dream"}, BIRDS).kept.to_pydict() == {"id": [3]}
    assert query({"id": 3.0, "mass": 41, "island": "Dream"}, BIRDS).kept == pa.table({"id": [3]})


def test_labels_and_categories_take_the_stored_type():
    assert values(query(np.eye(2), VECTORS, target=[1.0, np.nan]), "target") == [1, None]
    assert values(query({"x": 1, "y": 2.5}, SERIES, labeled=True), "y") == [2.5]
    assert values(query({"mass": [1, 2], "island": [3.0, np.nan]}, BIRDS), "island") == ["3", None]
    with pytest.raises(InputError, match="lack the target column 'species'"):
        query({"mass": 1, "island": "x"}, BIRDS, labeled=True)
