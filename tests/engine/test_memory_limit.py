"""What a client keeps of a dataset stays within `memory_limit`, and answers the same under any."""

import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pytest

import pgknn
from pgknn.engine.calls.routing import streamed_tables
from pgknn.engine.calls.session import open_session
from pgknn.engine.memory.cache import DatasetCache


def table(rows, dims, *, text_ids=False):
    rng = np.random.default_rng(0)
    ids = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(rows)] if text_ids else range(rows)
    frame = pd.DataFrame({"id": ids, "e": list(rng.standard_normal((rows, dims), np.float32))})
    frame["x"] = np.where(np.arange(rows) % 7, rng.normal(size=rows), np.nan)
    return frame.assign(shop=np.arange(rows) % 50, y=rng.choice(["a", "b", None], rows))


def tightest_limit(ds):
    """The least limit, within a twentieth, under which it is served from memory."""
    low, high = 10_000, 100_000_000
    while high > 1.05 * low:
        ds.configure(memory_limit=(limit := int((low * high) ** 0.5)))
        low, high = (low, limit) if "in memory" in ds.describe().search else (limit, high)
    ds.configure(memory_limit=high)
    return high


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "dims", "text_ids"), [(6_000, 128, False), (12_000, 2, True)])
def test_the_limit_holds_through_filters_metrics_and_writes(db, url, rows, dims, text_ids, monkeypatch):
    monkeypatch.setattr("pgknn.search.planner.jit_policy.budget", 0)
    frame = table(rows, dims, text_ids=text_ids)
    ds = db.create("d", frame, target="y", features=["e", "x"], index=False)
    limit, queries = tightest_limit(ds), frame[:8]
    ds.predict(queries), ds.neighbors(queries)  # whatever is loaded once is no part of the dataset
    calls = [{"where": where} for where in (None, {"shop": {"<": 45}}, *({"shop": n} for n in range(3)))]
    with pgknn.connect(url) as other:
        client = other["d"]
        tracemalloc.start()
        try:
            for write in (lambda: None, lambda: ds.upsert(frame[: rows // 40].assign(x=9.0)), ds.refit):
                write()
                for options in (*calls, {"metric": "manhattan"}):
                    client.predict(queries, **options), client.neighbors(queries, **options)
                    assert limit / 4 < tracemalloc.get_traced_memory()[0] < limit
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("target", ["y", "z"])
def test_hidden_rows_give_the_answers_of_a_scan(db, target):
    frame = table(800, 1).assign(e=np.arange(800) % 9, x=lambda all: all["x"].round())  # many rows are equal
    frame["z"] = frame["y"].map({"a": 1.5, "b": -2.25}) * frame["id"]
    ds = db.create("d", frame, target=target, features=["e", "x"], k=9)
    tightest_limit(ds)
    call = ds.predict_proba if target == "y" else ds.predict
    for written in (frame[:1], frame[5:15].assign(e=3), frame[100:300].assign(x=None)):
        ds.upsert(written)
        for where in (None, {"shop": {"<": 30}}, {"shop": 7}):
            found, scanned = ({"where": where, "algorithm": each} for each in ("brute", "scan"))
            assert call(frame[:12], **found) == pytest.approx(call(frame[:12], **scanned))
            assert (ds.neighbors(frame[:12], **found).ids == ds.neighbors(frame[:12], **scanned).ids).all()


def test_a_client_that_followed_the_writes_chooses_the_path_of_a_new_one(db, url):
    ds = db.create("d", {"id": [f"r{n}" for n in range(400)], "x": np.arange(400) / 2}, algorithm="brute")
    tightest_limit(ds)
    long_ids = [letter * 1500 for letter in "abcd"]
    for write, is_kept in [
        (lambda: ds.upsert({"id": long_ids, "x": [1] * 4}), False),
        (lambda: ds.delete(long_ids), True),
    ]:
        ds.neighbors({"x": 0})
        write()
        with pgknn.connect(url) as other:
            assert [("in memory" in each.describe().search) for each in (ds, other["d"])] == [is_kept] * 2


def test_a_dataset_over_its_memory_limit_is_exact(db, monkeypatch):
    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 30_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(40, size=3000), "c": rng.choice([*"pqr"], 3000)})
    ds = db.create("big", frame, target=rng.choice([*"abc"], 3000), k=40)
    queries = frame[:20].assign(c=[*"pqrz"] * 5)
    shares, (_, ids), within = (
        ds.predict_proba(queries),
        ds.neighbors(queries),
        ds.neighbors_within(queries, 0.1),
    )
    ds.configure(memory_limit="20 kB")
    assert ds.predict_proba(queries) == pytest.approx(shares)
    assert (ds.neighbors(queries).ids == ids).all()
    assert [pair[1].tolist() for pair in ds.neighbors_within(queries, 0.1)] == [
        pair[1].tolist() for pair in within
    ]
    assert "memory_limit" in ds.describe().search


def test_a_client_keeps_no_more_than_half_of_what_its_container_may_use(db, monkeypatch):
    frame = table(300, 8)
    ds = db.create("d", frame, target="y", features=["e", "x"])
    expected, needed = ds.predict(frame[:8]).tolist(), tightest_limit(ds)
    ds.configure(memory_limit="2 GB")
    for container, is_kept in ((2 * needed, True), (1.8 * needed, False)):
        monkeypatch.setattr("pgknn.machine.memory_limit", lambda container=container: container)
        assert ("in memory" in ds.describe().search) == is_kept
        assert ds.predict(frame[:8]).tolist() == expected


def test_rows_are_streamed_in_blocks_that_suit_the_container(db, server, monkeypatch):
    def block_sizes():
        with open_session(DatasetCache(server, "d")) as session:
            return [len(each) for each in streamed_tables(session, session.counts)]

    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 30_000)
    ds = db.create("d", table(3_000, 32), features="e", memory_limit=500_000)
    expected = block_sizes()
    ds.configure(memory_limit="2 GB")
    monkeypatch.setattr("pgknn.machine.memory_limit", lambda: 1_000_000)
    assert block_sizes() == expected != [3_000]
