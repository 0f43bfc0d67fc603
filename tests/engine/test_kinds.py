"""Declaring and finding ordinal, cyclic and location features, and what becomes of them later."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn import InputError
from tests.command_line import command  # noqa: F401
from tests.reference_kinds import Cyclic, KindsReference, Location, Ordinal
from tests.sql_dataset import raises_sqlstate

GRADES = ["poor", "fair", "good"]
DEGREE = 111.19493


def kinds(ds):
    return {each["name"]: each["kind"] for each in ds.describe().records if each["role"] == "feature"}


def random_frame(size):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "lon": (random.normal(180, 3, size) + 180) % 360 - 180,
            "lat": random.normal(60, 2, size),
            "hour": random.uniform(0, 24, size),
            "grade": pd.Categorical(random.choice(GRADES, size), GRADES, ordered=True),
        }
    ).assign(y=lambda rows: rows.lat + np.cos(rows.hour / 24 * 2 * np.pi) + rows.grade.cat.codes)


def test_kinds_are_found_unless_that_is_turned_off(db):
    rows = {
        "grade": pd.Categorical(["good", "poor"], GRADES, ordered=True),
        "size": pd.Categorical([10, 1], [1, 2, 10], ordered=True),
        "at": [dt.time(19, 59), dt.time(0, 0, 1, 500)],
        "pickupLat": [1.5, 2.5],
        "pickupLng": [100.5, 2.5],
        "plate": [1.5, 2.5],
        "long": [1.5, 2.5],
    }
    found = ["ordinal", "ordinal", "cyclic", "location", "location", "number", "number"]
    assert list(kinds(db.create("on", pd.DataFrame(rows))).values()) == found
    off = db.create("off", pd.DataFrame(rows), ordinal=False, cyclic=False, location=False)
    assert list(kinds(off).values()) == ["category"] * 3 + ["number"] * 4
    named = db.create("named", pd.DataFrame(rows), categorical=["grade", "at"], exclude="pickupLng")
    assert [kinds(named)[name] for name in ("grade", "at", "pickupLat")] == ["category", "category", "number"]
    enum = db.create("enum", pl.DataFrame({"grade": pl.Series(["good", "poor"], dtype=pl.Enum(GRADES))}))
    assert enum.neighbors({"grade": "fair"}, scaling="none").distances.tolist() == [[1, 1]]


def test_coordinates_out_of_range_stay_numbers_with_a_warning(db):
    with pytest.warns(pgknn.DataWarning, match=r"not as a location, since \(95"):
        assert kinds(db.create("d", {"lat": [95.0, 1], "lon": [1.0, 2]})) == {
            "lat": "number",
            "lon": "number",
        }


def test_a_stray_value_among_times_of_day_is_pointed_out(db):
    with pytest.warns(pgknn.DataWarning, match="times of day, since '25:61'"):
        assert kinds(db.create("d", {"at": ["7:00", "8:00"] * 5 + ["25:61"]})) == {"at": "category"}


def test_the_command_line_declares_kinds(db, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)
    rows = "grade,hour,at,north,east\npoor,1,7:00,1,2\ngood,23,8:00,3,4\n"
    flags = "--ordinal=grade=poor,fair,good", "--cyclic=hour=24", "--location=north,east"
    command("create", "d", "-", *flags, stdin=rows)
    assert list(kinds(db["d"]).values()) == ["ordinal", "cyclic", "cyclic", "location", "location"]
    command(
        "attach", "same", "knn_data.d", "--cyclic=false", "--location=north,east", "--features=north,east,at"
    )
    assert kinds(db["same"]) == {"at": "category", "north": "location", "east": "location"}
    assert "hour=24" in command("create", "bad", "-", "--cyclic=hour", stdin=rows, status=2).message
    db.drop("same")  # before the table that it is attached to


def test_a_file_keeps_the_orders_words_and_reads_padded_hours(db, tmp_path):
    (tmp_path / "rows.csv").write_text("Rooms,cellar,hour,x\n1,NA,07,NA\n2,dry,23,1.5\n")
    ordinal = {"rooms": ["1", "2", "3+"], "cellar": ["NA", "wet", "dry"]}
    ds = db.create(
        "d", tmp_path / "rows.csv", ordinal=ordinal, cyclic={"hour": 24}, exclude="x", scaling="none"
    )
    found = ds.neighbors({"Rooms": "3+", "cellar": "NA", "hour": 7}, k=1)
    assert (found.ids.tolist(), found.distances.tolist()) == ([[0]], [[2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordinal": {"grade": ["poor", "fair"]}}, '"grade" .* cannot hold good.*declared order'),
        ({"ordinal": {"grade": ["poor", "good", "poor"]}}, '"poor" twice'),
        ({"ordinal": {"grade": set(GRADES)}}, "least first"),
        ({"ordinal": ["grade"]}, "Map each column to its values"),
        ({"ordinal": {"grde": GRADES}}, "Did you mean .grade"),
        ({"location": ("x", "hour")}, "cannot hold 95.*latitude"),
        ({"location": "x"}, "two columns for each location"),
        ({"location": ("hour", "grade")}, '"grade" holds text'),
        ({"location": ("hour", "x"), "exclude": "x"}, "both or neither"),
        ({"cyclic": {"hour": 0}}, 'period of the cyclic column "hour" is 0'),
        ({"cyclic": {"hour": float("nan")}}, "positive number"),
        ({"cyclic": {"grade": 24}}, "time of day"),
        ({"cyclic": {"hour": 24}, "categorical": "hour"}, '"hour" is named in cyclic and in categorical'),
        ({"cyclic": {"hour": 24}, "location": ("hour", "x")}, '"hour" is named in cyclic and in location'),
        ({"cyclic": {"x": 24}, "target": "x"}, "is the target"),
        ({"cyclic": {"hour": 24}, "feature_weights": {"hour": [1, 2]}}, "one number"),
        ({"location": ("hour", "x"), "feature_weights": {"hour": 1, "x": 2}}, "one feature"),
    ],
)
def test_a_bad_declaration_is_named_and_changes_nothing(db, options, message):
    rows = {"grade": ["poor", "good"], "hour": [3, 4], "x": [95.0, 1.5]}
    ds = db.create("d", {"kept": [1.5, 2.5]})
    with pytest.raises(InputError, match=f"(?s){message}"):
        db.create("d", rows, replace=True, **options)
    assert ds.features == ["kept"]


def test_writes_keep_to_the_kinds(db, sql):
    rows = {
        "grade": GRADES,
        "lat": [0, 1, 2],
        "lon": [0, 0, 0],
        "at": ["1:00", "2:00", "3:00"],
        "h": [1, 2, 3],
    }
    ds = db.create("d", rows, ordinal={"grade": GRADES}, cyclic={"h": 24})
    for name, value in {"grade": "superb", "lat": 95, "at": "noon"}.items():
        with pytest.raises(InputError, match=str(value)):
            ds.upsert({"id": 0, name: value})
        with raises_sqlstate("23514", name, str(value)):
            sql.execute(f"INSERT INTO knn_data.d ({name}) VALUES (%s)", [value])
    ds.upsert({"id": 0, "lon": 0.5, "h": 23.5})  # which makes them floats
    assert list(kinds(ds).values()) == ["ordinal", "location", "location", "cyclic", "cyclic"]
    ds.configure(features=["lat", "lon"])
    assert ds.neighbors({"lat": 0, "lon": 0}, k=3).distances == approx(np.array([[0.5, 1, 2]]) * DEGREE)
    ds.configure(features=["lat"], scaling="none")
    assert ds.neighbors({"lat": 0}, k=3).distances.tolist() == [[0, 1, 2]]


def test_a_longer_order_gives_new_ranks_and_is_exported(db, in_sql, tmp_path):
    ds = db.create("d", {"grade": ["poor", "good"]}, ordinal={"grade": ["poor", "good"]}, scaling="none")
    assert ds.neighbors([{"grade": "poor"}] * 3).distances[0].tolist() == [0, 1]
    ds.upsert(pd.DataFrame({"grade": pd.Categorical(["fair"], GRADES, ordered=True)}))
    assert (
        ds.neighbors({"grade": "poor"}).distances[0].tolist()
        == in_sql.distances({"grade": "poor"})
        == [0, 1, 2]
    )
    ds.export(tmp_path / "rows.parquet")
    assert pd.read_parquet(tmp_path / "rows.parquet").grade.cat.categories.tolist() == GRADES
    assert kinds(db.create("again", tmp_path / "rows.parquet")) == {"grade": "ordinal"}


def test_sql_declares_kinds_and_a_refresh_keeps_just_those(db, sql, in_sql):
    sql.execute("""
        CREATE TYPE grade AS ENUM ('good', 'fair', 'poor');
        CREATE TABLE t AS SELECT g::grade, at::time, d::date, north::real, east::numeric, lat, 0 AS lon, word
        FROM (VALUES ('poor', '23:59', '2024-01-01', 0.1, 179.5, 95, 'x'),
                     ('good', '12:00', '2024-01-04', 5, 0, 0, '1:00')
        ) AS given (g, at, d, north, east, lat, word);
        SELECT knn.create('d', 't', ordinal => '{"g": ["poor", "fair", "good"]}', cyclic => '{"d": 7}',
                          location => '{north,east}');
        DELETE FROM t WHERE lat = 95; UPDATE t SET word = '2:00'; ALTER TABLE t ADD later time
    """)
    ds = db["d"]
    query = {
        "g": "poor",
        "at": "00:01",
        "d": "2024-01-08",
        "north": 0.1,
        "east": 179.5,
        "lat": 95,
        "lon": 0,
        "word": "x",
    }
    assert ds.neighbors(query, k=1, scaling="none").distances[0] == approx([2 / 60], rel=1e-4)
    assert in_sql.distances(query) == approx(ds.neighbors(query, algorithm="brute").distances[0])
    assert in_sql.ids(query, filter={"g": {">": "poor"}, "at": {"<": "1:00 pm"}}) == [1]
    before = kinds(ds)
    assert list(before.values()) == [
        "ordinal",
        "cyclic",
        "cyclic",
        *["location"] * 2,
        *["number"] * 2,
        "category",
    ]
    with pytest.warns(pgknn.DataWarning, match="later"):
        ds.refresh()
    assert kinds(ds) == before
    sql.execute("SELECT knn.create('off', 'SELECT at, lat, lon FROM t', cyclic => '{}', location => '{}')")
    assert kinds(db["off"]) == {"lat": "number", "lon": "number"}


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_radius_is_in_kilometres(db, algorithm, partitioned):
    rows = {"lat": [0, 0, 0, 0, None], "lon": [179.9, -179.8, 170, 0, 180], "team": [1] * 5}
    ds = db.create("d", rows, **({"partition_by": "team"} if partitioned else {"exclude": "team"}))
    query = {"lat": 0, "lon": 180, "team": 1}
    for radius, ids in {11: [], 23: [0, 1], 10 * DEGREE - 0.01: [0, 1], 1e6: [0, 1, 2, 4, 3]}.items():
        assert ds.neighbors_within(query, radius, algorithm=algorithm)[0][1].tolist() == ids
    assert ds.neighbors(query, k=3, algorithm=algorithm).distances[0] == approx(
        np.array([0.1, 0.2, 10]) * DEGREE
    )


@pytest.mark.slow
@pytest.mark.parametrize("features", [None, ["lat", "lon"]])
def test_encoded_vectors_and_the_index_give_the_same_distances(db, server, in_sql, features):
    rows = random_frame(2_000)
    ds = db.create("d", rows, target="y", cyclic={"hour": 24}, features=features)
    query = {"lat": 60, "lon": -180, "hour": 24, "grade": "fair"}
    expected = ds.neighbors(query, algorithm="brute").distances[0]
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path(query)
    assert in_sql.distances(query) == approx(expected)
    assert in_sql.distances(query, ties="first") == approx(expected)
    assert in_sql.index(server)["recall"] >= 0.99
    assert not in_sql.neighbors(query, algorithm="hnsw")[0]["exact"]
    assert in_sql.distances(query, algorithm="hnsw") == approx(expected)
    assert ds.neighbors(query, algorithm="hnsw").distances[0] == approx(expected)


@pytest.mark.slow
def test_a_learned_metric_takes_each_kind_in_both_languages(db, sql, in_sql):
    frame = random_frame(120)
    frame.loc[:3, "lon"] = frame.loc[2:5, "hour"] = None
    ds = db.create("d", frame, target="y", cyclic={"hour": 24}, metric="learned", k=9)
    in_use = "SELECT document FROM knn._metrics WHERE id = knn._describe('d') #>> '{learned_metric,id}'"
    ((learned,),) = sql.execute(in_use)
    assert learned["terms"].keys() == {"lat", "hour", "grade"}
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    features = {"lat": Location("lon"), "hour": Cyclic(24), "grade": Ordinal(tuple(GRADES))}
    reference = KindsReference(rows, features, "y", "regression", learned, metric="learned", k=9)
    for query in (rows[50], {"lat": 61, "lon": -180, "hour": 24, "grade": "good"}):
        expected = approx(reference.predict(query))
        assert [ds.predict(query, algorithm="brute")[0], in_sql.value(query)] == [expected, expected]
        assert in_sql.distances(query) == approx(reference.neighbors(query)[0], abs=1e-9)
    ds.upsert(frame[:1].assign(grade=pd.Categorical(["awful"], ["awful", *GRADES], ordered=True)))
    assert not sql.execute("TABLE knn._metrics").fetchall()  # whose curve was over the former ranks


def test_a_tune_scores_a_lone_location_as_predictions_do(db):
    rows = random_frame(60).assign(lon=np.random.default_rng(1).uniform(-180, 180, 60))
    ds = db.create("d", rows, target="y", features=["lat", "lon"], k=20, weights="distance")
    tuned = ds.tune(k=[20], cv="loo", scoring="rmse").run()
    assert tuned.best_score == approx(ds.score(scoring="rmse"), rel=1e-9)


def test_predict_into_answers_no_row_that_is_outside_its_kind(db, sql):
    ds = db.create("d", random_frame(40), target="y", cyclic={"hour": 24})
    source = """SELECT * FROM (VALUES (1, 60, 179, 3, 'fair'), (2, 95, 0, 3, 'fair'), (3, 60, 0, 3, 'superb'))
                AS given (id, lat, lon, hour, grade)"""
    assert ds.predict_into("answers", pgknn.Query(source)).run().unanswered == 2
    expected = ds.predict({"lat": 60, "lon": 179, "hour": 3, "grade": "fair"})
    assert sql.execute("SELECT prediction FROM answers WHERE id = 1").fetchone() == approx(tuple(expected))


def test_a_write_that_makes_any_axis_vary_refits(db, sql, in_sql):
    db.create("d", {"hour": np.full(1000, 3.5), "size": np.arange(1000) / 7}, cyclic={"hour": 24})
    sql.execute("INSERT INTO knn_data.d (hour, size) VALUES (20.5, 0)")  # the same cosine, another sine
    assert in_sql.ids({"hour": 20.5, "size": 1 / 7}, k=1) == [1000]


def test_a_location_is_one_feature_in_weights_explanations_and_pictures(db):
    rows = random_frame(80)
    rows.loc[0, "lon"] = None
    ds = db.create("d", rows, target="y", cyclic={"hour": 24}, feature_weights="learned", k=79)
    assert {name: type(each) for name, each in ds.settings.feature_weights.items()} == dict.fromkeys(
        ["lat", "hour", "grade"], float
    )
    explained = ds.explain(id=1)
    assert explained.feature_shares.keys() == {"lat", "hour", "grade"}
    (filled,) = (row.filled for row in explained.neighbors if row.id == 0)
    assert filled == approx({"lat": 60, "lon": np.copysign(180, filled["lon"])}, abs=1)
    by_either = [
        ds.neighbors_of(1, feature_weights={name: 3}, algorithm="scan").distances for name in ("lat", "lon")
    ]
    assert (
        by_either[0]
        == approx(by_either[1])
        == ds.neighbors_of(1, feature_weights={"lon": 3}, algorithm="brute").distances
    )
    ds.configure(features=["lat", "lon"], k=3)
    assert ds.plot().axes[0].get_xlim() == approx((173, 186), abs=1)  # across the date line


def test_a_bare_tune_keeps_a_lone_location_in_kilometres(db):
    rows = pd.DataFrame(np.random.default_rng(0).uniform(-40, 40, (150, 2)), columns=["lat", "lon"])
    ds, query = db.create("d", rows.assign(y=3 * rows["lat"]), target="y"), {"lat": 0, "lon": 0}
    before = ds.neighbors(query, k=3).distances
    result = ds.tune().run()
    result.apply()
    assert set(result.trials["metric"]) == {"euclidean"}
    assert ds.neighbors(query, k=3).distances == approx(before)
