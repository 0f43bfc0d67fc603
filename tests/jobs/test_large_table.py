"""An attached table of many tenants, far over `memory_limit`: nothing reads all of it at once, or twice."""

from contextlib import closing

import numpy as np
import pandas as pd
import psycopg
import pytest

import pgknn
from pgknn.engine.calls import sparse_batches
from pgknn.jobs import predict_into, tune_rows, upkeep
from pgknn.jobs.runner import run_here
from pgknn.store import aggregates
from pgknn.store.server import Server
from tests.services import database

ROWS, TENANTS, WIDTH, LIMIT = 2_400, 20, 32, "100 kB"
TABLES = f"""
    SELECT setseed(0);
    CREATE TABLE points AS
        SELECT id, id % {TENANTS} AS tenant, (x[1] > 0.5) = (id % 2 = 0) AS y, x::vector({WIDTH}) AS e
        FROM generate_series(0, {ROWS + 399}) id,
            LATERAL (SELECT array_agg(random() / n) FROM generate_series(1, {WIDTH} + 0 * id) n) AS drawn (x);
    CREATE TABLE queries AS SELECT id, tenant, e FROM points WHERE id >= {ROWS};
    DELETE FROM points WHERE id >= {ROWS};
    ALTER TABLE points ADD PRIMARY KEY (id);
    CREATE INDEX ON points (tenant)
"""
BY_HAND = """
    SELECT tenant, e::real[], (SELECT avg(y::int) > 0.5 FROM (
        SELECT y FROM points WHERE tenant = q.tenant ORDER BY e <-> q.e LIMIT 5) nearest)
    FROM queries q ORDER BY id
"""


@pytest.fixture(scope="module")
def url(stack, template):
    with (
        database(stack, template) as url,
        psycopg.connect(url, autocommit=True) as sql,
        pgknn.connect(url) as db,
    ):
        sql.execute(TABLES)
        db.attach("points", "points", target="y", partition_by="tenant", memory_limit=LIMIT)
        with closing(Server(url)) as server:
            run_here(server, upkeep.submit(server, "points", {}))
        yield url


@pytest.fixture
def queries(sql):
    return pd.DataFrame(sql.execute(BY_HAND).fetchall(), columns=["tenant", "e", "y"])


@pytest.fixture
def fetched(monkeypatch):
    """How many rows' features each reply has brought."""
    counts, fetch = [], aggregates.fetch

    def counting(*arguments, **options):
        table = fetch(*arguments, **options)
        counts.append(len(table) if "e" in table.column_names else 0)
        return table

    monkeypatch.setattr(aggregates, "fetch", counting)
    return counts


def test_a_batch_reads_each_tenant_once_and_few_at_a_time(db, queries, fetched):
    np.testing.assert_equal(db["points"].predict(queries), queries["y"].to_numpy())
    assert sum(fetched) == ROWS
    assert max(fetched) <= ROWS / 10


def test_a_row_of_each_tenant_is_answered_in_postgres(db, queries, fetched, monkeypatch):
    monkeypatch.setattr(sparse_batches, "QUERY_ROWS", 0)  # as if the tenants were large
    ds, few = db["points"], queries[:TENANTS]
    np.testing.assert_equal(ds.predict(few), few["y"].to_numpy())
    found = ds.predict_details(few, proba=True)
    assert not any(fetched)
    pd.testing.assert_frame_equal(found, ds.predict_details(few, proba=True, algorithm="brute"), atol=1e-9)


def test_more_rows_of_each_are_too_where_tenants_are_interleaved(db, sql, queries, fetched, monkeypatch):
    monkeypatch.setattr(sparse_batches, "QUERY_ROWS", 0)
    ds, some = db["points"], queries[: 12 * TENANTS]
    sql.execute("ANALYZE points")
    np.testing.assert_equal(ds.predict(some), some["y"].to_numpy())
    assert not any(fetched)
    sql.execute("CLUSTER points USING points_tenant_idx; ANALYZE points")
    np.testing.assert_equal(ds.predict(some), some["y"].to_numpy())
    assert any(fetched)


def test_the_parts_of_predict_into_share_the_tenants_out(db, sql, queries, fetched, monkeypatch):
    monkeypatch.setattr(predict_into, "MOST_ROWS_PER_PART", 100)
    db["points"].predict_into("answers", "queries").run()
    written = sql.execute("SELECT prediction FROM answers ORDER BY id").fetchall()
    assert [label for (label,) in written] == queries["y"].tolist()
    assert sum(fetched) == ROWS


def test_a_tune_takes_a_sample_of_whole_tenants(db, monkeypatch):
    monkeypatch.setattr(tune_rows, "LEAST_LIMIT", 0)
    ds = db["points"]
    result = ds.tune(k=[5], cv="loo").run()
    assert result.rows == ROWS // TENANTS
    assert "1 of the 20 partitions, with 120 of their 2,400 rows" in " ".join(result.notes)
    scores = (ds.score(where={"tenant": tenant}) for tenant in range(TENANTS))
    assert any(score == pytest.approx(result.best_score) for score in scores)


def test_a_tune_copies_no_more_tenants_than_its_container_holds(db, monkeypatch):
    monkeypatch.setattr(tune_rows, "LEAST_LIMIT", 0)
    ds = db["points"]
    monkeypatch.setattr("pgknn.machine.memory_limit", lambda limit=ds.settings.memory_limit: 2 * limit)
    ds.configure(memory_limit="2 GB")
    try:
        assert ds.tune(k=[5], cv="loo").run().rows == ROWS // TENANTS
    finally:
        ds.configure(memory_limit=LIMIT)


def test_a_tune_of_some_tenants_is_scaled_as_the_whole_table_is(db, monkeypatch):
    ds, results = db["points"], []
    for least_limit in (400_000, 10**9):
        monkeypatch.setattr(tune_rows, "LEAST_LIMIT", least_limit)
        options = {"k": [1, 5], "scaling": ["none", "minmax"], "cv": 3, "where": {"tenant": [3, 4]}}
        results.append(ds.tune(**options).run())
    pd.testing.assert_frame_equal(results[0].trials, results[1].trials)
    assert results[0].notes == results[1].notes
