"""Servers as other people run them: Postgres on TCP with passwords, and PgBouncer in front of it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg import pq

from pgknn.embedded import programs
from pgknn.embedded.home import postgres_account
from tests.services import eventually, free_port

PASSWORD = "hunter2" + os.urandom(6).hex()
AS_ROOT = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]


def server_url(port, role, database="app"):
    return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{port}/{database}"


def session(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def set_up_app(port, *statements):
    """Make the database `app` as a managed service would: no superuser owns it, and pgvector is aside."""
    with session(server_url(port, "admin", "postgres")) as admin:
        admin.execute(f"CREATE ROLE owner LOGIN PASSWORD '{PASSWORD}'")
        admin.execute("CREATE DATABASE app OWNER owner")
    with session(server_url(port, "admin")) as admin:
        admin.execute("CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
        for statement in ("GRANT USAGE ON SCHEMA extensions TO PUBLIC", *statements):
            admin.execute(statement)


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
def _serving(command, port, pid_file, stop, options):
    """The signal goes to the pid in the file, since the process that was started may be sudo."""
    with subprocess.Popen(command, **options) as process:
        try:
            ping = server_url(port, "admin").encode()
            eventually(lambda: process.poll() is not None or pq.PGconn.ping(ping) == pq.Ping.OK)
            assert process.poll() is None, f"{command[0]} did not start"
            yield port
        finally:
            with suppress(FileNotFoundError):
                os.kill(int(pid_file.read_text().split()[0]), stop)


@contextmanager
def postgres(home, major, *settings, standby_of=None, shared_memory=None):
    """The port of a server with Postgres's own defaults but for `settings`, whose superuser is `admin`.

    `standby_of` is the port of a primary to stream from. `shared_memory` sizes a /dev/shm of its own.
    """
    programs.install(prefix := programs.location(home, major))
    port = free_port()
    with _work_folder() as (folder, options):
        _write(folder / "password", PASSWORD)
        initdb = (
            "initdb data --username=admin --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync"
        )
        backup = f"pg_basebackup -D data -R --no-sync --checkpoint=fast -d {server_url(standby_of, 'admin')}"
        program, *arguments = (backup if standby_of else initdb).split()
        subprocess.check_output([prefix / "bin" / program, *arguments], **options)
        command = [prefix / "bin/postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        command += [f"--{setting}" for setting in settings]
        if shared_memory:
            user, group = options.get("user", os.geteuid()), options.get("group", os.getegid())
            mount = f'mount -t tmpfs -o size={shared_memory} tmpfs /dev/shm && exec "$@"'
            as_user = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "env", "LC_ALL=C"]
            command, options = (
                [*AS_ROOT, "unshare", "--mount", "sh", "-c", mount, "sh", *as_user, *command],
                {"cwd": folder},
            )
        with _serving(command, port, folder / "data/postmaster.pid", signal.SIGINT, options):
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
            f"pidfile = pid\nlog_connections = 0\nlog_disconnections = 0\n{settings}",
        )
        with _serving([program, "pgbouncer.ini"], port, folder / "pid", signal.SIGTERM, options):
            yield port
