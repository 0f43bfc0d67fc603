"""An index is trusted for as long as the rows are largely those that its recall was measured on."""

import pytest

from pgknn import DataWarning
from pgknn.errors import Error
from pgknn.jobs.runner import run_here

WIDTH = 65  # wide enough for the fast path


def point(seed):
    return f"ARRAY(SELECT sin(({seed}) * j) FROM generate_series(1, {WIDTH}) j)::vector({WIDTH})"


def insert(first, last):
    return f"INSERT INTO knn_data.d SELECT n, {point('n')} FROM generate_series({first}, {last}) n"


def queued(sql):
    return [id for (id,) in sql.execute("SELECT id FROM knn.jobs WHERE status = 'queued'")]


def is_scanned(sql):
    """By the fast path and by the general path alike."""
    (exact,) = {
        sql.execute(f"SELECT exact FROM knn.neighbors('d', {point(0.5)}, settings => {settings})").fetchone()[
            0
        ]
        for settings in ("NULL", "'{}'")
    }
    return exact


@pytest.fixture
def indexed(server, sql):
    """Sixty rows, of which only six have a target."""
    sql.execute(f"""
        CREATE TEMP TABLE source AS SELECT id, {point("id")} AS v, CASE WHEN id <= 6 THEN 'p' END AS y
        FROM generate_series(1, 60) id;
        SELECT knn.create('d', 'source', target => 'y', settings => '{{"algorithm": "hnsw"}}')
    """)
    return run_here(server, *queued(sql)).result


@pytest.mark.parametrize(
    "writes",
    [
        [f"UPDATE source SET v = {point('-id')}", "SELECT knn.refresh('d')"],
        ["TRUNCATE knn_data.d", insert(1, 20)],
        [f"UPDATE knn_data.d SET v = {point('-id')} WHERE y IS NULL"],
        ["DELETE FROM knn_data.d WHERE id > 30"],
        [f"DELETE FROM knn_data.d WHERE id = {id}; {insert(-id, -id)}" for id in range(1, 21)],
        [insert(61, 120)],
        [
            "ALTER TABLE knn_data.d DISABLE TRIGGER USER",
            f"UPDATE knn_data.d SET v = {point('-id')}",
            "SELECT knn.refit('d')",
        ],
    ],
    ids=["refresh", "truncate", "update", "delete", "churn", "growth", "triggers off"],
)
@pytest.mark.slow
def test_an_index_whose_rows_have_turned_over_is_stale_until_rebuilt(
    db, server, sql, in_sql, indexed, writes
):
    ds = db["d"]
    ds.neighbors([[0.5] * WIDTH])
    assert not is_scanned(sql)
    for write in writes:
        sql.execute(write)
    assert in_sql.status()["status"] == "stale"
    assert is_scanned(sql)
    with pytest.warns(DataWarning, match="since its recall was measured"):
        ds.neighbors([[0.5] * WIDTH])
    rebuilt = run_here(server, *queued(sql)).result
    assert (rebuilt["rows"], is_scanned(sql)) == (len(ds), False)
    assert rebuilt["index"] != indexed["index"]


def test_small_writes_cost_nothing_and_growth_is_measured_while_the_index_answers(
    server, sql, in_sql, indexed
):
    sql.execute(f"""
        UPDATE source SET y = 'q';
        UPDATE source SET v = {point("-id")} WHERE id = 1;
        SELECT knn.refresh('d');
        UPDATE knn_data.d SET y = 'r', v = v;
        DELETE FROM knn_data.d WHERE id <= 2;
        {insert(61, 70)}
    """)
    assert "catch up" in in_sql.status()["reason"]  # with the refresh, whose rows the log does not name
    in_sql.upkeep(server)
    assert (queued(sql), is_scanned(sql)) == ([], False)
    sql.execute(insert(71, 100))
    assert not is_scanned(sql)
    assert run_here(server, *queued(sql)).result["rows"] == 98


def test_a_job_that_finds_the_table_empty_does_not_lose_the_index_for_good(server, sql, in_sql, indexed):
    sql.execute("SELECT knn.configure('d', algorithm => 'auto'); TRUNCATE knn_data.d")
    assert queued(sql) == []
    with pytest.raises(Error, match="too few"):
        in_sql.index(server)
    sql.execute(insert(1, 20))
    assert queued(sql) == []  # so few are scanned anyway
    sql.execute(insert(21, 1000))
    assert len(queued(sql)) == 1


@pytest.mark.parametrize("algorithm", ["auto", "hnsw"])
def test_writes_that_change_a_small_datasets_scaling_queue_no_job(db, server, sql, in_sql, algorithm):
    ds = db.create("d", [{"x": x / 2, "z": x % 7} for x in range(80)], algorithm=algorithm)
    in_sql.index(server)
    for id in queued(sql):
        run_here(server, id)
    for x in range(5):
        ds.upsert({"x": x, "z": 9})
    assert queued(sql) == []
    assert in_sql.neighbors([0, 9], k=1)[0]["id"] == "80"


def test_a_dropped_index_leaves_nothing_behind_and_does_not_come_back(db, server, sql, in_sql, indexed):
    ds = db["d"]
    waiting = ds.create_index()
    ds.drop_index()
    assert (waiting.status, in_sql.status(), ds.settings.algorithm) == ("cancelled", None, "auto")
    assert not sql.execute("SELECT FROM pg_class WHERE relname LIKE '%hnsw%'").rowcount
    sql.execute(insert(61, 200))
    ds.configure(metric="cosine")
    assert (queued(sql), is_scanned(sql)) == ([], True)
    assert in_sql.index(server)["rows"] == 200


def test_upkeep_queues_the_rebuild_for_an_attached_table_once(server, sql, in_sql):
    rows = f"SELECT id, {point('id')} FROM generate_series({{}}, {{}}) id"
    sql.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, v vector({WIDTH})); INSERT INTO t {rows.format(1, 60)};
        SELECT knn.attach('d', 't', settings => '{{"algorithm": "hnsw"}}')
    """)
    run_here(server, *queued(sql))
    sql.execute(f"INSERT INTO t {rows.format(61, 120)}")
    assert (queued(sql), is_scanned(sql)) == ([], True)
    in_sql.upkeep(server)
    assert in_sql.upkeep(server) == []
    assert (run_here(server, *queued(sql)).result["rows"], is_scanned(sql)) == (120, False)
