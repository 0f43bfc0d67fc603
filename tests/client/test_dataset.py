"""What the methods of `Dataset` return. The answers themselves are checked in tests/conformance."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.search.index import Index

HOUSES = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d", "e"],
        "rooms": [1, 2, None, 4, 9],
        "street": ["high", "high", "low", "low", "low"],
        "built": pd.to_datetime(["1990-01-01", "2000-01-01", "2010-01-01", "2020-01-01", "2021-01-01"]),
        "sold": ["no", "no", "yes", None, "yes"],
    }
)
SMALL = {"rooms": 1, "street": "high"}


@pytest.fixture
def houses(db, algorithm):
    return db.create(
        "houses", HOUSES, target="sold", exclude=["built"], scaling="none", k=3, algorithm=algorithm
    )


def test_a_filter_that_matches_nothing_gives_arrays_of_nan_and_of_no_width(houses):
    nothing = {"street": "none"}
    assert np.isnan(houses.predict_proba(SMALL, where=nothing)).all()
    assert houses.neighbors(SMALL, where=nothing).ids.shape == (1, 0)
    assert houses.neighbors(SMALL, where={"id": {"b", "e"}}).ids.tolist() == [["b", "e"]]


def test_a_filter_on_timestamps_takes_a_date(houses):
    assert houses.predict(SMALL).tolist() == ["no"]
    assert houses.predict(SMALL, where={"built": {">=": dt.date(2021, 1, 1)}}).tolist() == ["yes"]


def test_a_frames_columns_match_by_name(houses):
    assert houses.predict(pd.DataFrame({"extra": ["x"], "street": ["high"], "rooms": [1]})).tolist() == ["no"]


def test_a_radius_includes_its_edge(houses):
    found = houses.neighbors_within([SMALL, {"rooms": 99, "street": "low"}], radius=1)
    assert [(distances.tolist(), ids.tolist()) for distances, ids in found] == [
        ([0, 1], ["a", "b"]),
        ([], []),
    ]


def test_neighbors_come_as_a_table_with_their_stored_columns(houses):
    table = houses.neighbors_of(["a", "e"], k=2).to_frame()
    assert list(table.columns) == ["query", "rank", "distance", *HOUSES.columns]
    assert table[["query", "rank", "id"]].to_numpy().tolist() == [
        [0, 1, "b"],
        [0, 2, "c"],
        [1, 1, "d"],
        [1, 2, "c"],
    ]


def test_no_queries_give_no_answers(houses):
    assert houses.predict(HOUSES[:0]).shape == (0,)
    assert houses.predict_proba(HOUSES[:0]).shape == (0, 2)
    assert houses.neighbors(HOUSES[:0]).ids.shape == (0, 3)


def test_an_explanation_shows_the_vote_its_rows_and_what_was_filled_in(houses):
    why = houses.explain({"rooms": None, "street": "high"})
    assert (why.prediction, why.filled) == ("no", {"rooms": 2})
    assert why.votes == approx({"no": 2 / 3, "yes": 1 / 3})
    assert [(row.id, row.distance, row.filled) for row in why.neighbors] == [
        ("b", 0, {}),
        ("a", 1, {}),
        ("c", 1, {"rooms": 2}),
    ]
    assert why.feature_shares == approx({"rooms": 0.5, "street": 0.5})
    assert (why.rival.id, why.rival.values) == ("c", {"rooms": None, "street": "low"})
    assert json.loads(json.dumps(why.to_dict()))["neighbors"][0]["id"] == "b"


def test_an_id_in_place_of_a_row_is_met_with_the_call_that_takes_it(db):
    numbered, named = db.create("numbered", np.eye(3)), db.create("named", HOUSES)
    with pytest.raises(pgknn.InputError, match=r"call explain\(id=2\)"):
        numbered.explain(np.int64(2))
    with pytest.raises(pgknn.InputError, match=r"call neighbors_of\('b'\)"):
        named.neighbors("b")
    with pytest.raises(pgknn.InputError, match=r"file\.$"):
        named.neighbors("absent.csv")


@pytest.fixture
def searches(monkeypatch):
    """The number of queries in each search for voters."""
    sizes, voters = [], Index.voters

    def counted(index, queries, *arguments, **options):
        sizes.append(len(queries))
        return voters(index, queries, *arguments, **options)

    monkeypatch.setattr(Index, "voters", counted)
    return sizes


def test_a_warm_call_that_also_reads_from_postgres_searches_once(db, searches):
    points = np.arange(40.0).reshape(20, 2)
    ds = db.create("plane", points, target=points[:, 0] / 4)
    ds.predict(points)
    ds.evaluate(points[:7], points[:7, 0])
    ds.explain(points[0])
    assert searches == [20, 7, 1]


def test_shares_and_sets_come_from_one_search(db, searches):
    points = np.random.default_rng(0).normal(size=(80, 2))
    ds = db.create("blobs", points, target=[*"abcd"] * 20, weights="distance")
    (table,) = ds.iter_predictions(points[:7] + 0.1, proba=True, confidence=0.8)
    assert searches == [80, 7]
    assert table.column_names == ["prediction", "proba_a", "proba_b", "proba_c", "proba_d", "set"]
    assert np.column_stack(table.columns[1:5]) == approx(ds.predict_proba(points[:7] + 0.1))
    assert table["set"].to_pylist() == ds.predict_set(points[:7] + 0.1, 0.8)


def test_a_dataset_with_no_target_lists_neighbors_and_does_not_predict(db):
    ds = db.create("similar", np.eye(3) * [1, 2, 3], k=1)
    assert ds.explain(id=0).neighbors[0].id == 1
    for call in (ds.predict, ds.score, ds.evaluate, ds.predict_proba):
        with pytest.raises(pgknn.InputError, match="no target"):
            call(np.eye(3))


def test_a_label_that_the_dataset_lacks_counts_as_a_miss(houses):
    with pytest.warns(pgknn.DataWarning, match="'maybe'"):
        assert houses.score([SMALL | {"sold": "no"}, SMALL | {"sold": "maybe"}]) == 0.5


def test_a_description_says_what_each_column_was_taken_for(houses):
    found = houses.describe()
    assert (found.task, found.rows, found.classes) == ("classification", 5, {"no": 2, "yes": 2})
    assert found.columns[["name", "role", "kind", "missing"]].to_numpy().tolist() == [
        ["id", "id", "category", 0],
        ["rooms", "feature", "number", 1],
        ["street", "feature", "category", 0],
        ["built", "stored", "date", 0],
        ["sold", "target", "category", 1],
    ]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_warm_client_reads_a_query_as_a_cold_one_does(db, form):
    ds = db.create("points", form(np.eye(3) * [1, 2, 3]), target=["a", "b", "c"], k=1)
    for query in (
        np.array([0, 0, 2.5]),
        np.float32([[0, 0, 2.5]]),
        3 * np.eye(3)[:, ::-1],
        np.array([0, 0, 3]),
    ):
        assert ds.predict(query)[0] == ds.predict(query, algorithm="scan")[0] == "c"
    for query in (
        np.array([0, np.inf, 0]),
        np.array([0, 1e300, 0]),
        np.zeros(4),
        np.zeros((1, 1, 3)),
        {"0": 1},
    ):
        with pytest.raises(pgknn.InputError):
            ds.predict(query)


def test_a_warm_client_fills_a_missing_number_with_the_median(db):
    ds = db.create("d", pd.DataFrame({"x": [1, 5, 30, np.nan]}), k=2, algorithm="brute")  # often missing
    for _ in ("cold", "warm"):
        found = ds.neighbors(pd.DataFrame({"x": [np.nan]}))
        assert (found.ids.tolist(), found.distances.tolist()) == ([[1, 3]], [[0, 0]])


def test_the_list_of_jobs_has_its_columns_before_pgknn_is_set_up(db, bare_url):
    with pgknn.connect(bare_url) as bare:
        assert list(bare.jobs()) == list(db.jobs())
