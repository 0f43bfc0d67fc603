"""The option `time`, and the order that "auto" finds."""

import numpy as np
import pandas as pd
import pytest

import pgknn

ROWS = 600


def application(seed=0):
    """Rows in the order of `created_at`. The target follows a person's age, and not the time."""
    random = np.random.default_rng(seed)
    created = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 3e7, ROWS)), "s")
    days_old = random.integers(18 * 365, 80 * 365, ROWS)
    return pd.DataFrame(
        {
            "updated_at": created + pd.to_timedelta(random.integers(0, 3e5, ROWS), "s"),
            "birth_date": pd.Timestamp("2024-01-01") - pd.to_timedelta(days_old, "D"),
            "created_at": created,
            "x": random.normal(size=ROWS),
            "y": days_old / 365 + random.normal(size=ROWS),
        }
    )


def shuffled(rows):
    return rows.sample(frac=1, random_state=0, ignore_index=True)


def waves(rows):
    return rows.assign(y=np.sin(np.arange(ROWS) / 9) + 0.3 * rows["x"])


def in_parts(rows):
    parts = {unit: getattr(rows["created_at"].dt, unit) for unit in ("year", "month", "day", "hour")}
    return rows[["x", "y"]].assign(**parts)


def without_some_times(rows, every):
    return rows.drop(columns="updated_at").assign(created_at=rows["created_at"].mask(rows.index % every == 0))


APP = application()
FOUND = {
    "stored in order": (APP, "created_at"),
    "newest first": (APP[::-1], "created_at"),
    "series by series": (APP.iloc[np.argsort(APP.index % 40, kind="stable")], "created_at"),
    "shuffled, with alike values": (shuffled(waves(APP)), "created_at"),
    "shuffled, with alike classes": (shuffled(waves(APP).eval("y = y > 0")), "created_at"),
    "in parts": (in_parts(APP), ["year", "month", "day", "hour"]),
    "a few null times": (without_some_times(APP, 10), "created_at"),
    "half null times": (without_some_times(APP, 2), None),
    "shuffled": (shuffled(APP), None),
    "shuffled parts": (shuffled(in_parts(APP)), None),
    "sorted by class": (shuffled(APP).eval("y = x > 0").sort_values("y", kind="stable"), None),
    "sorted by birth date": (APP.sort_values("birth_date"), None),
    "a birth date by another name": (shuffled(APP).rename(columns={"birth_date": "naissance"}), None),
    "the only feature": (waves(APP)[["created_at", "y"]], None),
}


@pytest.mark.parametrize(("rows", "expected"), FOUND.values(), ids=FOUND)
def test_auto_finds_an_order_only_where_there_is_one(db, rows, expected):
    about = db.create("t", rows.reset_index(drop=True), target="y", replace=True).describe()
    assert about.time == expected
    assert any("time order" in note for note in about.notes) == (expected is not None)
    assert about.features == list(rows.columns.drop("y"))


def test_a_named_time_is_no_feature_unless_it_is_listed_or_the_only_one(db):
    def features(rows, **options):
        return db.create("t", rows, target="y", time="created_at", replace=True, **options).features

    assert features(APP) == ["updated_at", "birth_date", "x"]
    assert features(APP, features=["created_at", "x"]) == ["created_at", "x"]
    assert features(APP[["created_at", "y"]]) == ["created_at"]


def test_configure_changes_the_order_and_no_feature(db, sql):
    dataset = db.create("t", APP, target="y", time=False, replace=True)
    assert dataset.describe().time is None
    for given, expected in [("updated_at", "updated_at"), (False, None), (None, "created_at")]:
        dataset.configure(time=given)
        assert (dataset.describe().time, len(dataset.features)) == (expected, 4)
    for given, expected in [("false", None), ("'x'", "x"), ("'auto'", "created_at")]:
        sql.execute(f"""SELECT knn.configure('t', "time" => {given})""")
        assert dataset.describe().time == expected


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("created", "Did you mean .created_at."),
        ("y", "not the target"),
        ("note", "Cast text to a date"),
        (["created_at", "x"], "a year and month"),
        (True, "Name a column"),
    ],
)
def test_a_bad_time_is_named_and_changes_nothing(db, time, message):
    dataset = db.create("t", APP.assign(note="a"), target="y", replace=True)
    with pytest.raises(pgknn.InputError, match=message):
        dataset.configure(time=time)
    with pytest.raises(pgknn.InputError, match=message):
        db.create("t", APP.assign(note="a"), target="y", time=time, replace=True)
    assert dataset.describe().time == "created_at"


def test_the_first_rows_and_a_refresh_keep_the_option(db, sql):
    dataset = db.create("t", target="y", time="updated_at", replace=True)
    dataset.upsert(APP)
    assert dataset.describe().time == "updated_at"
    sql.execute("CREATE TABLE copied AS TABLE knn_data.t")
    sql.execute("SELECT knn.create('u', 'copied', target => 'y')")
    sql.execute("UPDATE copied SET created_at = birth_date, updated_at = birth_date")
    db["u"].refresh()
    assert db["u"].describe().time == "created_at"


def test_a_table_attached_while_empty_shows_its_order_once_it_has_grown(db, sql):
    sql.execute("CREATE TABLE events (id serial PRIMARY KEY, at timestamptz, x float8, y float8)")
    dataset = db.attach("events", "events", target="y", task="regression", features="x")
    assert dataset.describe().time is None
    sql.execute("""
        INSERT INTO events (at, x, y)
        SELECT timestamptz '2024-01-01' + n * interval '1 hour', hashint4(n), hashint4(-n)
        FROM generate_series(1, 300) n;
        CREATE INDEX by_x ON events (x);
        CLUSTER events USING by_x
    """)
    assert dataset.describe().time == "at"
    dataset.configure(k=3)
    sql.execute("ALTER TABLE events RENAME at TO seen")
    assert '"seen"' in sql.execute("SELECT notes FROM knn.datasets WHERE name = 'events'").fetchone()[0][-1]
    sql.execute("ALTER TABLE events DROP seen")
    assert dataset.evaluate().leave_one_out


def test_an_infinite_date_in_a_stored_column_is_no_time(db):
    source = pgknn.Query("""
        SELECT CASE WHEN n < 100 THEN date '2024-01-01' + n ELSE 'infinity' END AS day,
            sin(n) AS x, cos(n) AS y
        FROM generate_series(0, 100) n""")
    assert db.create("t", source, target="y", features="x").evaluate().rows == 50


def test_a_dataset_from_before_the_option_gets_no_order_unasked(db, sql):
    db.create("rows", APP, target="y")
    dataset = db.create("t", pgknn.Query("TABLE knn_data.rows"), target="y")
    sql.execute("UPDATE knn._datasets SET description = (description - 'time') #- '{options,time}'")
    dataset.configure(k=3)
    dataset.refresh()
    assert dataset.evaluate().leave_one_out


def test_partitions_that_follow_one_another_give_no_order(db):
    def found(tenants):
        rows = APP.assign(tenant=tenants)
        return db.create("t", rows, target="y", partition_by="tenant", replace=True).describe().time

    assert found(APP.index % 30) == "created_at"
    assert found(APP.index // 20) is None
    with pytest.raises(pgknn.InputError, match="or the partition column"):
        db["t"].configure(time="tenant")
