"""Small inputs whose right answers can be worked out on paper. Each holds for every exact algorithm."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn


@pytest.fixture
def make(db, algorithm):
    """A dataset from tuples whose last value is the target. Features are named a, b, c."""

    def create(rows, **options):
        frame = pd.DataFrame(rows, columns=[*"abc"[: len(rows[0]) - 1], "y"])
        numeric = type(rows[0][-1]) in (int, float)
        options = {"scaling": "none", "task": "regression" if numeric else None, **options}
        return db.create("case", frame, target="y", algorithm=algorithm, replace=True, **options)

    return create


def q(*values):
    return dict(zip("abc", values, strict=False))


def test_paper_towels_are_good_by_two_votes_to_one(make):
    towels = make([(7, 7, "Bad"), (7, 4, "Bad"), (3, 4, "Good"), (1, 4, "Good")], k=3)
    assert towels.predict(q(3, 7)).tolist() == ["Good"]
    assert towels.predict_proba(q(3, 7))[0] == approx([1 / 3, 2 / 3])
    distances, ids = towels.neighbors(q(3, 7))
    assert distances[0] == approx([3, 13**0.5, 4])
    assert ids.tolist() == [[2, 3, 0]]


def test_a_series_is_extended_and_smoothed(make):
    series = make([(1, 23), (1.2, 17), (3.2, 12), (4, 27), (5.1, 8)])
    assert series.predict(q(6.5), k=2).tolist() == [17.5]
    curve = series.smooth(0, 6, step=0.1, k=4)
    assert len(curve) == 61
    assert curve.iloc[[0, 3, -1]].to_numpy().tolist() == [[0, 19.75], [0.3, 19.75], [6, 16]]


def test_k_changes_the_answer(make):
    line = make([(1, "red"), (2, "red"), (3, "blue"), (4, "blue"), (5, "blue")])
    assert [line.predict(q(0), k=k)[0] for k in (3, 5)] == ["red", "blue"]


def test_categories_need_no_encoding(make):
    diners = make([(20, "m", "pasta"), (22, "f", "pasta"), (23, "m", "pizza"), (50, "f", "salad")], k=3)
    assert diners.predict(q(21, "m")).tolist() == ["pasta"]


def test_hamming_counts_the_bits_that_differ(db, algorithm):
    bits = db.create("bits", np.array([[1, 0, 1, 1, 0]]), metric="hamming", algorithm=algorithm)
    assert bits.neighbors([0, 0, 1, 0, 1]).distances.tolist() == [[3]]


def test_one_neighbour_recalls_every_row_and_all_give_the_majority(make):
    rows = [(x * 1.5, x * x, label) for x, label in enumerate("abbabcb")]
    ds, queries = make(rows), [q(*row[:2]) for row in rows]
    assert "".join(ds.predict(queries, k=1)) == "abbabcb"
    assert "".join(ds.predict(queries, k=7)) == "bbbbbbb"


def test_a_tied_vote_goes_to_the_nearer_label_or_the_first(make):
    ds = make([(1, "b"), (3, "a")], k=2)
    assert [ds.predict(q(0), ties=ties)[0] for ties in ("share", "first")] == ["b", "a"]


def test_rows_tied_for_a_place_share_it_in_any_order(make):
    for rows in itertools.permutations([(1, 0, "a"), (0, 1, "b"), (-1, 0, "b")]):
        assert make(rows, k=1).predict_proba(q(0, 0))[0] == approx([1 / 3, 2 / 3])


def test_a_huge_tie_is_averaged(make):
    assert make([(0, 0), (0, 10)] * 1000).predict(q(0)) == approx([5])


def test_each_list_of_neighbours_extends_the_one_before(make):
    ds = make([(1, 0, "a"), (0, 1, "a"), (-1, 0, "a"), (0, -1, "a")])
    assert [ds.neighbors(q(0, 0), k=k).ids[0].tolist() for k in (1, 2, 3, 4)] == [
        [0],
        [0, 1],
        [0, 1, 2],
        [0, 1, 2, 3],
    ]


def test_leave_one_out_removes_the_row_itself_and_not_its_twin(make):
    ds = make([(0, "a"), (0, "b")], k=1)
    assert [ds.explain(id=id).prediction for id in (0, 1)] == ["b", "a"]
    assert ds.neighbors_of([0, 1]).ids.tolist() == [[1], [0]]
    assert ds.score() == 0


def test_leave_one_out_removes_the_row_before_places_are_shared(make):
    ds = make([(0, "a"), (0, "a"), (0, "b")], k=1)
    assert ds.explain(id=0).votes == ds.explain(id=1).votes == approx({"a": 0.5, "b": 0.5})


def test_gaussian_weights_at_distance_zero_give_the_plain_vote(make):
    ds = make([(2, label) for label in "aaaabb"], weights="gaussian")
    assert ds.predict_proba(q(2))[0] == approx([2 / 3, 1 / 3])


def test_a_mostly_zero_column_still_counts_under_robust_scaling(make):
    ds = make([(0, "a")] * 9 + [(10, "b")], scaling="robust", k=10)
    assert ds.neighbors(q(10)).distances[0] == approx([0] + [10 / 3] * 9)


def test_rows_at_distance_zero_take_all_the_weight(make):
    rows = [(1, 1), (2, 2), (3, 3)]
    assert make(rows, k=3, weights="distance").predict(q(1)).tolist() == [1]
    assert make([*rows, (1, 3)], k=3, weights="distance").predict(q(1)).tolist() == [2]


def test_large_offsets_lose_no_precision(make):
    assert make([(1e8 + 1, 1e8, "a")]).neighbors(q(1e8, 1e8 + 1)).distances.tolist() == [[2**0.5]]
    times = make([(1_700_000_000, "a"), (1_700_000_010, "b"), (1_700_000_020, "c")], k=1)
    assert times.predict(q(1_700_000_019)).tolist() == ["c"]
    assert times.neighbors(q(1_700_000_019)).distances.tolist() == [[1]]


def test_a_zero_vector_is_at_cosine_distance_one(make):
    ds = make([(1, 0, "a"), (0, 0, "a"), (0.9, 0.1, "a")], metric="cosine")
    assert ds.neighbors(q(1, 0)).distances[0] == approx([0, 0.006116, 1], abs=1e-6)


def test_cosine_ignores_length(make):
    distances, ids = make([(10, 0, "a"), (1, 1, "b")], metric="cosine").neighbors(q(1, 0))
    assert ids.tolist() == [[0, 1]]
    assert distances[0] == approx([0, 0.292893], abs=1e-6)


def test_a_query_with_a_missing_value_keeps_its_place(make):
    ds = make([(0, "low"), (5, "median"), (11, "high")], k=1)
    assert ds.predict([q(1), q(None), q(9)]).tolist() == ["low", "median", "high"]


def test_manhattan_with_minmax_is_gowers_distance(make):
    ds = make([(20, "red", "a"), (30, "blue", "a"), (60, "red", "a")], metric="manhattan", scaling="minmax")
    assert ds.neighbors(q(30, "red")).distances[0] == approx([0.25, 0.75, 1])


def test_an_unseen_category_differs_from_all(make):
    ds = make([(0, "red", "a"), (10, "blue", "b")], k=1)
    assert ds.predict(q(1, "green")).tolist() == ["a"]
    assert ds.neighbors(q(1, "green")).distances[0] == approx([2**0.5])


def test_a_querys_columns_match_by_name(make):
    ds = make([(0, 9, "a"), (9, 0, "b")], k=1)
    assert ds.predict(pd.DataFrame({"extra": ["x"], "b": [9], "a": [0]})).tolist() == ["a"]


@pytest.mark.parametrize("labels", [["01", "1"], [False, True]])
def test_labels_come_back_as_they_were_given(make, labels):
    ds = make([(0, labels[0]), (1, labels[1])], k=1)
    found = ds.predict([q(0), q(1)]).tolist()
    assert found == ds.classes.tolist() == labels
    assert type(found[0]) is type(labels[0])


def test_k_above_the_number_of_rows_is_an_error_with_both_numbers(make):
    ds = make([(y * 2.5, y) for y in range(1, 6)])
    assert ds.predict(q(0), k=5) == approx([3])
    with pytest.raises(pgknn.InputError, match=r"k is 6.* 5 "):
        ds.predict(q(0), k=6)


def test_balanced_class_weights_come_from_all_rows(make):
    rows = [(x / 2, "b" if x in (0, 1) else "a") for x in range(100)]
    ds = make(rows, class_weight="balanced")
    for where in (None, {"a": {"<": 5}}):
        assert ds.predict_proba(q(0), where=where)[0, 1] == approx(0.9703, abs=1e-4)


def test_another_connections_writes_are_seen(make, sql):
    ds = make([(0, "a"), (10, "b")], k=1)
    seen = [ds.predict(q(4))[0]]
    for statement in (
        "INSERT INTO knn_data.case (a, y) VALUES (4, 'c')",
        "DELETE FROM knn_data.case WHERE a = 4",
    ):
        sql.execute(statement)
        seen.append(ds.predict(q(4))[0])
    assert seen == ["a", "c", "a"]


def test_noise_columns_do_not_drown_an_embedding(db):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=900)
    embeddings = (random.normal(size=(10, 128))[labels] + 2 * random.normal(size=(900, 128))) / 100
    frame = pd.DataFrame(random.normal(size=(900, 3)) * 1000, columns=[*"abc"]).assign(
        e=list(embeddings), y=labels
    )
    ds = db.create("noisy", frame, target="y", k=15)
    with_noise = ds.score()
    ds.configure(features=["e"])
    assert with_noise == approx(ds.score(), abs=0.01)
    assert with_noise > 0.9
