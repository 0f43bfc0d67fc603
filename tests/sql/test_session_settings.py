"""No answer, write, job or listing depends on what a session, role or database sets."""

import datetime as dt
import re

import psycopg
import pytest

import pgknn
from pgknn_migrations.files import FUNCTIONS

ODD = {
    "DateStyle": "SQL, DMY",
    "TimeZone": "Asia/Kolkata",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "search_path": "nowhere",
    "standard_conforming_strings": "off",
    "default_transaction_isolation": "serializable",
    "client_encoding": "LATIN1",
    "array_nulls": "off",
}
SOURCE = """
    SELECT n AS id, (1000000 + n)::real AS x, n / 7::float8 AS y,
        (ARRAY['é', 'b', NULL])[n % 3 + 1] AS kind,
        timestamptz '2024-03-01 00:00Z' + n * interval '1h' AS at, date '2024-03-01' + n % 2 AS day,
        n * interval '-1 day +2 hours' AS span, int2send(n::int2) AS bytes,
        ARRAY[n * interval '1 day'] AS spans
    FROM generate_series(0, 39) n
"""
BOUNDS = {"at": {">=": "2024-03-01T12:00Z"}, "span": {">": "-30 days 2 hours"}, "day": {"<": "3 Mar 2024"}}
QUERIES = [
    "SELECT knn.create('own', 'knn_data.labels', 'id', features => '{x}', task => 'classification')",
    "SELECT knn.configure('own', k => 1, memory_limit => '1.5 GB')",
    "SELECT knn.predict('own', stored) FROM knn_data.labels stored ORDER BY id",
    "SELECT knn.predict('labels', stored) FROM knn_data.labels stored ORDER BY id",
    'SELECT n.* FROM knn.neighbors_of(\'labels\', 3, filter => \'{"at": {"<": "2024-03-01 12:00+00"}}\') n',
    "SELECT knn.predict_value('amounts', '{0.123456789012345}')",
    "UPDATE knn_data.amounts SET y = y / 3 RETURNING id",
    "SELECT knn.predict_value('amounts', '{0.123456789012345}')",
    "SELECT distance FROM knn.neighbors_of('amounts', 3)",
    "SELECT knn.tune('amounts', k => 3, cv => 0.25, metric => '{manhattan}') > 0",
]


def run_workload(url, folder):
    seen = []
    with pgknn.connect(url) as db:
        labels = db.create(
            "labels", pgknn.Query(SOURCE), target="day", task="classification", features=["y", "kind", "at"]
        )
        amounts = db.create("amounts", pgknn.Query(SOURCE), target="x", task="regression", features="y")
        rows = labels.get(range(40))
        labels.upsert(rows)
        labels.export(folder / "rows.csv", where=BOUNDS)
        seen += [rows.to_dict(), (folder / "rows.csv").read_text(), labels.describe().to_dict()]
        seen += [labels.predict(rows, algorithm=each, where=BOUNDS).tolist() for each in ("scan", "brute")]
        seen += [amounts.smooth().to_dict(), amounts.evaluate().to_dict()]
        for job in (labels.tune(k=[1, 3]), amounts.create_index()):
            job.run()
        seen += [labels.settings, labels.describe().to_dict()["index"], db.datasets().to_dict()]
        seen += [db.jobs()["status"].tolist(), str(db.jobs()["created_at"].dt.tz)]
        with psycopg.connect(url, autocommit=True, client_encoding="utf8") as sql:
            seen += [sql.execute(query, binary=True).fetchall() for query in QUERIES]
        return [*seen, labels.delete(where=BOUNDS)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_unusual_session_settings_change_no_result(url, bare_url, tmp_path):
    with psycopg.connect(bare_url, autocommit=True) as sql:
        for name, value in ODD.items():
            sql.execute(f"ALTER DATABASE \"{sql.info.dbname}\" SET {name} = '{value}'")
    usual = run_workload(url, tmp_path)
    for found, expected in zip(run_workload(bare_url, tmp_path), usual, strict=True):
        assert found == expected


def test_a_refresh_reads_its_source_in_the_zone_of_its_creation(sql):
    sql.execute("SET TimeZone = 'Asia/Tokyo'")
    sql.execute("SELECT knn.create('d', $$SELECT timestamptz '2024-03-01 20:00Z'::date AS day$$)")
    sql.execute("SET TimeZone = 'UTC'")
    with sql.transaction():
        sql.execute("SELECT knn.refresh('d')")
        found = sql.execute("SELECT day, current_setting('TimeZone') FROM knn_data.d").fetchone()
    assert found == (dt.date(2024, 3, 2), "UTC")


def test_no_function_has_a_backslash_that_a_setting_would_read_otherwise():
    for path in FUNCTIONS.rglob("*.sql"):
        assert "\\" not in re.sub(r"--.*|\bE'[^']*'", "", path.read_text()), path.name
