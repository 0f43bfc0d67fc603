"""A fit that writes have outdated is stored by a worker or by the owner's client, and answers never wait."""

from contextlib import closing

import psycopg
import pytest

import pgknn
from pgknn.store import readers
from pgknn.store.server import Server
from tests.services import eventually
from tests.sql_dataset import SqlDataset

TABLE = "CREATE TABLE {} (id serial PRIMARY KEY, x float8, z float8, note text)"
INSERT = "INSERT INTO {} (x, z) SELECT i * i, i % 7 FROM generate_series({}, {}) i"
QUERIES = [{"x": 11.0, "z": 2.5}] * 3


def stored_rows(sql, dataset):
    query = "SELECT rows FROM knn._readable WHERE name = %s"
    return sql.execute(query, [dataset]).fetchone()[0]


@pytest.mark.slow
def test_a_worker_refits_and_prunes_unasked_and_lists_no_job(shared_url, shared_db):
    with psycopg.connect(shared_url, autocommit=True) as sql:
        sql.execute(f"{TABLE.format('kept')}; SELECT knn.attach('kept', 'kept', features => '{{x,z}}')")
        sql.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        sql.execute(f"DO $$ BEGIN FOR n IN 1..2600 LOOP {INSERT.format('kept', 'n', 'n')}; END LOOP; END $$")
        sql.execute("COMMIT")
        entries = "SELECT count(*) FROM knn._log JOIN knn._datasets ON uuid = dataset WHERE name = 'kept'"
        eventually(lambda: stored_rows(sql, "kept") == 2600 and sql.execute(entries).fetchone()[0] <= 1001)
        assert sql.execute("SELECT FROM knn.jobs WHERE dataset = 'kept'").fetchall() == []
    assert shared_db.jobs("kept").empty


@pytest.mark.parametrize("is_owner", [True, False])
def test_python_and_sql_agree_as_a_table_grows_and_only_an_owner_stores_the_fit(url, sql, role, is_owner):
    sql.execute(f"{TABLE.format('t')}; SELECT knn.attach('d', 't', features => '{{x,z}}')")
    with role("GRANT SELECT ON t") as (reader, _):
        as_reader = psycopg.conninfo.make_conninfo(url, user=reader)
        with pgknn.connect(url if is_owner else as_reader) as db:
            for first, last in [(1, 6), (7, 7), (8, 30)]:
                sql.execute(INSERT.format("t", first, last))
                rows = sql.execute("SELECT x, z FROM t").fetchall()
                scales = sql.execute("SELECT stddev_pop(x), stddev_pop(z) FROM t").fetchone()
                expected = min(abs((x - 11) / scales[0] + 1j * (z - 2.5) / scales[1]) for x, z in rows)
                assert SqlDataset(sql, "d").distances(QUERIES[0])[0] == pytest.approx(expected)
                assert db["d"].neighbors(QUERIES).distances[0, 0] == pytest.approx(expected)
                assert stored_rows(sql, "d") == (last if is_owner else 0)


def test_a_cached_filter_follows_an_update_of_a_column_that_is_not_searched(db, sql):
    sql.execute(f"{TABLE.format('t')}; {INSERT.format('t', 1, 9)}; UPDATE t SET note = 'open'")
    ds = db.attach("d", "t", features=["x"])

    def nearest(**options):
        return ds.neighbors(QUERIES, k=1, **options).ids[0, 0]

    assert nearest() == nearest(where={"note": "open"}) == 3
    sql.execute("UPDATE t SET note = 'closed' WHERE id = 3")
    assert nearest() == 3
    assert nearest(where={"note": "open"}) == 4
    sql.execute("UPDATE t SET note = 'closed' WHERE id = 4")
    assert nearest(where={"note": "open"}) == 2


def test_upkeep_waits_for_a_client_that_reads_a_large_table_and_for_nobody_else(db, sql, url, monkeypatch):
    db.create("d", {"x": [1.5, 2.5]})
    monkeypatch.setattr(readers, "QUIET_SECONDS", 0.15)
    monkeypatch.setattr(readers, "POLL_SECONDS", 0.05)

    def polls(reader_ends_after):
        reading, seen = db["d"].iter_neighbors({"x": 1}), []
        next(reading)

        def count():
            seen.append(None)
            if len(seen) == reader_ends_after:
                reading.close()

        with closing(Server(url)) as server, closing(reading):
            readers.wait_for_readers(server, "d", count)
        return len(seen)

    assert polls(reader_ends_after=8) == 0
    monkeypatch.setattr(readers, "LEAST_BYTES", 0)
    with sql.transaction():
        sql.execute("LOCK knn_data.d IN ACCESS SHARE MODE")
        assert 8 <= polls(reader_ends_after=8) <= 12
