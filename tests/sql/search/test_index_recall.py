"""Where filtered or dead rows crowd an index's search, it widens or gives way to the scan."""

import hashlib
import re

import numpy as np
import pandas as pd
import psycopg
import pytest

from pgknn_migrations.files import FUNCTIONS

CLUSTERS = np.random.default_rng(0).normal(size=(40, 16)) * 2


def near(clusters, seed):
    return np.float32(CLUSTERS[clusters] + np.random.default_rng(seed).normal(size=(len(clusters), 16)))


@pytest.fixture
def ds(db, server, in_sql):
    """Two tenants with 20 clusters each. Only the first has labels."""
    clusters = np.arange(4000) % 40
    rows = {"e": list(near(clusters, 1)), "tenant": clusters // 20, "y": np.where(clusters < 20, "a", None)}
    rows["share"] = np.random.default_rng(2).random(4000)
    ds = db.create("d", pd.DataFrame(rows), target="y", features=["e"], k=10, algorithm="hnsw")
    assert in_sql.index(server)["recall"] >= 0.99
    return ds


def recall(ds, queries, **options):
    found, true = (ds.neighbors(queries, algorithm=name, **options).ids for name in ("hnsw", "brute"))
    return np.mean([np.isin(one, other).mean() for one, other in zip(found, true, strict=True)])


def test_a_filter_that_lies_far_from_the_query_keeps_the_recall(ds, in_sql):
    others, own = near(20 + np.arange(60) % 20, 3), near(np.arange(60) % 20, 4)
    assert recall(ds, others, where={"tenant": 0}) >= 0.99
    assert recall(ds, own, where={"share": {"<": 0.3}}) >= 0.99
    for query in others[:8]:  # having a label is a filter too
        found, true = (ds.explain(query, algorithm=name).neighbors for name in ("hnsw", "brute"))
        assert [row.id for row in found] == [row.id for row in true]


def test_a_filter_that_many_nearby_rows_match_keeps_the_index(ds, sql, in_sql):
    sql.execute("UPDATE knn._indexes SET ef_search = 40")  # the one measured varies with the graph
    for filter in ({"tenant": 0}, {"share": {"<": 0.5}}):
        assert not in_sql.neighbors(near([0], 4)[0].tolist(), filter=filter)[0]["exact"]


def test_dead_rows_widen_the_search_until_vacuum_removes_them(ds, url, sql, in_sql):
    sql.execute("UPDATE knn._indexes SET ef_search = 40")
    queries = near([0] * 40, 5)
    with psycopg.connect(url) as holder:
        holder.execute("SELECT pg_current_xact_id()")
        for _ in range(3):
            sql.execute("UPDATE knn_data.d SET share = share + 1 WHERE id % 40 = 0")
        with in_sql.scanning_the_index(times=2):
            assert len(in_sql.ids(queries[0].tolist())) == 10
        assert recall(ds, queries) >= 0.99
    sql.execute("VACUUM knn_data.d")
    with in_sql.scanning_the_index(times=1):
        in_sql.ids(queries[0].tolist())


def test_the_scan_answers_where_postgres_does_not_count_index_entries(db, server, sql, in_sql):
    db.create("d", near(np.arange(60) % 40, 1), algorithm="hnsw")
    in_sql.index(server)
    assert not in_sql.neighbors([0] * 16)[0]["exact"]
    sql.execute("SET track_counts = off")
    assert in_sql.neighbors([0] * 16)[0]["exact"]


def test_an_index_with_keys_of_another_version_is_stale(db, server, sql, in_sql):
    db.create("d", [{"x": x / 2, "z": x % 7} for x in range(30)], algorithm="hnsw")
    in_sql.index(server)
    sql.execute("UPDATE knn._indexes SET key_version = 0")
    assert "upgrade" in in_sql.status()["reason"]
    assert in_sql.neighbors([0, 0])[0]["exact"]


def test_the_pieces_of_a_key_change_only_with_their_version():
    """If this fails and the pieces return something new, raise knn._key_version. Then give the new hash."""
    text = (FUNCTIONS / "4_search/62_index_keys.sql").read_text()
    pieces = text[text.index("knn._key_numbers") : text.index("-- Makes the function of a key")]
    digest = hashlib.sha256(" ".join(re.sub("--.*", "", pieces).split()).encode()).hexdigest()[:12]
    assert (re.findall(r"_key_version\(\).*\nRETURN (\d+)", text), digest) == (["1"], "2f826dd258b9")
