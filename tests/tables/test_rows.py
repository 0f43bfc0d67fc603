import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pgknn.errors import InputError
from pgknn.tables import match_labels, read_ids, read_queries, to_frame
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


def test_a_write_holds_only_the_columns_given():
    assert upsert({"species": "b", "id": 7}, BIRDS).table.to_pydict() == {"id": [7], "species": ["b"]}
    assert upsert(np.ones(2), VECTORS, target=1, id=9).table.to_pylist() == [
        {"id": 9, "vector": [1, 1], "target": 1}
    ]
    assert upsert([{"key": 7, "mass": 1}] * 1, BIRDS, id="key").table.column_names == ["id", "mass"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"id": 1, "mas": 2}, "Did you mean 'mass'"),
        ({"id": [1, 1], "mass": [2, 3]}, "duplicate id"),
        ({"id": [1, None], "mass": [2, 3]}, "no id"),
        ({"id": "x", "mass": 2}, "'x' is not a number"),
    ],
)
def test_a_bad_write_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        upsert(source, BIRDS)


@pytest.mark.parametrize("form", [list, iter, lambda rows: "\n".join(map(json.dumps, rows))])
def test_a_write_tells_an_omitted_column_from_a_null(form):
    rows = [{"id": 1, "mass": 2}, {"id": 2, "species": "a"}, {"id": 3, "mass": None}]
    absent = {name: mask.to_pylist() for name, mask in upsert(form(rows), BIRDS).absent.items()}
    assert absent == {"mass": [False, True, False], "species": [True, False, True]}


def test_a_target_under_another_name_keeps_its_blank_and_omitted_cells():
    blank = upsert("id,label\n1,a\n2,\n", BIRDS, target="label").blank
    absent = upsert([{"id": 1, "label": "a"}, {"id": 2}], BIRDS, target="label").absent
    assert blank == absent == {"species": pa.array([False, True])}


def test_values_that_do_not_fit_ask_for_another_type():
    widened, worded = upsert({"id": 1, "mass": 1.5, "note": "ringed"}, BIRDS).retyped
    assert (widened.column.name, widened.column.type, widened.error) == ("mass", "float", None)
    assert (worded.column.name, worded.column.type) == ("note", "text")
    assert "Dataset 'd': Column 'note', row 0" in str(worded.error)
    assert upsert({"id": 1, "mass": 2.0}, BIRDS).retyped == ()
    assert upsert({"target": 0.5}, VECTORS).retyped[0].error is not None


def test_ids_take_the_stored_type():
    for ids in ([3, 7], (3, 7), ["3", "7"], np.array([3.0, 7.0]), pd.Series([3, 7]), iter([3, 7])):
        assert read_ids(ids, BIRDS) == pa.array([3, 7])
    assert read_ids(7, schema_of("id,x\na,1\n")) == pa.array(["7"])
    assert read_ids([], BIRDS) == pa.array([], pa.int64())
    for bad in (1.5, [None], True, "seven", 2**70):
        with pytest.raises(InputError):
            read_ids(bad, BIRDS)


def test_labels_are_matched_to_the_one_stored_class_they_resemble():
    labels, notes = match_labels(pa.array([">50K.", "<=50k", None, "new"]), [">50K", "<=50K"], dataset="d")
    assert labels.to_pylist() == [">50K", "<=50K", None, "new"]
    assert "'>50K.' as '>50K'" in notes[0]
    assert match_labels(pa.array(["a", "A"]), ["a", "A"], dataset="d") == (pa.array(["a", "A"]), ())
    assert "'b' and 'B'" in match_labels(pa.array(["b", "B"]), ["a"], dataset="d")[1][0]
    with pytest.raises(InputError, match=r"'a\.' .*could mean the stored class 'A' or 'a'"):
        match_labels(pa.array(["a."]), ["a", "A"], dataset="d")


def test_frames_keep_large_integers_beside_gaps_and_give_vectors_as_arrays():
    vectors = pa.array([None, [1, 2]], pa.list_(pa.float32(), 2))
    frame = to_frame(pa.table({"n": [2**53 + 1, None], "v": vectors}))
    assert frame["n"][0] == 2**53 + 1
    assert frame["v"][0] is None
    assert frame["v"][1].tolist() == [1, 2]
