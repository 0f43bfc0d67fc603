"""Judging later rows from earlier ones, and within a filter, in `score`, `evaluate` and `tune`."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import pgknn
from tests.command_line import command  # noqa: F401
from tests.conformance.interfaces import CLIENT_PATHS

ROWS = 200
RANDOM = np.random.default_rng(0)
DAYS = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=ROWS), "x": RANDOM.normal(size=ROWS)})
DAYS = DAYS.assign(y=DAYS["x"] + RANDOM.normal(size=ROWS).cumsum(), shop=np.arange(ROWS) % 2)
OPTIONS = {"target": "y", "features": "x", "k": 3}


def later_errors(rows, gap=0, within=None):
    """The errors in each fifth of the later half of `rows`, by scikit-learn."""
    size, spans = len(rows) // 10, []
    for start in range(5 * size, len(rows), size):
        errors = []
        for _, part in rows.groupby(within or np.zeros(len(rows))):
            earlier = part[part.index.isin(rows.index[: start - gap])]
            later = part[part.index.isin(rows.index[start : start + size])]
            model = KNeighborsRegressor(3).fit(earlier[["x"]], earlier["y"])
            errors.extend(later["y"] - model.predict(later[["x"]]))
        spans.append(errors)
    return np.array(spans)


def pooled(errors):
    return pytest.approx(np.sqrt(np.mean(errors**2)))


def by_fold(errors):
    return pytest.approx(np.sqrt(np.mean(errors**2, axis=1)).mean())


@pytest.fixture
def days(db):
    return db.create("days", DAYS.sample(frac=1, random_state=0), time="day", **OPTIONS)


@pytest.mark.parametrize("path", CLIENT_PATHS.values(), ids=CLIENT_PATHS)
def test_a_score_judges_later_rows_from_earlier_ones(days, path):
    assert days.score(**path) == pooled(later_errors(DAYS))
    assert days.score(where={"shop": 1}, **path) == pooled(later_errors(DAYS[1::2]))


def test_an_attached_table_with_a_composite_key_is_judged_within_partitions(db, days, sql):
    sql.execute("CREATE TABLE sales AS SELECT shop, day::date, x, y FROM knn_data.days")
    sql.execute("ALTER TABLE sales ADD PRIMARY KEY (shop, day)")
    sql.execute(
        "INSERT INTO sales (shop, day, x, y) VALUES (0, 'infinity', 0, 9), (0, 'epoch', 'infinity', 9)"
    )
    sales = db.attach("sales", "sales", partition_by="shop", time="day", **OPTIONS)
    errors = later_errors(DAYS, within="shop")
    for path in CLIENT_PATHS.values():
        assert sales.score(**path) == pooled(errors)
    assert sales.tune(k=3).run().best_score == by_fold(errors)


def test_the_order_is_told_and_does_not_limit_a_prediction(db, days):
    report = days.evaluate()
    assert (report.rows, report.in_time_order, report.leave_one_out) == (ROWS // 2, True, False)
    assert "time order of 'day'" in " ".join(report.notes)
    found = db.create("found", DAYS, **OPTIONS)
    with pytest.warns(pgknn.DataWarning, match="time order of 'day'"):
        assert found.score() == report.scores["rmse"]
    found.configure(time=False)
    assert found.evaluate().leave_one_out
    assert days.predict(DAYS) == pytest.approx(found.predict(DAYS))


def test_rows_of_one_time_are_left_out_one_by_one(db):
    dataset = db.create("t", DAYS, time="shop", **OPTIONS)
    assert dataset.evaluate(where={"shop": 1}).leave_one_out
    assert "earlier" not in dataset.tune(k=3, where={"shop": 1}).run().validation
    assert dataset.evaluate().rows == ROWS // 2


@pytest.mark.parametrize(
    ("options", "gap"),
    [({}, 0), ({"order_by": "day"}, 0), ({"gap": 7}, 7), ({"gap": "1 week"}, 7), ({"gap": timedelta(7)}, 7)],
)
def test_a_tune_follows_the_order_and_skips_a_gap(days, options, gap):
    result = days.tune(k=3, **options).run()
    assert result.best_score == by_fold(later_errors(DAYS, gap))
    assert "training on earlier 'day'" in result.validation


@pytest.mark.parametrize("split", [{"cv": 4}, {"groups": "shop", "cv": 2}, {"folds": "shop"}])
def test_an_explicit_split_ignores_the_order_and_says_so(days, split):
    result = days.tune(k=3, **split).run()
    assert "which this split ignores" in " ".join(result.notes)
    days.configure(time=False)
    assert result.best_score == days.tune(k=3, **split).run().best_score


def test_a_tune_within_a_filter_equals_the_score_with_that_filter(db):
    rows = DAYS.assign(
        z=RANDOM.normal(size=ROWS) * (1 + 9 * DAYS["shop"]),
        y=np.digitize(DAYS["x"] + 3 * DAYS["shop"], [0, 1, 3.5]),
    )
    dataset = db.create("t", rows, target="y", features=["x", "z"], time=False)
    options = {"where": {"shop": 0}, "scoring": "log_loss"}
    result = dataset.tune(k=[1, 9], class_weight=[None, "balanced"], cv="loo", **options).run()
    assert result.rows == ROWS // 2
    for trial in result.candidates:
        assert trial.score == pytest.approx(dataset.score(**options, **trial.settings))
    with pytest.raises(pgknn.InputError, match="has 0 that match the filter"):
        dataset.tune(where={"shop": 2})


def test_sql_and_the_command_line_take_the_same_options(db, days, sql, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)
    expected = by_fold(later_errors(DAYS[1::2], gap=2))
    ((job,),) = sql.execute("""SELECT knn.tune('days', k => 3, filter => '{"shop": 1}', gap => '4 days')""")
    assert db.job(job).run().best_score == expected
    command(
        "create",
        "copy",
        "--query",
        "TABLE knn_data.days",
        "--target",
        "y",
        "--features",
        "x",
        "--time",
        "day",
    )
    assert (
        command("tune", "copy", "-k", 3, "--where", "shop=1", "--gap", 2, "--run", "--json").json[
            "best_score"
        ]
        == expected
    )
    command("configure", "copy", "--time", "false")
    assert db["copy"].describe().time is None


@pytest.mark.slow
def test_a_bare_tune_keeps_its_promise_on_a_series_that_wanders(db):
    random = np.random.default_rng(1)
    hours = pd.date_range("2024-01-01", periods=1500, freq="h")
    x, slow = random.normal(size=1500), np.convolve(random.normal(size=1511), np.ones(12), "valid") / 12**0.5
    rows = pd.DataFrame({"at": hours, "x": x, "y": 2 * x + slow})
    dataset = db.create("t", rows[:1000], target="y")
    result = dataset.tune().run()
    result.apply()
    assert dataset.settings.feature_weights["at"] == 0
    assert dataset.score(rows[1000:]) == pytest.approx(result.best_score, rel=0.25)


def test_intervals_are_as_wide_as_the_errors_on_later_rows(db):
    def width(**options):
        dataset = db.create("t", DAYS, target="y", features=["day", "x"], k=3, replace=True, **options)
        low, high = dataset.predict_interval(DAYS[-20:].assign(day=pd.Timestamp("2024-08-01")))
        return np.mean(high - low)

    assert width() > 1.3 * width(time=False)
