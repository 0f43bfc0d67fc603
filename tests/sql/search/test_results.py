"""The form of what the read functions return. Their values are checked in tests/conformance."""

import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.sql_dataset import raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.fixture
def towels(db):
    rows = {"a": [7, 7, 3, 1], "b": [7, 4, 4, 4], "y": ["Bad", "Bad", "Good", None]}
    return db.create("d", rows, target="y", scaling="none")


def test_a_neighbor_is_a_row_with_its_rank_target_and_stored_values(towels, in_sql):
    first, second = in_sql.neighbors([3, 7], k=2)
    data = {"id": 2, "a": 3, "b": 4, "y": "Good"}
    assert first == {"rank": 1, "id": "2", "target": "Good", "distance": 3, "data": data, "exact": True}
    assert (second["rank"], second["target"]) == (2, None)
    assert in_sql.rows("neighbors_of", 0, k=1)[0]["target"] == "Bad"


def test_a_k_above_the_number_of_rows_is_taken_in_a_listing_and_under_a_filter(towels, in_sql):
    """Python refuses both."""
    assert len(in_sql.neighbors([0, 0], k=5)) == 4
    assert in_sql.votes([0, 0], k=5, filter={"b": 4}) == {"Bad": 0.5, "Good": 0.5}


def test_an_id_of_another_type_is_not_found(towels, in_sql):
    """Python refuses it as bad input."""
    for id in (7, "seven"):
        with raises_sqlstate("P0002", f"'{id}'"):
            in_sql.rows("neighbors_of", id)


def test_predict_gives_a_regressions_value_as_text(db, in_sql):
    db.create("d", {"x": [4, 5.1], "y": [27, 8]}, target="y", task="regression")
    assert (in_sql.predict([6.5]), in_sql.value([6.5])) == ("17.5", 17.5)


@pytest.mark.parametrize(
    ("type", "one", "same", "shown"),
    [
        ("float8", "-0", "0", "0"),
        ("real", "-0", "0", "0"),
        ("int", "9", "09", "9"),
        ("numeric", "1.0", "1.00", "1.0"),
        ("numeric", "0.1", "0.10000000000000000000001", "0.1"),
    ],
)
def test_two_spellings_of_a_number_are_shown_as_one_label(db, in_sql, type, one, same, shown):
    source = f"SELECT x, y::{type} FROM (VALUES (0, '2'), (1, '{one}'), (2, '{same}')) v (x, y)"
    db.create("d", pgknn.Query(source), target="y", task="classification")
    assert in_sql.predict([0]) == shown
    assert in_sql.votes([0]) == approx({shown: 2 / 3, "2": 1 / 3})


@pytest.mark.parametrize(
    ("type", "labels"),
    [("numeric(3, 1)", ["1.0", "2.5"]), ("real", ["0.1", "0.7"]), ("float8", ["1e+15", "1e-05"])],
)
def test_a_number_as_a_label_is_spelled_as_its_column_spells_it(db, sql, in_sql, type, labels):
    rows = f"SELECT x, y::{type} FROM (VALUES (0, {labels[0]}), (1, {labels[1]}), (2, {labels[1]})) v (x, y)"
    sql.execute("SELECT knn.create('d', %s, target => 'y', task => 'classification')", [rows])
    assert in_sql.predict([0], k=1) == in_sql.neighbors([0])[0]["target"] == labels[0]
    assert in_sql.votes([0], class_weight="balanced") == approx(dict.fromkeys(labels, 0.5))
    ds, weights = db["d"], {labels[0]: 6}
    for_one_call = ds.predict_proba({"x": 0}, class_weight=weights)
    ds.configure(class_weight=weights)
    assert in_sql.votes([0]) == approx({labels[0]: 0.75, labels[1]: 0.25})
    assert for_one_call.max() == ds.predict_proba({"x": 0}).max() == approx(0.75)
