"""What clients and workers log, and what they never do."""

import logging
import re
import subprocess
import sys

import pytest

import pgknn
from pgknn.jobs import queue
from pgknn.jobs.waiting import wait
from pgknn.report import logs
from pgknn.store import jobs
from tests.jobs.helpers import add_numbers, scripted_worker
from tests.services import backends, eventually

LINE = r"\d{4}-\d\d-\d\dT\S+ (DEBUG|INFO|WARNING|ERROR) \S+\[\d+\] .*"
FORGER = "d\n2024-01-01T00:00:00+0000 INFO pgknn[1] forged"
QUOTING = [
    "SELECT 'value-of-a-row'::int",
    "CREATE TEMP TABLE t (x text PRIMARY KEY); INSERT INTO t VALUES ('value-of-a-row'), ('value-of-a-row')",
    "DO $$ BEGIN RAISE 'value-of-a-row'; END $$",  # which is tried three times
]


@pytest.mark.slow
def test_a_worker_tells_of_jobs_and_of_no_secret(stack, url, db, server, owner, tmp_path, monkeypatch):
    monkeypatch.setenv("PGKNN_LOG_LEVEL", "debug")
    log, (owners_server, numbers) = tmp_path / "log", owner
    with (
        log.open("w") as output,
        scripted_worker(
            f"{url}&password=database-secret", stack.start_broker(), stdout=output, stderr=output
        ),
    ):
        db.create(FORGER, pgknn.PENGUINS_CSV, target="species", features=["body_mass_g"]).tune(k=3).wait()
        requests = [{"raise": "ZeroDivisionError"}, *({"statement": each} for each in QUOTING)]
        failing = [jobs.submit(owners_server, numbers, "scripted", {"parts": 1, **each}) for each in requests]
        for job in failing:
            with pytest.raises(pgknn.Error, match=r"value-of-a-row|k is too large"):
                wait(server, job)
        ends = [f"Job {job} (scripted of {numbers!r}) failed after" for job in failing]
        eventually(lambda: all(end in log.read_text() for end in ends))
    text = log.read_text()
    for told in ("started.", "ran part 0 in", "finished in"):
        assert f"(tune of {FORGER!r}) {told}" in text
    assert "SQLSTATE 23505" in text
    assert "SecurityWarning" not in text
    assert re.search(r"ZeroDivisionError in part 1, at scripted.py:\d+ obey", text)
    assert not re.search("value-of-a-row|k is too large|secret|SCRAM|Adelie", text)
    assert [
        line for line in text.splitlines() if not re.fullmatch(LINE, line) or line.startswith("2024")
    ] == []


def test_a_client_tells_of_jobs_that_it_runs(server, caplog):
    caplog.set_level(logging.INFO, "pgknn")
    job = queue.submit(server, name := add_numbers(server), "tune", {"k": 3})
    queue.run_here(server, job)
    told = [record for record in caplog.records if getattr(record, "job", None) == job]
    assert [each.getMessage().split(") ")[1][:8] for each in told] == ["is queue", "started.", "finished"]
    assert {(each.kind, each.dataset) for each in told} == {("tune", name)}
    assert not logs.library_log.handlers


def test_another_librarys_record_loses_passwords_and_error_messages():
    program = """
import logging, warnings
from pgknn.report import logs
logs.log_everything_to_stderr("DEBUG", ["hunter2"], {FutureWarning: "Upgrade 100% of it."})
logging.captureWarnings(True)  # as Celery does
logging.getLogger("celery").debug("args=('row-value')")
warnings.warn("row-" + "value")
warnings.warn("row-" + "value", FutureWarning)
try:
    raise KeyError("row-value")
except KeyError as error:
    logging.getLogger("celery").error("AUTH hunter2:\\n%r", error, exc_info=True)
"""
    text = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert [bool(re.fullmatch(LINE, line)) for line in text.splitlines()] == [True, True, True]
    assert re.search(r"UserWarning at <string>:\d+\n.* Upgrade 100% of it", text)
    assert "KeyError" in text
    assert not re.search("hunter2|row-value", text)


def test_a_client_tells_why_a_call_is_slow(db, server, sql, caplog):
    caplog.set_level(logging.INFO, "pgknn")
    ds, rows = db[add_numbers(server)], [[1.0, 0.5]] * 3
    ds.predict(rows)
    assert f"Loaded 100 rows of {ds.name!r}" in caplog.text
    ds.configure(features=["z"])
    ds.predict([[0.5]] * 3)
    assert f"The rows of {ds.name!r} will be loaded again" in caplog.text
    sql.execute("SELECT pg_terminate_backend(pid, 60000) FROM unnest(%s::int[]) pid", [backends(sql)])
    ds.predict([[0.5]] * 3)
    assert "Reconnecting" in caplog.text
