"""A filter on a column of any type matches exactly the rows that it names, or is refused."""

import datetime as dt
import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgknn

TAGS = [["red", "sale"], ["blue"], ["sale"], [], None]
GRADES = ["low", "mid", "high"]
KEY = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NANOSECONDS = pd.to_datetime(["2024-03-01 00:00:00.000000900", "2024-03-01 12:00:00.0"])
SPANS = pd.cut(pd.to_timedelta(["1D", "3D"]), pd.to_timedelta(["0D", "2D", "4D"]))
TOKYO = pd.to_datetime(["2024-02-29 23:00", "2024-03-01 01:00", "2024-03-01 12:00"]).tz_localize("Asia/Tokyo")
TOKYO_IN_NUMPY = TOKYO.tz_convert(None).to_numpy()  # what `values` gives: UTC, with no zone


def with_column(db, values, name="d"):
    return db.create(name, {"x": np.arange(len(values)) / 2, "v": values}, exclude="v")


def matching(dataset, condition, column="v"):
    query = dataset.get([0])
    return sorted(dataset.neighbors(query, k=len(dataset), where={column: condition}).ids[0])


def assert_filters(dataset, cases, column="v"):
    """Each condition with the ids that it matches, or with words of its refusal."""
    for condition, expected in cases:
        if isinstance(expected, str):
            with pytest.raises(pgknn.InputError, match=expected):
                dataset.delete(where={column: condition})
        else:
            assert matching(dataset, condition, column) == expected, condition


def as_parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return io.BytesIO(file.getvalue())


LIST_CASES = [
    ({"contains": "sale"}, [0, 2]),
    ({"contains": ["sale", "red"]}, [0]),
    ({"contains": "sal"}, []),
    (None, [4]),
    ({"contains": []}, "nothing to look for"),
    ({"contains": None}, "nothing to look for"),
    *((each, "contains") for each in ("sale", ["red", "sale"], {"!=": "sale"}, {">": "a"})),
]
RECORDS = [{"x": x / 2, "v": tags} for x, tags in enumerate(TAGS)]
ARRAYS = """SELECT * FROM (VALUES
    (0.0, '{red,sale}'::text[]), (0.5, '{blue}'), (1, '{sale}'), (1.5, '{}'), (2, NULL)) t (x, v)"""


@pytest.mark.parametrize(
    "source",
    [
        lambda: RECORDS,
        lambda: pd.DataFrame(RECORDS),
        lambda: as_parquet(pl.DataFrame(RECORDS)),
        lambda: io.StringIO("\n".join(map(json.dumps, RECORDS))),
        lambda: pgknn.Query(ARRAYS),
        lambda: pgknn.Query(f"SELECT x, to_jsonb(v) AS v FROM ({ARRAYS}) arrays"),
    ],
    ids=["dicts", "pandas", "parquet", "json", "array", "jsonb"],
)
def test_lists_are_searched_by_contains_and_come_back_as_lists(db, sql, source):
    dataset = db.create("d", source(), exclude="v")
    assert_filters(dataset, LIST_CASES)
    dataset.upsert(dataset.get(range(5)))
    assert dataset.get(range(5))["v"].tolist() == TAGS
    assert dataset.neighbors({"x": 0}, k=1).to_frame()["v"].tolist() == TAGS[:1]
    assert sql.execute("SELECT data -> 'v' FROM knn.neighbors('d', '[0]', 1)").fetchone() == (TAGS[0],)


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_lists_and_objects_are_read_back_from_an_export(db, tmp_path, suffix):
    rows = {"x": [0.5, 1, 2, 3, 4], "v": TAGS, "o": [{"a": 'b,"c'}] * 5, "text": ['["a"]'] * 5}
    db.create("d", rows).export(path := tmp_path / f"rows.{suffix}")
    again = db.create("again", path)
    assert again.get(range(5)).drop(columns="id").to_dict("list") == rows
    assert matching(again, {"contains": {"a": 'b,"c'}}, "o") == [0, 1, 2, 3, 4]
    if suffix == "parquet":
        assert pl.read_parquet(path)["v"].to_list() == TAGS


def test_lists_held_as_json_text_are_not_compared_as_text(db):
    assert_filters(with_column(db, [tags if tags is None else json.dumps(tags) for tags in TAGS]), LIST_CASES)
    assert_filters(with_column(db, ["plain"] * 20 + [["sale"]], "mixed"), [({"!=": "sale"}, "contains")])


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_lists_in_text_that_is_not_json_are_refused(db):
    file = io.StringIO(pd.DataFrame(RECORDS).to_csv(index=False))
    cases = [({"contains": "sale"}, "as JSON"), ({"!=": "sale"}, "contains")]
    assert_filters(
        db.create("d", file), [*cases, ("sale", "contains"), ({"!=": ["[]", "a"]}, "contains"), ("[]", [3])]
    )
    for number, cell in enumerate(
        ["{red,sale}", "('sale',)", "['a' 'sale']", "[1, 'a']", """["it's", 'sale']"""]
    ):
        assert_filters(with_column(db, ["plain", "[]", cell], f"d{number}"), cases)


@pytest.mark.parametrize(
    "form", [pl.DataFrame.to_pandas, pl.DataFrame.clone, pl.DataFrame.to_arrow, as_parquet]
)
def test_bounds_follow_a_declared_order(db, tmp_path, form):
    dataset = db.create(
        "d", form(pl.DataFrame({"x": [0.5, 1, 2], "v": pl.Series(GRADES, dtype=pl.Enum(GRADES))}))
    )
    cases = [
        ({"<": "mid"}, [0]),
        ({">=": "mid"}, [1, 2]),
        ({">": "high"}, []),
        ({"<": "top"}, "Unknown value"),
    ]
    assert_filters(dataset, cases)
    dataset.export(tmp_path / "rows.parquet")
    assert_filters(db.create("again", tmp_path / "rows.parquet"), cases)


def test_an_order_holds_through_upserts(db):
    def ordered(value, order):
        return pd.DataFrame({"x": [9.0], "v": pd.Categorical([value], order, ordered=True)})

    dataset = with_column(db, pd.Categorical(GRADES, GRADES, ordered=True))
    dataset.upsert({"x": 5, "v": "high"})
    dataset.upsert(ordered("low", ["low", "high"]))
    assert_filters(dataset, [({">": "low"}, [1, 2, 3])])
    dataset.upsert({"x": 5, "v": "bad"})
    assert_filters(dataset, [({"<": "mid"}, "no place in the declared order"), ("bad", [5])])
    dataset.upsert(ordered("bad", ["bad", *GRADES]))
    assert_filters(dataset, [({"<": "mid"}, [0, 4, 5, 6])])
    with pytest.raises(pgknn.InputError, match="one order"):
        dataset.upsert(ordered("low", GRADES[::-1]))


def test_a_time_with_no_zone_is_in_the_zone_that_its_column_came_in(db, sql):
    dataset = db.create("d", pd.DataFrame({"v": TOKYO, "y": ["a", "b", "c"]}), target="y", k=1)
    assert_filters(dataset, [({">=": "2024-03-01"}, [1, 2]), ({">=": "2024-03-01T00:00Z"}, [2])])
    assert dataset.predict({"v": "2024-03-01 01:00"}) == dataset.predict({"v": TOKYO[1]}) == ["b"]
    assert sql.execute("""SELECT knn.predict('d', '{"v": "2024-03-01 01:00"}')""").fetchone() == ("b",)
    (id,) = dataset.upsert({"v": dt.datetime(2024, 3, 2, 8), "y": "d"})
    assert dataset.get([id])["v"][0] == pd.Timestamp("2024-03-02 08:00+09:00")


def test_numpy_times_are_refused_for_a_column_in_another_zone_than_utc(db):
    tokyo, utc = db.create("tokyo", {"v": TOKYO}), db.create("utc", {"v": TOKYO.tz_convert("UTC")})
    times = TOKYO_IN_NUMPY
    for rows in ({"v": times}, {"v": times[0]}, [{"v": times[0]}], times[:, None], [[times[0]]]):
        for call in (tokyo.neighbors, tokyo.upsert):
            with pytest.raises(pgknn.InputError, match="datetime64"):
                call(rows)
        assert utc.neighbors(rows, k=1).ids[0] == [0]


def test_a_query_is_refused_if_its_zone_would_be_a_guess(db):
    zoned = db.create("zoned", pgknn.Query("SELECT now() AS v"))
    naive = db.create("naive", {"v": TOKYO.tz_localize(None)})
    berlin = db.create("berlin", {"v": TOKYO.tz_convert("Europe/Berlin")})
    for dataset, time, cause in [
        (zoned, "2024-03-01", "no time zone"),
        (naive, "2024-03-01 01:00+09:00", "has a time zone"),
        (berlin, "2024-10-27 02:30", "twice or never"),
        (berlin, "2024-03-31 02:30", "twice or never"),
    ]:
        assert_filters(dataset, [({"<": time}, cause)])
        with pytest.raises(pgknn.InputError, match=cause):
            dataset.neighbors({"v": time}, k=1)
    assert_filters(
        berlin, [({"<": f"2024-{day}"}, [0, 1, 2]) for day in ("10-27 03:30", "10-27 01:30", "03-31 03:00")]
    )


FRAMES = {
    "float32": (
        np.array([0.3, 0.7, 0.5], np.float32),
        [
            (0.3, [0]),
            ({"<=": 0.3}, [0]),
            ({">": 0.3}, [1, 2]),
            ({">=": 0.7}, [1]),
            ({"!=": [0.3, 0]}, [1, 2]),
        ],
    ),
    "float16": (np.array([0.3, 0.1, 3e-6], np.float16), [([0.3, 3e-6], [0, 2]), ({"<": 0.1}, [2])]),
    "float64": (
        [0.3, float(np.float32(0.3)), 2.0**53],
        [(0.3, [0]), (2**53, [2]), (2**53 + 1, "more digits")],
    ),
    "decimal": (
        [Decimal("12345678901234567.01"), Decimal("12345678901234567.02"), Decimal("0.10")],
        [(Decimal("12345678901234567.01"), "more digits"), (Decimal("0.1"), [2])],
    ),
    "int64": (
        [2**53, 2**53 + 1, 0],
        [
            (2**53 + 1, [1]),
            ({">": 2**53}, [1]),
            (2.0**53, "too large"),
            ([True, False], "mask"),
            ({">": dt.timedelta(3)}, "cannot be compared"),
            ([], []),
            ({}, "no bounds"),
            ({"<": None}, "is null"),
            ({"<": [1, 2]}, "cannot be compared"),
            ({"contains": 0}, "cannot look inside"),
        ],
    ),
    "duration": (
        pd.to_timedelta(["1.1s", "3D"]),
        [(pd.Timedelta("1.1s"), [0]), ({">": dt.timedelta(1)}, [1])],
    ),
    "time": (
        [dt.time(9, 30), dt.time(12), dt.time(12, 0, 0, 5)],
        [(dt.time(12), [1]), ({"<=": dt.time(12)}, [0, 1]), ({"!=": "9:30"}, [1, 2])],
    ),
    "uuid": ([uuid.UUID(KEY), uuid.UUID(int=1)], [(KEY.upper(), [0]), ({"!=": uuid.UUID(KEY)}, [1])]),
    "digits": (
        pa.array(["9", "10", "007"]),
        [
            ({">=": 10}, "compares text"),
            (10, [1]),
            ({"!=": 7}, "another way"),
            ({"<": "9"}, [1, 2]),
            (True, "compares text"),
        ],
    ),
    "numbers in lists": (
        [[1, 2], [3]],
        [({"contains": 3}, [1]), ({"contains": "3"}, "another type"), (3, "contains")],
    ),
    "float32 in lists": (pa.array([[0.3, 1], [2]], pa.list_(pa.float32())), [({"contains": 0.3}, [0])]),
    "times as text": (
        pd.Categorical(["2024-03-01 12:00:00"]),
        [({"<": dt.datetime(2024, 3, 1, 6)}, "another way"), ("2024-03-01 12:00:00", [0])],
    ),
    "short durations": (pd.to_timedelta([1500, 1000]), [(np.timedelta64(1500, "ns"), [0])]),
    "vectors": ([[1, 2], [3, 0.3]], [({"contains": 0.3}, [1]), (3, "cannot be compared")]),
    "structs": (
        [{"a": 1}, {"a": 2}],
        [({"contains": {"a": 2}}, [1]), ({"contains": "a"}, "another type"), ({"a": 2}, "Unknown")],
    ),
    "ordered numbers": (pd.Categorical([1, 2, 3], [3, 2, 1], ordered=True), [({"<": 2}, [2])]),
    "bins": (pd.cut([1, 7, 11], [0, 5, 10, 20], labels=GRADES), [({"<=": "mid"}, [0, 1])]),
    "offset": (TOKYO.tz_convert(dt.timezone(dt.timedelta(hours=9))), [({">=": dt.date(2024, 3, 1)}, [1, 2])]),
    "datetime64 in a zone": (
        TOKYO,
        [(TOKYO_IN_NUMPY[1], "datetime64"), ({"!=": TOKYO_IN_NUMPY}, "datetime64")],
    ),
    "datetime64 in UTC": (TOKYO.tz_convert("UTC"), [(TOKYO_IN_NUMPY[1], [1])]),
    "intervals of durations": (SPANS, [(SPANS[1], [1]), ({"<": SPANS[1]}, [0])]),
    "intervals": (
        pd.cut([5, 30], [0, 20, 100]),
        [(pd.Interval(20, 100), [1]), ({"!=": pd.Interval(20.0, 100.0)}, [0]), (pd.Interval(2, 100), [])],
    ),
    "bracketed words": (["(it's blank)", "a", "[removed]"], [({"!=": "a"}, [0, 2]), ("[removed]", [2])]),
    "several zones": (
        [TOKYO[0].to_pydatetime(), dt.datetime(2024, 3, 1, tzinfo=dt.UTC)],
        [({">": "2024-03-01"}, "no time zone")],
    ),
    "nanoseconds": (
        NANOSECONDS,
        [
            (NANOSECONDS[0], "finer than"),
            ({"<": NANOSECONDS.values[0]}, "finer than"),
            (pl.Series(NANOSECONDS.values), "finer than"),
            (NANOSECONDS[0].floor("us"), [0]),
            (NANOSECONDS.values[1], [1]),
            ({">": "2024-03-01"}, [1]),
            ({"<": "today"}, "depends on the place"),
        ],
    ),
}


@pytest.mark.parametrize(("values", "cases"), FRAMES.values(), ids=FRAMES)
def test_each_type_of_a_frame_is_exact_or_refused(db, values, cases):
    assert_filters(with_column(db, values), cases)


POSTGRES = {
    "numeric": (
        ["9007199254740992", "9007199254740993"],
        [(2**53 + 1, [1]), ({"<": "9007199254740992.5"}, [0])],
    ),
    "real": (["0.3", "0.7"], [(0.3, [0]), ({">=": 0.7}, [1])]),
    "interval": (
        ["2 days", "10 days"],
        [
            ({">": "3 days"}, [1]),
            (dt.timedelta(2), [0]),
            ("soon", "no interval"),
            (pd.Timedelta(1500), "finer than"),
        ],
    ),
    "time": (["09:30", "12:00"], [("9:30", [0]), ({">": dt.time(10)}, [1]), ("12:00+09", "no time")]),
    "uuid": ([KEY, str(uuid.UUID(int=1))], [({"!=": KEY.upper()}, [1]), ("a0", "no uuid")]),
    "inet": (["10.0.0.9", "10.0.0.10"], [("10.0.0.9", [0]), ({">": "10.0.0.9"}, [1])]),
    "bytea": (["\\x0a", "\\x0b"], [("\\x0A", [0])]),
    "money": (["9", "10"], [({">": 9.5}, [1])]),
    "int4range": (["[1,3)", "[2,9)"], [("[1,2]", [0]), ({"<": "[2,3)"}, "cannot use <")]),
    "point": (["(1,2)", "(3,4)"], [({"!=": "(1, 2)"}, "cannot use !="), (None, [])]),
    "json": (['"sale"', "null"], [({"!=": "sale"}, "contains"), (None, [1])]),
    "int[]": (["{1,2}", "{3}"], [({"contains": [2, 1]}, [0]), ({"!=": 3}, "contains")]),
    "citext": (["Dream", "biscoe"], [({"!=": "dream"}, [1]), ({"<": "C"}, [1])]),
    "timestamptz": (
        ["2024-03-01 00:00Z"],
        [({"<": "2024-03-02 10:00 IST"}, "depends on the place"), ({"<": "now"}, [0])],
    ),
}


def test_each_type_of_postgres_is_exact_or_refused(db, sql):
    sql.execute("CREATE EXTENSION IF NOT EXISTS citext")
    columns = [f'(ARRAY{values!r}::text[])[x]::{type} AS "{type}"' for type, (values, _) in POSTGRES.items()]
    query = f"SELECT x / 2.0 AS x, {', '.join(columns)} FROM generate_series(1, 2) x".replace("\\\\", "\\")
    dataset = db.create("d", pgknn.Query(query), features="x")
    for type, (_, cases) in POSTGRES.items():
        assert_filters(dataset, cases, type)


def test_a_nan_that_sql_wrote_is_missing(db, sql):
    dataset = with_column(db, [1.5, 2.5])
    sql.execute("UPDATE knn_data.d SET v = 'NaN' WHERE id = 0")
    assert_filters(dataset, [({">": 2}, [1]), (None, [0])])


def test_a_column_with_no_values_takes_what_its_first_ones_declare(db):
    dataset = db.create("d", {"x": [0.5, 1], "v": [None] * 2, "g": [None] * 2}, features="x")
    dataset.upsert({"id": [0, 1], "v": TAGS[:2], "g": pd.Categorical(["high", "low"], GRADES, ordered=True)})
    assert dataset.get([0, 1])["v"].tolist() == TAGS[:2]
    assert_filters(dataset, [({"<": "mid"}, [1])], "g")


def test_float32_rows_that_are_upserted_equal_their_digits_too(db):
    dataset = with_column(db, [0.3, 0.5])
    dataset.upsert({"x": [2.0], "v": np.array([0.3], np.float32)})
    assert_filters(dataset, [(0.3, [0, 2]), ({">": 0.3}, [1])])
