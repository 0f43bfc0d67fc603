"""An HNSW index that an attached table already has is measured and used, and stays the application's."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from pgknn.jobs.runner import run_here

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

QUERY = np.sin(np.arange(1, 9) * 0.5).tolist()


def create_table(sql, column, index, rows=150):
    sql.execute(f"""
        DROP TABLE IF EXISTS notes;
        CREATE TABLE notes AS
        SELECT md5(n::text)::uuid AS id, n % 2 AS tenant, 'topic ' || n % 3 AS topic, (
            SELECT array_agg(sin(n * j / 7.0)) FROM generate_series(1, 8) j WHERE n > 3
        )::real[]::{column} AS "Text"
        FROM generate_series(1, {rows}) n;
        ALTER TABLE notes ADD PRIMARY KEY (id);
        CREATE INDEX own ON notes USING hnsw {index}
    """)


def attach(db, **options):
    return db.attach("d", "notes", target="topic", features=["Text"], metric="cosine", **options)


def hnsw_indexes(sql):
    query = "SELECT tablename = 'notes', indexname = 'own' FROM pg_indexes WHERE indexdef ~ 'USING hnsw'"
    return sorted(sql.execute(query))


@pytest.mark.parametrize(
    ("column", "index", "options"),
    [
        ("vector(8)", '("Text" vector_cosine_ops)', {}),
        ("vector(8)", '("Text" vector_cosine_ops) WHERE "Text" IS NOT NULL', {}),
        ("vector(8)", '(("Text"::halfvec(8)) halfvec_cosine_ops)', {}),
        ("halfvec(8)", '("Text" halfvec_cosine_ops)', {}),
        ("vector(8)", '("Text" vector_cosine_ops)', {"partition_by": "tenant"}),
    ],
    ids=["column", "partial", "cast", "halfvec", "partitioned"],
)
@pytest.mark.slow
def test_a_fitting_index_is_measured_and_used(db, server, sql, in_sql, column, index, options):
    create_table(sql, column, index)
    ds = attach(db, algorithm="hnsw", **options)
    measured = in_sql.index(server)
    assert (measured["index"], measured["recall"]) == ("own", 1)
    query = {"Text": QUERY, "tenant": 1}
    sql.execute("INSERT INTO notes VALUES (gen_random_uuid(), 1, 'new', %s::real[])", [QUERY])
    for settings in ({}, {"ties": "first"}):
        with in_sql.scanning_the_index(times=1):
            found = in_sql.neighbors(query, k=3, **settings)
        assert (found[0]["target"], found[0]["exact"]) == ("new", False)
        assert [row["distance"] for row in found] == approx(in_sql.distances(query, k=3, exact=True))
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path(query) == (not options)
    assert hnsw_indexes(sql) == [(True, True)]
    ds.drop_index()
    assert in_sql.neighbors(query)[0]["exact"]
    db.drop("d")
    assert hnsw_indexes(sql) == [(True, True)]


@pytest.mark.parametrize("index", ['("Text" vector_l2_ops)', '("Text" vector_cosine_ops) WHERE tenant = 1'])
def test_beside_one_that_does_not_fit_an_index_is_built_on_a_copy(db, server, sql, in_sql, index):
    create_table(sql, "vector(8)", index)
    attach(db, algorithm="hnsw")
    in_sql.index(server)
    assert not in_sql.neighbors(QUERY)[0]["exact"]
    assert hnsw_indexes(sql) == [(False, False), (True, True)]


@pytest.mark.slow
def test_it_is_measured_unasked_and_the_application_may_drop_it(db, server, sql, in_sql):
    create_table(sql, "vector(8)", '("Text" vector_cosine_ops)', rows=1100)
    ds = attach(db)
    assert run_here(server, in_sql.status()["job"]).result["index"] == "own"
    ds.configure(algorithm="hnsw")
    in_sql.upkeep(server)
    expected = in_sql.distances(QUERY)
    sql.execute("DROP INDEX own")
    found = in_sql.neighbors(QUERY)
    assert ([row["distance"] for row in found], found[0]["exact"]) == (approx(expected), True)
    assert in_sql.status()["status"] == "missing"
    sql.execute('CREATE INDEX own ON notes USING hnsw ("Text" vector_cosine_ops)')
    in_sql.upkeep(server)
    assert run_here(server, in_sql.status()["job"]).result["index"] == "own"
    assert not in_sql.neighbors(QUERY)[0]["exact"]
