"""Values are stored as they were given, and a guess about them is said."""

import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pgknn

pytestmark = pytest.mark.filterwarnings("ignore:.*have no distance:pgknn.DataWarning")

OBJECTS = [{"a": 1}, {"b": [1, 2.5]}, {"a": 0.5, "c": {"d": None}}, {"c": {"e": 2**53 + 1}}]
FORMS = {
    "dicts": list,
    "pandas": pd.DataFrame,
    "lines": lambda rows: io.StringIO("\n".join(map(json.dumps, rows))),
    "json": lambda rows: io.StringIO(json.dumps(rows)),
}


def with_column_of_type(db, type, literals):
    rows = ", ".join(f"({id}, {id}.5::float8, {literal}::{type})" for id, literal in enumerate(literals))
    return db.create("d", pgknn.Query(f"SELECT * FROM (VALUES {rows}) t (id, x, v)"), exclude="v")


def stored_text(sql):
    return [text for (text,) in sql.execute("SELECT v::text FROM knn_data.d ORDER BY id")]


def rows_of(values):
    return [{"id": id, "x": id + 0.5, "v": value} for id, value in enumerate(values)]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_objects_keep_their_own_keys_and_numbers(db, sql, form):
    dataset = db.create("d", form(rows_of(OBJECTS)))
    assert stored_text(sql) == list(map(json.dumps, OBJECTS))
    for values in (OBJECTS[::-1], [True, "abc", 1, [1, 2.5]]):
        dataset.upsert(form(rows_of(values)))
        assert stored_text(sql) == list(map(json.dumps, values))


JSON = ['{"a":1.10}', '{"b": 12345678901234567.891}', '"123"', '"abc"', '"[1]"', '""', "null", "true", "1e2"]


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("jsonb", JSON),
        ("json", JSON),
        ("jsonb", ['"123"', '"null"']),
        ("numeric[]", ["{1.10,12345678901234567.891}", "{}", "{NULL,NaN}"]),
        ("jsonb[]", ['{"[1,2]","[3]"}', '{"{}",1,NULL}']),
        ("text[]", ['{{a,"1"},{NULL,""}}', "[0:0]={b}"]),
        ("numeric", ["12345678901234567.891", "1.10", "9007199254740993"]),
    ],
)
def test_what_get_gives_is_written_back_unchanged(db, sql, tmp_path, type, values):
    dataset = with_column_of_type(db, type, [*(f"'{value}'" for value in values), "NULL"])
    before, rows = stored_text(sql), dataset.get(range(len(dataset)))
    dataset.export(path := tmp_path / "rows.jsonl")
    dataset.export(typed_path := tmp_path / "rows.parquet")
    for given in (rows, rows.to_dict("records"), path, typed_path):
        dataset.upsert(given)
        assert stored_text(sql) == before
    dataset.upsert(rows.assign(id=rows["id"] + 100))
    assert dataset.get(rows["id"] + 100)["v"].equals(rows["v"])


def test_json_text_is_still_taken_for_a_json_column(db, sql):
    dataset = with_column_of_type(db, "jsonb", ["'1'"])
    dataset.upsert(rows_of(['{"a": 1}', "123", '"123"', "abc"]))
    assert stored_text(sql) == ['{"a": 1}', "123", '"123"', '"abc"']
    with pytest.raises(pgknn.InputError):
        dataset.upsert(rows_of(['{"a": 1']))


def test_a_numeric_column_keeps_the_digits_given(db, sql):
    dataset = with_column_of_type(db, "numeric", ["0"])
    exact = [
        Decimal("12345678901234.56"),
        Decimal("12345678901234567.891"),
        10**25 + 1,
        10**25,
        2**53 + 1,
        2**53,
    ]
    for value in (1234567890123456, 1234567890123.456, *exact):
        dataset.upsert(rows_of([value]))
        assert stored_text(sql) == [str(value)]
    for file in ("id,v\n0,12345678901234567.5\n", '{"id": 0, "v": 12345678901234567.5}'):
        dataset.upsert(rows_of([0]))
        dataset.upsert(io.StringIO(file))
        assert stored_text(sql) == ["12345678901234567.5"]
    with pytest.raises(pgknn.InputError, match="would lose digits"):
        dataset.upsert(rows_of(["$12,345,678,901,234,567.25"]))


def test_intervals_are_their_text_in_their_order(db):
    bins = pd.cut([1, 10, 200], [0, 9, 100, 1000])
    dataset = db.create("d", pd.DataFrame({"v": bins, "y": bins}), target="y", k=1)
    labels = ["(0, 9]", "(9, 100]", "(100, 1000]"]
    for query in (bins, list(bins), pd.arrays.IntervalArray(bins), labels):
        assert dataset.predict({"v": query}).tolist() == labels
    assert dataset.predict({"v": pd.Interval(9.0, 100.0)}).tolist() == labels[1:2]
    assert dataset.delete(where={"v": {">": "(9, 100]"}}) == 1


def test_intervals_stored_as_json_still_match(db):
    old = ['{"left": 0, "right": 9}', '{"left": 9, "right": 20}']
    dataset = db.create("d", {"v": old * 2, "y": old * 2}, target="y", k=1)
    bins = pd.cut([10, 1], [0, 9, 20])
    assert dataset.predict({"v": bins}).tolist() == old[::-1]
    dataset.upsert({"v": bins, "y": bins})
    assert dataset.get([4]).iloc[0].tolist() == [4, old[1], old[1]]


@pytest.mark.parametrize("form", [pd.PeriodIndex, pd.Categorical])
def test_periods_are_their_first_moments(db, form):
    months = pd.period_range("2024-01", periods=2, freq="M")
    dataset = db.create("d", {"v": form(months)})
    assert dataset.get([0, 1])["v"].tolist() == months.to_timestamp().tolist()
    assert dataset.neighbors({"v": months[1]}, k=1).ids.tolist() == [[1]]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_frames_label_that_may_mean_none_is_warned_of(db, read):
    frame = read(io.StringIO("x,y\n1,?\n2,?\n3,?\n4,yes\n5,yes\n6,no\n"))
    with pytest.warns(pgknn.DataWarning, match=r"'\?', which was read as a class.*categorical"):
        db.create("d", frame, target="y")
    assert "?" in db.create("e", frame, target="y", categorical="y").classes


@pytest.mark.parametrize(
    "form", [list, FORMS["lines"], lambda rows: io.StringIO(pd.DataFrame(rows).to_csv(index=False))]
)
def test_whole_numbers_in_ragged_lists_or_named_as_ids_are_no_vectors(db, form):
    rows = [
        {"x": 0.5, "tag_ids": [1, 2], "v": [1], "e": [1, 2]},
        {"x": 1.5, "tag_ids": [3, 900], "v": [], "e": [2, 1]},
    ]
    dataset = db.create("d", form(rows))
    assert list(dataset.describe().features) == ["x", "e"]
    assert dataset.get([1])[["tag_ids", "v"]].iloc[0].tolist() == [[3, 900], []]
    assert db.create("e", form(rows), features="tag_ids").neighbors([3, 899], k=1).ids.tolist() == [[1]]


def test_a_name_alone_makes_codes_only_with_a_note(db):
    rows = np.arange(300)
    frame = {"x": rows / 7, "spend_per_user_id": rows * 3 + 5}
    assert db.create("d", frame, target="spend_per_user_id").describe().task == "regression"
    frame = {"x": rows / 7, "days_since_id": rows % 9, "customer_id": rows % 299, "team_id": 5 + rows % 7}
    with pytest.warns(pgknn.DataWarning) as caught:
        db.create("e", frame, target="team_id")
    notes = " ".join(str(each.message) for each in caught)
    assert '"team_id" is taken for classes because of its name' in notes
    assert 'because of their names: "days_since_id"' in notes
    assert 'Codes that are nearly unique to each row are stored but not used: "customer_id"' in notes
    assert "Text" not in notes


def test_an_arrow_file_is_read(db, tmp_path):
    pl.DataFrame({"x": [0.5, 1.5], "t": ["007", "b"]}).write_ipc(tmp_path / "a.arrow")
    assert db.create("d", tmp_path / "a.arrow").get([0]).iloc[0].tolist() == [0, 0.5, "007"]


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_a_named_index_is_the_id_in_a_file_as_in_the_frame(db, tmp_path, save):
    frame = pd.DataFrame({"x": [0.5, 1.5, 4.0]}, pd.Index([50, 53, 51], name="k"))
    getattr(frame, save)(path := tmp_path / "rows")
    described = db.create("d", path).describe()
    assert (described.id, described.features) == ("k", ["x"])


def test_an_arrow_file_that_arrow_cannot_read_is_refused(db, tmp_path):
    pd.DataFrame({"v": pd.cut([1, 10], [0, 9, 20])}).to_feather(path := tmp_path / "rows.feather")
    with pytest.raises(pgknn.InputError, match="categoricals as text"):
        db.create("d", path)
