"""Each fault ends in the undisturbed result or in a clear failure. Every process here is real."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg
import pytest
import redis
from celery import Celery
from psycopg.types.json import Jsonb

from pgknn import JobError
from pgknn.embedded.stack import Stack
from pgknn.jobs import waiting
from pgknn.jobs.runner import run_here
from pgknn.jobs.waiting import wait
from pgknn.store import jobs
from pgknn.store.server import Server
from pgknn_workers.app import app
from pgknn_workers.tasks import TASK
from tests.jobs.helpers import add_numbers, leftovers, scripted_worker, value
from tests.services import backends, client_process, database, eventually, free_port, skip_syncing, stopped

pytestmark = pytest.mark.faults

SWEEP = {"k": [1, 3, 9], "weights": ["uniform", "distance"], "cv": 4}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, programs):
    """Servers of this module's own, since it kills them."""
    stack = Stack(tmp_path_factory.mktemp("faults"))
    (stack.home / "programs").symlink_to(programs)
    skip_syncing(stack)
    stack.start_database()
    yield stack
    stack.down()


@pytest.fixture
def url(stack):
    with database(stack, "pgknn") as url:
        yield url


class GatedJob:
    """A tune job whose folds, the first apart, wait at the gate."""

    def __init__(self, server, gate):
        self.server, self.gate = server, gate
        self.dataset = add_numbers(server)
        self.undisturbed = self._outcome(run_here(server, jobs.submit(server, self.dataset, "tune", SWEEP)))

    def submit(self, **options):
        request = self.gate.request(tune=SWEEP, hold=1, **options)
        self.id = jobs.submit(self.server, self.dataset, "gated", request)

    def submit_and_hold(self):
        self.submit()
        eventually(lambda: len(self.gate.starts()) == 3)  # one part is done and two are under way

    def ends_undisturbed(self):
        self.gate.open()
        assert self._outcome(wait(self.server, self.id, timeout=90)) == self.undisturbed
        assert leftovers(self.server, self.id) == 0

    def _outcome(self, state):
        return state.result["apply"], jobs.trials(self.server, state.id)


@pytest.fixture
def run(server, gate):
    return GatedJob(server, gate)


@pytest.fixture
def worker(stack, url):
    with scripted_worker(url, stack.start_broker()) as process:
        yield process


def redis_client(stack):
    return redis.Redis(unix_socket_path=stack.broker_url.removeprefix("redis+socket://"))


def kill(daemon):
    os.kill(daemon.pid(), signal.SIGKILL)
    eventually(lambda: not daemon.pid())


def test_another_worker_resumes_within_30_seconds_of_a_kill(stack, url, run, worker):
    run.submit_and_hold()
    with scripted_worker(url, stack.broker_url):
        eventually(lambda: len(run.gate.starts()) == len({part for part, _ in run.gate.starts()}) > 3)
        os.killpg(worker.pid, signal.SIGKILL)
        killed_at = time.monotonic()
        run.ends_undisturbed()
    assert time.monotonic() - killed_at < 30
    assert [part for part, _ in run.gate.starts()][:5] == [0, 1, 1, 2, 2]  # the finished part is kept


def test_a_worker_that_is_stopped_hands_its_parts_back_at_once(run, worker):
    run.submit_and_hold()
    worker.terminate()
    assert worker.wait(timeout=60) == 0
    assert value(run.server, "SELECT count(*) FROM knn._parts WHERE status IN ('sent', 'running')") == 0
    run.gate.open()
    run_here(run.server, run.id)
    run.ends_undisturbed()


def test_another_worker_resumes_after_one_freezes_with_the_job_locked(stack, url, sql, gate, server):
    job = jobs.submit(server, add_numbers(server), "scripted", gate.request(parts=1))
    with scripted_worker(url, stack.start_broker()) as frozen, psycopg.connect(url) as holder:
        eventually(gate.starts)
        holder.execute("SELECT FROM knn._jobs WHERE id = %s FOR NO KEY UPDATE", [job])
        gate.open()
        eventually(lambda: backends(sql, "wait_event_type = 'Lock' AND query ~ '_commit_part'"))
        with stopped(frozen.pid, *(child.pid for child in psutil.Process(frozen.pid).children())):
            holder.rollback()  # the statement ends, and no COMMIT follows
            with scripted_worker(url, stack.broker_url):
                assert wait(server, job, timeout=90).result == {"sums": [sum(range(100))]}
    assert [part for part, _ in gate.starts()] == [0, 0]
    assert leftovers(server, job) == 0


def test_a_message_lost_when_redis_is_flushed_is_sent_again(stack, run, worker):
    with closing(redis_client(stack)) as broker, stopped(worker.pid):
        with run.server.transaction() as connection:  # so the dispatcher cannot take the part first
            [(name,)] = connection.execute("UPDATE knn._workers SET seen_at = 'infinity' RETURNING id::text")
            request = Jsonb(run.gate.request(tune=SWEEP))
            [(run.id,)] = connection.execute("SELECT knn._queue(%s, 'gated', %s)", [run.dataset, request])
            [lease] = connection.execute(
                "SELECT job, part, lease::text FROM knn._claim_part(%s, NULL)", [name]
            )
        deliver(stack, name, lease, times=2)  # the stopped worker's open request for a message absorbs one
        assert broker.llen(f"pgknn:{name}") >= 1
        broker.client_kill_filter(_type="normal")
        broker.flushall()
    run.ends_undisturbed()


def test_a_job_outlasts_a_restart_of_redis(stack, run, worker):
    run.submit_and_hold()
    kill(stack.redis)
    stack.start_broker()
    run.ends_undisturbed()
    run.submit()
    run.ends_undisturbed()


def test_a_job_submitted_while_redis_is_down_runs_when_it_is_back(stack, run, worker, monkeypatch):
    kill(stack.redis)
    run.submit()
    with monkeypatch.context() as patch:
        patch.setattr(waiting, "GRACE_SECONDS", 0)
        with pytest.raises(JobError, match="none can reach Redis"):
            wait(run.server, run.id)
    stack.start_broker()
    run.ends_undisturbed()


def test_a_worker_tries_redis_every_second_however_long_it_is_away(url):
    tries = []
    with socket.create_server(("127.0.0.1", 0)) as hanging_up:
        broker_url = f"redis://127.0.0.1:{hanging_up.getsockname()[1]}/0"

        def seconds_with_a_try_of_the_last_five():
            hanging_up.accept()[0].close()
            tries.append(int(time.monotonic()))
            return len({second for second in tries if second > tries[-1] - 5})

        with client_process(url, [sys.executable, "-m", "pgknn_workers"], PGKNN_BROKER_URL=broker_url):
            eventually(lambda: seconds_with_a_try_of_the_last_five() >= 4)


@pytest.mark.parametrize(
    "stop", [lambda postgres: postgres.stop(), lambda postgres: kill(postgres.daemon)], ids=["stop", "kill"]
)
def test_a_job_and_its_watcher_outlast_a_restart_of_postgres(stack, url, run, worker, stop, monkeypatch):
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 120)  # a slow machine takes longer over the restart itself
    run.submit_and_hold()
    with ThreadPoolExecutor() as pool, closing(Server(url)) as watcher:
        seen = []
        watching = pool.submit(wait, watcher, run.id, 90, lambda *counts: seen.append(counts))
        eventually(lambda: seen)
        stop(stack.postgres)
        run.gate.open()  # so the parts end while there is nowhere to commit them
        stack.start_database()
        assert watching.result().status == "done"
    run.server.close()
    run.ends_undisturbed()


def deliver(stack, worker, lease, times):
    with Celery(broker=stack.broker_url, set_as_current=False) as sender:
        sender.conf.broker_transport_options = app.conf.broker_transport_options
        with sender.connection_for_write() as connection:
            for _ in range(times):
                sender.send_task(TASK, (worker, *lease), queue=worker, connection=connection)


def test_a_part_delivered_twice_runs_once(stack, run, worker):
    run.submit_and_hold()
    with run.server.connection() as connection:
        query = "SELECT worker::text, job, number, lease::text FROM knn._parts WHERE lease IS NOT NULL"
        messages = connection.execute(query).fetchall()
    assert len(messages) == 5  # the plan, the notes and one fold are done, and two parts are running
    for name, *lease in messages:
        deliver(stack, name, lease, times=2)
    wait(run.server, jobs.submit(run.server, run.dataset, "scripted", {}))  # queued behind the repeats
    run.ends_undisturbed()
    started = [part for part, _ in run.gate.starts()]
    assert started == list(range(jobs.state(run.server, run.id).parts_total - 1))


def test_a_part_that_always_kills_its_process_fails_after_three_tries(gate, run, worker):
    run.gate.open()
    run.id = jobs.submit(run.server, run.dataset, "scripted", gate.request(parts=1, die=True))
    with pytest.raises(JobError, match=r"tried 3 times\. The process running it died"):
        wait(run.server, run.id, timeout=90)
    assert (len(run.gate.starts()), leftovers(run.server, run.id)) == (3, 0)
    run.submit()
    run.ends_undisturbed()


def test_rows_written_during_a_job_do_not_change_it(run, worker):
    run.submit_and_hold()
    value(run.server, f"UPDATE knn_data.{run.dataset} SET x = -x * z")
    value(run.server, f"DELETE FROM knn_data.{run.dataset} WHERE id < 50")
    run.ends_undisturbed()


def test_dropping_the_dataset_ends_its_job_and_frees_the_worker(server, gate, run, worker):
    run.submit_and_hold()
    with pytest.raises(JobError, match="dataset was dropped"):
        wait(server, run.id, 30, lambda *_: value(server, "SELECT knn.drop(%s)", run.dataset))
    assert leftovers(server, run.id) == 0
    run.dataset = add_numbers(server)
    run.submit()
    eventually(lambda: len(gate.starts()) == 6)  # needs the processes that the first job held
    run.ends_undisturbed()


def test_a_job_abandoned_by_a_killed_client_is_finished_by_a_worker(stack, url, run):
    run.submit()
    script = (
        "import sys, tests.jobs.scripted; from pgknn.jobs.runner import run_here, Server;"
        f"run_here(Server(sys.argv[1]), {run.id})"
    )
    with client_process(url, [sys.executable, "-c", script, url]):
        eventually(lambda: len(run.gate.starts()) == 2)
    value(run.server, "UPDATE knn._parts SET lease_until = now()")  # spares the wait for its lease to expire
    with scripted_worker(url, stack.start_broker()):
        run.ends_undisturbed()


def test_a_worker_never_prints_its_passwords(stack, url, tmp_path):
    secret = "hunter2-" + os.urandom(4).hex()
    port = free_port()  # nothing listens there
    log = tmp_path / "log"
    for database_url, broker_url in [
        (url, f"redis://:{secret}@127.0.0.1:{port}/0"),
        (url, f"redis://:{secret}/x@127.0.0.1:{port}/0"),
        (f"postgresql://pgknn:{secret}@127.0.0.1:{port}/pgknn", stack.start_broker()),
    ]:
        environment = {**os.environ, "PGKNN_DATABASE_URL": database_url, "PGKNN_BROKER_URL": broker_url}
        with log.open("w") as output:
            command = [sys.executable, "-m", "pgknn_workers"]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            eventually(lambda: re.search("refused|should read", log.read_text()))
        finally:
            process.terminate()
            process.wait(timeout=60)
        assert secret not in log.read_text()


def test_redis_is_started_anew_however_soon_after_it_was_killed(stack):
    for _ in range(10):
        stack.start_broker()
        with closing(redis_client(stack)) as broker:
            assert broker.ping()
        os.kill(stack.redis.pid(), signal.SIGKILL)
        while stack.redis.pid():  # no pause: its last threads are still going
            pass
