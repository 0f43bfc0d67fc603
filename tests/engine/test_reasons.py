"""Why an answer is what it is: what leaving each feature out does, and a regression's comparables."""

import json
import pickle
import random
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.engine.analysis import reasons
from pgknn.engine.memory import partial_search
from tests.random_tables import random_settings, random_table

GRADES = ["poor", "fair", "good"]


def houses(count=240):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "noise": generator.normal(size=count),
            "area": generator.uniform(40, 200, count).round(),
            "grade": generator.choice(GRADES, count),
            "street": generator.choice(["<b>high</b>", "low"], count),
            "viewed": [f"{hour:02}:30" for hour in generator.integers(24, size=count)],
            "lat": generator.uniform(50, 51, count).round(3),
            "lon": generator.uniform(-1, 1, count).round(3),
            "agent": np.arange(count) % 2,
        }
    )
    price = 3000 * rows["area"] + 40_000 * rows["grade"].map(GRADES.index) + 1e6 * rows["agent"]
    return rows.assign(price=price + 1000 * generator.normal(size=count))


def create_houses(db, rows=None, **options):
    kinds = {"ordinal": {"grade": GRADES}, "location": ("lat", "lon"), "partition_by": "agent"}
    return db.create("houses", houses() if rows is None else rows, target="price", **kinds, **options)


def assert_reasons_are_partial_queries(ds, query, why, **options):
    compared = [name for name in ds.features if name not in why.left_out]
    assert set(why.reasons) == set(compared) - {"lon"}
    assert list(why.reasons.values()) == approx(sorted(why.reasons.values(), reverse=True))
    for name, without in why.without.items():
        others = [each for each in compared if each != name and (name, each) != ("lat", "lon")]
        other = ds.explain(query, features=others, **options)
        if ds.task == "regression":
            assert without.prediction == approx(other.prediction)
            assert without.change == approx(other.prediction - why.prediction, abs=1e-6 * abs(why.prediction))
        else:
            assert without.prediction == other.prediction
            assert without.change == approx(
                other.votes.get(why.prediction, 0) - why.votes[why.prediction], abs=1e-9
            )


def test_the_feature_that_decides_comes_first_though_it_adds_no_distance(db, algorithm):
    rows = {"tint": [0, 1, 5, 6], "size": [9, 9, 0, 0], "y": ["big", "big", "small", "small"]}
    ds = db.create("d", rows, target="y", k=2, scaling="none", algorithm=algorithm)
    why = ds.explain({"tint": 5, "size": 9})
    assert (why.prediction, why.feature_shares["size"]) == ("big", 0)
    assert list(why.reasons.items()) == [("size", 1), ("tint", 0)]
    assert why.without["size"] == pgknn.AnswerWithout("small", -1)
    assert ["size", "small", "-100.0%"] in [line.split() for line in str(why).splitlines()]
    assert why.to_dict()["without"]["size"] == {"prediction": "small", "change": -1}
    assert ds.explain(id=0, k=1).without["tint"] == pgknn.AnswerWithout("big", 0)


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
@pytest.mark.parametrize("seed", range(300, 305))
def test_reasons_are_the_answers_of_partial_queries(db, seed):
    rows, features, _, queries = random_table(seed)
    task = "classification" if any(isinstance(row["y"], str) for row in rows) else "regression"
    settings = random_settings(random.Random(seed), features, task) | {"task": task}
    ds = db.create("d", rows, target="y", features=list(features), **settings)
    for query in queries[:2]:
        if len((why := ds.explain(query)).reasons) > 1:
            assert_reasons_are_partial_queries(ds, query, why)


def test_with_no_target_a_reason_is_the_share_of_the_neighbors_that_change(db):
    ds = db.create("d", {"a": [0, 1, 2, 9], "b": [0, 1, 30, 0.5]}, k=2, scaling="none")
    assert ds.explain({"a": 0, "b": 0}).reasons == {"a": 0.5, "b": 0}
    assert ds.explain({"a": 0, "b": 0}, where={"a": 5}).reasons == {}


def test_a_large_dataset_is_searched_for_reasons_only_when_they_are_read(db, monkeypatch):
    ds, query = create_houses(db), houses()[:1]
    expected = ds.explain(query).reasons
    monkeypatch.setattr(reasons, "QUICK_VALUES", 100)
    why, pickled, outdated = (ds.explain(query) for _ in range(3))
    assert "read .reasons" in str(why)
    assert why.to_dict()["reasons"] is None
    assert why.reasons == why.to_dict()["reasons"] == pickle.loads(pickle.dumps(pickled)).reasons == expected
    assert "read .reasons" not in str(why)
    ds.configure(k=3)
    with pytest.raises(pgknn.InputError, match="Call explain again"):
        _ = outdated.reasons


@pytest.mark.slow
def test_comparables_add_up_to_the_prediction_on_every_path(db):
    ds, query = create_houses(db, metric="learned", weights="softmax", k=100), houses().iloc[7].to_dict()
    query |= {"area": 111.5, "noise": None}
    for options in ({"algorithm": "brute"}, {"algorithm": "scan"}, {"memory_limit": 5000}):
        why = ds.explain(query, **options)
        grid = why.comparables
        assert (why.left_out, why.filled, len(grid), set(grid["id"] % 2)) == (["noise"], {}, 100, {1})
        adjustments = grid.filter(like="adjustment_")
        assert [name.removeprefix("adjustment_") for name in adjustments] == [
            "area",
            "grade",
            "street",
            "viewed",
            "lat",
        ]
        assert (grid["target"] + adjustments.sum(axis=1)).tolist() == approx(
            grid["adjusted"].tolist(), rel=1e-12
        )
        assert grid["weight"] @ grid["adjusted"] == approx(ds.predict(query)[0], rel=1e-12)
        assert next(iter(why.reasons)) == "area"
        assert_reasons_are_partial_queries(ds, query, why, algorithm="brute")
    for row in why.neighbors:
        assert np.sign(row.adjustments["area"]) == np.sign(111.5 - row.values["area"])
        assert (row.adjustments["grade"] == 0) == (row.values["grade"] == query["grade"])
    assert json.loads(json.dumps(why.to_dict()))["neighbors"][0]["adjusted"] == grid["adjusted"][0]


@pytest.mark.slow
def test_learned_reasons_from_the_rows_within_reach_are_still_partial_queries(db, monkeypatch):
    monkeypatch.setattr(partial_search, "FEW_ROWS", 0)
    rows = houses()
    rows.loc[::9, "price"] = None
    ds = create_houses(db, rows, metric="learned", k=4)
    ds.predict(rows[:3])
    for place, changes in ((7, {}), (50, {"grade": "good"}), (101, {"noise": None, "area": 1e4})):
        query = rows.iloc[place].to_dict() | changes
        assert_reasons_are_partial_queries(ds, query, ds.explain(query), algorithm="brute")


@pytest.mark.slow
def test_the_printed_grid_adds_up_in_every_column(db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    why = create_houses(db, metric="learned", weights="softmax", k=100).explain(id=7)
    table = str(why).partition("Comparables\n")[2].partition("\n\n")[0].splitlines()
    assert re.search(r"\d+ more +all$", table[0])
    # A column's amounts end where its heading does.
    for end in [heading.end() for heading in re.finditer(r"\d+ more|\S+", table[0])][1:]:
        *parts, adjusted = (int(line[:end].split()[-1].replace(",", "")) for line in table[2:-1])
        assert sum(parts) == adjusted
    assert adjusted == round(why.prediction)
    assert "&lt;b&gt;high" in why._repr_html_()
    assert "<b>high" not in why._repr_html_()
    assert [axes.get_title("left") for axes in why.plot().axes][-1] == "Mean adjustment"


@pytest.mark.slow
def test_tied_voters_that_are_not_listed_are_one_comparable(db):
    ds = create_houses(db, houses(900).assign(agent=1), metric="learned", k=3)
    why = ds.explain({"grade": "good", "agent": 1}, features=["grade"])
    grid = why.comparables
    assert (len(grid), grid["id"].iloc[-1], grid["weight"].sum()) == (104, None, approx(1))
    assert grid["weight"] @ grid["adjusted"] == approx(why.prediction)
    assert f">{why.voter_count - 103} tied<" in why._repr_html_()
    with pytest.raises(pgknn.InputError, match="only in a regression with metric='learned'"):
        _ = ds.explain(id=0, metric="euclidean").comparables


def test_each_kind_is_shown_in_the_users_values_and_what_is_left_out_is_named(db):
    rows = houses()
    rows.loc[:40, ["grade", "viewed", "lon"]] = None
    ds = create_houses(db, rows)
    query = rows.iloc[0].to_dict() | {"area": None}
    why = ds.explain(query)
    assert (why.left_out, list(why.filled)) == (["area"], ["grade", "viewed", "lat", "lon"])
    assert why.filled["grade"] == "fair"
    assert re.fullmatch(r"\d\d:\d\d.*", why.filled["viewed"])
    assert (why.filled["lat"], why.filled["lon"]) == approx((50.5, 0), abs=0.1)
    assert "Left out: area." in str(why)
    assert "Left out: area." in why.plot().axes[0].get_xlabel()
    assert sum(why.feature_shares.values()) == approx(1)
    assert "area" not in why.feature_shares
    assert_reasons_are_partial_queries(ds, query, why)
    place = ds.explain({"lat": 50.5, "lon": 0, "agent": 0}, features=["lat", "lon"])
    assert "Compared only on lat, lon; 5 features are left out." in str(place)
    assert place.feature_shares == {"lat": 1}


@pytest.mark.parametrize("options", [{}, {"algorithm": "scan"}, {"k": 3}], ids=str)
def test_a_partial_query_is_far_by_the_distances_of_its_own_features(db, options):
    points = np.random.default_rng(0).normal(size=(80, 6))
    rows = pd.DataFrame(points, columns=[*"abcdef"]).assign(y=points[:, 0] > 0)
    ds, usual = db.create("d", rows, target="y"), dict.fromkeys("abcdef", 0.1)

    def is_far(query, **more):
        return any("far from" in note for note in ds.explain(query, **options, **more).notes)

    beyond = points[:, 0].max() + 1.5
    assert is_far({"a": beyond}, features="a")
    assert is_far(dict.fromkeys(usual) | {"a": beyond})
    assert not is_far(usual, features=[*"abcde"])
    assert not is_far(usual)
    assert ds.outlier_score(usual)[0] < 0.5


@pytest.mark.slow
def test_a_narrow_grid_is_one_piece_that_ends_in_the_prediction(db, monkeypatch):
    why = create_houses(db, metric="learned", weights="softmax", k=100).explain(id=7)
    for width in (60, 80, 120):
        monkeypatch.setenv("COLUMNS", str(width))
        grid, _, voting = str(why).partition("Comparables\n")[2].partition("\n\nVoting rows")
        lines = grid.splitlines()
        assert "" not in lines
        assert re.search(r"\d+ +\d+ +\d+ more +all$", lines[0])
        assert lines[-2].endswith(f" {why.prediction:,.0f}")
        assert f" {why.neighbors[0].target:,.0f} " in voting
        assert not re.search(r"\.\d{11}", voting)


def test_class_weights_are_shown_for_the_querys_partition_only(db):
    rows = {"x": [1.5, 2.5, 3.5, 4.5], "team": [1, 1, 2, 2], "y": ["ours", "both", "both", "theirs"]}
    weights = {"ours": 2, "both": 3, "theirs": 4}
    ds = db.create("d", rows, target="y", partition_by="team", class_weight=weights)
    why = ds.explain({"x": 1, "team": 1})
    assert why.settings["class_weight"] == {"ours": 2, "both": 3}
    assert "theirs" not in str(why)
    assert ds.explain({"x": 1, "team": 3}).settings["class_weight"] is None


def test_a_narrow_map_has_its_label_beside_its_axis(db):
    rows = houses()[["lat", "lon", "price"]].assign(lon=lambda rows: rows["lon"] / 4)
    picture = db.create("d", rows, target="price").plot()
    picture.draw_without_rendering()
    axes = picture.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("lon", "lat")
    assert 0 < axes.get_window_extent().x0 - axes.yaxis.label.get_window_extent().x1 < picture.dpi
