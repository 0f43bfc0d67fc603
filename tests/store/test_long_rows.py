"""Rows whose pages hide their size are read whole, however much they come to."""

import pyarrow.parquet as pq
import pytest


def long_rows(db, sql, rows, length):
    sql.execute("SET default_toast_compression = lz4")
    source = f"""
        SELECT i AS id, i::float8 AS x, nullif(i || repeat('x', {length}), 3 || repeat('x', {length})) AS body
        FROM generate_series(1, {rows}) i"""
    sql.execute("SELECT knn.create('d', %s, exclude => '{body}', index => false)", [source])
    return db["d"]


@pytest.mark.slow
def test_rows_that_take_several_replies_come_whole_and_in_order(db, sql, tmp_path):
    dataset = long_rows(db, sql, 600, 80_000)
    bodies = {id: f"{id}{'x' * 80_000}" for id in range(1, 601)} | {3: None}
    assert dataset.get(range(600, 3, -1))["body"].tolist() == [bodies[id] for id in range(600, 3, -1)]
    dataset.export(tmp_path / "d.parquet", where={"x": {">": 1}})
    assert pq.read_table(tmp_path / "d.parquet")["body"].to_pylist() == list(bodies.values())[1:]


@pytest.mark.faults
def test_get_passes_the_gigabyte_that_one_reply_holds(db, sql):
    assert long_rows(db, sql, 2000, 600_000).get(range(1, 2001))["body"].str.len().sum() > 2**30


@pytest.mark.faults
def test_neighbors_pass_the_size_that_one_jsonb_holds(db, sql):
    long_rows(db, sql, 30_000, 10_000)
    found = "SELECT count(*), bool_and(rank = (data ->> 'x')::int) FROM knn.neighbors('d', '[0]', k => 30000)"
    assert sql.execute(found).fetchall() == [(30_000, True)]
