"""The statistics that Postgres computes for scaling."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
NUMBERS = {
    "normal": RANDOM.normal(size=5001),
    "offset": 1e12 + RANDOM.normal(size=5000),
    "repeated": np.repeat([0.1, 0.7, 1e3 / 3], 40_000),
    "huge": RANDOM.uniform(-1e100, 1e100, 3000),
    "tiny": RANDOM.uniform(1, 2, 3000) * 1e-140,
    "vanishing": np.array([5e-324, 0, 1e-320, 1e-200, 0, 5e-324]),
    "mixed": np.array([1e100, 1e-300, -1e-300, 3]),
    "single": np.array([4.2]),
}


def assert_summarises(summary, values):
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    spread = (values - median).std(
        axis=0
    )  # around the median, or numpy itself would lose digits to an offset
    expected = {"mean": values.mean(0), "min": values.min(0), "max": values.max(0), "median": median}
    for name, value in expected.items():
        assert np.allclose(
            np.array(summary[name], float), value, rtol=1e-15, atol=1e-12 * spread.min() + 1e-160
        )
    assert np.allclose(np.array(summary["std"], float), spread, rtol=1e-12, atol=1e-160)
    assert np.allclose(np.array(summary["iqr"], float), high - low, rtol=1e-12, atol=np.spacing(abs(high)))


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_are_summarized_as_numpy_does(owner, name):
    owner("CREATE TABLE given AS SELECT unnest(%b::float8[]) AS x", [*NUMBERS[name].tolist(), None])
    assert_summarises(owner.create("TABLE given")["fit"]["statistics"]["x"], NUMBERS[name])


def test_the_order_of_the_rows_changes_no_digit(owner):
    owner("CREATE TABLE given AS SELECT unnest(%b::float8[]) AS x", NUMBERS["normal"].tolist())
    one, other = (
        owner.create(f"TABLE given ORDER BY {order}", name=order)["fit"] for order in ("x", "abs(x)")
    )
    assert one["statistics"] == other["statistics"]


def test_vectors_are_summarized_as_numpy_does(owner):
    sizes, offsets = np.array([1, 1, 1e30, 1e-30, 0]), np.array([0, 1e6, 0, 0, 7])
    values = (RANDOM.normal(size=(1500, 5)) * sizes + offsets).astype(np.float32).astype(float)
    owner(
        "CREATE TABLE given AS SELECT unnest(%s::text[])::vector AS v", [str(row) for row in values.tolist()]
    )
    summary = owner.create("TABLE given", settings={"scaling": "robust"})["fit"]["statistics"]["v"]
    for axis in range(5):
        assert_summarises({name: each[axis] for name, each in summary.items()}, values[:, axis])


def test_dates_count_days_and_timestamps_seconds_in_any_time_zone(owner):
    owner("SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -5")
    made = owner.create(
        "SELECT date '1970-01-11' d, timestamp '2001-09-09 01:46:40.25' t, timestamptz '1970-01-01 01:00Z' z"
    )
    assert [made["fit"]["statistics"][name]["mean"] for name in "dtz"] == [10, 1e9 + 0.25, 3600]


def test_statistics_come_from_rows_with_a_target_unless_none_has_one(owner):
    fit = owner.create("SELECT * FROM (VALUES (1, 'a'), (3, 'b'), (80, NULL)) v (x, y)", target="y")["fit"]
    assert (fit["rows"], fit["statistics"]["x"]["mean"]) == (2, 2)
    owner("UPDATE knn_data.d SET y = NULL")
    assert (owner.fit()["rows"], owner.fit()["statistics"]["x"]["mean"]) == (3, 28)


def test_given_statistics_are_kept_and_the_rest_computed(owner):
    given = dict.fromkeys(["mean", "std", "min", "max", "median", "iqr"], 9)
    columns = [{"name": name, "type": "integer"} for name in ("a", "b", "c", "id")]
    made = owner.create_from_row(
        columns, "1, 2, 3, 0", {"exclude": ["c"]}, is_checked=True, statistics={"a": given, "c": given}
    )
    assert {name: each["mean"] for name, each in made["fit"]["statistics"].items()} == {"a": 9, "b": 2}
