"""The recipes that are programs of their own, run as the page has them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest

import pgknn
from tests.services import ROOT, eventually

pytestmark = pytest.mark.slow

FEATURES = ["bill_length_mm", "flipper_length_mm"]


@pytest.fixture
def birds(db):
    return db.create("birds", pgknn.PENGUINS_CSV, target="species", features=FEATURES)


@pytest.fixture
def running(url, tmp_path):
    """Saves the block that the page marks with this file name, and runs a module beside it."""

    @contextmanager
    def run(name, *command, pass_fds=(), **variables):
        page = (ROOT / "docs" / "recipes.md").read_text()
        (tmp_path / name).write_text(re.search(rf"as {name} .*?```python\n(.*?)```", page, re.DOTALL)[1])
        environment = {**os.environ, "PGKNN_DATABASE_URL": url, **variables}
        options = {"env": environment, "cwd": tmp_path, "pass_fds": pass_fds, "start_new_session": True}
        with subprocess.Popen([sys.executable, "-m", *command], **options) as process:
            try:
                yield process
            finally:
                os.killpg(process.pid, signal.SIGKILL)

    return run


def test_the_web_app_answers_concurrent_requests(birds, running):
    rows = pd.read_csv(pgknn.PENGUINS_CSV)[FEATURES].dropna()[::8].to_dict("records")
    expected = [(200, {"species": each}) for each in birds.predict(rows).tolist()]

    def post(path, row, encode=json.dumps):
        with closing(HTTPConnection(*listener.getsockname(), timeout=120)) as connection:
            connection.request("POST", path, encode(row))
            response = connection.getresponse()
            return response.status, json.load(response)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        running("web.py", "uvicorn", "web:app", f"--fd={listener.fileno()}", pass_fds=[listener.fileno()]),
        ThreadPoolExecutor(16) as clients,
    ):
        for path in ("/python", "/sql"):
            assert list(clients.map(post, [path] * len(rows), rows)) == expected
            assert post(path, {**rows[0], "bill_length_mm": "long"})[0] == 422
            for body in (b"", b"{bad", b"\xff\xfe\xff", b"null", b'"penguins.csv"', b"[49, 220]"):
                assert post(path, body, bytes) == (422, {"error": "Send the features as one JSON object."})


def test_retuning_applies_nothing_until_the_rows_drift(db, sql):
    page, names = (ROOT / "docs" / "recipes.md").read_text(), {}
    exec(re.search(r"^def retune.*?\n\n\n", page, re.DOTALL | re.MULTILINE)[0], names)
    random = np.random.default_rng(13)  # where the tune's best score is over a standard error too good
    rows = pd.DataFrame(random.normal(size=(500, 5)), columns=list("abcde"))
    noise = 1.2 * random.normal(size=500) - 1
    masses = db.create("masses", pgknn.PENGUINS_CSV, target="body_mass_g", task="regression")
    curves = db.create("curves", rows.assign(y=2 * rows["a"] + rows["b"] ** 2 + noise), target="y")
    for ds in (masses, curves):
        ds.tune().run().apply()
        assert names["retune"](ds) is None
    assert sql.execute("SELECT count(applied_at) FROM knn.jobs").fetchone() == (2,)
    sql.execute("UPDATE knn_data.curves SET y = y - 2 * a + 3 * e")
    assert names["retune"](curves) is not None


def test_an_applications_own_celery_runs_its_tasks_and_pgknns_jobs(db, birds, sql, stack, running, tmp_path):
    from celery import Celery

    broker, log = f"{stack.start_broker()}?virtual_host=3", tmp_path / "log"
    worker = ["celery", "-A", "tasks", "worker", "-c", "2", "-Q", "celery", "-l", "info", "-f", str(log)]
    with running("tasks.py", *worker, "--without-mingle", REDIS_URL=broker) as process:
        eventually(lambda: process.poll() or sql.execute("SELECT FROM knn.workers").rowcount)
        with Celery(broker=broker, set_as_current=False) as sender:
            sender.send_task("tasks.audit_birds")
        ((job,),) = sql.execute("SELECT knn.tune('birds', k => ARRAY[1, 25])")
        assert db.job(job).wait().best["k"] == 25
        eventually(lambda: db.jobs()["status"].tolist() == ["done", "done"])
        eventually(lambda: f"Job {job} (tune of 'birds') finished" in log.read_text())
        process.terminate()
        eventually(lambda: "stopped." in log.read_text())
