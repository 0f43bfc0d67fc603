"""The embedded stack, in homes other than the one that the rest of the tests share."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psutil
import psycopg
import pytest

from pgknn import ServerError, connect
from pgknn.embedded.daemon import MAX_LOG_BYTES
from pgknn.embedded.doctor import examine
from pgknn.embedded.stack import Stack
from tests.services import eventually, has_ended


@pytest.fixture
def make_stack(programs):
    made = []

    def make(folder):
        folder.mkdir(mode=0o700, parents=True)
        (folder / "programs").symlink_to(programs)
        made.append(Stack(folder))
        return made[-1]

    yield make
    for stack in made:
        stack.down()


@pytest.fixture
def own(make_stack, tmp_path):
    return make_stack(tmp_path / "home")


def execute(stack, statement):
    with psycopg.connect(stack.start_database(), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def pids(stack):
    return {service.name: service.pid for service in stack.status()}


@pytest.mark.slow
def test_everything_starts_and_stops_in_a_closed_home_with_a_long_odd_path(make_stack, tmp_path, monkeypatch):
    stack = make_stack(tmp_path / 'it\'s "$HOME", 100%? é#' / ("x" * 120))
    stack.start_worker()
    processes = [psutil.Process(pid) for pid in pids(stack).values() if pid]
    assert len(processes) == 3
    assert execute(stack, "SELECT count(*) FROM knn.workers") == [(1,)]
    assert execute(stack, "SELECT current_setting('fsync'), current_setting('listen_addresses')") == [
        ("on", "")
    ]
    assert processes[0].uids().effective != 0
    assert not processes[1].net_connections("inet")
    for folder in (stack.home, stack.home / "postgres", stack.home / "redis"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setenv("PGKNN_HOME", str(stack.home))
    verdicts = {check.name: check.status for check in examine() if check.name not in ("home", "pgvector")}
    assert verdicts == dict.fromkeys(["programs", "postgres", "schema", "workers", "redis"], "ok")
    stack.redis.stop(signal.SIGTERM, timeout=5)
    assert {check.name: check.status for check in examine()}["redis"] == "fail"
    stack.start_worker()

    processes[1] = psutil.Process(pids(stack)["redis"])
    processes += [child for process in processes for child in process.children()]
    stack.down()
    eventually(lambda: all(map(has_ended, processes)))
    assert not any(pids(stack).values())


@pytest.mark.slow
def test_first_calls_at_once_make_one_stack(own):
    script = (
        "from pgknn.embedded.stack import Stack; s = Stack(); print(s.start_database(), s.status()[0].pid)"
    )
    environment = {**os.environ, "PGKNN_HOME": str(own.home)}
    callers = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    answers = {caller.communicate()[0].strip() for caller in callers}
    assert answers == {f"{own.database_url} {pids(own)['postgres']}"}

    loaded = "; import sys; sys.exit(bool({'alembic', 'rattler', 'celery', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script + loaded], env=environment, check=True)


def test_a_home_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ServerError, match="Set PGKNN_HOME"):
        Stack(tmp_path / "file" / "home").start_database()


def test_a_data_folder_that_postgres_refuses_is_reported_and_left_alone(own, stack):
    """It has a real one's settings, but no control file."""
    own.postgres.data.mkdir(mode=0o700)
    for name in ("PG_VERSION", "postgresql.conf"):
        shutil.copy(stack.postgres.data / name, own.postgres.data)
    for path in (own.postgres.data, *own.postgres.data.iterdir()):
        os.chown(path, stack.postgres.data.stat().st_uid, -1)
    files = sorted(own.postgres.data.rglob("*"))
    with pytest.raises(ServerError, match=r"(?s)did not start.*pg_control"):
        own.start_database()
    assert sorted(own.postgres.data.rglob("*")) == files


def test_the_programs_follow_the_version_that_wrote_the_data(own):
    own.postgres.data.mkdir()
    (own.postgres.data / "PG_VERSION").write_text("17\n")
    assert own.postgres.prefix.name == "17"


def test_looking_and_stopping_create_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PGKNN_HOME", str(tmp_path / "unused"))
    Stack().down()
    assert not any(pids(Stack()).values())
    assert "fail" not in {check.status for check in examine()}
    assert not (tmp_path / "unused").exists()


@pytest.mark.faults
def test_after_a_crash_the_rows_are_there_and_a_stranger_with_the_old_pid_is_spared(own):
    execute(own, "CREATE TABLE kept AS SELECT generate_series(1, 1000)")
    os.kill(pids(own)["postgres"], signal.SIGKILL)
    eventually(lambda: not own.postgres.daemon.is_running())
    account = own.postgres.data.stat().st_uid
    with subprocess.Popen(["sleep", "600"], user=account) as stranger:
        try:
            lock, record = own.postgres.data / "postmaster.pid", own.home / "postgres.pid"
            lock.write_text(f"{stranger.pid}\n" + lock.read_text().partition("\n")[2])
            record.write_text(json.dumps([stranger.pid, json.loads(record.read_text())[1]]))
            own.down()
            assert execute(own, "SELECT count(*) FROM kept") == [(1000,)]
            assert stranger.poll() is None
        finally:
            stranger.kill()


@pytest.mark.faults
def test_a_server_that_dies_while_a_call_waits_for_it_is_started_anew(own):
    execute(own, "CREATE TABLE kept AS SELECT 1")
    first = pids(own)["postgres"]
    with closing(psycopg.connect(own.database_url)), ThreadPoolExecutor() as pool:
        os.kill(first, signal.SIGTERM)  # it refuses new clients, and waits for the one it has
        eventually(lambda: not own.postgres.is_ready())
        calling = pool.submit(execute, own, "SELECT * FROM kept")
        assert wait([calling], timeout=0.5).not_done
        os.kill(first, signal.SIGQUIT)
        assert calling.result() == [(1,)]


@pytest.mark.faults
def test_the_worker_is_replaced_only_when_it_is_dead_or_of_another_version(own):
    own.start_worker()
    first = pids(own)
    own.start_worker()
    assert pids(own) == first

    (own.home / "worker.version").write_text("0.0.1")
    own.start_worker()
    second = pids(own)
    assert [name for name in first if first[name] != second[name]] == ["worker"]
    assert not psutil.pid_exists(first["worker"])

    os.kill(second["worker"], signal.SIGKILL)
    eventually(lambda: not own.worker.pid())
    own.start_worker()
    assert pids(own)["worker"] not in (None, second["worker"])


@pytest.mark.faults
def test_an_upgrade_of_the_schema_replaces_the_worker(own):
    own.start_worker()
    first = pids(own)
    (own.postgres.data / "pgknn.revision").write_text("0001")
    own.start_database()
    second = pids(own)
    assert [name for name in first if first[name] != second[name]] == ["worker"]
    assert second["worker"]


def test_a_running_servers_log_is_rotated(stack):
    log = stack.postgres.daemon.log
    with log.open("a") as file:
        file.write("x" * (MAX_LOG_BYTES + 1))
    with pytest.raises(psycopg.Error):
        execute(stack, "SELECT after_the_rotation")
    assert log.with_suffix(".log.old").stat().st_size > MAX_LOG_BYTES
    assert "after_the_rotation" in log.read_text()
    assert log.stat().st_size < 100_000


@pytest.mark.faults
def test_an_upsert_that_queues_an_index_job_starts_the_worker(own, monkeypatch):
    monkeypatch.setenv("PGKNN_HOME", str(own.home))
    with connect() as db:
        ds = db.create("d", [])
        ds.upsert({"x": [n / 2 for n in range(25_000)]})
        assert (db.jobs()["kind"].tolist(), bool(own.worker.pid())) == (["index"], True)
