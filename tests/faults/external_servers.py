"""Servers as other people run them: Postgres on TCP with passwords, and PgBouncer in front of it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg import pq

from pgknn.embedded import programs
from pgknn.embedded.home import postgres_account
from tests.services import eventually, free_port

PASSWORD = "hunter2" + os.urandom(6).hex()


def server_url(port, role, database="app"):
    return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{port}/{database}"


@contextmanager
def _work_folder():
    """A folder, and the options that run a program in it under an account other than root."""
    with tempfile.TemporaryDirectory(prefix="pgknn-external-") as name:
        options = {"cwd": name, "env": {"LC_ALL": "C"}}
        if account := postgres_account(Path(name, "data")):
            os.chown(name, account.pw_uid, account.pw_gid)
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": [], "umask": 0o022}
        yield Path(name), options


def _write(path, text):
    path.write_text(text)
    path.chmod(0o644)


@contextmanager
def _serving(command, port, stop, options):
    with subprocess.Popen(command, **options) as process:
        try:
            ping = server_url(port, "admin").encode()
            eventually(lambda: process.poll() is not None or pq.PGconn.ping(ping) == pq.Ping.OK)
            assert process.poll() is None, f"{command[0]} did not start"
            yield port
        finally:
            process.send_signal(stop)


@contextmanager
def postgres(home, major):
    """The port of a server with Postgres's own defaults, whose superuser is `admin`."""
    programs.install(prefix := programs.location(home, major))
    port = free_port()
    with _work_folder() as (folder, options):
        _write(folder / "password", PASSWORD)
        initdb = "data --username=admin --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync"
        subprocess.check_output([prefix / "bin/initdb", *initdb.split()], **options)
        command = [prefix / "bin/postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with _serving(command, port, signal.SIGINT, options):
            yield port


@contextmanager
def pgbouncer(behind, roles, settings=""):
    """The port of a pooler that lends each transaction the connection that has been idle longest."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "These tests need PgBouncer: apt-get install pgbouncer"
    port = free_port()
    with _work_folder() as (folder, options):
        _write(folder / "users", "".join(f'"{role}" "{PASSWORD}"\n' for role in roles))
        _write(
            folder / "pgbouncer.ini",
            f"[databases]\n* = host=127.0.0.1 port={behind}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
            f"log_connections = 0\nlog_disconnections = 0\n{settings}",
        )
        with _serving([program, "pgbouncer.ini"], port, signal.SIGTERM, options):
            yield port
