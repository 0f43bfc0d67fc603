"""Rows, client processes, and a proxy that can stop forwarding."""

import math
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from threading import Thread

import numpy as np
import pandas as pd
import psutil
from psycopg.conninfo import conninfo_to_dict, make_conninfo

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
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def within(seconds):
    began = time.monotonic()
    yield
    assert time.monotonic() - began < seconds


@contextmanager
def stopped(*pids):
    processes = [psutil.Process(pid) for pid in pids]
    assert processes
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def backends(sql, condition="true"):
    """The pids that serve pgknn's clients in this database."""
    query = (
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgknn' AND datname = current_database()"
    )
    return [pid for (pid,) in sql.execute(f"{query} AND backend_type = 'client backend' AND {condition}")]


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
