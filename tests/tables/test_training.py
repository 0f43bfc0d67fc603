from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pgknn.errors import InputError
from tests.tables.reading import train, types, values

COLUMNS = {"size": [1.5, None], "town": ["Oslo", None], "ok": [True, False], "n": [4, 9]}


@pytest.mark.parametrize(
    "source",
    [
        COLUMNS,
        pa.table(COLUMNS),
        pa.table(COLUMNS).to_pylist(),
        pa.table(COLUMNS).to_batches()[0],
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"town": "category", "size": "float32", "n": "uint8"}),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).with_columns(pl.col("town").cast(pl.Categorical)).lazy(),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_kind_of_table_gives_the_same_typed_rows(source):
    read = train(source)
    assert read.table == pa.table({"id": [0, 1], **COLUMNS})
    assert (read.id, read.generated_id, read.notes) == ("id", True, ())


def test_other_types_become_the_nearest_stored_one():
    frame = pd.DataFrame(
        {
            "price": [Decimal("0.10")],
            "wait": [pd.Timedelta("90s")],
            "at": [pd.Timestamp("2024-01-31 10:00", tz="Europe/Oslo")],
            "month": [pd.Period("2024-01")],
            "tags": [["a", "b"]],
        }
    )
    row = train(frame).table.to_pylist()[0]
    assert (row["price"], row["wait"], row["at"].hour) == (0.1, 90.0, 9)
    assert (row["month"], row["tags"]) == (datetime(2024, 1, 1), '["a", "b"]')


def test_numbers_of_a_categorical_type_are_categories():
    assert train(pd.DataFrame({"class": pd.Categorical([3, 1])})).categorical == ("class",)


def test_a_time_after_a_date_is_not_dropped():
    read = train({"at": [date(2024, 1, 1), datetime(2024, 1, 2, 12)]})
    assert values(read, "at") == [datetime(2024, 1, 1), datetime(2024, 1, 2, 12)]


def test_text_in_a_frame_is_parsed_where_it_spells_values():
    frame = pd.DataFrame({"power": ["130.0", "?"], "zip": ["10001", None], "day": ["2024-01-31"] * 2})
    read = train(frame)
    assert types(read) == {"id": "integer", "power": "float", "zip": "integer", "day": "date"}
    assert "'power' holds numbers as text" in read.notes[0]
    assert set(types(train(pa.Table.from_pandas(frame))).values()) == {"integer", "text"}
    with pytest.raises(InputError, match=r"row 2 \(counting from 0\): 'x' is not a number"):
        train({"size": [1, 2.5, "x"]})


@pytest.mark.parametrize("cells", [["12", "7"], ["3.5", "4"], ["12", ""], [" 1,200.5", "?"], ["007", "12"]])
@pytest.mark.parametrize("options", [{}, {"exclude": "x"}])
def test_numbers_held_as_strings_give_what_the_same_csv_gives(cells, options):
    frame = pd.DataFrame({"x": cells, "z": [5, 9]})
    expected = train(frame.to_csv(index=False), **options).table
    assert train(frame, **options).table == expected
    assert train(frame.to_json(orient="records", lines=True), **options).table == expected


def test_digits_in_a_frame_stay_text_as_labels_ids_and_declared_categories():
    frame = pd.DataFrame(dict.fromkeys(["id", "x", "y"], ("12", "7")))
    assert set(types(train(frame, target="y", categorical="x")).values()) == {"text"}


def test_a_float32_array_is_one_vector_and_is_not_copied():
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    read = train(array, target=["a", "b", "a"], id=np.array([7, 8, 9]))
    assert types(read) == {"vector": "vector", "target": "text", "id": "integer"}
    assert np.shares_memory(read.table["vector"].chunk(0).flatten().to_numpy(), array)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[1e8 + 1, 1e8]]),
        np.array([[1_700_000_000], [1_700_000_010], [1_700_000_020]]),
        np.array([[1000.00001, 5.0], [1000.00002, 5.0]]),
        np.column_stack([59.9 + np.arange(50) * 1e-6, np.arange(50)]),
        np.array([[1e50, 1.0]]),
    ],
)
def test_an_array_that_float32_would_damage_becomes_exact_columns(array):
    read = train(array)
    assert read.unscaled
    assert "float32" in read.notes[0]
    assert values(read, "1") == array[:, 0].tolist()


def test_damage_is_refused_where_columns_are_no_way_out():
    with pytest.raises(InputError, match="float32 would damage"):
        train(np.full((2, 1500), 1e8 + 1))
    with pytest.raises(InputError, match=r"'v' .*float32 would damage"):
        train({"v": [[1e8 + 1, 0.0], [1e8, 0.0]]})


@pytest.mark.parametrize("rows", [1, 2, 25, 3000])
def test_ordinary_float64_is_just_rounded(rows):
    array = np.random.default_rng(0).normal(3, 1, (rows, 384))
    read = train(array)
    assert (read.columns[1].dims, read.notes) == (384, ())


def test_an_array_is_columns_when_the_options_number_them():
    read = train(np.array([[5, 7, 0], [3, 4, 1]]), target=3)
    assert (read.table.column_names, read.target) == (["id", "1", "2", "3"], "3")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.array([[1, 2], [3, np.nan]]), {}, "row 1 .*component 1"),
        (np.zeros((2, 2, 2)), {}, "reshape"),
        (np.zeros((1, 16_001), np.float32), {}, "16,001 dimensions"),
        (np.zeros((2, 2)), {"target": [1]}, "1 values for 2 rows"),
        (np.zeros((2, 2)), {"target": np.eye(2)}, "one value for each row"),
        ([[1, 2], [3]], {}, "Row 1 .*2 values"),
        ({"a": [1, 2], "b": [1]}, {}, "'b' has 1 values"),
        ({"a": [1.0, np.inf]}, {}, "row 1 .*infinite"),
        ({"a": ["x\0"]}, {}, "NUL"),
        ({"a": ["\ud800"]}, {}, "not valid Unicode"),
        (np.ones((1, 2), complex), {}, "Complex"),
        ({"v": [[], []]}, {}, "0 dimensions"),
        ({"at": [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)]}, {}, "no time zone"),
        (None, {}, "cannot be read from NoneType"),
        (COLUMNS, {"target": "twon"}, "Did you mean 'town'"),
        (COLUMNS, {"exclude": ["sise"]}, "Did you mean 'size'"),
        (COLUMNS, {"target": "ok", "features": ["ok"]}, "is the target"),
        (COLUMNS, {"target": "n", "id": "n"}, "both the id and the target"),
        (COLUMNS, {"id": "town"}, "row 1 .*no id"),
        ({"k": [4, 5, 4], "x": [1, 2, 3]}, {"id": "k"}, "row 2 .*4 is a duplicate id, also in row 0"),
        ({"k": [1.5], "x": [1]}, {"id": "k"}, "cannot be an id"),
        ({"ab": [1], "AB": [2]}, {"target": "Ab"}, "could mean"),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, options, message):
    with pytest.raises(InputError, match=f"Dataset 'd': .*{message}"):
        train(source, **options)


def test_names_are_forgiven_their_case_and_spaces():
    read = train(
        "Lot Area,Sale Price,Zone\n5,6,7\n", target="sale_price", features="lotarea", categorical="ZONE"
    )
    assert (read.target, read.features, read.categorical) == ("Sale Price", ("Lot Area",), ("Zone",))
    assert (read.columns[-1].type, read.columns[-1].kind) == ("integer", "category")


def test_a_target_taken_from_the_frame_is_not_left_in_as_a_feature():
    frame = pd.DataFrame({"x": [5, 9], "y": [0.5, np.nan]})
    read = train(frame, target=frame["y"])
    assert (read.target, read.table.column_names) == ("y", ["id", "x", "y"])


def test_the_id_is_a_unique_column_of_that_name_or_a_named_index():
    assert train("x,ID\n5,b\n6,a\n").id == "ID"
    assert values(train("id,x\n007,1\n7,2\n"), "id") == ["007", "7"]
    assert train(pd.DataFrame({"x": [5, 6]}, index=pd.Index(["a", "b"], name="tag"))).id == "tag"
    series = pd.Series([5, 6], pd.date_range("2024-01-01", periods=2, name="day"), name="y")
    assert types(train(series)) == {"id": "integer", "day": "timestamp", "y": "integer"}


def test_a_column_called_id_that_repeats_is_kept_and_pointed_out():
    read = train("id,x\n4,1.5\n4,2.5\n")
    assert (read.id, read.generated_id, values(read, "id")) == ("row_id", True, [4, 4])
    assert "duplicate id" in read.notes[0]


def test_labels_that_look_alike_are_pointed_out():
    assert "'yes' and 'Yes.'" in train("x,y\n5,yes\n6,Yes.\n", target="y").notes[0]


def test_no_rows_keep_their_types_or_are_undecided():
    typed = train(pd.DataFrame(COLUMNS).astype({"town": "string"}).iloc[:0], target="ok")
    assert (types(typed), typed.undecided) == (types(train(COLUMNS)), False)
    vectors = train(np.empty((0, 4)))
    assert (vectors.columns[1].dims, vectors.undecided) == (4, False)
    for source in ([], "x,y\n", pd.DataFrame(columns=["x", "y"])):
        read = train(source, target="y")
        assert (read.undecided, read.target, read.table.num_rows) == (True, "y", 0)


@pytest.mark.parametrize("failure", [pa.ArrowMemoryError, pa.ArrowCapacityError])
def test_a_failure_of_arrow_itself_is_not_taken_for_a_column_of_mixed_types(failure):
    class Failing(list):
        def __arrow_array__(self, type=None):
            raise failure("no room")

    with pytest.raises(failure):
        train({"x": [1.0, 2.0], "flag": Failing(["true", "false"])})
