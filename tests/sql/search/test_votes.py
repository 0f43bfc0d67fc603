"""Small inputs whose right answers can be worked out on paper, asked in SQL."""

import itertools

import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from tests.sql_dataset import raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.fixture
def make(db):
    """A dataset from tuples whose last value is the target. Features are named a, b, c and so on."""

    def create(rows, **options):
        frame = pd.DataFrame(rows, columns=[*"abcde"[: len(rows[0]) - 1], "y"])
        task = "regression" if type(rows[0][-1]) in (int, float) else None
        return db.create("d", frame, target="y", replace=True, **{"scaling": "none", "task": task, **options})

    return create


def test_paper_towels_are_good_by_two_votes_to_one(make, in_sql):
    make([(7, 7, "Bad"), (7, 4, "Bad"), (3, 4, "Good"), (1, 4, "Good")])
    assert in_sql.predict([3, 7], k=3) == "Good"
    assert in_sql.votes([3, 7], k=3) == approx({"Good": 2 / 3, "Bad": 1 / 3})
    assert in_sql.distances([3, 7], k=3) == approx([3, 13**0.5, 4])
    assert in_sql.neighbors([3, 7], k=1) == [
        {
            "rank": 1,
            "id": "2",
            "target": "Good",
            "distance": 3,
            "data": {"id": 2, "a": 3, "b": 4, "y": "Good"},
            "exact": True,
        }
    ]


def test_a_series_is_extended_and_smoothed(make, in_sql):
    make([(1, 23), (1.2, 17), (3.2, 12), (4, 27), (5.1, 8)])
    assert in_sql.value([6.5], k=2) == 17.5
    assert in_sql.predict([6.5], k=2) == "17.5"
    assert [in_sql.value([x], k=4) for x in (0, 6)] == [19.75, 16]


def test_the_answer_turns_with_k(make, in_sql):
    make([(1, "red"), (2, "red"), (3, "blue"), (4, "blue"), (5, "blue")])
    assert [in_sql.predict([0], k=k) for k in (3, 5)] == ["red", "blue"]
    assert [in_sql.predict([x], k=1) for x in (1, 2, 3)] == ["red", "red", "blue"]


def test_categories_need_no_encoding(make, in_sql):
    make([(20, "m", "pasta"), (22, "f", "pasta"), (23, "m", "pizza"), (50, "f", "salad")])
    assert in_sql.predict({"b": "m", "a": 21}, k=3) == "pasta"


def test_hamming_counts_the_bits_that_differ(make, in_sql):
    make([(1, 0, 1, 1, 0, "x")], metric="hamming")
    assert in_sql.distances([0, 0, 1, 0, 1]) == [3]


def test_a_tied_vote_goes_to_the_nearer_label_or_the_first(make, in_sql):
    make([(1, "b"), (3, "a")], k=2)
    assert in_sql.predict([0]) == "b"
    assert in_sql.predict([0], ties="first") == "a"


@pytest.mark.parametrize(("labels", "first"), [((10, 9), "9"), ((True, False), "false"), (("a", "Z"), "Z")])
def test_labels_are_ordered_as_their_type(make, in_sql, labels, first):
    make([(1, labels[0]), (-1, labels[1])], task="classification")
    assert in_sql.predict([0]) == first


def test_rows_tied_for_the_last_place_share_it_in_any_order(make, in_sql):
    for rows in itertools.permutations([(1, 0, "a"), (0, 1, "b"), (-1, 0, "b")]):
        make(rows)
        assert in_sql.votes([0, 0], k=1)["b"] == approx(2 / 3)


def test_a_huge_tie_is_totalled_and_listed_by_id(make, in_sql):
    make([(0, 10.0 * (row % 2)) for row in range(2000)])
    assert in_sql.value([0], k=5) == 5
    assert in_sql.ids([0], k=5) == [0, 1, 2, 3, 4]


def test_a_huge_tie_may_differ_by_rounding(make, in_sql):
    make([(1 + (299 - row) * 1e-13, "ab"[row % 3 == 0]) for row in range(300)] + [(0.5, "b")])
    assert in_sql.ids([0], k=3) == [300, 0, 1]
    assert in_sql.votes([0], k=4) == approx({"a": 0.5, "b": 0.5})


def test_each_list_extends_the_one_before(make, in_sql):
    make([(1, 0, "x"), (0, 1, "x"), (-1, 0, "x"), (0, -1, "x")])
    assert [in_sql.ids([0, 0], k=k) for k in (1, 2, 3, 4)] == [[0], [0, 1], [0, 1, 2], [0, 1, 2, 3]]


def test_a_stored_row_is_left_out_by_id(make, in_sql):
    make([(0, "a"), (0, "b")])
    assert [in_sql.rows("neighbors_of", id, k=1)[0]["target"] for id in (0, 1)] == ["b", "a"]
    with raises_sqlstate("P0002", "'7'"):
        in_sql.rows("neighbors_of", 7)
    with raises_sqlstate("P0002", "seven"):
        in_sql.rows("neighbors_of", "seven")


def test_gaussian_weights_at_distance_zero_are_a_plain_vote(make, in_sql):
    make([(0, label) for label in "aaaabb"], weights="gaussian")
    assert in_sql.votes([0]) == approx({"a": 2 / 3, "b": 1 / 3})


def test_a_mostly_zero_column_counts_under_robust_scaling(make, in_sql):
    make([(0, "a")] * 9 + [(10, "b")], scaling="robust")
    assert in_sql.distances([10], k=2) == approx([0, 10 / 3])


def test_rows_at_distance_zero_take_all_the_weight(make, in_sql):
    ds = make([(1, 1), (2, 2), (3, 3)], weights="distance", k=3)
    assert in_sql.value([1]) == 1
    ds.upsert([{"a": 1, "y": 3}])
    assert in_sql.value([1]) == 2


def test_large_offsets_lose_no_digits(make, in_sql):
    make([(1e8 + 1, 1e8, "x")])
    assert in_sql.distances([1e8, 1e8 + 1]) == [2**0.5]
    make([(1700000000, "a"), (1700000010, "b"), (1700000020, "c")])
    assert [(row["target"], row["distance"]) for row in in_sql.neighbors([1700000019], k=1)] == [("c", 1)]


def test_cosine_ignores_length_and_puts_zero_at_one(make, in_sql):
    make([(1, 0, "x"), (0, 0, "x"), (0.9, 0.1, "x")], metric="cosine")
    assert in_sql.distances([1, 0]) == approx([0, 0.006116, 1], abs=1e-6)
    assert in_sql.distances([0, 0]) == [1, 1, 1]
    make([(10, 0, "a"), (1, 1, "b")], metric="cosine")
    assert in_sql.distances([1, 0]) == [0, approx(0.292893, abs=1e-6)]


def test_a_missing_value_takes_the_median(make, in_sql):
    make([(0, "low"), (4, "middle"), (10, "high")], k=1)
    assert [in_sql.predict({"a": a}) for a in (1, None, "NaN", 9)] == ["low", "middle", "middle", "high"]


def test_manhattan_with_minmax_is_gowers_distance(make, in_sql):
    make([(20, "red", "x"), (30, "blue", "x"), (60, "red", "x")], metric="manhattan", scaling="minmax")
    assert in_sql.distances({"a": 30, "b": "red"}) == [0.25, 0.75, 1]


def test_an_unseen_category_differs_from_all(make, in_sql):
    make([(0, "red", "a"), (10, "blue", "b")])
    assert in_sql.predict({"a": 1, "b": "green"}, k=1) == "a"


def test_labels_come_back_as_they_were_given(make, in_sql):
    make([(0, "01"), (1, "1")], k=1)
    assert [in_sql.predict([x]) for x in (0, 1)] == ["01", "1"]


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


def test_two_spellings_of_a_number_are_one_label(sql, in_sql):
    rows = "SELECT * FROM (VALUES (0, 2), (1, 1.0), (2, 1.00)) v (x, y)"
    sql.execute("SELECT knn.create('d', %s, target => 'y')", [rows])
    assert in_sql.votes([0]) == approx({"1.0": 2 / 3, "2": 1 / 3})


def test_too_large_a_k_is_an_error_only_for_an_unfiltered_vote(make, in_sql):
    make([(y, y) for y in range(1, 6)])
    assert in_sql.value([0], k=5) == 3
    with raises_sqlstate("22023", "k is 6", "only 5"):
        in_sql.value([0], k=6)
    assert len(in_sql.neighbors([0], k=6)) == 5
    assert in_sql.value([0], k=6, filter={"a": [4, 5]}) == 4.5
    assert in_sql.value([0], filter={"a": 9}) is None


def test_balanced_weights_come_from_all_rows(make, in_sql):
    make([(x, "b" if x < 2 else "a") for x in range(100)], class_weight="balanced")
    assert in_sql.votes([0])["b"] == approx(0.9703, abs=1e-4)
    assert in_sql.votes([0], filter={"a": {"<": 5}})["b"] == approx(0.9703, abs=1e-4)


def test_a_row_with_no_target_is_listed_but_does_not_vote(make, in_sql):
    make([(0, None), (1, "a"), (2, "b")], k=1)
    assert in_sql.neighbors([0])[0]["target"] is None
    assert in_sql.predict([0]) == "a"


def test_another_connections_writes_are_seen_at_once(make, in_sql):
    ds = make([(0, "a"), (10, "b")], k=1)
    assert in_sql.predict([4]) == "a"
    ds.upsert([{"id": 2, "a": 4, "y": "c"}])
    assert in_sql.predict([4]) == "c"
    ds.delete([2])
    assert in_sql.predict([4]) == "a"
