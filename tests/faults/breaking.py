"""Killing Postgres, and telling that a failure left nothing behind."""

from contextlib import suppress

import psutil


def kill_postgres(stack):
    """Every process of it at once, as when its machine's memory runs out."""
    postmaster = psutil.Process(stack.postgres.daemon.pid())
    postmaster.suspend()
    for process in [*postmaster.children(), postmaster]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def database_objects(sql):
    """Every relation, function and catalog row."""
    return sql.execute(
        """
        SELECT relname::text FROM pg_class UNION ALL SELECT proname FROM pg_proc
        UNION ALL SELECT d::text FROM knn._datasets d UNION ALL SELECT j::text FROM knn.jobs j ORDER BY 1
        """
    ).fetchall()
