"""Rows read in many batches, on one connection or two, are the rows of one version."""

import queue
from contextlib import closing

import numpy as np
import pandas as pd
import psycopg
import pytest

from pgknn.engine.calls.session import open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.store import parallel, rows
from tests.services import eventually

ROWS = 3000


@pytest.fixture
def frame():
    """Nulls that first appear late, and a stretch of text that is all empty."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(ROWS), "x": rng.normal(size=ROWS), "c": rng.choice([*"pqr"], ROWS)})
    frame.loc[2500, "x"] = frame.loc[1000:1999, "c"] = None
    return frame.assign(y=rng.choice([*"ab"], ROWS))


@pytest.fixture
def ds(db, frame, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_BYTES", 1)
    monkeypatch.setattr(rows, "PIECES", 2)
    return db.create("long", frame, target="y", k=1)


@pytest.fixture
def second_connection_joined(monkeypatch):
    """Gives whether a second connection joined, once it has tried."""
    outcomes, join = queue.Queue(), parallel.join

    def watched(*arguments):
        joined = False
        try:
            return (joined := join(*arguments))
        finally:
            outcomes.put(joined)

    monkeypatch.setattr(parallel, "join", watched)
    return lambda: outcomes.get(timeout=120)


def read_all(session):
    return session.batches(session.schema.columns)


def test_batches_give_every_value_in_its_place(ds, server, frame, sql, second_connection_joined):
    sql.execute("UPDATE knn_data.long SET c = '' WHERE id >= 2600")
    frame.loc[2600:, "c"] = ""
    with open_session(DatasetCache(server, ds.name)) as session:
        batches = read_all(session)
        first = next(batches)
        assert second_connection_joined()
        found = pd.concat(each.to_pandas() for each in [first, *batches])
    pd.testing.assert_frame_equal(found.sort_values("id", ignore_index=True), frame)


def test_a_write_during_a_read_is_not_mixed_into_it(ds, server, frame, sql, second_connection_joined):
    with open_session(DatasetCache(server, ds.name)) as session:
        sql.execute("UPDATE knn_data.long SET y = 'later' WHERE id % 2 = 0")
        batches = read_all(session)
        first = next(batches)
        assert not second_connection_joined()
        assert [label for each in [first, *batches] for label in each["y"].to_pylist()] == frame["y"].tolist()


def test_a_read_that_is_given_up_leaves_no_lock(ds, server, sql, second_connection_joined):
    with open_session(DatasetCache(server, ds.name)) as session:
        batches = read_all(session)
        next(batches)
        assert second_connection_joined()
    sql.execute("SET lock_timeout = '120s'; TRUNCATE knn_data.long")
    assert len(ds) == 0


def test_a_read_goes_on_alone_when_the_server_has_no_connection_to_spare(ds, server, sql, stack):
    with (
        open_session(DatasetCache(server, ds.name)) as session,
        psycopg.connect(stack.postgres.url("postgres"), autocommit=True) as admin,
    ):
        admin.execute(f"ALTER DATABASE {sql.info.dbname} ALLOW_CONNECTIONS false")
        try:
            assert sum(map(len, read_all(session))) == ROWS
        finally:
            admin.execute(f"ALTER DATABASE {sql.info.dbname} ALLOW_CONNECTIONS true")


def test_a_read_goes_on_alone_while_a_writer_waits_for_the_table(ds, server, sql, second_connection_joined):
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'knn_data.long'::regclass"
    with closing(server.connect()) as writer, open_session(DatasetCache(server, ds.name)) as session:
        writer.pgconn.send_query(b"TRUNCATE knn_data.long")
        eventually(lambda: sql.execute(waiting).rowcount)
        batches = read_all(session)
        first = next(batches)
        assert not second_connection_joined()
        assert len(first) + sum(map(len, batches)) == ROWS


def test_ids_too_many_for_one_value_still_filter(db, monkeypatch):
    monkeypatch.setattr(rows, "LONGEST_VALUE", 1)
    ds = db.create(
        "d", {"id": [f"r{n}" for n in range(200)], "x": np.arange(200) + 0.5}, k=100, algorithm="brute"
    )
    assert ds.neighbors({"x": 0}, where={"x": {">=": 100}}).ids.tolist() == [
        [f"r{n}" for n in range(100, 200)]
    ]
    assert ds.neighbors({"x": 0}, where={"x": -1}).ids.shape == (1, 0)


def test_nulls_scattered_over_many_columns_are_all_found(db, server, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_BYTES", 1)
    monkeypatch.setattr(rows, "PIECES", 1)
    values = np.arange(6000.0).reshape(1000, 6)
    values[np.arange(6) * 150, np.arange(6)] = np.nan
    ds = db.create("d", pd.DataFrame(values).add_prefix("x"))
    with open_session(DatasetCache(server, ds.name)) as session:
        np.testing.assert_equal(session.load_rows().all().points.numbers, values)
