"""Ordinal, cyclic and location features, on every interface."""

import random

import pytest
from pytest import approx  # noqa: PT013

from pgknn import InputError
from tests.conformance.interfaces import INTERFACES, reference_answers
from tests.random_tables import random_settings
from tests.reference_kinds import Cyclic, KindsReference, Location, Ordinal

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

GRADES = ("poor", "it's 50%", "fair", "{good}")
KINDS = {
    "grade": Ordinal(GRADES),
    "stars": Ordinal((5, 2.5, 100)),
    "hour": Cyclic(24),
    "phase": Cyclic(0.7),
    "at": Cyclic(24),
    "lat": Location("lon"),
    "size": "number",
    "colour": "category",
}
TABLES = [
    ["grade"],
    ["hour"],
    ["at"],
    ["lat"],
    ["stars", "phase", "colour"],
    ["lat", "size", "at"],
    list(KINDS),
]


def random_row(rng):
    anywhere, near_date_line = (
        (rng.uniform(-90, 90), rng.uniform(-180, 180)),
        (rng.gauss(60, 1), 180 - rng.random()),
    )
    lat, lon = rng.choice(
        [anywhere, near_date_line, (near_date_line[0], -near_date_line[1]), (90.0, anywhere[1])]
    )
    return {
        "grade": rng.choice(GRADES),
        "stars": rng.choice([5, 2.5, 100]),
        "hour": rng.randint(-24, 48),
        "phase": rng.uniform(-2, 2),
        "at": rng.choice([f"{rng.randrange(24):02}:{rng.randrange(60):02}", f"{rng.randint(1, 12)}:30 PM"]),
        "lat": lat,
        "lon": lon,
        "size": rng.gauss(0, 1),
        "colour": rng.choice("rgb"),
    }


@pytest.mark.parametrize("names", TABLES, ids="+".join)
@pytest.mark.slow
def test_every_interface_gives_the_references_answers(db, adapter, compiled, names):
    rng = random.Random(len(names) + TABLES.index(names))
    features, task = {name: KINDS[name] for name in names}, rng.choice(["classification", "regression"])
    columns = names + ["lon"] * ("lat" in names)

    def point(gaps):
        return {
            name: None if rng.random() < gaps else value
            for name, value in random_row(rng).items()
            if name in columns
        }

    labels = ["a", "b", "c"] if task == "classification" else [0.5, 2.0, -7.25]
    rows, queries = [point(0.05) | {"y": rng.choice(labels)} for _ in range(60)], [point(0) for _ in range(3)]
    queries[0] = next(row for row in rows if None not in row.values())
    ordinal = {name: kind.order for name, kind in features.items() if isinstance(kind, Ordinal)}
    cyclic = {name: KINDS[name].period for name in ("hour", "phase") if name in names}
    dataset = db.create(
        "kinds", rows, target="y", task=task, ordinal=ordinal or None, cyclic=cyclic or None, replace=True
    )
    for turn, metric in enumerate(["euclidean", "manhattan", "chebyshev", "cosine", "hamming"]):
        settings = random_settings(rng, features, task) | {"metric": metric}
        expected = reference_answers(KindsReference(rows, features, "y", task, **settings), queries)
        for interface in INTERFACES if turn == 0 else ["brute", "scan"]:
            assert adapter(interface, dataset).answers(queries, task, **settings) == expected, (
                interface,
                settings,
            )


def test_a_time_of_day_is_near_the_next_minute_and_wraps_at_midnight(create):
    times = create([{"at": at} for at in ("06:00", "20:00", "00:01", "12:00")])
    found = times.neighbors({"at": "19:59"}, {"at": "11:59 pm"}, k=1)
    assert found == [([1], approx([1 / 60])), ([2], approx([2 / 60]))]


def test_a_location_alone_gives_kilometres_whatever_the_scaling(create):
    places = [(48.8566, 2.3522), (0, -179.5), (90, 0), (-90, 77), (None, 3)]
    rows = create([{"longitude": lon, "latitude": lat} for lat, lon in places], scaling="minmax")
    queries = [
        {"latitude": lat, "longitude": lon}
        for lat, lon in [(51.5074, -0.1278), (0, 179.5), (89, 123), (-90, -4)]
    ]
    expected = [
        ([0], approx([343.56], abs=0.01)),
        ([1], approx([111.195])),
        ([2], approx([111.195])),
        ([3], [0]),
    ]
    assert rows.neighbors(*queries, k=1, metric="manhattan") == expected


def test_filters_follow_the_declared_order(create):
    rows = create([{"grade": each} for each in (*GRADES, "NA", None)], ordinal={"grade": GRADES})
    assert rows.ids({"grade": "poor"}, where={"grade": {">": "poor", "<=": "fair"}}) == [[1, 2]]


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"grade": "superb"}, "superb.*declared order"),
        ({"lat": 95}, "95.*latitude from -90 to 90"),
        ({"lon": -181, "lat": None}, "-181.*longitude"),
        ({"at": "25:00"}, "25:00.*time of day"),
    ],
)
def test_a_query_outside_its_kind_is_named(create, bad, named):
    row = {"grade": "fair", "lat": 1.5, "lon": 2.5, "at": "7:00"}
    rows = create([row, row | {"lat": 3.5}], ordinal={"grade": GRADES})
    with rows.raises(InputError, named):
        rows.neighbors(row | bad)
