"""Which rows a filter matches, and what is said of one that is wrong."""

import datetime

import pytest

import pgknn

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

QUERY = {"Mass": 0}


@pytest.fixture
def birds(create):
    rows = [
        (10, 1.0, "Dream", 2007, True, datetime.date(2020, 1, 1), "a"),
        (20, 2.0, "biscoe", 2008, False, datetime.date(2020, 6, 1), "b"),
        (30, 3.0, None, None, None, None, "b"),
        (40, 4.0, "O'Neil 100%", 2009, True, datetime.date(2021, 1, 1), "c"),
    ]
    names = ["id", "Mass", "island", "year", "seen", "day", "y"]
    return create([dict(zip(names, row, strict=True)) for row in rows], target="y", features=["Mass"], k=4)


def test_a_filter_takes_values_lists_and_bounds(birds):
    for where, ids in [
        ({}, [10, 20, 30, 40]),
        ({"island": "Dream"}, [10]),
        ({"island": "O'Neil 100%"}, [40]),
        ({"island": "' OR true --"}, []),
        ({"island": None}, [30]),
        ({"island": ["Dream", None]}, [10, 30]),
        ({"island": []}, []),
        ({"island": {"!=": "Dream"}}, [20, 30, 40]),
        ({"island": {"!=": None}}, [10, 20, 40]),
        ({"island": {"!=": ["Dream", None]}}, [20, 40]),
        ({"island": {">": "Z"}}, [20]),
        ({"year": {">=": 2008, "<": 2009}}, [20]),
        ({"year": {">": 2007.5}}, [20, 40]),
        ({"year": [2007.0, "2009", -1]}, [10, 40]),
        ({"seen": True, "Mass": {"<=": 1}}, [10]),
        ({"day": {">": "2020-01-01"}}, [20, 40]),
        ({"id": [20, 30], "y": "b"}, [20, 30]),
    ]:
        assert birds.ids(QUERY, where=where) == [ids], where


def test_the_rows_that_match_vote_however_few(birds):
    assert birds.predict(QUERY) == ["b"]
    assert birds.predict(QUERY, where={"day": {">=": "2021-01-01"}}) == ["c"]
    nothing = {"island": "x'; DROP TABLE knn._datasets; --"}
    assert (birds.predict(QUERY, where=nothing), birds.votes(QUERY, where=nothing)) == ([None], [{}])


def test_a_bad_filter_is_named(birds):
    for where, message in [
        ({"iland": "Dream"}, "iland.*island"),
        ({"year": "recent"}, "(?=.*'year')(?=.*recent)"),
        ({"year": "1) OR (true"}, "'year'"),
        ({"day": 5}, "(?=.*'day')(?=.*date)"),
        ({"seen": "perhaps"}, "(?=.*'seen')(?=.*perhaps)"),
        ({"year": {"~": 1}}, "'~'.*>="),
        ({"year": {"<": None}}, "(?=.*'year')(?=.*null)"),
        ({"year": {"<": [1]}}, "'year'"),
        ({"year": {}}, "no bounds"),
    ]:
        with birds.raises(pgknn.InputError, message):
            birds.ids(QUERY, where=where)


def test_a_time_of_day_is_not_dropped_from_a_filter_on_dates(create):
    source = "SELECT id, id AS x, date '2024-05-31' + id AS day FROM generate_series(1, 3) id"
    ds = create(pgknn.Query(source), features=["x"])
    for bounds, ids in [
        ({">=": "2024-06-01T12:00"}, [2, 3]),
        ({"<": "2024-06-02T12:00"}, [1, 2]),
        ({"=": ["2024-06-01T12:00", "2024-06-03"]}, [3]),
        ({">=": "2024-06-01"}, [1, 2, 3]),
    ]:
        assert ds.ids({"x": 0}, where={"day": bounds}) == [ids], bounds


@pytest.fixture(scope="module")
def _size_type(sql):
    sql.execute("CREATE TYPE size AS ENUM ('small', 'medium', 'large')")


@pytest.mark.usefixtures("_size_type")
def test_bounds_on_an_enum_follow_its_order(create):
    source = "SELECT id, id AS x, size FROM unnest(enum_range(NULL::size)) WITH ORDINALITY s (size, id)"
    ds = create(pgknn.Query(source), features=["x"], k=2)
    assert ds.ids({"x": 0}, where={"size": {">=": "medium"}}) == [[2, 3]]
    with ds.raises(pgknn.InputError, 'Did you mean "medium"'):
        ds.ids({"x": 0}, where={"size": {">=": "medum"}})
