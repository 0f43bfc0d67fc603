"""Ordinal, cyclic and location features of an application's own table."""

import pytest
from pytest import approx  # noqa: PT013

from pgknn import ServerError

QUERY = {"grade": "poor", "at": "23:59", "phase": 0.25, "lat": 0, "lon": 180}


@pytest.fixture
def ds(db, app):
    app("""
        CREATE TABLE app.trips (
            id int PRIMARY KEY, grade text, at text, phase float8, lat numeric, lon int, y text);
        INSERT INTO app.trips VALUES (1, 'poor', '00:01', 0.75, 1, -179, 'a'),
            (2, 'good', '12:00', 0, 50, 3, 'b'), (3, '50%', '20:00', 0.1, -5, 170, 'b');
        SELECT knn.attach('d', 'app.trips', target => 'y', cyclic => '{"phase": 0.5}',
                          ordinal => '{"grade": ["poor", "50%", "good"]}')
    """)
    return db["d"]


def listed(ds, query=QUERY):
    (distances,), (ids,) = ds.neighbors(query, algorithm="brute")
    in_postgres = ds.neighbors(query, algorithm="scan")
    assert (in_postgres.ids[0].tolist(), in_postgres.distances[0]) == (ids.tolist(), approx(distances))
    return ids.tolist(), distances


def test_a_value_outside_its_kind_is_written_counted_and_nobodys_neighbor(ds, app):
    ids, distances = listed(ds)
    app("""INSERT INTO app.trips (id, grade, at, phase, lat, lon, y) VALUES
           (4, 'superb', NULL, NULL, NULL, NULL, 'c'), (5, NULL, 'noon', 0, 0, 0, 'c'),
           (6, NULL, NULL, 1e308, 0, 0, 'c'), (7, NULL, NULL, 0, 95, 0, 'c'),
           (8, NULL, NULL, 0, 1e400, 0, 'c'), (9, NULL, NULL, 'Infinity', 0, -2147483648, 'c')""")
    assert listed(ds) == (ids, approx(distances)) == ([1, 3, 2], distances.tolist())
    assert ds.describe().unmeasurable == 6
    assert ds.neighbors(QUERY, where={"grade": {">": "poor"}}).ids.tolist() == [[3, 2]]
    app("UPDATE app.trips SET lat = NULL WHERE id = 7")
    assert 7 in listed(ds)[0]


def test_kinds_follow_renames_and_changes_of_type(ds, app):
    ids, distances = listed(ds)
    names = {"grade": "g", "at": "t", "phase": "p", "lat": "north", "lon": "east"}
    for old, new in names.items():
        app(f"ALTER TABLE app.trips RENAME {old} TO {new}")
    query = {names[name]: value for name, value in QUERY.items()}
    assert listed(ds, query) == (ids, approx(distances))
    app("""ALTER TABLE app.trips ALTER east TYPE float8,
           ALTER t TYPE time USING t::time, ALTER g TYPE varchar(9)""")
    assert listed(ds, query) == (ids, approx(distances))
    ds.refit()
    assert listed(ds, query) == (ids, approx(distances))

    app("ALTER TABLE app.trips DROP east; INSERT INTO app.trips (id, north) VALUES (4, 95)")
    with pytest.raises(ServerError, match='no longer has the column "east"'):
        listed(ds, query)
    ds.configure(features=["north"])
    assert listed(ds, {"north": 99})[0] == [4, 2, 1, 3]
