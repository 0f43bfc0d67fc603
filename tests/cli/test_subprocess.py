"""What only a process of its own can show: imports, pipes, signals and the programs it hands over to."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from pgknn.embedded.stack import Stack
from tests.services import eventually

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "pgknn"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def _buffered_as_for_users(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def run(*arguments, stdin=""):
    return subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, text=True)


def imported_by(monkeypatch, *arguments, stdin=""):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    ran = run(*arguments, stdin=stdin)
    assert ran.returncode == 0, ran.stderr
    return set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))


def test_help_waits_for_no_heavy_library(monkeypatch):
    modules = imported_by(monkeypatch, "--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pyarrow", "pandas", "psycopg", "sqlalchemy"}


@pytest.mark.parametrize("arguments", ["predict towels -", "describe towels"])
def test_a_short_command_waits_for_no_compiler_or_plotter(monkeypatch, towels, arguments):
    modules = imported_by(monkeypatch, *arguments.split(), stdin="acid,strength\n3,7\n")
    assert "psycopg" in modules
    assert not modules & {"numba", "scipy", "matplotlib", "alembic", "celery"}


@pytest.mark.parametrize("arguments", ["export long", "neighbors long --id 0 -k 9000 --json"])
def test_a_closed_pipe_ends_quietly(cli, db, arguments):
    db.create("long", [{"x": x / 7, "y": x / 3} for x in range(10_000)], index=False)
    with subprocess.Popen([*COMMAND, *arguments.split()], **PIPES) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""


def test_ctrl_c_keeps_the_job_and_says_how_to_go_on(cli, towels, sql):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE query ILIKE 'LISTEN%' AND datname = current_database()"
    with subprocess.Popen([*COMMAND, "tune", "towels", "-k", "1", "--cv", "loo"], **PIPES) as process:
        eventually(lambda: sql.execute(waiting).fetchone())
        process.send_signal(signal.SIGINT)
        _, message = process.communicate()
    assert process.returncode == 130
    assert re.fullmatch(r"Job (\d+) is kept. Use `pgknn jobs watch \1` .*\n", message)
    assert cli("jobs", "--json").json[0]["status"] == "queued"


def test_psql_gets_the_password_but_not_as_an_argument(monkeypatch, url):
    monkeypatch.setenv("PGKNN_DATABASE_URL", f"{url}&password=hunter2")
    with subprocess.Popen([*COMMAND, "sql", "-At"], **PIPES) as process:
        print("SELECT 6 * 7;", file=process.stdin, flush=True)
        assert process.stdout.readline() == "42\n"
        assert "hunter2" not in " ".join(psutil.Process(process.pid).cmdline())
        assert process.communicate("\\getenv given PGPASSWORD\n\\echo :given\n")[0] == "hunter2\n"
    assert process.returncode == 0


def test_the_printed_migration_sets_up_an_empty_database(command, monkeypatch, bare_url):
    monkeypatch.setenv("PGKNN_DATABASE_URL", bare_url)
    ran = run("sql", "-q", "-v", "ON_ERROR_STOP=1", stdin=command("migrate", "--sql").out)
    assert ran.returncode == 0, ran.stderr
    assert "already" in command("migrate").err


def test_a_worker_runs_jobs_until_it_is_stopped(cli, towels, stack, sql, monkeypatch):
    assert "PGKNN_BROKER_URL" in cli("worker", status=1).err
    monkeypatch.setenv("PGKNN_BROKER_URL", stack.start_broker())
    with subprocess.Popen([*COMMAND, "worker", "--concurrency", "1"]) as process:
        try:
            eventually(lambda: sql.execute("SELECT 1 FROM knn.workers").fetchone())
            assert cli("tune", "towels", "-k", 1, "--cv", "loo", "--json").json["best_score"] == 1
        finally:
            process.terminate()


@pytest.mark.faults
def test_sql_starts_the_embedded_stack_and_down_stops_it(command, monkeypatch, home):
    own = home / "another"
    own.mkdir()
    (own / "programs").symlink_to(home / "programs")
    monkeypatch.setenv("PGKNN_HOME", str(own))
    try:
        assert run("sql", "SELECT count(*) FROM knn.workers", "-At").stdout == "1\n"
        command("up")
        assert command("url").out == f"{Stack(own).database_url}\n"
    finally:
        assert "Stopped" in command("down").err
    assert not any(service.pid for service in Stack(own).status())
