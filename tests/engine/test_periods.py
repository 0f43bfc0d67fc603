"""`evaluate` by period."""

import numpy as np
import pandas as pd
import psycopg
import pytest

import pgknn
from pgknn import InputError
from tests.command_line import command  # noqa: F401
from tests.services import database


def drifting(rows=1200):
    """A year with no rows in April, whose rule turns over on 1 September."""
    random = np.random.default_rng(0)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 365 * 24, rows)), "h")
    frame = pd.DataFrame({"at": at, "x": random.normal(size=rows), "shop": random.integers(2, size=rows)})
    frame["y"] = np.where((frame["x"] > 0) != (frame["at"] >= "2024-09-01"), "up", "down")
    return frame[frame["at"].dt.month != 4].reset_index(drop=True)


ROWS = drifting()
MONTHS = ROWS["at"].dt.to_period("M")


@pytest.fixture(scope="module")
def db(stack, template):
    with database(stack, template) as url, pgknn.connect(url) as db:
        yield db


@pytest.fixture
def create(db):
    return lambda rows, **options: db.create("d", rows, target="y", features=["x"], replace=True, **options)


@pytest.mark.parametrize("partition_by", [None, "shop"])
def test_planted_drift_shows_in_its_month(create, partition_by):
    report = create(ROWS, time="at", partition_by=partition_by).evaluate(period="month")
    table = report.by_period
    assert table.index.equals(pd.period_range("2024-02", "2024-12", freq="M"))
    assert table["rows"].tolist() == [(month == MONTHS).sum() for month in table.index]
    assert table["rows"].sum() == report.rows
    assert table.loc["2024-04"].drop("rows").isna().all()
    assert table["accuracy"][:"2024-08"].min() > 0.9 > 0.1 > table.loc["2024-09", "accuracy"]
    assert "2024-09" in repr(report)
    assert "2024-09" in report.plot().axes[1].get_xticklabels()[7].get_text()


def test_each_period_scores_as_its_rows_do_against_the_earlier_ones(create):
    ds = create(ROWS, time="at")
    table = ds.evaluate(period="quarter").by_period
    for quarter in table.index:
        own = ROWS[ROWS["at"].dt.to_period("Q") == quarter]
        alone = ds.evaluate(own[["x", "y"]], where={"at": {"<": quarter.start_time}})
        assert table.loc[quarter, list(alone.scores)].to_dict() == pytest.approx(alone.scores)


def test_given_rows_are_grouped_by_their_own_times(create):
    ds = create(ROWS[MONTHS < "2024-07"], time="at")
    later = ROWS[MONTHS >= "2024-07"].sample(frac=1, random_state=0)
    later.loc[later.index[:3], "at"] = None
    report = ds.evaluate(later, period="month")
    right = (later["y"] == np.asarray(ds.predict(later))).groupby(later["at"].dt.to_period("M"))
    assert report.by_period["accuracy"].to_dict() == pytest.approx(right.mean().to_dict())
    assert any(note.startswith("3 of the rows have no usable time") for note in report.notes)
    with pytest.raises(InputError, match="'at'"):
        ds.evaluate(later[["x", "y"]], period="month")


@pytest.mark.parametrize("rows", ["stored", "given"])
def test_instants_follow_the_calendar_of_their_zone(create, rows):
    at = ROWS["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ds = create(frame := ROWS.assign(at=at), time=False)
    for zone in (None, "America/Los_Angeles"):
        given = frame if rows == "given" else None
        table = ds.evaluate(given, period="week", period_column="at", time_zone=zone).by_period
        weeks = at.dt.tz_convert(zone or "Asia/Tokyo").dt.tz_localize(None).dt.to_period("W")
        assert table["rows"][table["rows"] > 0].to_dict() == weeks.value_counts().to_dict()


@pytest.mark.slow
def test_times_may_be_numbers_dates_or_a_year_and_its_parts(create):
    at = ROWS["at"].dt
    frame = ROWS.assign(at=at.date, year=at.year, month=at.month, tenths=at.month / 10)
    counts = MONTHS.value_counts().sort_index().tolist()
    for time, period in (("at", "month"), (["year", "month"], "month"), ("month", 1), ("tenths", 0.1)):
        ds = create(frame, time=time)
        for given, expected in ((None, counts[1:]), (frame, counts)):
            table = ds.evaluate(given, period=period).by_period
            assert table["rows"][table["rows"] > 0].tolist() == expected
    assert table.index[:3].tolist() == [0.1, 0.2, 0.3]


def test_options_that_do_not_fit_are_refused(create):
    ds = create(ROWS, time=False)
    for options, message in (
        ({"period": "month"}, "no time order"),
        ({"period": "monht"}, "Did you mean 'month'"),
        ({"period": 0}, "positive number"),
        ({"period_column": "at"}, "go with a period"),
        ({"period": 7, "period_column": "at"}, "holds dates"),
        ({"period": "day", "period_column": "x"}, "holds numbers"),
        ({"period": "day", "period_column": "y"}, "neither dates nor numbers"),
        ({"period": "day", "period_column": "at", "time_zone": "UTC"}, "have no zone"),
    ):
        with pytest.raises(InputError, match=message):
            ds.evaluate(**options)
    assert any("hide drift" in note for note in ds.evaluate(period="year", period_column="at").notes)


def test_the_command_gives_json_and_a_picture(create, db, command, monkeypatch, tmp_path):  # noqa: F811
    create(ROWS.assign(y=ROWS["x"] + 5 * (MONTHS >= "2024-09")), time="at")
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)
    listed = command("evaluate", "d", "--period", "month", "--json", "--plot", "drift.png").json["by_period"]
    rmse = {each["period"]: each["rmse"] for each in listed}
    assert rmse["2024-04"] is None
    assert rmse["2024-08"] < 0.5 < 4.5 < rmse["2024-09"]
    assert (tmp_path / "drift.png").stat().st_size > 10_000


def test_a_stray_late_date_crowds_out_no_real_period(create):
    stray = ROWS.assign(at=ROWS["at"].mask(ROWS.index == 50, pd.Timestamp("2204-03-01")))
    listed = create(stray, time="at").evaluate(period="month").by_period.index.astype(str).tolist()
    assert listed == [*(f"2024-{month:02}" for month in range(2, 13)), "2025-01", "2204-03"]


def test_a_stray_early_date_is_no_past_to_predict_from(create):
    stray = ROWS.assign(at=ROWS["at"].mask(ROWS.index == 50, pd.Timestamp("1970-01-01")))
    assert str(create(stray, time="at").evaluate(period="month").by_period.index[0]) == "2024-02"


def test_stored_rows_in_no_period_are_counted_and_change_no_score(create, db):
    ds = create(ROWS, time="at")
    before = ds.evaluate(period="month")
    with psycopg.connect(db.url) as sql:
        sql.execute("""
            INSERT INTO knn_data.d (at, x, y) SELECT at, 1, 'down'
            FROM unnest('{NULL, infinity, 9999-12-31}'::timestamp[]) at, generate_series(1, 10)
        """)
    after = ds.evaluate(period="month")
    assert (after.rows, after.scores["accuracy"]) == (before.rows, before.scores["accuracy"])
    assert set(after.notes) - set(before.notes) == {
        "30 of the stored rows have no usable time in 'at', and are not scored."
    }


def test_a_score_of_one_stray_row_says_so(create):
    stray = ROWS.assign(at=ROWS["at"].mask(ROWS.index == 50, pd.Timestamp("2204-03-01")))
    ds = create(stray, time="at")
    notes = [" ".join(ds.evaluate(period=period).notes) for period in ("year", "month")]
    assert f"only 1 of {len(ROWS):,} rows" in notes[0]
    assert "not scored" not in notes[1]


def test_rows_of_one_period_are_refused(create):
    with pytest.raises(InputError, match="shorter period"):
        create(ROWS, time="at").evaluate(period="year")


def test_stored_rows_that_are_given_are_said_to_see_the_future(create):
    ds = create(ROWS, time="at")
    notes = [" ".join(ds.evaluate(rows, period="month").notes) for rows in (ROWS, None)]
    assert ["Later rows voted" in each for each in notes] == [True, False]
