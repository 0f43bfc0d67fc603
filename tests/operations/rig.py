"""Rows, client processes, and a proxy that can stop forwarding."""

import math
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Thread

import numpy as np
import pandas as pd
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.services import ROOT, eventually, stopped

PGKNN = [sys.executable, "-m", "pgknn"]


def plants(rows, seed=0):
    """Numbers, a category and a vector, with a label that follows from them."""
    random = np.random.default_rng(seed)
    height, leaf = random.normal(size=rows), random.normal(size=(rows, 4)).astype(np.float32)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "height": height,
            "soil": random.choice(["clay", "sand", "peat"], rows),
            "leaf": list(leaf),
            "kind": np.where(height + leaf[:, 0] > 0, "tree", "shrub"),
        }
    )


QUERIES = plants(20, seed=99).drop(columns=["id", "kind"])


def answers(ds, **options):
    """Enough of what a dataset says to tell any two versions of it apart."""
    distances, ids = ds.neighbors(QUERIES, **options)
    shares = ds.predict_proba(QUERIES, **options)
    return len(ds), ids.tolist(), distances.round(9).tolist(), shares.round(9).tolist()


def sql_answers(sql):
    """For each query: the prediction, the neighbours, and whether the search was exact."""
    query = """
        SELECT knn.predict('plants', query), found.*
        FROM jsonb_array_elements(%s) AS query, LATERAL (
            SELECT array_agg(id ORDER BY rank), bool_and(exact) FROM knn.neighbors('plants', query)) AS found
    """
    return sql.execute(query, [QUERIES.to_json(orient="records")]).fetchall()


@contextmanager
def client(url, command, **environment):
    """A process of its own, with its output in pipes. It does not outlive the block."""
    environment = {**os.environ, "PGKNN_DATABASE_URL": url, **environment}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, cwd=ROOT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def within(seconds, clock=time.monotonic):
    began = clock()
    yield
    assert clock() - began < seconds


def backends(sql, condition="true"):
    """The pids that serve pgknn's clients in this database."""
    query = (
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgknn' AND datname = current_database()"
    )
    return [pid for (pid,) in sql.execute(f"{query} AND backend_type = 'client backend' AND {condition}")]


@contextmanager
def stopped_idle(sql, *pids):
    """Freezes processes of Postgres at a moment when they wait for work, and so hold none of its latches."""
    busy = """
        SELECT FROM pg_stat_activity
        WHERE pid = ANY(%s) AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')
    """
    while True:
        eventually(lambda: not sql.execute(busy, [list(pids)]).rowcount)
        with stopped(*pids):
            if not sql.execute(busy, [list(pids)]).rowcount:
                yield
                return


def impatient(url):
    """A URL whose backends look for a deadlock soon after they begin to wait."""
    return make_conninfo(url, options="-c deadlock_timeout=200ms")


def lose_a_deadlock(url, sql, call, first, second, third):
    """The result of `call`, which takes the three statements' locks in order, and is made to deadlock once.

    It is held at the second until a rival has the third and waits for the first, so its own wait closes the
    cycle however slow the machine is.
    """
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as rival, psycopg.connect(url) as gate:
        gate.execute(second)
        rival.execute(f"SET deadlock_timeout = '10min'; {third}")
        calling = pool.submit(call)
        eventually(lambda: sql.execute(waiting).rowcount == 1)
        rivalling = pool.submit(rival.execute, first)
        eventually(lambda: sql.execute(waiting).rowcount == 2)
        gate.rollback()
        rivalling.result()
        rival.commit()
        return calling.result()


class Proxy:
    """Loopback TCP in front of a test's database. A frozen link stays open and swallows what it is sent."""

    def __init__(self, url):
        self._target = f"{conninfo_to_dict(url)['host']}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.url = make_conninfo(url, host="127.0.0.1", port=self._listener.getsockname()[1])
        self.allowance = math.inf  # bytes that a new link carries before it freezes
        self._acceptor = Thread(target=self._accept)
        self._acceptor.start()

    @property
    def has_swallowed(self):
        return any(link.has_swallowed for link in self._links)

    def freeze(self, *, new_links):
        self.allowance = 0 if new_links else math.inf
        for link in self._links:
            link.allowance = 0

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for link in self._links:
            link.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(self._target)
                self._links.append(_Link(near, far, self.allowance))


class _Link:
    def __init__(self, near, far, allowance):
        self.allowance, self.has_swallowed, self._ends = allowance, False, (near, far)
        self._pumps = [Thread(target=self._pump, args=ends) for ends in ((near, far), (far, near))]
        for pump in self._pumps:
            pump.start()

    def close(self):
        self._hang_up()
        for pump in self._pumps:
            pump.join()
        for end in self._ends:
            end.close()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.allowance -= len(data)
                if self.allowance < 0:
                    self.has_swallowed = True
                else:
                    sink.sendall(data)
        if self.allowance > 0:
            self._hang_up()

    def _hang_up(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
