"""Where filtered or dead rows fill an index's search, it widens or gives way to the scan."""

import numpy as np
import pandas as pd
import psycopg
import pytest

import pgknn
from tests.services import database

CLUSTERS = np.random.default_rng(0).normal(size=(40, 16)) * 2


def near(clusters, seed):
    return np.float32(CLUSTERS[clusters] + np.random.default_rng(seed).normal(size=(len(clusters), 16)))


@pytest.fixture(scope="module")
def indexed_template(stack, template):
    """A database to copy, with two tenants of 20 clusters each. Only the first has labels."""
    clusters = np.arange(4000) % 40
    rows = {"e": list(near(clusters, 1)), "tenant": clusters // 20, "y": np.where(clusters < 20, "a", None)}
    rows["share"] = np.random.default_rng(2).random(4000)
    with database(stack, template, name="indexed") as url:
        with pgknn.connect(url) as db:
            ds = db.create("d", pd.DataFrame(rows), target="y", features=["e"], k=10, algorithm="hnsw")
            assert ds.create_index(recall=0.99).run().recall >= 0.99
        yield "indexed"


@pytest.fixture
def url(stack, indexed_template):
    with database(stack, indexed_template) as url:
        yield url


@pytest.fixture
def ds(url):
    with pgknn.connect(url) as db:
        yield db["d"]


def recall(ds, queries, **options):
    found, true = (ds.neighbors(queries, algorithm=name, **options).ids for name in ("hnsw", "brute"))
    return np.mean([np.isin(one, other).mean() for one, other in zip(found, true, strict=True)])


@pytest.mark.slow
def test_a_filter_that_lies_far_from_the_query_keeps_the_recall(ds, in_sql):
    others, own = near(20 + np.arange(60) % 20, 3), near(np.arange(60) % 20, 4)
    assert recall(ds, others, where={"tenant": 0}) >= 0.99
    assert recall(ds, own, where={"share": {"<": 0.3}}) >= 0.99
    for query in others[:8]:  # having a label is a filter too
        found, true = (ds.explain(query, algorithm=name).neighbors for name in ("hnsw", "brute"))
        assert [row.id for row in found] == [row.id for row in true]


@pytest.mark.slow
def test_a_filter_that_many_nearby_rows_match_keeps_the_index(ds, sql, in_sql):
    sql.execute("UPDATE knn._indexes SET ef_search = 40")  # the one measured varies with the graph
    for filter in ({"tenant": 0}, {"share": {"<": 0.5}}):
        assert not in_sql.neighbors(near([0], 4)[0].tolist(), filter=filter)[0]["exact"]


@pytest.mark.slow
def test_dead_rows_widen_the_search_until_vacuum_removes_them(ds, url, server, sql, in_sql):
    sql.execute("UPDATE knn._indexes SET ef_search = 40")
    queries = near([0] * 40, 5)
    with psycopg.connect(url) as holder:
        holder.execute("SELECT pg_current_xact_id()")
        for _ in range(3):
            sql.execute("UPDATE knn_data.d SET e = e + array_fill(0.001, '{16}')::vector WHERE id % 40 = 0")
            in_sql.upkeep(server)
        with in_sql.scanning_the_index(times=2):
            assert len(in_sql.ids(queries[0].tolist(), k=10, algorithm="hnsw")) == 10
        assert recall(ds, queries) >= 0.99
    sql.execute("VACUUM")
    with in_sql.scanning_the_index(times=1):
        in_sql.ids(queries[0].tolist())
