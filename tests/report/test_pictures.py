from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex

import pgknn
from pgknn.engine.analysis import surface
from pgknn.engine.calls.session import CallOptions, open_session
from pgknn.engine.memory.cache import DatasetCache


@pytest.fixture
def surface_of(server):
    def predicted(dataset, k=None, where=None, **settings):
        with open_session(DatasetCache(server, dataset.name), CallOptions(settings, where)) as session:
            return surface.predict_surface(session, k)

    return predicted


@pytest.fixture
def plane(db):
    points = np.random.default_rng(0).normal(size=(60, 2)) * [1, 100]
    rows = [{"x": x, "y": y, "side": "up" if y > 100 * x else "down"} for x, y in points]
    return db.create("plane", [*rows, {"x": None, "y": 0, "side": "up"}], target="side")


def test_each_panel_holds_what_predict_answers_at_its_k(surface_of, plane):
    found = surface_of(plane, [9, 1], weights="distance")
    x, y = (axis.grid[::23] for axis in found.axes)
    queries = [{"x": across, "y": up} for up in y for across in x]
    assert (found.ks, len(found.targets), found.rows) == ([1, 9], 60, 61)
    for k, answers in zip(found.ks, found.answers, strict=True):
        drawn = np.array(found.classes)[answers[::23, ::23].astype(int).ravel()]
        assert drawn.tolist() == plane.predict(queries, k=k, weights="distance").tolist()


@pytest.mark.parametrize("algorithm", ["brute", "scan"])
@pytest.mark.parametrize("first", [date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)])
def test_a_curve_over_dates_passes_through_the_rows_at_k_1(surface_of, db, first, algorithm):
    rows = [{"day": first + timedelta(days=10 * step), "y": step + 0.5} for step in range(5)]
    found = surface_of(db.create("days", rows, target="y", k=1), algorithm=algorithm)
    (days,) = found.axes
    assert days.values.min() == np.datetime64("2020-01-01")
    assert found.answers[0][days.grid.searchsorted(days.values)].tolist() == found.targets.tolist()


def test_large_data_is_drawn_from_a_sample_but_predicted_from_all(surface_of, db):
    x = np.arange(10_000.0)
    dataset = db.create("long", x[:, None], target=x + 0.5, k=1)
    found = surface_of(dataset)
    assert (len(found.targets), found.rows) == (surface.MAX_DRAWN, 10_000)
    assert abs(found.answers[0] - 0.5 - found.axes[0].grid.clip(0, 9_999)).max() < 0.51
    assert "4,000 of 10,000 rows" in dataset.plot().get_suptitle()


def test_a_filter_picks_the_rows_drawn_and_the_voters(surface_of, plane):
    found = surface_of(plane, where={"side": "up"})
    assert set(found.targets) == set(found.answers.ravel()) == {found.classes.index("up")}


def test_other_datasets_and_bad_ks_get_a_clear_message(db, plane):
    with pytest.raises(pgknn.InputError, match=r"one or two numbers or dates.*vector of 3"):
        db.create("cube", np.eye(3), target=["a", "b", "c"]).plot()
    with pytest.raises(pgknn.InputError, match="k is 62, but dataset 'plane' has only 61"):
        plane.plot(k=[1, 62])
    with pytest.raises(pgknn.InputError, match="from 1 to 12"):
        plane.plot(k=range(1, 10**9))
    with pytest.raises(pgknn.InputError, match="no row"):
        plane.plot(where={"side": "left"})


@pytest.mark.parametrize("features", [["x"], ["x", "y"]])
@pytest.mark.parametrize("target", ["label", "value"])
def test_every_kind_of_plot_has_a_panel_for_each_k_and_shows_in_a_notebook(db, features, target):
    rows = [{"x": x, "y": 1, "label": "ab"[x % 2], "value": x / 3} for x in range(9)]
    settings = matplotlib.rcParams.copy()
    picture = db.create("kinds", rows, target=target, features=features).plot(k=[1, 3])
    assert [axes.get_title("left") for axes in picture.axes[:2]] == ["K = 1", "K = 3"]
    assert picture._repr_png_().startswith(b"\x89PNG")
    assert matplotlib.rcParams.copy() == settings


def test_dollars_and_leading_underscores_stay_text(db, tmp_path):
    odd = r"$\oops{$"
    rows = [{"id": f"{odd}{x}", odd: x, "y": x % 3, "$t$": ["_low", odd][x > 4]} for x in range(9)]
    dataset = db.create(odd, rows, target="$t$")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        dataset.plot(tmp_path / "fit.svg")
        dataset.explain(id=f"{odd}4").plot(tmp_path / "why.svg")
    for name in ("fit.svg", "why.svg"):
        drawn = (tmp_path / name).read_text()
        assert all(f"{text}</text>" in drawn for text in ("_low", odd, "$t$"))


def test_neighbors_are_drawn_at_their_true_distances(plane):
    why = plane.explain({"x": 0, "y": 0})
    places = np.vstack([dots.get_offsets() for dots in why.plot().axes[0].collections])
    distances = [row.distance for row in why.neighbors + why.next_nearest]
    assert np.sort(np.hypot(*places.T)).tolist() == pytest.approx(distances)


def test_explanations_of_values_of_searches_and_of_nothing_are_drawn(db):
    rows = [{"x": x, "y": x / 2} for x in range(6)]
    values, search = db.create("values", rows, target="y"), db.create("search", rows)
    for why in (values.explain(id=1), search.explain(id=1), values.explain(id=1, where={"x": 99})):
        assert why.plot()._repr_png_().startswith(b"\x89PNG")


def legend_styles(picture):
    """Each class's colour and marker, by the last word of its entry."""
    (legend,) = picture.legends
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text().split()[-1]: (line.get_color(), line.get_marker()) for text, line in entries}


@pytest.mark.parametrize("partition_by", [None, "half"])
def test_a_class_looks_the_same_in_every_picture(db, partition_by):
    rows = [{"x": x / 2, "y": x % 2 / 9, "half": x // 42, "c": f"c{x // 6:02}"} for x in range(84)]
    ds = db.create("bands", rows, target="c", features=["x", "y"], partition_by=partition_by)
    styles = legend_styles(ds.plot(where={"half": 0})) | legend_styles(ds.plot(where={"half": 1}))
    assert len({color for color, _ in styles.values()}) == 14
    for id in (20, 80):
        picture = ds.explain(id=id).plot()
        assert legend_styles(picture).items() < styles.items()
        drawn = {to_hex(dots.get_facecolor()[0]) for dots in picture.axes[0].collections}
        assert drawn == {color for color, _ in legend_styles(picture).values()}


@pytest.mark.parametrize("columns", [2, 12])
def test_labels_cover_neither_one_another_nor_a_row(db, columns):
    points = np.random.default_rng(0).normal(size=(200, columns)).round(1)
    rows = [
        {"id": f"sample-{number:04}", **dict(zip("abcdefghijkl", point, strict=False)), "y": "pq"[number % 2]}
        for number, point in enumerate([*points, *points[:40], *points[:40]])
    ]
    picture = db.create("crowd", rows, target="y").explain(id="sample-0007", k=35).plot()
    picture.draw_without_rendering()
    axes = picture.axes[0]
    boxes = [text.get_window_extent() for text in axes.texts]
    markers = axes.transData.transform(np.vstack([dots.get_offsets() for dots in axes.collections]))
    assert len(boxes) >= 5
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert not any(box.count_contains(markers) for box in boxes)


KINDS = {"ordinal": {"grade": ["poor", "fair", "good"]}, "cyclic": {"month": 12}, "location": ("lat", "lon")}


@pytest.mark.parametrize("metric", ["euclidean", "learned"])
def test_any_one_or_two_features_of_a_wide_dataset_are_drawn_in_their_own_values(db, metric):
    random = np.random.default_rng(0)
    columns = {
        "grade": random.choice(KINDS["ordinal"]["grade"], 60),
        "month": np.arange(60) % 12 + 1,
        "opens": [f"{hour:02}:15" for hour in random.integers(24, size=60)],
        "lat": random.uniform(-18, -16, 60),
        "lon": (random.uniform(179, 181, 60) + 180) % 360 - 180,
        "shop": random.choice(["a", "b"], 60),
        "y": random.normal(size=60),
    }
    ds = db.create("wide", columns, target="y", metric=metric, k=4, **KINDS)

    def drawn(*features):
        axes = ds.plot(features=features).axes[0]
        return axes, *(
            [each.get_text() for each in axis.get_ticklabels()] for axis in (axes.xaxis, axes.yaxis)
        )

    axes, across, _ = drawn("month")
    months, answers = axes.lines[0].get_data()
    assert (months[0], months[-1], answers[0]) == pytest.approx((0.5, 12.5, answers[-1]))
    assert answers[::99] == pytest.approx(ds.predict({"month": months[::99]}, features="month"))
    axes, across, up = drawn("opens", "grade")
    assert (across[:2], up) == (["00:00", "06:00"], ["poor", "fair", "good"])
    corner = ds.predict({"opens": "00:00", "grade": "good"}, features=["opens", "grade"])
    assert axes.collections[0].get_array()[-1, 0] == pytest.approx(corner[0])
    _, across, up = drawn("lon")
    assert {"179°E", "180°", "179°W", "17°S"} <= {*across, *up}
    with pytest.raises(pgknn.InputError, match=r"compares shop \(category\).*features="):
        drawn("shop")
