"""The thread pool, and searches beside other threads, forks and Ctrl-C."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from pgknn.errors import InputError
from pgknn.search import planner, sketch_index, threads
from pgknn.search.duplicates import group_duplicates
from pgknn.search.index import Index
from pgknn.search.traversal import traverse
from tests.search.oracle import metric_for, random_points

pytestmark = pytest.mark.usefixtures("two_threads")


def test_the_pool_keeps_order_and_may_be_used_from_inside_itself():
    assert threads.map(lambda n: sum(threads.map(abs, range(-n, 0))), range(30)) == [
        n * (n + 1) // 2 for n in range(30)
    ]


def test_the_thread_count_comes_from_the_environment(monkeypatch):
    threads.limit(None)
    monkeypatch.setenv("PGKNN_THREADS", "3")
    assert threads.count() == 3
    monkeypatch.setenv("PGKNN_THREADS", "many")
    with pytest.raises(InputError, match="PGKNN_THREADS is 'many'"):
        threads.count()


def test_threads_share_an_index_while_it_is_being_built():
    points = random_points(np.random.default_rng(5), 5000, (0, 30, 0))
    index = Index(points, metric_for(points))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda span: index.nearest(points[span], 1).rows, threads.spans(5000, 9))
        assert np.concatenate(list(found)).tolist() == list(range(5000))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_builds_the_index_can_search(monkeypatch):
    points = random_points(np.random.default_rng(6), 3000, (3, 0, 0))
    Index(points, metric_for(points)).nearest(points, 1)  # the parent's pool has threads now
    index, parent = Index(points, metric_for(points)), os.getpid()
    building, resume = threading.Event(), threading.Event()

    def pausing_in_parent(*args):
        if os.getpid() == parent:
            building.set()
            resume.wait()
        return group_duplicates(*args)

    def finds_each_row():
        return index.nearest(points, 1).rows.tolist() == list(range(3000))

    monkeypatch.setattr(planner, "group_duplicates", pausing_in_parent)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not finds_each_row()), daemon=True
    )
    with ThreadPoolExecutor(1) as pool:
        in_parent = pool.submit(finds_each_row)
        try:
            assert building.wait(60)
            child.start()
            child.join(60)
        finally:
            resume.set()
    assert child.exitcode == 0
    assert in_parent.result()


def test_an_interrupted_call_stops_its_threads(monkeypatch):
    points = random_points(np.random.default_rng(7), 5000, (0, 16, 0))
    index = Index(points, metric_for(points), algorithm="brute")
    both, interrupted, leaf_visits = threading.Barrier(2, timeout=60), threading.Event(), []

    def interrupt_once(*_):
        signal.signal(signal.SIGINT, lambda *_: None)
        raise KeyboardInterrupt

    def traverse_after_ctrl_c(*args):
        both.wait()
        while not interrupted.wait(0.01):  # a thread that is about to block can miss a signal
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        n_failed, visits = traverse(*args)
        leaf_visits.append(visits)
        return n_failed, visits

    previous = signal.signal(signal.SIGINT, interrupt_once)
    with monkeypatch.context() as patch:
        patch.setattr(sketch_index, "traverse", traverse_after_ctrl_c)
        try:
            with pytest.raises(KeyboardInterrupt):
                index.nearest(points[:2], 1)  # a query for each thread
        finally:
            interrupted.set()
            threads.map(lambda _: both.wait(), range(2))  # passed once each thread has left the kernel
            signal.signal(signal.SIGINT, previous)
    assert leaf_visits == [0, 0]
    assert index.nearest(points[:3], 1).rows.tolist() == [0, 1, 2]


def test_blas_is_serial_on_one_thread_after_another_has_limited_it():
    def limits(_=None):
        with threads.serial_blas():
            return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    before = threadpool_info()
    assert [limits(), *threads.map(limits, range(4))] == [1] * 5
    assert threadpool_info() == before
