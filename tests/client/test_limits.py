"""Each stated limit works, and one step past it is refused at once with the limit named."""

import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import pgknn
from tests.services import deadline

RNG = np.random.default_rng(0)


@contextmanager
def refused_at_once(limit):
    """The tight limit is on CPU time, which other work on the machine does not add to."""
    with deadline(5, time.process_time), deadline(30), pytest.raises(pgknn.InputError, match=limit) as caught:
        yield
    assert len(str(caught.value)) < 500


def assert_finds_each_row(ds, rows):
    for algorithm in ("brute", "scan"):
        distances, ids = ds.neighbors(rows, k=1, algorithm=algorithm)
        assert (distances.max(), ids.ravel().tolist()) == (0, list(range(len(rows))))


def numbers(columns):
    return pd.DataFrame(RNG.normal(size=(6, columns))).add_prefix("c")


def words(columns):
    return numbers(columns).map(lambda value: f"category {value:.2f} of many")


@pytest.mark.slow
@pytest.mark.parametrize("table", [numbers, words])
def test_a_table_has_up_to_a_thousand_columns(db, table):
    rows = table(998).assign(id=range(6), y=list("ababab"))
    if table is words:  # more than a page holds
        with refused_at_once("fewer text columns"):
            db.create("d", rows, target="y")
    else:
        ds = db.create("d", rows, target="y")
        ds.upsert(rows)
        assert_finds_each_row(ds, rows)
        assert ds.get(range(6))[rows.columns].equals(rows)
    for wider in (rows.assign(more=1.5, most=2.5), rows.drop(columns="id").assign(more=1.5, most=2.5)):
        with refused_at_once("1,000"):
            db.create("e", wider, target="y")


def test_a_vector_has_up_to_sixteen_thousand_dimensions(db):
    points = RNG.normal(size=(6, 16_001)).astype(np.float32)
    ds = db.create("d", points[:, 1:], scaling="standard")
    assert_finds_each_row(ds, points[:, 1:])
    with refused_at_once("16,000"):
        db.create("e", points)


@pytest.mark.slow
def test_k_goes_up_to_a_hundred_thousand(db):
    x = np.arange(100_002.0)
    ds = db.create("d", pd.DataFrame({"x": x, "y": x + 0.5}), target="y", index=False, k=100_000)
    for algorithm in ("brute", "kd_tree", "scan"):
        assert ds.predict({"x": 0}, algorithm=algorithm) == pytest.approx([50_000])
    assert ds.neighbors({"x": 0}).ids.tolist() == [list(range(100_000))]
    for call in (lambda k: ds.predict({"x": 0}, k=k), lambda k: ds.configure(k=k)):
        with refused_at_once("100,000"):
            call(100_001)


@pytest.mark.faults
def test_tuning_takes_up_to_ten_thousand_candidates_and_neighbors(db):
    x = RNG.random(10_300)
    ds = db.create("d", pd.DataFrame({"x": x, "y": x > 0.8}), target="y", index=False)
    result = ds.tune(k=range(1, 10_001), cv=0.01).run()
    trials = result.trials
    assert trials["k"].tolist() == list(range(1, 10_001))
    assert trials["score"].iloc[0] > 0.95
    assert trials["score"].iloc[-1] == pytest.approx(result.baseline)  # nearly all rows vote
    for grid in ({"k": 10_001}, {"k": range(1, 10**12)}, {"k": range(1, 5_002), "ties": ["share", "first"]}):
        with refused_at_once("10,000"):
            ds.tune(**grid)


def test_a_name_has_up_to_63_bytes_and_a_column_name_a_thousand_characters(db):
    name, first, second = "é" * 31 + "s", "é" * 999 + "a", "é" * 999 + "b"
    rows = numbers(2).set_axis([first, second], axis=1)
    assert_finds_each_row(db.create(name, rows), rows)
    assert db[name].get([0]).columns.tolist() == ["id", first, second]
    for call in (db.create, db.drop, db.__getitem__):
        for too_long in (name + "s", name * 100_000):
            with refused_at_once("63 bytes"):
                call(too_long)
    with refused_at_once("1,000"):
        db.create("e", rows.add_suffix("s"))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_cell_holds_up_to_a_megabyte(db, tmp_path, suffix):
    text = "z" + RNG.bytes(500_000).hex()[2:]
    rows = pd.DataFrame({"x": [1.5, 2.5], "note": [text + "a", text + "b"]})
    db.create("d", rows).export(file := tmp_path / f"d.{suffix}")
    ds = db.create("again", file)
    assert_finds_each_row(ds, rows)
    assert ds.get([0, 1])["note"].tolist() == rows["note"].tolist()
    for call in (ds.upsert, ds.neighbors, lambda rows: db.create("e", rows)):
        with refused_at_once("1 MB"):
            call(rows.assign(id=[0, 1], note=text + "ab"))
