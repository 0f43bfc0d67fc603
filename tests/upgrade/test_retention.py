"""Release 0.1 kept jobs for ever, so an upgrade prunes none of its own accord."""

import psycopg
import pytest

import pgknn


@pytest.mark.slow
def test_old_jobs_stay_until_a_retention_is_chosen(old_url):
    pgknn.migrate(old_url)
    with psycopg.connect(old_url, autocommit=True) as sql:
        sql.execute("UPDATE knn._jobs SET finished_at = finished_at - interval '1 year'")
        assert sql.execute("SELECT knn._prune_jobs()").fetchone() == (0,)
        (before,) = sql.execute("SELECT count(*) FROM knn.jobs").fetchone()
        sql.execute("SELECT knn.retention(30)")
        assert sql.execute("SELECT count(*) FROM knn.jobs").fetchone()[0] < before
