"""Exact searches on encoded vectors give the plain scan's answers, whether or not upkeep has caught up."""

import json

import numpy as np
import pandas as pd
import psycopg
import pytest
from pytest import approx  # noqa: PT013

from tests.sql_dataset import SqlDataset

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

ROWS = 1400
SCAN = '{"algorithm": "scan"}'


def mixed(random):
    return pd.DataFrame(
        {
            "moment": 1.7e9 + random.normal(size=ROWS),
            "gaps": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(size=ROWS)),
            "colour": random.choice(["red", "green", None], ROWS),
            "shop": [f"s{shop}" for shop in random.integers(45, size=ROWS)],
            "shape": list(np.float32(random.normal(size=(ROWS, 3)))),
        }
    )


def embeddings(random):
    points = np.float32(random.normal(size=(ROWS, 20)))
    points[:5] = 0
    return pd.DataFrame({"v": list(points), "tenant": random.integers(1, 8, size=ROWS)})


def far_clusters(random):
    """Within a cluster, float32 keeps next to nothing of the differences."""
    return pd.DataFrame({"x": random.integers(3, size=ROWS) * 1e7 + random.random(ROWS), "z": 0.5})


def grid(random):
    return pd.DataFrame(random.integers(3, size=(ROWS, 3)) / 2, columns=list("abc"))


SPACES = {  # a table, its options, and whether float32 can show a shortlist to be whole
    "euclidean table": (mixed, {}, True),
    "manhattan table": (mixed, {"metric": "manhattan", "weights": "distance"}, True),
    "cosine table": (mixed, {"metric": "cosine"}, True),
    "euclidean tenants": (embeddings, {"partition_by": "tenant", "class_weight": "balanced"}, True),
    "cosine tenants": (embeddings, {"partition_by": "tenant", "metric": "cosine"}, True),
    "chebyshev tenants": (embeddings, {"partition_by": "tenant", "metric": "chebyshev"}, False),
    "far clusters": (far_clusters, {"scaling": "none"}, False),
    "ties": (grid, {}, True),
}


def answers(in_sql, queries, **options):
    """Labels, ids and data, and then the numbers."""
    found = [
        (in_sql.predict(query, **options), in_sql.neighbors(query, **options), in_sql.votes(query, **options))
        for query in queries
    ]
    same = [(label, [(row["id"], row["data"], row["exact"]) for row in rows]) for label, rows, _ in found]
    close = [[row["distance"] for row in rows] + list(votes.values()) for _, rows, votes in found]
    return same, approx(np.concatenate(close).tolist(), rel=1e-12)


def assert_as_scanned(in_sql, queries, **options):
    """By the fast path and by the general one. With no encoding in service, only the plain scan is left."""
    with in_sql.connection.transaction(force_rollback=True):
        in_sql.connection.execute("UPDATE knn._encodings SET in_service = false")
        labels, numbers = answers(in_sql, queries, **options)
    for general in ({}, {"algorithm": "scan"}):
        found = answers(in_sql, queries, **options, **general)
        assert found[0] == labels
        assert found[1].expected == numbers


def encoded_objects(sql):
    query = """
        SELECT relname::text FROM pg_class WHERE relname ~ '^_knn_encoded'
        UNION ALL SELECT proname::text FROM pg_proc WHERE proname ~ '^_knn_search'
    """
    return {name for (name,) in sql.execute(query)}


@pytest.mark.parametrize("space", SPACES)
def test_encoded_vectors_give_the_answers_of_the_plain_scan(db, in_sql, space):
    draw, options, is_provable = SPACES[space]
    random = np.random.default_rng(0)
    ds = db.create(
        "d", draw(random).assign(y=random.choice(["p", "q", "r", None], ROWS)), target="y", **options
    )
    asked = draw(np.random.default_rng(1))[4:10]
    queries = json.loads(asked.to_json(orient="records", double_precision=15))
    assert_as_scanned(in_sql, queries)
    assert any(in_sql.takes_the_fast_path(query, voting=True) for query in queries) == is_provable
    in_postgres, in_memory = (ds.neighbors(asked, algorithm=name) for name in ("scan", "brute"))
    assert in_postgres.ids.tolist() == in_memory.ids.tolist()
    assert in_postgres.distances == approx(in_memory.distances, rel=1e-12)


def test_labels_that_only_their_collation_takes_for_equal_get_votes_of_their_own(db, server, sql, in_sql):
    sql.execute(f"""
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE mail (id int PRIMARY KEY, x float8, y text COLLATE caseless);
        INSERT INTO mail
        SELECT n, n, ('{{spam,Spam,SPAM,sPAM,ham,ham,ham}}'::text[])[1 + n % 7]
        FROM generate_series(1, {ROWS}) n
    """)
    db.attach("d", "mail", target="y", features=["x"], k=7)
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path({"x": 100.2}, voting=True)
    assert sql.execute("""SELECT knn.predict('d', '{"x": 100.2}')""").fetchone() == ("ham",)
    assert db["d"].predict({"x": 100.2}).tolist() == ["ham"]


@pytest.fixture
def tickets(db, server, sql, in_sql):
    """An attached table with a composite key and an enum for a partition. Returns a query."""
    sql.execute(f"""
        DROP TABLE IF EXISTS tickets; DROP TYPE IF EXISTS region;
        CREATE TYPE region AS ENUM ('north', 'south');
        CREATE TABLE tickets (region region, size int, PRIMARY KEY (region, size), "te%am" text, v vector(2));
        INSERT INTO tickets
        SELECT (enum_range(NULL::region))[1 + n % 2], n, 'team ' || n % 3, ARRAY[n, sin(n)]
        FROM generate_series(1, {ROWS}) n
    """)
    db.attach("d", "tickets", target="te%am", features=["v"], partition_by="region", k=3)
    in_sql.upkeep(server)
    return {"region": "north", "v": [100.2, 0]}


def test_a_search_reads_only_its_partitions_vectors_and_a_few_rows(sql, in_sql, tickets):
    read = """
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname ~ '^(_knn_encoded|tickets)' ORDER BY relname = 'tickets'
    """
    for options, most_rows in (({}, 3), ({"ties": "first"}, 60)):
        with sql.transaction():
            before = np.array(sql.execute(read).fetchall())
            assert in_sql.predict(tickets, k=1, **options) == "team 1"
            vectors, rows = (sql.execute(read).fetchall() - before).ravel()
        assert vectors == ROWS / 2
        assert 0 < rows <= most_rows


def test_writes_are_seen_before_they_commit_and_before_they_are_folded_in(url, server, sql, in_sql, tickets):
    def nearest(dataset=in_sql):
        assert dataset.takes_the_fast_path(tickets)
        return [row["id"] for row in dataset.neighbors(tickets)]

    assert nearest() == ["(north,100)", "(north,102)", "(north,98)"]
    after = ["(north,-1)", "(north,101)", "(north,1000)"]
    with psycopg.connect(url) as writer:
        writer.execute("""
            INSERT INTO tickets VALUES ('north', -1, NULL, '[100.2, 0]'), ('north', -2, 'new', NULL);
            UPDATE tickets SET region = 'north' WHERE size = 101;
            UPDATE tickets SET region = 'south' WHERE size = 100;
            UPDATE tickets SET v = '[101.5, 0]' WHERE size = 1000;
            UPDATE tickets SET v = '[9999, 0]' WHERE size = 98;
            DELETE FROM tickets WHERE size = 102
        """)
        assert nearest(SqlDataset(writer, "d")) == after
        sql.execute("INSERT INTO tickets VALUES ('south', -3, 'new', '[0, 0]')")
        assert "encode" in in_sql.upkeep(server)  # past the writer, who commits late
        assert nearest()[0] == "(north,100)"
    for _ in ("in the tail", "folded in"):
        assert nearest() == after
        assert_as_scanned(in_sql, [tickets])
        assert_as_scanned(in_sql, [tickets], filter={"size": {">": 500}})
        in_sql.upkeep(server)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE tickets SET v = v + '[7, 0]'",
        "TRUNCATE tickets;"
        "INSERT INTO tickets SELECT 'north', n, 'a', ARRAY[n, 1] FROM generate_series(1, 2000) n",
        "ALTER TABLE tickets ALTER v TYPE vector(2) USING v + '[7, 0]'",
        "ALTER TABLE tickets RENAME v TO w; ALTER TABLE tickets ADD v vector(2) DEFAULT '[1, 1]';"
        "UPDATE tickets SET v = w + '[7, 0]' WHERE size < 200",
        "ALTER TYPE region RENAME VALUE 'north' TO 'east'; ALTER TYPE region RENAME VALUE 'south' TO 'north'",
        "ALTER TYPE region RENAME TO former; CREATE TYPE region AS ENUM ('south', 'north');"
        "ALTER TABLE tickets ALTER region TYPE region USING region::text::region; DROP TYPE former",
        "SELECT knn.configure('d', metric => 'cosine')",
    ],
    ids=["large write", "truncate", "rewrite", "new column", "renamed label", "swapped enum", "metric"],
)
@pytest.mark.slow
def test_the_plain_scan_answers_until_upkeep_has_caught_up(server, sql, in_sql, tickets, change):
    assert in_sql.takes_the_fast_path(tickets)
    sql.execute(change)
    is_encoded = "configure" in change  # at once
    assert in_sql.takes_the_fast_path(tickets | {"v": [1, 1.2]}, k=1) == is_encoded
    assert_as_scanned(in_sql, [tickets])
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path(tickets | {"v": [1, 1.2]}, k=1) or in_sql.takes_the_fast_path(tickets)
    assert_as_scanned(in_sql, [tickets])
    assert len(encoded_objects(sql)) == 3 + 1  # a table, its two indexes and a function


def test_the_stored_plan_gives_the_same_details(sql, in_sql, tickets):
    assert in_sql.takes_the_fast_path(tickets, k=50, voting=True)
    call = "SELECT * FROM knn.predict_details('d', %s::jsonb, proba => true, settings => %s)"
    stored, general = (sql.execute(call, [json.dumps(tickets), each]).fetchone() for each in (None, SCAN))
    assert stored == general


def test_a_write_that_outdates_the_scaling_is_followed_at_once(db, server, sql, in_sql):
    db.create("d", {"x": np.arange(ROWS) / 7, "z": np.full(ROWS, 0.5)})
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path([3, 9])
    sql.execute("INSERT INTO knn_data.d (x, z) VALUES (200, 9)")
    assert in_sql.ids([3, 9], k=1) == [ROWS]


def test_an_older_snapshot_outlives_the_vectors_that_it_knew(url, server, sql, in_sql, tickets):
    expected = in_sql.neighbors(tickets)
    with psycopg.connect(url) as older:
        older.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        before = encoded_objects(sql)
        sql.execute("SELECT knn.configure('d', metric => 'manhattan')")
        in_sql.upkeep(server)
        assert before.isdisjoint(encoded_objects(sql))
        assert SqlDataset(older, "d").neighbors(tickets) == expected


@pytest.mark.parametrize(
    "drop", ["SELECT knn.drop('d')", "DROP TABLE tickets; SELECT knn._queue_due_upkeep()"]
)
def test_the_vectors_go_with_the_dataset_or_its_table(sql, tickets, drop):
    assert encoded_objects(sql)
    sql.execute(drop)
    assert not encoded_objects(sql)


def test_a_small_dataset_or_one_that_wants_no_index_gets_no_copy(db, server, sql):
    rows = grid(np.random.default_rng(0))
    for name, source, options in (("small", rows[:300], {}), ("d", rows, {"index": False})):
        db.create(name, source, **options)
        assert "encode" not in SqlDataset(sql, name).upkeep(server)
    assert not encoded_objects(sql)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_cells_spare_most_rows_and_change_no_answer(sql, in_sql, metric):
    """With no worker: `knn.create` encodes the rows, and `knn.refit` those written since."""
    sql.execute("SELECT setseed(0)")
    rows = """SELECT round(random() * 300) / 3 AS cell, random()::real AS radius, n % 4 > 0 AS flag,
                     (ARRAY['p', 'q', 'r', NULL])[1 + (random() * 3)::int] AS y
              FROM generate_series(1, 5600) n"""
    sql.execute("SELECT knn.create('d', %s, 'y', settings => %s)", [rows, json.dumps({"metric": metric})])
    random = np.random.default_rng(0)
    queries = [
        {"cell": random.random() * 100, "radius": random.random() * far, "flag": far == 1}
        for far in (1, 1, 1, 9)
    ]
    assert_as_scanned(in_sql, queries)
    assert_as_scanned(in_sql, queries[:2], k=40, filter={"y": "p"})
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname ~ '^_knn_encoded'"
    with sql.transaction():
        ((before,),) = sql.execute(read)
        in_sql.predict(queries[0])
        assert 0 < sql.execute(read).fetchone()[0] - before < 600

    insert = "INSERT INTO knn_data.d (cell, radius, flag, y) VALUES (%(cell)s, %(radius)s, %(flag)s, 'new')"
    sql.execute(insert, queries[3])
    assert in_sql.predict(queries[3], k=1) == "new"
    sql.execute(
        "SELECT knn.refit('d'), knn.calibrate('d', 100)" if metric == "manhattan" else "SELECT knn.refit('d')"
    )
    assert in_sql.takes_the_fast_path(queries[3], k=1)
    assert in_sql.predict(queries[3], k=1) == "new"


@pytest.mark.slow
def test_every_kind_of_call_and_query_gets_the_plain_scans_answer(db, sql, in_sql):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.normal(size=500), "b": np.float32(random.normal(size=500))})
    db.create("d", rows.assign(n=random.integers(9, size=500), y=random.choice(list("pqr"), 500)), target="y")
    query = {"a": 0.1, "b": 0.1, "n": 0}
    assert in_sql.takes_the_fast_path(query, filter={"n": [1, 2]})
    assert not in_sql.takes_the_fast_path(query, filter={"a": {">": 9}})
    calls = """
        SELECT knn.predict('d', q, settings => %(s)s), knn.predict('d', ARRAY[a, b, 3], 4, settings => %(s)s),
            knn.predict('d', to_jsonb(q) || '{"a": "0.5", "n": null}', settings => %(s)s),
            knn.predict('d', q, filter => '{"n": [1, 2]}', settings => %(s)s),
            knn.predict('d', q, settings => coalesce(%(s)s::jsonb, '{}') || '{"weights": "distance"}'),
            ARRAY(SELECT (n.id, round(distance::numeric, 9))
                  FROM knn.neighbors_of('d', id, settings => %(s)s) n),
            (SELECT distance FROM knn.neighbors('d', q, 1, settings => %(s)s)),
            round(knn.outlier_score('d', to_jsonb(q) || '{"a": 3}', settings => %(s)s)::numeric, 9)
        FROM knn_data.d q WHERE id < 25
    """
    sql.execute("SELECT knn.calibrate('d', 100)")
    assert in_sql.takes_the_fast_path(query)
    assert sql.execute(calls, {"s": None}).fetchall() == sql.execute(calls, {"s": SCAN}).fetchall()


@pytest.fixture
def paints(db, sql):
    """Returns a call that lists a query's label and neighbours."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "colour": np.repeat(["Red", "Green", "Teal"], [700, ROWS - 720, 20]),
            "coats": random.choice([1, 2], ROWS),
            "x": np.float32(random.normal(size=ROWS)),
        }
    )
    db.create("d", rows.assign(y=rows["colour"]), target="y", categorical=["coats"], k=3)
    calls = """
        SELECT knn.predict('d', %(q)s::jsonb, settings => %(s)s),
            ARRAY(SELECT (id, round(distance::numeric, 9))
                  FROM knn.neighbors('d', %(q)s::jsonb, settings => %(s)s))
    """
    return lambda query, settings=None: sql.execute(calls, {"q": json.dumps(query), "s": settings}).fetchone()


def test_a_near_row_vouches_for_the_spelling_of_a_querys_categories(sql, paints):
    scans = "SELECT pg_stat_get_xact_numscans('knn_data.d'::regclass)"
    with sql.transaction():
        before = sql.execute(scans).fetchone()
        assert paints({"colour": "Green", "coats": 2, "x": 0.1})[0] == "Green"
        assert sql.execute(scans).fetchone() == before


@pytest.mark.parametrize(
    "change",
    [{}, {"x": 9}, {"colour": " green"}, {"colour": "Blue"}, {"colour": None}, {"coats": "2.0"}, {"x": "1"}],
    ids=str,
)
def test_numbers_and_categories_are_read_as_the_plain_scan_reads_them(paints, change):
    query = {"colour": "Green", "coats": 2, "x": 0.1} | change
    assert paints(query) == paints(query, SCAN)


def test_a_category_that_was_respelled_since_it_was_encoded_is_matched(server, sql, in_sql, paints):
    query = {"colour": "Teal", "coats": 2, "x": 0.1}
    expected = paints(query)
    sql.execute("UPDATE knn_data.d SET colour = 'teal' WHERE colour = 'Teal'")
    assert in_sql.takes_the_fast_path(query)
    assert paints(query) == expected
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path(query)
    assert paints(query) == expected


def test_a_partitions_search_reads_no_row_written_to_another(db, sql, in_sql):
    db.create("d", {"x": np.arange(ROWS) / 7, "shop": np.arange(ROWS) % 4}, partition_by="shop")
    sql.execute("INSERT INTO knn_data.d (x, shop) SELECT n / 100.0, 1 FROM generate_series(1, 90) n")
    sql.execute("INSERT INTO knn_data.d (id, x, shop) VALUES (-1, 0.01, 0)")
    sql.execute("UPDATE knn_data.d SET shop = 0 WHERE id = 1; DELETE FROM knn_data.d WHERE id = 4")
    sql.execute("UPDATE knn_data.d SET shop = 2 WHERE id = 8")
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'd'"
    with sql.transaction():
        ((before,),) = sql.execute(read)
        assert in_sql.ids({"x": 0, "shop": 0}, k=3) == [0, -1, 1]
        assert sql.execute(read).fetchone()[0] - before < 20
    for shop in range(3):
        query = {"x": 0, "shop": shop}
        assert in_sql.ids(query) == in_sql.ids(query, algorithm="scan")


def test_pruning_spares_the_writes_that_are_yet_to_be_folded_in(db, sql, in_sql):
    db.create("d", {"x": np.arange(ROWS) / 7, "shop": np.arange(ROWS) % 4}, partition_by="shop")
    sql.execute("UPDATE knn._encodings SET rows = 50000")  # as if comparing them all were slow
    sql.execute("""
        DO $$ BEGIN FOR n IN 1 .. 1300 LOOP
            SET LOCAL synchronous_commit = off; UPDATE knn_data.d SET x = -n WHERE id = 0; COMMIT;
        END LOOP; END $$
    """)
    assert in_sql.takes_the_fast_path({"x": -2000, "shop": 0})
