"""Small inputs whose right answers can be worked out on paper."""

import itertools

import pytest
from pytest import approx  # noqa: PT013

import pgknn
from tests.conformance.interfaces import also_on_estimators


def row(*values):
    """Features are named a, b, c and so on."""
    return dict(zip("abcde", values, strict=False))


@pytest.fixture
def example(create):
    """An unscaled dataset from tuples whose last value is the target."""

    def make(tuples, **options):
        rows = [row(*features) | {"y": target} for *features, target in tuples]
        task = "regression" if type(rows[0]["y"]) in (int, float) else None
        return create(rows, target="y", **{"scaling": "none", "task": task, **options})

    return make


@also_on_estimators
def test_paper_towels_are_good_by_two_votes_to_one(example):
    towels = example([(7, 7, "Bad"), (7, 4, "Bad"), (3, 4, "Good"), (1, 4, "Good")], k=3)
    assert towels.predict(row(3, 7)) == ["Good"]
    assert towels.votes(row(3, 7)) == [approx({"Good": 2 / 3, "Bad": 1 / 3})]
    assert towels.neighbors(row(3, 7)) == [([2, 3, 0], approx([3, 13**0.5, 4]))]


@also_on_estimators
def test_a_series_is_extended_and_smoothed(example):
    series = example([(1, 23), (1.2, 17), (3.2, 12), (4, 27), (5.1, 8)])
    assert series.predict(row(6.5), k=2) == [17.5]
    assert series.predict(row(0), row(0.3), row(6), k=4) == [19.75, 19.75, 16]


@also_on_estimators
def test_k_changes_the_answer(example):
    line = example([(1, "red"), (2, "red"), (3, "blue"), (4, "blue"), (5, "blue")])
    assert [line.predict(row(0), k=k) for k in (3, 5)] == [["red"], ["blue"]]
    assert line.predict(row(1), row(2), row(3), k=1) == ["red", "red", "blue"]


@also_on_estimators
def test_one_neighbor_recalls_every_row_and_all_give_the_majority(example):
    rows = [(x * 1.5, x * x, label) for x, label in enumerate("abbabcb")]
    ds, queries = example(rows), [row(*each[:2]) for each in rows]
    assert ds.predict(*queries, k=1) == list("abbabcb")
    assert ds.predict(*queries, k=7) == list("bbbbbbb")


def test_k_may_exceed_the_rows_that_match_a_filter_but_not_all_rows(example):
    ds = example([(y * 2.5, y) for y in range(1, 6)])
    assert ds.predict(row(0), k=5) == approx([3])
    with ds.raises(pgknn.InputError, r"k is 6.* only 5 "):
        ds.predict(row(0), k=6)
    assert ds.predict(row(0), k=5, where={"a": [10, 12.5]}) == [4.5]
    assert ds.predict(row(0), where={"a": 9}) == [None]


def test_a_querys_columns_match_by_name(example):
    ds = example([(0, 9, "a"), (9, 0, "b")], k=1)
    assert ds.predict({"extra": "x", "b": 9, "a": 0}) == ["a"]


@also_on_estimators
@pytest.mark.parametrize("labels", [["01", "1"], [False, True]], ids=["text", "boolean"])
def test_labels_come_back_as_they_were_given(example, labels):
    ds = example([(0, labels[0]), (1, labels[1])], k=1)
    found = ds.predict(row(0), row(1))
    assert found == ds.dataset.classes.tolist() == labels
    assert type(found[0]) is type(labels[0])


def test_a_row_with_no_target_is_listed_but_does_not_vote(example):
    ds = example([(0, None), (1, "a"), (2, "b")], k=1)
    assert ds.ids(row(0)) == [[0]]
    assert ds.predict(row(0)) == ["a"]


def test_writes_are_seen_at_once(example, sql):
    ds = example([(0, "a"), (10, "b")], k=1, name="written")
    assert ds.predict(row(4)) == ["a"]
    for write, expected in [
        (lambda: sql.execute("INSERT INTO knn_data.written (a, y) VALUES (4, 'c')"), "c"),
        (lambda: sql.execute("DELETE FROM knn_data.written WHERE a = 4"), "a"),
        (lambda: ds.dataset.upsert({"id": 2, "a": 4, "y": "c"}), "c"),
        (lambda: ds.dataset.delete([2]), "a"),
    ]:
        write()
        assert ds.predict(row(4)) == [expected]


# Distance


def test_categories_need_no_encoding(example):
    diners = example([(20, "m", "pasta"), (22, "f", "pasta"), (23, "m", "pizza"), (50, "f", "salad")], k=3)
    assert diners.predict(row(21, "m")) == ["pasta"]


def test_an_unseen_category_differs_from_all(example):
    ds = example([(0, "red", "a"), (10, "blue", "b")], k=1)
    assert ds.predict(row(1, "green")) == ["a"]
    assert ds.distances(row(1, "green")) == [approx([2**0.5])]


def test_hamming_counts_the_bits_that_differ(example, create):
    assert example([(1, 0, 1, 1, 0, "x")], metric="hamming").distances(row(0, 0, 1, 0, 1)) == [[3]]
    vectors = create([{"v": [1.0, 0.0, 1.0, 1.0, 0.0]}], metric="hamming")
    assert vectors.distances({"v": [0, 0, 1, 0, 1]}) == [[3]]


def test_manhattan_with_minmax_is_gowers_distance(example):
    ds = example(
        [(20, "red", "a"), (30, "blue", "a"), (60, "red", "a")], metric="manhattan", scaling="minmax"
    )
    assert ds.distances(row(30, "red")) == [[0.25, 0.75, 1]]


@also_on_estimators
def test_cosine_ignores_length(example):
    ds = example([(10, 0, "a"), (1, 1, "b")], metric="cosine")
    assert ds.neighbors(row(1, 0)) == [([0, 1], [0, approx(0.292893, abs=1e-6)])]


@also_on_estimators
def test_a_zero_vector_is_at_cosine_distance_one(example):
    ds = example([(1, 0, "a"), (0, 0, "a"), (0.9, 0.1, "a")], metric="cosine")
    assert ds.distances(row(1, 0), row(0, 0)) == [approx([0, 0.006116, 1], abs=1e-6), [1, 1, 1]]


@also_on_estimators
def test_large_offsets_lose_no_precision(example):
    assert example([(1e8 + 1, 1e8, "a")]).distances(row(1e8, 1e8 + 1)) == [[2**0.5]]
    times = example([(1_700_000_000, "a"), (1_700_000_010, "b"), (1_700_000_020, "c")], k=1)
    assert times.predict(row(1_700_000_019)) == ["c"]
    assert times.neighbors(row(1_700_000_019)) == [([2], [1])]


def test_a_mostly_zero_column_still_counts_under_robust_scaling(example):
    ds = example([(0, "a")] * 9 + [(10, "b")], scaling="robust", k=10)
    assert ds.distances(row(10)) == [approx([0] + [10 / 3] * 9)]


def test_a_number_that_stored_rows_often_lack_takes_the_median(example):
    ds = example([(0, "low"), (5, "median"), (None, "median"), (11, "high")], k=1)
    assert ds.predict(row(1), row(None), row("NaN"), row(9)) == ["low", "median", "median", "high"]


def test_a_missing_vector_is_refused(create):
    ds = create({"e": [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], "y": list("abc")}, target="y", k=1)
    with ds.raises(pgknn.InputError, r"'e'.* (is no vector|has null)"):
        ds.predict({"e": [0, 1]}, {"e": None})


# Weights


@also_on_estimators
def test_rows_at_distance_zero_take_all_the_weight(example):
    rows = [(1, 1), (2, 2), (3, 3)]
    assert example(rows, k=3, weights="distance").predict(row(1)) == [1]
    assert example([*rows, (1, 3)], k=3, weights="distance").predict(row(1)) == [2]


def test_gaussian_weights_at_distance_zero_give_the_plain_vote(example):
    ds = example([(2, label) for label in "aaaabb"], weights="gaussian")
    assert ds.votes(row(2)) == [approx({"a": 2 / 3, "b": 1 / 3})]


def test_balanced_class_weights_come_from_all_rows(example):
    ds = example([(x / 2, "b" if x < 2 else "a") for x in range(100)], class_weight="balanced")
    for where in (None, {"a": {"<": 5}}, {"a": {"<": 2.5}}):
        assert ds.votes(row(0), where=where)[0]["b"] == approx(0.9703, abs=1e-4)


# Ties


def test_a_tied_vote_goes_to_the_nearer_label_or_the_first(example):
    ds = example([(1, "b"), (3, "a")], k=2)
    assert ds.predict(row(0)) == ds.predict(row(0), ties="share") == ["b"]
    assert ds.predict(row(0), ties="first") == ["a"]


@also_on_estimators
@pytest.mark.parametrize("labels", [(10, 9), (True, False), ("a", "Z")], ids=["number", "boolean", "text"])
def test_labels_are_ordered_as_their_type(example, labels):
    last, first = labels
    assert example([(1, last), (-1, first)], task="classification").predict(row(0)) == [first]


def test_rows_tied_for_the_last_place_share_it_in_any_order(example):
    for rows in itertools.permutations([(1, 0, "a"), (0, 1, "b"), (-1, 0, "b")]):
        assert example(rows, k=1).votes(row(0, 0)) == [approx({"a": 1 / 3, "b": 2 / 3})]


def test_a_huge_tie_is_averaged_and_listed_by_id(example):
    ds = example([(0, 0), (0, 10)] * 1000)
    assert ds.predict(row(0)) == [5]
    assert ds.ids(row(0)) == [[0, 1, 2, 3, 4]]


def test_a_huge_tie_may_differ_by_rounding(example):
    ds = example([(1 + (299 - id) * 1e-13, "ab"[id % 3 == 0]) for id in range(300)] + [(0.5, "b")])
    assert ds.ids(row(0), k=3) == [[300, 0, 1]]
    assert ds.votes(row(0), k=4) == [approx({"a": 0.5, "b": 0.5})]


@also_on_estimators
def test_each_list_of_neighbors_extends_the_one_before(example):
    ds = example([(1, 0, "a"), (0, 1, "a"), (-1, 0, "a"), (0, -1, "a")])
    for k in (1, 2, 3, 4):
        assert ds.ids(row(0, 0), k=k) == [list(range(k))]


# Stored rows as queries


@also_on_estimators
def test_a_stored_row_is_left_out_of_its_own_neighbors_and_its_duplicate_is_not(example):
    assert example([(0, "a"), (0, "b")], k=1).neighbors_of(0, 1) == [[1], [0]]


def test_an_unknown_id_is_named(example):
    ds = example([(0, "a"), (0, "b")], k=1)
    with ds.raises(pgknn.NotFoundError, "id '?7"):
        ds.neighbors_of(7)
