"""What searches cost, and how they behave beside threads, forks, Ctrl-C and the compiler."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pgknn
from pgknn.errors import InputError
from pgknn.search import imaging, planner, settle, shortlists, threads, trees
from pgknn.search.index import Index, warm
from pgknn.search.layout import BOXES, FLAT
from pgknn.search.walk import walk
from tests.search.oracle import ALGORITHMS, metric_for, points_of, random_points


@pytest.fixture(autouse=True)
def loaded(compiled):
    warm()
    threads.limit(2)
    yield
    threads.limit(None)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env={**os.environ, **environment}, stdout=subprocess.PIPE, text=True)


def printed(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip()


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_first_small_call_does_not_import_numba():
    code = """
import sys, numpy as np
from pgknn.search.index import Index
from pgknn.search.points import Metric, Points
points = Points(np.arange(500.0)[:, None], np.empty((500, 0), np.float32), np.empty((500, 0), np.int32))
metric = Metric("euclidean", 2, np.zeros(1), np.ones(1), np.empty(0))
index = Index(points, metric, targets=np.arange(500.0), algorithm="kd_tree")
print(index.nearest(points[7:8], 2).rows, index.voters(points[7:8], 1).targets, "numba" in sys.modules)
"""
    assert printed(python(code)) == "[7 6] [7.] False"


def test_each_kernel_has_one_signature_whatever_the_arrays():
    points = random_points(np.random.default_rng(0), 200, (2, 20, 1), 2)
    targets = np.zeros(200)
    for array in (points.numbers, points.codes, targets):
        array.setflags(write=False)
    for algorithm in ALGORITHMS:
        index = Index(points, metric_for(points, "cosine"), targets=targets, algorithm=algorithm)
        index.voters(points[::2], np.int32(3), leave_out=np.arange(200, dtype=np.int32)[::2])
        index.without([1]).within(points[:1], 1)
    kernels = [
        walk,
        shortlists.confirm,
        imaging.place,
        imaging.develop,
        trees._divide,
        trees._permute,
        settle._trim,
        settle._list_rows,
        settle._group_voters,
    ]
    assert [len(kernel.dispatcher.signatures) for kernel in kernels] == [1] * len(kernels)


def test_the_cache_outlasts_a_race_and_an_unwritable_package_but_not_an_edit_to_a_callee(tmp_path):
    shutil.copytree(
        Path(pgknn.__file__).parent, tmp_path / "pgknn", ignore=shutil.ignore_patterns("__pycache__")
    )
    package = tmp_path / "pgknn" / "search"
    (package / "__pycache__").touch()  # stops even root from writing there
    imports = "from pgknn.search.compiled import helper, kernel\n"
    (package / "caller.py").write_text(
        imports + "from .callee import value\n@kernel\ndef call(): return value()"
    )
    code = "from pgknn.search.caller import call; print(call(), len(call.dispatcher.stats.cache_hits))"
    environment = {
        "PYTHONPATH": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "NUMBA_CACHE_DIR": "",
    }

    (package / "callee.py").write_text(imports + "@helper\ndef value(): return 1")
    racing = [python(code, **environment) for _ in range(2)]
    assert [printed(process)[0] for process in racing] == ["1", "1"]
    assert printed(python(code, **environment)) == "1 1"
    (package / "callee.py").write_text(imports + "@helper\ndef value(): return 2")
    assert printed(python(code, **environment)) == "2 0"


def test_a_few_queries_build_nothing_and_many_small_calls_get_a_tree():
    points = random_points(np.random.default_rng(1), 20_000, (4, 0, 0))
    index = Index(points, metric_for(points))
    index.nearest(points[:2], 3)
    assert index._planner._stage == planner.BARE
    for row in range(400):
        assert index.nearest(points[row : row + 1], 3).rows[0] == row
    assert index._planner._finder.tree.shape == BOXES


@pytest.mark.parametrize(("dimensions", "shape"), [(3, BOXES), (16, FLAT)])
def test_a_close_call_goes_by_how_the_rows_spread_not_by_their_width(dimensions, shape):
    rng = np.random.default_rng(2)
    points = points_of(
        rng.normal(size=(100_000, dimensions)) @ np.linalg.qr(rng.normal(size=(16, 16)))[0][:dimensions]
    )
    index = Index(points, metric_for(points))
    index.nearest(points[:500], 10)
    assert index._planner._finder.tree.shape == shape


@pytest.mark.parametrize(
    ("name", "p", "levels", "trusted"),
    [
        ("euclidean", 2, None, True),
        ("manhattan", 2, None, True),
        ("cosine", 2, None, True),
        ("minkowski", 3, None, False),  # its images are those of another norm
        ("chebyshev", 2, 6, False),  # dozens of rows tie
    ],
)
def test_shortlists_are_used_for_as_long_as_they_can_be_confirmed(name, p, levels, trusted):
    points = random_points(np.random.default_rng(9), 3000, (5, 0, 0), levels)
    index = Index(points, metric_for(points, name, p), algorithm="kd_tree")
    index.nearest(points[:300], 10, leave_out=np.arange(300))
    assert index._planner._finder.trusts_images == trusted


def test_duplicates_are_totalled_not_listed():
    rng = np.random.default_rng(3)
    points, targets = random_points(rng, 300_000, (0, 0, 3)), rng.integers(2, size=300_000).astype(float)
    index = Index(points, metric_for(points), targets=targets, classes=True)
    voters = index.voters(points[:5000], 5, leave_out=np.arange(5000))
    assert len(voters.counts) == 2 * 5000
    assert (
        voters.counts[voters.starts[0] : voters.stops[0]].sum()
        == (points.codes == points.codes[0]).all(1).sum() - 1
    )


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_queries_tied_with_every_row_keep_memory_bounded(algorithm):
    points, queries = points_of(codes=np.arange(20_000)[:, None]), points_of(codes=np.full((600, 1), -1))
    index = Index(points, metric_for(points), targets=np.arange(20_000.0), algorithm=algorithm)
    voters, peak = peak_bytes(lambda: index.voters(queries, 5))
    assert voters.counts.tolist() == [20_000] * 600
    assert voters.targets.tolist() == [9999.5] * 600
    assert peak < 16e6  # a pool for every query would take 144 MB
    assert index.nearest(queries[:1], 3).rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape", [(0, 8, 0), (3, 0, 0), (0, 100, 0)])
def test_building_takes_at_most_half_again_the_memory_of_the_points(shape):
    points = random_points(np.random.default_rng(4), 4_000_000 // sum(shape), shape)
    raw = points.numbers.nbytes + points.vectors.nbytes
    index = Index(points, metric_for(points), algorithm="kd_tree")
    assert peak_bytes(lambda: index.nearest(points[:1], 1))[1] < 1.5 * raw + 2**22


def test_threads_share_an_index_while_it_is_being_built():
    points = random_points(np.random.default_rng(5), 5000, (0, 30, 0))
    index = Index(points, metric_for(points))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda span: index.nearest(points[span], 1).rows, threads.spans(5000, 9))
        assert np.concatenate(list(found)).tolist() == list(range(5000))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_searches_though_another_thread_held_the_lock():
    points = random_points(np.random.default_rng(6), 3000, (3, 0, 0))
    Index(points, metric_for(points)).nearest(points, 1)  # the parent's pool has threads now
    index = Index(points, metric_for(points))
    holder = threading.Thread(target=index._planner._lock().acquire)
    holder.start()
    holder.join()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(index.nearest(points, 1).rows.tolist() != list(range(3000))), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_interrupted_call_stops_its_threads():
    points = random_points(np.random.default_rng(7), 100_000, (0, 16, 0))
    index = Index(points, metric_for(points, "minkowski", 5.5), algorithm="brute")
    index.nearest(points[:20], 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            index.nearest(points[:2000], 3000)
    finally:
        signal.signal(signal.SIGINT, previous)
    interrupted = time.process_time()
    both = threading.Barrier(2)
    threads.map(lambda _: both.wait(), range(2))  # passed once each thread has left its walk
    winding_down = time.process_time() - interrupted
    index.nearest(points[:8], 3000)
    assert winding_down < time.process_time() - interrupted - winding_down  # a block has 43 queries
    assert index.nearest(points[:3], 1).rows.tolist() == [0, 1, 2]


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


def test_a_category_of_many_values_does_not_take_every_split():
    rng = np.random.default_rng(8)
    points = points_of(rng.normal(size=(64_000, 1)), None, rng.integers(50_000, size=(64_000, 1)))
    index = Index(points, metric_for(points), algorithm="kd_tree")
    index.nearest(points[:1], 1)
    leaves = index._planner._finder.tree.points.reshape(-1, 32)
    for column in (points.numbers[:, 0], points.codes[:, 0]):
        assert np.median(np.ptp(column[leaves], axis=1)) < 0.1 * np.ptp(column)
    assert np.median(np.ptp(points.numbers[leaves, 0], axis=1)) < 0.2
