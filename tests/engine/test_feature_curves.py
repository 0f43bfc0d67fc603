"""What a learned metric makes of each feature, as numbers and as a picture."""

import json
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn

pytestmark = pytest.mark.slow

ODD = r"$\oops{<b>$"
GRADES = ["poor", "fair", "good"]


@pytest.fixture(scope="module")
def sales():
    random, count = np.random.default_rng(0), 300
    rows = pd.DataFrame(
        {
            "noise": random.normal(size=count),
            "area": random.uniform(40, 200, count).round(),
            "grade": random.choice(GRADES, count),
            ODD: random.choice([ODD, "plain", None], count, p=[0.3, 0.6, 0.1]),
            "month": random.integers(1, 13, count),
            "lat": random.uniform(-18, -16, count),
            "lon": (random.uniform(179, 181, count) + 180) % 360 - 180,
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(3 * 365 * 24, size=count), "h"),
        }
    )
    rows["price"] = 3 * rows["area"] + 40 * rows["grade"].map(GRADES.index) + random.normal(size=count)
    return rows.assign(noise=rows["noise"].mask(rows.index < 30))


def learned(db, rows, **options):
    kinds = {"ordinal": {"grade": GRADES}, "cyclic": {"month": 12}, "location": ("lat", "lon")}
    return db.create("sales", rows, target="price", metric="learned", time=False, **kinds, **options)


def test_a_curve_tells_what_changing_one_value_of_a_stored_row_does(db, sales):
    ds = learned(db, sales)
    found = ds.feature_curves()
    curves, row = found.curves, sales.iloc[40].to_dict()
    assert found.importance["feature"][0] == curves["feature"][0] == "area"
    assert curves.query("feature == 'grade'")["value"].tolist() == GRADES
    assert curves.query("feature == 'month'")["value"].tolist() == list(range(1, 13))
    assert curves.groupby(["feature", "part"], dropna=False)["share"].sum().tolist() == approx(
        [1] * len(curves.groupby(["feature", "part"], dropna=False))
    )
    for feature in ("area", "grade", ODD, "month", "lat", "noise"):
        own = curves[curves["feature"] == feature]
        typical, *others = own.iloc[[own["distance"].argmin(), 0, -1]].itertuples()

        def with_value(value, feature=feature):
            return row | ({"lat": value[0], "lon": value[1]} if feature == "lat" else {feature: value})

        ds.upsert([with_value(typical.value) | {"id": 40, "price": 0}])
        for other in others:
            asked = {"rows": with_value(other.value), "where": {"id": 40}, "k": 1, "algorithm": "brute"}
            assert ds.neighbors(**asked).distances[0, 0] == approx(other.distance, abs=1e-9), other
            assert ds.predict(**asked)[0] == approx(other.adjustment, abs=1e-9)


def test_the_picture_keeps_text_as_text_and_its_names_apart(db, sales, tmp_path):
    found = learned(db, sales).feature_curves()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        picture = found.plot(tmp_path / "curves.svg")
    drawn = (tmp_path / "curves.svg").read_text()
    assert drawn.count(r"$\oops{&lt;b&gt;$</text>") == 2
    assert all(f">{text}</text>" in drawn for text in ("lat, lon", "(missing)", *GRADES))
    assert "<b>" not in found._repr_html_()
    picture.draw_without_rendering()
    assert picture.axes[0].get_title("left") == "area"
    assert not any(
        one.overlaps(other) for one, other in combinations((axes.get_tightbbox() for axes in picture.axes), 2)
    )
    (fiji,) = found.plot(features="lat").axes[0].collections
    assert np.ptp(fiji.get_offsets()[:, 0]) < 2
    with pytest.raises(pgknn.InputError, match=r"'aera'.*'area'"):
        found.plot(features=["aera"])


def test_other_metrics_and_vectors_have_no_curves(db):
    points = np.random.default_rng(0).normal(size=(60, 3))
    ds = db.create("points", points, target=np.where(points[:, 0] > 0, "right", "left"))
    with pytest.raises(pgknn.InputError, match="metric='learned'"):
        ds.feature_curves()
    found = ds.feature_curves(metric="learned")
    assert (len(found.importance), len(found.curves)) == (1, 0)
    assert json.loads(json.dumps(found.to_dict()))["importance"][0]["distance"] > 0
    with pytest.raises(pgknn.InputError, match="a vector"):
        found.plot()


def test_a_date_has_a_curve_for_its_time_of_day_and_its_weekday(db):
    random = np.random.default_rng(0)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(120 * 24 * 60, size=600), "m")
    calls = 10.0 * (at.day_name() == "Saturday") + 5 * np.cos((at.hour - 15) / 24 * 2 * np.pi)
    ds = db.create("calls", {"at": at, "calls": calls}, target="calls", metric="learned", time=False)
    found = ds.feature_curves()
    peaks = found.curves.set_index("value").groupby("part")["adjustment"].idxmax()
    assert peaks["weekday"] == "Sat"
    assert "13:00" < peaks["time of day"] < "18:00"
    shares = found.curves.query("part == 'weekday'").set_index("value")["share"]
    assert shares.to_dict() == approx(at.strftime("%a").value_counts(normalize=True).to_dict())
    assert {"at: trend", "at: weekday"} < {axes.get_title("left") for axes in found.plot().axes}
