"""`forecast` and `backtest`: the times that they find, their errors and intervals, and what they refuse."""

import numpy as np
import pandas as pd
import pytest

import pgknn
from tests.command_line import command  # noqa: F401

WEEK = np.array([3.0, 5, 4, 6, 9, -14, -13])
NUMBERS = ["prediction", "low", "high"]


def series(db, times, values, **options):
    rows = pd.DataFrame({"at": times, "y": values})
    return db.create("series", rows, target="y", replace=True, **options)


def rmse(found, truth):
    return np.sqrt(np.mean((np.asarray(found) - truth) ** 2))


def shops(count=3, days=70):
    random, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=days).date
    frames = (
        pd.DataFrame(
            {"shop": f"s{n}", "day": times, "y": 50 * (n + 1) + random.normal(np.resize(WEEK, days))}
        )
        for n in range(count)
    )
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize(
    ("start", "frequency", "zone"),
    [
        ("2024-01-01", "D", None),
        ("2024-01-01", "B", None),
        ("2024-01-05", "W-FRI", None),
        ("2024-01-01", "28D", None),
        ("2024-01-01", "15min", None),
        ("2020-01-01", "MS", None),
        ("2020-01-31", "ME", None),
        ("2020-01-31", "BME", None),
        ("2010-03-31", "QE", None),
        ("1970-01-01", "YS", None),
        ("2024-10-25 12:00", "h", "Europe/Berlin"),  # the clocks change within the history
        ("2024-02-14", "D", "Europe/Berlin"),  # and here within the forecast
    ],
)
def test_a_line_with_gaps_is_continued_at_its_own_step(db, start, frequency, zone):
    times, values = pd.date_range(start, periods=50, freq=frequency, tz=zone), 10 + 0.5 * np.arange(50)
    kept = np.random.default_rng(0).permutation(np.delete(np.arange(44), [7, 20, 21]))
    found = series(db, times[kept], values[kept]).forecast(6)
    assert list(found) == ["at", *NUMBERS]
    assert found["at"].tolist() == times[44:].tolist()
    assert found["prediction"].tolist() == pytest.approx(values[44:], abs=0.02)


def test_readings_that_come_a_little_early_or_late_keep_their_step(db):
    hours = pd.date_range("2024-01-01", periods=62, freq="h")
    late = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 60), "s")
    found = series(db, hours[:60] + late, np.arange(60) / 2).forecast(2)
    assert abs(found["at"] - hours[60:]).max() < pd.Timedelta("20s")


@pytest.mark.parametrize("others", [{}, {"wind": np.arange(96) % 5 / 2}])
def test_a_time_in_parts_is_continued_in_parts(db, others):
    hours = pd.date_range(end="2023-12-31 23:00", periods=96, freq="h")
    rows = pd.DataFrame({part: getattr(hours, part) for part in ("year", "month", "day", "hour")})
    ds = db.create("series", rows.assign(y=hours.hour / 2, **others), target="y", replace=True)
    found = ds.forecast(2)
    assert found.iloc[:, :4].to_numpy().tolist() == [[2024, 1, 1, 0], [2024, 1, 1, 1]]
    assert found["prediction"].tolist() == pytest.approx([0, 0.5], abs=0.01)


def test_a_short_monthly_series_keeps_its_growth_and_its_growing_season(db):
    months = np.arange(60)
    truth = 100 * 1.015**months * (1 + 0.3 * np.sin(2 * np.pi * months / 12))
    noisy = truth * np.random.default_rng(0).normal(1, 0.02, 60)
    ds = series(db, pd.date_range("2020", periods=48, freq="MS"), noisy[:48])
    assert rmse(ds.forecast(12)["prediction"], truth[48:]) < rmse(noisy[36:48], truth[48:]) / 4
    chosen = ds.backtest(6).by_series.iloc[0]
    assert (chosen["time_step"], chosen["season"], chosen["season_kind"]) == ("1 month", 12, "multiplicative")


def test_a_season_that_no_calendar_has_is_found(db):
    values = np.resize(np.random.default_rng(0).normal(0, 5, 17), 300) + np.random.default_rng(1).normal(
        size=300
    )
    result = series(db, np.arange(300) * 5, values, time="at").backtest(10)
    assert result.by_series[["time_step", "season"]].to_numpy().tolist() == [["5", 17]]
    assert result.scores["rmse"] < 1.2 < result.scores["naive_rmse"]


def test_similar_windows_forecast_chaos_that_has_no_level_or_season_to_go_by(db):
    values = [0.3]
    while len(values) < 802:
        values.append(3.99 * values[-1] * (1 - values[-1]))
    result = series(db, np.arange(802), values, time="at").backtest(2)
    assert result.scores["rmse"] < np.std(values) / 3


@pytest.mark.slow
def test_intervals_widen_with_the_step_and_cover_what_they_promise(db):
    walks = np.random.default_rng(0).normal(size=(150, 128)).cumsum(1) + 100
    rows = pd.DataFrame({"walk": np.arange(150).repeat(120), "t": np.tile(np.arange(120), 150)})
    ds = db.create("walks", rows.assign(y=walks[:, :120].ravel()), target="y", partition_by="walk", time="t")
    for confidence in (0.6, 0.9):
        _, low, high = ds.forecast(8, confidence)[NUMBERS].to_numpy().T.reshape(3, 150, 8)
        covered = (low <= walks[:, 120:]) & (walks[:, 120:] <= high)
        assert confidence - 0.04 < covered.mean() < confidence + 0.1
        assert covered.mean(0).min() > confidence - 0.08
        assert (high - low)[:, -1].mean() > 2 * (high - low)[:, 0].mean()


def test_a_backtest_sees_nothing_at_or_after_its_origins(db):
    rows = shops(1, 120)
    before = series(db, rows["day"], rows["y"]).backtest(7).forecasts
    changed = series(db, rows["day"], rows["y"].where(rows.index < 103, -500.0)).backtest(7).forecasts
    seen_until = before["at"] - pd.to_timedelta(before["step"], "D")
    is_earlier = seen_until < pd.Timestamp(rows["day"][103])
    assert 0 < is_earlier.sum() < len(before)
    pd.testing.assert_frame_equal(before[is_earlier][NUMBERS], changed[is_earlier][NUMBERS])
    assert (before["prediction"] != changed["prediction"])[~is_earlier].all()


def test_a_backtest_scores_its_own_forecasts_beside_last_weeks_values(db, tmp_path):
    rows = shops(1, 120)
    ds = series(db, rows["day"], rows["y"].mask(rows.index == 115))
    result, by_day = ds.backtest(7), rows.set_index(pd.to_datetime(rows["day"]))["y"]
    made = result.forecasts.dropna(subset="actual")
    assert made["actual"].tolist() == by_day[made["at"]].tolist()
    assert made["naive"].tolist() == by_day[made["at"] - pd.Timedelta("7D")].tolist()
    third = made[made["step"] == 3]
    assert result.by_step.loc[2, ["rmse", "naive_rmse", "coverage"]].tolist() == pytest.approx(
        [
            rmse(third["prediction"], third["actual"]),
            rmse(third["naive"], third["actual"]),
            third["actual"].between(third["low"], third["high"]).mean(),
        ]
    )
    then = ds.forecast(7, where={"at": {"<": made["at"][0].date()}})
    assert then[NUMBERS].to_numpy() == pytest.approx(made[NUMBERS][:7].to_numpy())
    assert "seasonal naive" in repr(result)
    result.plot(tmp_path / "backtest.png")
    assert (tmp_path / "backtest.png").stat().st_size > 10_000


def test_each_partition_is_forecast_from_its_own_rows_and_its_own_end(db):
    rows = shops(4).drop([138, 139])
    ds = db.create("shops", rows, target="y", partition_by="shop", replace=True)
    found = ds.forecast(7)
    assert list(found) == ["shop", "day", *NUMBERS]
    assert found.groupby("shop")["day"].min().dt.day.tolist() == [11, 9, 11, 11]
    alone = ds.forecast(7, where={"shop": "s2"})
    pd.testing.assert_frame_equal(found[found["shop"] == "s2"].reset_index(drop=True), alone)
    assert alone["prediction"].tolist() == pytest.approx(150 + WEEK, abs=1.5)

    ds.upsert({"shop": "new", "day": "2024-03-01", "y": 1.5})
    with pytest.raises(pgknn.InputError, match=r"shop 'new' is too short: it has 1 value.*skip_short"):
        ds.forecast(7)
    pd.testing.assert_frame_equal(ds.forecast(7, skip_short=True), found)


@pytest.mark.parametrize(
    "values", [[0.0] * 40, [7.5] * 40, [0, 0, 0, 1, 0, 0, 3, 0] * 5, np.arange(40)[::-1] * 1e90]
)
def test_a_series_that_was_never_negative_stays_so(db, values):
    ds = series(db, pd.date_range("2024", periods=40), values, task="regression")
    for found in (ds.forecast(30), ds.backtest(3).forecasts):
        assert (np.diff(found.assign(zero=0)[["zero", "low", "prediction", "high"]], axis=1) >= 0).all()


def weekends(days):
    return 50 + 20 * (days.day_of_week.to_numpy() >= 5)


@pytest.mark.parametrize("is_seasonal", [False, True])
@pytest.mark.parametrize(("gap", "after"), [(120, 1), (425, 1), (425, 5)])
def test_a_long_gap_leaves_the_noise_and_the_season_as_they_were(db, gap, after, is_seasonal):
    days = pd.date_range("2025-01-01", periods=200 + gap + after + 7)
    truth = weekends(days) if is_seasonal else np.full(len(days), 50)
    values = truth + np.pad(np.random.default_rng(0).normal(size=200), (0, len(days) - 200))
    kept = np.r_[:200, 200 + gap : 200 + gap + after]
    found = series(db, days[kept], values[kept]).forecast(7)
    assert found["prediction"].tolist() == pytest.approx(truth[-7:], abs=1)
    assert (found["high"] - found["low"]).mean() == pytest.approx(3.3, abs=0.6)


@pytest.mark.parametrize("spikes", [{150: 500}, {150: 5000}, {0: -999, 90: 120, 197: 5000}])
def test_isolated_wild_values_do_not_bear_on_a_forecast(db, spikes):
    days = pd.date_range("2025-01-01", periods=207)
    values = np.random.default_rng(0).normal(weekends(days[:200]))
    clean = series(db, days[:200], values).forecast(7)
    values[list(spikes)] = list(spikes.values())
    found = series(db, days[:200], values).forecast(7)
    assert found["prediction"].tolist() == pytest.approx(weekends(days[200:]), abs=1)
    assert found[NUMBERS].to_numpy() == pytest.approx(clean[NUMBERS].to_numpy(), abs=0.2)


def test_a_new_level_and_a_peak_that_recurs_are_not_wild(db):
    days, noise = pd.date_range("2022-01-01", "2025-12-20"), np.random.default_rng(0).normal(size=1450)
    shifted = series(db, days[:200], 50 + noise[:200] + 450 * (np.arange(200) >= 198)).forecast(1)
    assert shifted["prediction"][0] > 250
    peaks = series(db, days, 50 + noise + 450 * (days.strftime("%m-%d") == "12-24")).forecast(7)
    assert peaks["prediction"].argmax() == 3
    assert peaks["prediction"].max() > 200


def test_a_stray_date_is_named(db):
    days = [*pd.date_range("2025-01-01", periods=200), pd.Timestamp("2052-03-02")]
    ds = series(db, pd.DatetimeIndex(days).date, np.arange(201) / 2)
    with pytest.raises(pgknn.InputError, match=r"at 2025-07-19 and at 2052-03-02.*only 1 value.*where="):
        ds.forecast(2)
    assert ds.forecast(1, where={"at": {"<": "2052-03-02"}})["prediction"][0] == pytest.approx(100, abs=0.02)


def test_counts_are_forecast_whatever_the_task(db):
    days, counts = pd.date_range("2025-01-01", periods=120), np.random.default_rng(0).poisson(1, 120)
    ds = series(db, days, counts, task="classification")
    found = ds.forecast(3)
    assert found["prediction"].tolist() == pytest.approx([1] * 3, abs=0.5)
    pd.testing.assert_frame_equal(found, series(db, days, counts, task="regression").forecast(3))


def test_what_is_no_series_is_refused(db):
    days, values = pd.date_range("2024-01-01", periods=20), np.arange(20) / 2
    ds = series(db, days, values)
    with pytest.raises(pgknn.InputError, match=r"too short.*20 values, and 17 steps ahead takes at least 21"):
        ds.forecast(17)
    with pytest.raises(pgknn.InputError, match=r"too short.*at least 22"):
        ds.backtest(9)
    for horizon, confidence in ((0, 0.9), (2.5, 0.9), ("3", 0.9), (3, 90), (3, float("nan"))):
        with pytest.raises(pgknn.InputError, match=r"horizon|confidence"):
            ds.forecast(horizon, confidence)
    with pytest.raises(pgknn.InputError, match="has 2 values for at 2024-01-04"):
        series(db, days.append(days[3:4]), [*values, 1]).forecast(3)
    with pytest.raises(pgknn.InputError, match=r"no regular step.*1 day apart.*2024-01-04 12:00"):
        series(db, days.append(days[3:4] + pd.Timedelta("12h")), [*values, 1]).forecast(3)
    with pytest.raises(pgknn.InputError, match="dates written as numbers, such as at 202508"):
        series(db, [202401 + n // 12 * 100 + n % 12 for n in range(20)], values, time="at").forecast(3)
    with pytest.raises(pgknn.InputError, match="target of numbers"):
        series(db, days, ["a", "b"] * 10).forecast(3)
    with pytest.raises(pgknn.InputError, match="no column of dates"):
        db.create("plain", {"a": values**2, "b": values % 3, "y": values}, target="y").forecast(3)


def test_asking_beyond_the_last_date_points_to_forecast(db):
    ds = series(db, pd.date_range("2024-01-01", periods=200).date, np.arange(200) / 2)
    later = {"at": "2024-07-19"}
    ds.predict({"at": "2024-07-18"})
    for ask in (ds.predict, ds.predict_interval, lambda rows: list(ds.iter_predictions(rows))):
        with pytest.warns(pgknn.DataWarning, match=r"last date, 2024-07-18.*use forecast"):
            ask(later)
    with pytest.warns(pgknn.DataWarning, match="use forecast"):
        ds.smooth(stop="2024-08-01")
    ds.upsert({**later, "y": 1.5})
    ds.predict(later)


@pytest.mark.slow
def test_the_command_line_gives_the_same(db, url, command, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    ds = db.create("shops", shops(), target="y", partition_by="shop", replace=True)
    rows = command("forecast", "shops", 3, "--confidence", 0.8, "--where", "shop=s1").rows
    assert [row["day"] for row in rows] == ["2024-03-11", "2024-03-12", "2024-03-13"]
    assert [float(row["low"]) for row in rows] == pytest.approx(ds.forecast(3, 0.8)["low"][3:6])
    found = command("backtest", "shops", 3, "--json", "--plot", "b.svg", "--partition", "s2").json
    assert found["scores"] == pytest.approx(ds.backtest(3).scores)
    assert [each["season"] for each in found["by_series"]] == [7, 7, 7]
    assert "shop s2" in (tmp_path / "b.svg").read_text()
    assert [row["step"] for row in command("backtest", "shops", 3).rows] == ["1", "2", "3"]


@pytest.mark.parametrize("offset", [0, 0.1, -7.3, 1e6])
def test_rounding_puts_no_value_of_an_exact_cycle_outside_its_interval(db, offset):
    rows = {"t": range(60), "y": [each + offset for each in (2.5, 4.0, 9.0, 3.0)] * 15}
    scores = db.create("cycle", rows, target="y", time="t", replace=True).backtest(3).scores
    assert scores["coverage"] == 1
    assert scores["width"] < 1e-3
