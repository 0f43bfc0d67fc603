"""Asking for a learned metric in SQL, which queues its training."""

import pytest

from tests.sql_dataset import raises_sqlstate

SOURCE = (
    "SELECT i % 17 * 1.5 AS x, i % 5 * 0.5 AS z, (i % 17) ^ 2 + i / 99.0 AS y FROM generate_series(1, {}) i"
)
CREATE = """SELECT knn.create('d', %s, target => %s, settings => '{"metric": "learned"}')"""
QUERY = {"x": 4, "z": 1}


def run_jobs(db, sql):
    queued = sql.execute("SELECT id FROM knn.jobs WHERE status = 'queued' AND kind = 'learn'").fetchall()
    return [db.job(id).run().learned for (id,) in queued]


@pytest.mark.slow
def test_searches_are_euclidean_and_say_so_until_the_job_has_run(db, sql, in_sql):
    notices = []
    sql.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    sql.execute(CREATE, [SOURCE.format(60), "y"])
    assert "Until a worker has run it, searches are euclidean" in notices[0]
    assert in_sql.distances(QUERY, k=9) == in_sql.distances(QUERY, k=9, metric="euclidean")
    assert "yet to be learned" in notices[-1]
    assert "yet to be learned" in db.datasets()["notes"][0][-1]

    assert run_jobs(db, sql) == [True]
    notices.clear()
    assert in_sql.distances(QUERY, k=9) != in_sql.distances(QUERY, k=9, metric="euclidean")
    assert in_sql.value(QUERY) == pytest.approx(db["d"].predict([QUERY], algorithm="brute")[0])
    assert in_sql.takes_the_fast_path(QUERY, 9, voting=True)
    assert not notices
    with raises_sqlstate("22023", "feature_weights cannot change"):
        in_sql.value(QUERY, feature_weights={"x": 2})

    earlier = in_sql.value(QUERY)
    sql.execute("SELECT knn.configure('d', metric => 'learned'), knn.configure('d', metric => 'learned')")
    assert in_sql.value(QUERY) == earlier
    sql.execute("SELECT knn.configure('d', metric => 'manhattan')")
    assert run_jobs(db, sql) == [False]
    with raises_sqlstate("0A000", "knn.configure"):
        in_sql.value(QUERY, metric="learned")


@pytest.mark.parametrize(("rows", "target", "words"), [(29, "y", "too few rows"), (60, None, "has none")])
def test_what_cannot_be_learned_from_is_refused(db, sql, rows, target, words):
    with raises_sqlstate("22023", words):
        sql.execute(CREATE, [SOURCE.format(rows), target])
    assert db.datasets().empty
