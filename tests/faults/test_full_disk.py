"""A small tmpfs, filled by a file that is then removed. Mounting it needs root or sudo."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

import pgknn
from tests.faults.breaking import database_objects
from tests.faults.external_servers import AS_ROOT
from tests.plants import answers, plants
from tests.services import PGKNN, client_process

pytestmark = pytest.mark.faults


@pytest.fixture
def own_home(tmp_path):
    options = f"size=200m,uid={os.geteuid()},mode=755"
    subprocess.run([*AS_ROOT, "mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run([*AS_ROOT, "umount", "--lazy", tmp_path], check=True)


@contextmanager
def filled(folder, leaving):
    ballast = folder / "ballast"
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free - leaving)
    yield
    ballast.unlink()


def test_a_load_that_does_not_fit_changes_nothing_and_works_once_there_is_room(own_stack):
    more = plants(40_000, seed=1)
    with pgknn.connect() as db:
        ds = db.create("plants", plants(300), target="kind")
        before = answers(ds)
        loads = [
            lambda: db.create("other", more, target="kind", index=False),
            lambda: db.create("plants", more, target="kind", index=False, replace=True),
            lambda: ds.upsert(more),
        ]
        for load in loads:
            with filled(own_stack.home, leaving=1 << 20):
                with pytest.raises(pgknn.ServerError, match=r"No space left on device.*Free some space"):
                    load()
                assert answers(ds) == before
        assert db.datasets()["name"].tolist() == ["plants"]
        for load in loads:
            load()
        assert len(ds) == len(db["other"]) == len(more)


def test_predictions_that_do_not_fit_leave_the_old_table_and_nothing_else(own_stack):
    source = "SELECT n AS id, sin(n) AS x, n % 2 = 0 AS y FROM generate_series(1, {}) n"
    few, many = (pgknn.Query(source.format(rows)) for rows in (100, 30_000))
    with (
        pgknn.connect(own_stack.start_database()) as db,  # which starts no worker
        psycopg.connect(db.url, autocommit=True) as sql,
    ):
        ds = db.create("d", few, target="y")
        ds.predict_into("p", few).run()
        before = database_objects(sql)
        with filled(own_stack.home, leaving=1 << 19), pytest.raises(pgknn.ServerError, match="No space left"):
            ds.predict_into("p", many, replace=True)
        assert database_objects(sql) == before
        job = ds.predict_into("p", many, replace=True)
        with filled(own_stack.home, leaving=1 << 19), pytest.raises(pgknn.Error, match="No space left"):
            job.run()
        left = "SELECT (SELECT count(*) FROM p), count(*) FROM pg_tables WHERE tablename ~ '^_knn_job_'"
        assert (job.status, sql.execute(left).fetchone()) == ("failed", (100, 0))
        assert ds.predict_into("p", many, replace=True).run().rows == 30_000


def test_postgres_stopped_by_a_full_log_comes_back_with_every_acknowledged_write(own_stack):
    with pgknn.connect() as db:
        ds = db.create("plants", plants(2_000), target="kind", index=False)
        acknowledged = []

        def rewrite_until_it_fails():
            for seed in range(500):
                ds.upsert(rows := plants(2_000, seed))
                acknowledged.append(rows["height"].tolist())

        # Less than a segment of the write-ahead log, which grows faster than the table.
        # If the process that writes it in the background fails first, clients hear only of a crash.
        with (
            filled(own_stack.home, leaving=15 << 20),
            pytest.raises(pgknn.ServerError, match=r"pg_wal.*space|closed the connection"),
        ):
            rewrite_until_it_fails()
        assert re.search("PANIC.*pg_wal.*space", own_stack.postgres.daemon.log.read_text())
        assert ds.get(range(2_000))["height"].tolist() == acknowledged[-1]
        assert answers(ds) == answers(ds, algorithm="scan")


@pytest.mark.parametrize("name", ["plants.csv", "plants.parquet", "plants.jsonl.gz"])
def test_an_export_that_does_not_fit_keeps_the_earlier_file(own_home, db, name):
    ds = db.create("plants", plants(5_000), target="kind")
    (file := own_home / name).write_text("earlier")
    with filled(own_home, leaving=8_192), pytest.raises(pgknn.Error, match=f"{name}.*No space left"):
        ds.export(file)
    assert [(path, path.read_text()) for path in own_home.iterdir()] == [(file, "earlier")]
    ds.export(file)
    assert answers(db.create("again", file, target="kind")) == answers(ds)


def test_a_command_whose_output_does_not_fit_fails(own_home, url, ds):
    redirected = ["sh", "-c", '"$@" > "$0"', own_home / "out.csv", *PGKNN]
    for command in (["export", "plants", "-"], ["get", "plants", "1"]):
        with filled(own_home, leaving=0), client_process(url, [*redirected, *command]) as process:
            message = process.communicate()[1]
        assert (process.returncode, message.count("No space left")) == (1, 1), message
