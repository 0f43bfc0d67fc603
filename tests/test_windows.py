"""What Windows lacks, taken out of a process here. Libraries that ask for the platform's name load first."""

import sys

import pytest

from tests.services import client_process

WITHOUT_UNIX = """
import asyncio, mmap, os, runpy, select, signal, socket, subprocess, sys
import filelock, numba, pandas, platformdirs, psutil, psycopg, sklearn.base

sys.modules.update(dict.fromkeys(["pwd", "grp", "fcntl", "resource", "termios"]))
for module, names in {
    os: "fork register_at_fork nice sched_getaffinity geteuid getuid chown setsid killpg getpgid sysconf",
    select: "poll epoll",
    signal: "SIGKILL SIGPIPE SIGHUP SIGALRM SIGSTOP pthread_kill pthread_sigmask",
    socket: "AF_UNIX",
    mmap: "MADV_DONTNEED MAP_SHARED MAP_PRIVATE PROT_READ",
}.items():
    for name in names.split():
        delattr(module, name)
"""
USE = """
import pgknn
from pgknn.cli.main import main
from pgknn.estimators import KNNClassifier
from tests.plants import QUERIES, plants

def command(*words):
    try:
        main(words)
    except SystemExit as exited:
        print("exit", exited.code or 0)

[getattr(pgknn, name) for name in pgknn.__all__]
print(*KNNClassifier(1).fit([[0], [9]], ["near", "far"]).predict([[1]]))
with pgknn.connect() as db:
    ds = db.create("plants", plants(100), target="kind")
    ds.upsert(plants(110, seed=1)[90:])
    print(len(ds), ds.predict(QUERIES).tolist() == ds.predict(QUERIES, algorithm="scan").tolist())
    print(*ds.tune(k=[1, 7]).run().trials["k"])
command("doctor")
command("export", "plants", sys.argv[1])
command("predict", "plants", sys.argv[1])
command("worker")
del os.environ["PGKNN_DATABASE_URL"]
command("datasets")
sys.argv[1:] = []
runpy.run_path(pgknn.search.jit_policy.__file__, run_name="__main__")  # the process that compiles kernels
"""


@pytest.mark.faults
def test_estimators_clients_and_commands_work_and_the_rest_says_why_not(url, tmp_path):
    with client_process(url, [sys.executable, "-c", WITHOUT_UNIX + USE, tmp_path / "plants.csv"]) as process:
        printed, messages = process.communicate()
    assert process.returncode == 0, messages
    lines = printed.splitlines()
    assert lines[:3] == ["near", "110 True", "1 7"]
    assert [line[5:] for line in lines if line.startswith("exit ")] == [*"00011"], messages
    assert "Workers do not run on Windows" in messages
    assert "embedded servers do not run on Windows" in messages
