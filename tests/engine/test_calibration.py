"""The stored calibration: who stores and reads it, when it is renewed, and what SQL does without one."""

from contextlib import closing
from uuid import uuid4

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from pgknn.store import samples
from tests.engine.test_confidence import blobs, fan
from tests.engine.test_details import assert_same, in_sql
from tests.services import eventually

TEST = fan(4, 1).round(6)
DETAILS = """SELECT high FROM knn.predict_details('d', '{"x": 5}')"""


def stored(sql):
    found = sql.execute("""
        SELECT document FROM knn._calibrations JOIN knn._job_datasets ON uuid = dataset WHERE name = 'd'
    """).fetchone()
    return found and found[0]


@pytest.fixture
def role(sql):
    name = f"reader_{uuid4().hex}"
    sql.execute(f"CREATE ROLE {name}")
    return name


def as_role(url, role):
    return make_conninfo(url, options=f"-c role={role}")


def test_what_one_client_stores_serves_sql_and_other_roles(db, url, sql, role, monkeypatch):
    found = db.create("d", fan(1500, 0), target="value").predict_details(TEST)
    assert stored(sql)["rows"] == 1500
    assert_same(in_sql(sql, "d", TEST), found)
    sql.execute(f"GRANT SELECT ON knn_data.d TO {role}")
    monkeypatch.setattr(samples, "sample_rows", lambda *_: pytest.fail("calibrated again"))
    with closing(pgknn.connect(as_role(url, role))) as reader:
        assert_same(reader["d"].predict_details(TEST), found)
        assert_same(reader["d"].predict_details(TEST, k=5, algorithm="brute"), found)


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE knn_data.d SET value = value * 2 WHERE id < {}",
        "DELETE FROM knn_data.d WHERE id < {}",
        "INSERT INTO knn_data.d (x, value) SELECT x + 0.01, -value FROM knn_data.d WHERE id < {}",
    ],
)
def test_it_is_renewed_once_a_tenth_of_the_rows_have_changed(db, sql, write):
    ds = db.create("d", fan(1200, 0), target="value")
    ds.predict_details(TEST)
    first = stored(sql)
    for rows, is_kept in ((40, True), (200, False)):
        sql.execute(write.format(rows))
        assert_same(ds.predict_details(TEST), in_sql(sql, "d", TEST))
        assert (stored(sql) == first) == is_kept


def test_sql_uses_none_that_is_for_other_settings_or_other_rows(db, sql):
    ds = db.create("d", fan(100, 0), target="value")
    ds.predict_details(TEST)
    changes = (
        "SELECT knn.configure('d', k => 1)",
        "UPDATE knn_data.d SET value = value * 10",
        "TRUNCATE knn_data.d; INSERT INTO knn_data.d (x, value) SELECT i, i FROM generate_series(1, 9) i",
    )
    for change in changes:
        sql.execute(change)
        assert_same(in_sql(sql, "d", TEST), ds.predict_details(TEST))


def test_a_reader_stores_none_and_keeps_its_own_through_a_write(db, url, sql, role, monkeypatch):
    ds = db.create("d", fan(200, 0), target="value")
    sql.execute(f"GRANT SELECT ON knn_data.d TO {role}")
    with closing(pgknn.connect(as_role(url, role))) as reader:
        reader["d"].predict_details(TEST)
        ds.upsert({"x": 1.5, "value": 4.0})
        monkeypatch.setattr(samples, "sample_rows", lambda *_: pytest.fail("calibrated again"))
        reader["d"].predict_details(TEST)
    assert stored(sql) is None


def test_only_the_owner_writes_it_and_a_restricted_role_cannot_read_it(db, url, sql, role):
    db.create("d", fan(100, 0), target="value").predict_details(TEST)
    sql.execute(f"GRANT SELECT ON knn_data.d TO {role}")
    with psycopg.connect(as_role(url, role), autocommit=True) as reader:
        assert stored(reader) == stored(sql)
        assert reader.execute("UPDATE knn._calibrations SET document = '{}'").rowcount == 0
        assert reader.execute("DELETE FROM knn._calibrations").rowcount == 0
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute("SELECT knn.calibrate('d')")
        sql.execute(
            "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON knn_data.d USING (x > 3)"
        )
        assert stored(reader) is None
        assert reader.execute("SELECT knn._calibration_state(knn._describe('d'))").fetchone() == (None,)


@pytest.mark.parametrize("mode", ["READ ONLY", "ISOLATION LEVEL SERIALIZABLE"])
def test_sql_answers_with_none_stored_and_writes_nothing(sql, mode):
    sql.execute("SELECT knn.create('d', 'SELECT i AS x, sin(i) AS y FROM generate_series(1, 50) i', 'y')")
    sql.execute(f"BEGIN {mode}")
    assert np.isfinite(sql.execute(DETAILS).fetchone()[0])
    assert sql.execute("SELECT pg_current_xact_id_if_assigned()").fetchone() == (None,)
    sql.execute("COMMIT")


def test_storing_neither_waits_for_a_writer_nor_fails_it(db, sql):
    ds = db.create("d", fan(100, 0), target="value")
    sql.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO knn_data.d (x, value) VALUES (5, 15)")
    ds.predict_details(TEST)
    sql.execute(f"INSERT INTO knn_data.d (x, value) VALUES (6, 18); {DETAILS}; COMMIT")
    assert stored(sql)["rows"] == 100


def test_sql_stores_on_request_what_python_would(db, sql):
    ds = db.create("d", fan(150, 0), target="value")
    assert sql.execute("SELECT knn.calibrate('d')").fetchone() == (150,)
    first = stored(sql)
    sql.execute("DELETE FROM knn._calibrations")
    ds.predict_details(TEST)
    for name, value in stored(sql).items():
        assert first.get(name, []) == pytest.approx(value)


def test_it_is_ready_once_a_tune_is_applied(db, sql):
    ds = db.create("d", blobs(200, 0), target="label")
    ds.tune(k=[21]).run().apply()
    assert sql.execute("SELECT knn._stored_calibration(knn._describe('d'), 21)").fetchone()[0]["rows"] == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid", [{"k": [21]}, {"k": [21], "metric": "learned"}, {"feature_weights": "learned"}]
)
def test_apply_and_restore_commit_it_with_their_settings(db, sql, grid):
    ds = db.create("d", blobs(200, 0), target="label")
    result, documents = ds.tune(**grid).run(), []
    together = (
        "SELECT j.xmin = c.xmin FROM knn._jobs j JOIN knn._calibrations c USING (dataset) WHERE j.id = %s"
    )
    for change in (result.apply, result.restore, result.apply):
        change()
        documents.append(stored(sql))
        assert sql.execute(together, [result.job]).fetchone() == (True,)
    sql.execute("DELETE FROM knn._calibrations")
    with pgknn.connect(db.url) as other:
        other["d"].predict_details(blobs(4, 1))
    assert stored(sql) == documents[0] == documents[2] != documents[1]


def test_restore_in_sql_brings_it_back_with_the_settings(db, sql):
    ds = db.create("d", blobs(200, 0), target="label")
    ds.predict_details(blobs(4, 1))
    before, result = stored(sql), ds.tune(k=[21]).run()
    result.apply()
    assert stored(sql) != before
    assert "calibration" not in sql.execute("SELECT knn.restore(%s)", [result.job]).fetchone()[0]
    assert sql.execute("SELECT knn._stored_calibration(knn._describe('d'), NULL)").fetchone() == (before,)


def test_searches_go_on_while_a_transaction_changes_settings_and_calibrates(db, sql, url):
    db.create("d", fan(500, 0), target="value")
    encoded = "SELECT relname FROM pg_class WHERE relname ~ '^_knn_encoded_[0-9a-f]+$'"
    (old,) = sql.execute(encoded).fetchall()
    sql.execute("SELECT knn.calibrate('d', 100); SET lock_timeout = '50ms'")
    answer = sql.execute(DETAILS).fetchone()
    with psycopg.connect(url) as owner:
        owner.execute("SELECT knn.configure('d', metric => 'manhattan'); SELECT knn.calibrate('d', 100)")
        assert sql.execute(DETAILS).fetchone() == answer
    (new,) = sql.execute(encoded).fetchall()
    assert new != old


@pytest.mark.slow
def test_a_worker_stores_and_renews_it(shared_url):
    name = f"calibrated_{uuid4().hex}"
    rows = "SELECT (knn._stored_calibration(knn._describe(%s), NULL) -> 'rows')::int"
    with psycopg.connect(shared_url, autocommit=True) as sql:
        sql.execute(
            "SELECT knn.create(%s, 'SELECT i AS x, sin(i) AS y FROM generate_series(1, 50) i', 'y')", [name]
        )
        eventually(lambda: sql.execute(rows, [name]).fetchone() == (50,))
        sql.execute(f"DELETE FROM knn_data.{name} WHERE x > 40")
        eventually(lambda: sql.execute(rows, [name]).fetchone() == (40,))
        sql.execute("SELECT knn.drop(%s)", [name])


def test_a_refresh_renews_it(db, sql):
    sql.execute(
        "CREATE TABLE source AS SELECT i AS id, i / 10.0 AS x, sin(i) AS value FROM generate_series(1, 99) i"
    )
    ds = db.create("d", pgknn.Query("SELECT * FROM source"), target="value")
    before = ds.predict_details(TEST)
    sql.execute("UPDATE source SET value = value * 10")
    ds.refresh()
    assert in_sql(sql, "d", TEST).high.tolist() == pytest.approx(10 * before.high)


def test_it_is_stored_for_an_attached_table_after_a_migration(db, sql):
    sql.execute("""
        CREATE TABLE own (id int PRIMARY KEY, x float8, value float8);
        INSERT INTO own SELECT i, i / 10.0, sin(i) FROM generate_series(1, 99) i;
        SELECT knn.attach('d', 'own', target => 'value');
        ALTER TABLE own ADD note text, ALTER x TYPE real
    """)
    db["d"].predict_details(TEST)
    assert sql.execute("SELECT knn._is_calibration_due(d) FROM knn._datasets d").fetchone() == (False,)
