"""What a client keeps between calls, and when a search needs no session."""

import numpy as np
import pytest

from pgknn.engine.calls import fast_path
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import CallOptions, open_session
from pgknn.engine.memory.cache import DatasetCache


@pytest.fixture
def line(db):
    rows = {"x": np.arange(1000.0), "town": ["Oslo", "Bergen"] * 500, "y": ["a", "b"] * 500}
    return db.create("line", rows, target="y", k=1, algorithm="brute", scaling="none")


@pytest.fixture
def cache(server, line):
    """With the rows loaded."""
    cache = DatasetCache(server, line.name)
    predict(cache, 0)
    return cache


def predict(cache, x, town="Oslo", where=None, **settings):
    given, options = QueryInput({"x": x, "town": town}), CallOptions(settings, where)
    return fast_path.search(cache, options, given, Searcher.predict, voting=True).item()


@pytest.mark.parametrize(
    "call",
    [{"where": {"y": "b"}}, {"metric": "manhattan"}, {"class_weight": {"b": 9}}, {"scaling": "robust"}],
    ids=str,
)
def test_only_the_first_call_with_new_options_opens_a_session(cache, call):
    first = predict(cache, 4, k=3, **call)
    assert cache.sessions == 2
    assert predict(cache, 4, k=3, **call) == predict(cache, "4", k=3, **call) == first
    assert cache.sessions == 2


def test_another_k_or_weighting_needs_no_session(cache):
    assert [predict(cache, 4, k=3), predict(cache, 4, k=3, weights="distance")] == ["b", "a"]
    assert cache.sessions == 1


def test_a_small_write_goes_to_the_tail_and_reloads_nothing(cache, line):
    before = cache.version.rows.main.rows
    line.upsert({"x": 0.2, "town": "Oslo", "y": "b"})
    assert predict(cache, 0.2) == "b"
    line.configure(k=2, weights="distance")
    assert predict(cache, 0.2) == "b"
    assert cache.version.rows.main.rows is before
    assert len(cache.version.rows.tail) == 1


def test_small_writes_need_no_session(cache, line):
    for x, town in (0.2, "Oslo"), (0.4, "Oslo"), (0.3, None):
        line.upsert({"id": 5000, "x": x, "town": town, "y": "b"})
        assert predict(cache, x, town) == "b"
        assert predict(cache, 0) == "a"
    line.delete([0, 5000])
    assert predict(cache, 1, "Bergen") == "b"
    assert cache.version.rows.counts.rows == 999
    assert cache.sessions == 2  # the last leaves fewer than 1,000 rows, which takes a new fit


def test_a_client_that_follows_writes_sees_the_one_that_outdates_the_fit(db, server):
    ds = db.create("d", {"x": np.arange(1150.0), "z": np.arange(1150.0) ** 2}, k=2, algorithm="brute")
    cache, given = DatasetCache(server, "d"), {"x": 0.5, "z": 3}
    with server.connection() as connection:
        for first in range(1140, 980, -10):
            connection.execute("DELETE FROM knn_data.d WHERE id >= %s", [first])
            found = fast_path.search(
                cache, CallOptions(), QueryInput(given), Searcher.neighbors, voting=False
            )
            np.testing.assert_allclose(found[0], ds.neighbors(given, algorithm="scan").distances)
    assert 2 <= cache.sessions <= 4


def test_a_table_that_is_renamed_between_writes_is_followed(cache, line, server):
    line.upsert({"x": 0.2, "town": "Oslo", "y": "b"})
    assert predict(cache, 0.2) == "b"
    with server.connection() as connection:
        connection.execute("ALTER TABLE knn_data.line RENAME TO moved")
        connection.execute("UPDATE knn_data.moved SET y = 'a' WHERE x = 0.2")
    assert predict(cache, 0.2) == "a"


def test_rows_that_outgrow_the_memory_limit_are_let_go(cache, line):
    assert predict(cache, 4, memory_limit=0) == "a"
    assert cache.version.rows is not None
    line.configure(memory_limit="20 kB")
    assert predict(cache, 4) == "a"
    assert cache.version.rows is None


def test_filters_used_in_turn_are_kept_while_they_hold_no_more_than_the_dataset(cache):
    filters = {least: {"x": {">=": least}} for least in (900, 800, 300)}
    for least in (900, 800, 900, 300):
        predict(cache, 0, where=filters[least])
    kept = [cache.version.filtered.get(where) for where in filters.values()]
    assert [segments and sum(map(len, segments)) for segments in kept] == [100, None, 700]


def test_gaps_are_filled_in_place_and_anew_after_a_refit(db, server):
    ds = db.create("d", {"x": [0.0, 2.0, None] * 400}, k=1, scaling="none", algorithm="brute")
    cache = DatasetCache(server, "d")
    with open_session(cache) as session:
        rows, space = session.load_rows().main.rows, session.space()
    assert rows.filled(space).numbers is rows.filled(space).numbers
    ds.upsert({"x": 2.0})
    ds.refit()
    given = QueryInput([{"x": 1}, {"x": 2}])
    distances, ids = fast_path.search(cache, CallOptions({"k": 3}), given, Searcher.neighbors, voting=False)
    assert (distances[0, 0], ids[1].tolist()) == (1, [1, 2, 4])
    assert cache.version.rows.main.rows is rows
