"""`impute`, against a slow reference and cases worked out on paper."""

import datetime as dt
import math
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import pgknn
from tests.module_database import module_db  # noqa: F401
from tests.reference_kinds import Cyclic, KindsReference, Location, Ordinal

pytestmark = pytest.mark.filterwarnings("ignore:(?!Some gaps):pgknn.DataWarning")

GRADES = ["poor", "fair", "good"]
KINDS = {
    "x": "number",
    "rooms": "number",
    "colour": "category",
    "grade": Ordinal(GRADES),
    "hour": Cyclic(24),
    "lat": Location("lon"),
}
PATHS = [{"algorithm": "brute"}, {"algorithm": "scan"}, {"memory_limit": 0}]


@pytest.fixture(scope="module")
def db(module_db):  # noqa: F811
    return module_db


def random_row(chance, id):
    row = {
        "x": chance.gauss(0, 1) if chance.random() < 0.3 else None,  # so that near rows often lack it
        "rooms": chance.randrange(4),
        "colour": chance.choice(["red", "blue", "green"]),
        "grade": chance.choice(GRADES),
        "hour": chance.uniform(-4, 4) % 24,
        "lat": chance.uniform(-9, 9),
    }
    row = {name: value if chance.random() < 0.7 else None for name, value in row.items()}
    lon = row["lat"] and (chance.uniform(170, 190) + 180) % 360 - 180
    return {"id": id, "shop": chance.choice("ab"), **row, "lon": lon}


def ballots(rows, query, name, keep, settings):
    """(weight, value's row) of the donors, by the reference's vote on the features that the query has."""
    known = {each: kind for each, kind in KINDS.items() if query[each] is not None}
    reference = KindsReference(rows, known, **settings)
    ranked = reference.ranked(query, lambda row: keep(row) and row[name] is not None and row is not query)
    k = min(settings["k"], len(ranked))
    tied = [each for each in ranked if math.isclose(each[0], ranked[k - 1][0], rel_tol=1e-9)]
    nearer = ranked[: ranked.index(tied[0])]
    if settings["ties"] == "first":
        return [(1, row) for _, row in ranked[:k]]
    return [(1, row) for _, row in nearer] + [((k - len(nearer)) / len(tied), row) for _, row in tied]


def check_fill(filled, name, donors):
    weights, values = [weight for weight, _ in donors], [row[name] for _, row in donors]
    if name == "colour":
        shares = {each: sum(w for w, v in zip(weights, values, strict=True) if v == each) for each in values}
        assert shares[filled[name]] == pytest.approx(max(shares.values()))
    elif name in ("rooms", "grade"):
        rank = GRADES.index if name == "grade" else int
        assert abs(rank(filled[name]) - np.average(list(map(rank, values)), weights=weights)) < 0.5 + 1e-9
    elif name == "x":
        assert filled[name] == pytest.approx(np.average(values, weights=weights))
    else:
        mean = np.average([KINDS[name].value(row, name) for _, row in donors], 0, weights)
        point = np.array(KINDS[name].value(filled, name))
        assert point / np.linalg.norm(point) == pytest.approx(mean / np.linalg.norm(mean), abs=1e-8)
        assert 0 <= filled["hour"] < 24


@pytest.mark.parametrize("partition_by", [None, "shop"])
def test_random_tables_are_filled_as_the_reference_says(db, partition_by):
    chance = random.Random(str(partition_by))
    rows = [random_row(chance, id) for id in range(140)]
    declared = {"ordinal": {"grade": GRADES}, "cyclic": {"hour": 24}, "features": [*KINDS, "lon"]}
    ds = db.create("random", rows, partition_by=partition_by, replace=True, **declared)
    for path in [*PATHS, PATHS[0], PATHS[0]]:
        settings = {
            "k": chance.choice([1, 3, 8]),
            "ties": chance.choice(["share", "share", "first"]),
            "metric": chance.choice(["euclidean", "manhattan"]),
        }
        where = chance.choice([None, {"rooms": {"!=": 0}, "colour": ["red", "blue", None]}])
        queries = [*chance.sample(rows, 6), dict.fromkeys(rows[0]) | {"id": -1, "shop": "a", "rooms": 2}]

        filled = ds.impute_arrow(queries, where=where, **settings, **path).to_pylist()

        for query, row in zip(queries, filled, strict=True):

            def keep(row, query=query, where=where):
                is_matched = not where or (row["rooms"] != 0 and row["colour"] != "green")
                return is_matched and (not partition_by or row["shop"] == query["shop"])

            assert all(row[name] == value for name, value in query.items() if value is not None)
            for name in (name for name in KINDS if query[name] is None):
                check_fill(row, name, ballots(rows, query, name, keep, settings))


def stored_types():
    """Rows 0 and 1 are the donors of any query at 0."""
    days = pd.to_datetime(["2024-01-01", "2024-01-05", "2020-01-01"])
    return pd.DataFrame({
        "at": [0.0, 0.1, 9],
        "single": np.array([1, 2, 9], np.float32),
        "whole": pd.array([1, 5, 9], "Int16"),
        "flag": pd.array([True, True, False], "boolean"),
        "word": pd.array(["a", "a", "b"], "string"),
        "kind": pd.Categorical(["u", "u", "v"]),
        "grade": pd.Categorical(["poor", "good", "good"], GRADES, ordered=True),
        "band": pd.cut([1, 25, 25], [0, 10, 20, 30]),
        "moment": days.as_unit("s"),
        "zoned": days.tz_localize("Asia/Tokyo"),
        "day": days.date,
        "clock": [dt.time(23), dt.time(1, 30), dt.time(12)],
        "wait": pd.to_timedelta([1, 2, 9], "min"),
        "price": [Decimal("1.10"), Decimal("1.30"), Decimal("9.00")],
        "month": pd.array([11, 1, 6], "Int64"),
        "bearing": [170.0, -160.0, 0.0],
    })  # fmt: skip


MEANS = {
    "single": 1.5,
    "whole": 3,
    "flag": True,
    "word": "a",
    "kind": "u",
    "grade": "fair",
    "band": pd.Interval(10, 20),
    "moment": pd.Timestamp("2024-01-03"),
    "zoned": pd.Timestamp("2024-01-03", tz="Asia/Tokyo"),
    "day": dt.date(2024, 1, 3),
    "clock": dt.time(0, 15),
    "wait": pd.Timedelta("90s"),
    "price": Decimal("1.20"),
    "month": 12,
    "bearing": pytest.approx(-175),
}


@pytest.fixture(scope="module")
def typed(db):
    frame = stored_types()
    return db.create(
        "typed", frame, features=list(frame), cyclic={"month": 12, "bearing": 360, "clock": 24}, k=2
    )


def with_gaps():
    """The last stored row, and one that has only `at`."""
    frame = stored_types().iloc[[2]].reindex([2, 7]).set_axis(pd.Index(["z", "z"], name="key"))
    return frame.assign(at=[9.0, 0.0], other=[np.nan, 1.0])


def test_a_frame_keeps_its_index_types_and_other_columns(typed):
    given = with_gaps()
    filled = typed.impute(given)

    assert_frame_equal(given, with_gaps())
    assert_frame_equal(filled.iloc[:1], given.iloc[:1])
    assert filled.iloc[1].to_dict() == {"at": 0, **MEANS, "other": 1}
    assert_frame_equal(typed.impute(filled), filled)
    assert_frame_equal(typed.impute(given.iloc[:0]), given.iloc[:0])


def test_polars_and_arrow_keep_their_types(typed):
    names = [name for name in typed.features if name != "band"]
    table = pa.Table.from_pandas(with_gaps()[names], preserve_index=False)
    expected = {"at": 0} | {name: MEANS[name] for name in names[1:]}
    filled = typed.impute(table, features=names)
    assert (filled.schema, filled.to_pylist()[1]) == (table.schema, expected)

    frame = pl.from_arrow(table).with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(GRADES)))
    filled = typed.impute(frame, features=names)
    assert (filled.schema, filled.row(1, named=True)) == (frame.schema, expected)


def test_columns_with_no_value_or_too_few_categories_take_what_they_need(typed):
    given = pd.DataFrame({"AT": [0, 9], "word": np.nan, "flag": None, "whole": np.nan})
    given["grade"] = pd.Categorical([None, "good"], ["poor", "good"], ordered=True)

    filled = typed.impute(given, features=["at", "word", "flag", "whole", "grade"])

    assert filled.iloc[0].tolist() == [0, "a", True, 3, "fair"]
    assert filled["grade"].cat.categories.tolist() == GRADES
    assert typed.impute(np.array([[0, np.nan]]), features=["at", "single"]).to_dict("list") == {
        "at": [0],
        "single": [1.5],
    }


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_a_stored_row_is_no_donor_to_itself(db, path):
    rows = pd.DataFrame({"id": list("abc"), "x": [0.0, 1, 5], "y": [10.0, 20, 30]})
    ds = db.create("own", rows, k=1, replace=True)
    hidden = rows.assign(y=np.nan)

    assert ds.impute(hidden, **path)["y"].tolist() == [20, 10, 20]
    assert ds.impute(hidden.set_index("id"), **path)["y"].tolist() == [20, 10, 20]
    assert ds.impute(hidden.drop(columns="id"), **path)["y"].tolist() == [10, 20, 30]


def test_a_word_for_a_missing_value_is_a_gap_and_never_a_fill(db, tmp_path):
    lines = ["code,x,colour,n", *(f"007,{x},NA,{x % 2}" for x in range(60)), "008,99,red,"]
    (path := tmp_path / "rows.csv").write_text("\n".join(lines))
    ds = db.create("words", path, features=["x", "colour", "n"], k=1)

    filled = ds.impute(path)

    assert set(filled["colour"]) == {"red"}
    assert filled.iloc[-1].tolist() == ["008", 99, "red", 1]
    assert (
        ds.impute(pgknn.Query("SELECT * FROM knn_data.words ORDER BY id")).drop(columns="id").equals(filled)
    )


def test_a_files_row_of_empty_cells_keeps_its_place(db, tmp_path):
    ds = db.create("spaced", {"x": [1.5, 9.5], "y": [10.5, 90.5]}, k=1)
    path = tmp_path / "spaced.csv"
    path.write_text("x,y\n1.5,\n,\n9.5,\n")

    with pytest.warns(pgknn.DataWarning, match="A row of empty cells.*line 3"):
        filled = ds.impute(path)

    assert len(filled) == 3
    assert filled.iloc[[0, 2]].to_numpy().tolist() == [[1.5, 10.5], [9.5, 90.5]]


def test_a_gap_with_no_donor_stays_open_and_half_a_location_stays(db):
    rows = pd.DataFrame({"shop": ["a", "b"], "x": [1.0, None], "lat": [10.0, 20], "lon": [30.0, 40]})
    ds = db.create("open", rows, partition_by="shop")
    given = pd.DataFrame({"shop": ["a", "b", "c"], "x": np.nan, "lat": 5.0, "lon": [None, 1.0, 1.0]})

    with pytest.warns(pgknn.DataWarning, match="Some gaps stay open.*2 in 'x'"):
        filled = ds.impute(given)

    assert_frame_equal(filled, given.assign(x=[1, np.nan, np.nan], lon=[30.0, 1, 1]))


def test_a_learned_metric_fills_from_its_own_neighbours_in_time_order_too(db):
    frame = pd.DataFrame(np.random.default_rng(0).random((120, 3)), columns=["a", "b", "c"])
    rows = frame.assign(y=frame["a"] + frame["b"], day=range(120))
    ds = db.create("learned", rows, target="y", features=list(frame), time="day")
    options = {"metric": "learned", "k": 3, "weights": "uniform"}
    ids = ds.neighbors(frame[:5], features=["a", "b"], **options).ids

    filled = ds.impute(frame[:5].assign(c=np.nan), **options)

    assert filled["c"].tolist() == pytest.approx(frame["c"].to_numpy()[ids].mean(axis=1))
