"""When numba is imported, and what it compiles."""

import os
import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import pgknn.search
from pgknn.estimators import KNNRegressor
from pgknn.features import metric_kernels, nca
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learning import learn_weights
from pgknn.features.schema import Column
from pgknn.features.settings import Settings
from pgknn.search.index import Index, warm
from pgknn.search.jit import Kernel
from pgknn.search.partitions import PartitionedIndex
from tests.search.oracle import ALGORITHMS, metric_for, points_of, random_points


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env={**os.environ, **environment}, stdout=subprocess.PIPE, text=True)


def printed(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip()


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


@pytest.mark.slow
def test_a_first_large_call_compiles_nothing_and_one_that_must_says_so_once(tmp_path):
    (tmp_path / "file").touch()  # so no cache can be written, and no process is left compiling
    code = """
import logging, sys, numpy as np
from pgknn.estimators import KNNClassifier
from pgknn.search.jit import kernel
logging.basicConfig(stream=sys.stdout, format="%(name)s %(levelname)s %(message)s")
X = np.random.default_rng(0).normal(size=(60_000, 8))
y = np.arange(len(X)) % 3
print((KNNClassifier(1).fit(X, y).predict(X[:8000]) == y[:8000]).all(), "numba" in sys.modules)
kernel(lambda: 1)(), kernel(lambda: 2)()
"""
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "file"))
    answer, warning = printed(python(code, **folders)).splitlines()
    assert answer == "True False"
    assert warning.startswith("pgknn WARNING Compiling")
    assert "Set NUMBA_CACHE_DIR" in warning


def test_each_kernel_has_one_signature_whatever_the_arrays():
    warm()
    points = random_points(np.random.default_rng(0), 200, (2, 20, 1), 2)
    targets = np.zeros(200)
    for array in (points.numbers, points.codes, targets):
        array.setflags(write=False)
    for algorithm in ALGORITHMS:
        index = Index(points, metric_for(points, "cosine"), targets=targets, algorithm=algorithm)
        index.voters(points[::2], np.int32(3), leave_out=np.arange(200, dtype=np.int32)[::2])
        index.without([1]).within(points[:1], 1)
    partitions = np.arange(200, dtype=np.int32) % 7
    partitioned = PartitionedIndex(points, metric_for(points), partitions, targets=targets)
    partitioned.voters(points[::2], partitions[::2], 3, leave_out=np.arange(200, dtype=np.int32)[::2])
    partitioned.nearest(points[:1], partitions[:1], np.int32(3))
    modules = [
        import_module(f"pgknn.search.{each.name}") for each in pkgutil.iter_modules(pgknn.search.__path__)
    ]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, Kernel)}
    assert {len(kernel.dispatcher.signatures) for kernel in kernels} == {1}


def test_warming_compiles_the_very_kernels_that_learning_calls():
    nca.warm()
    metric_kernels.warm()
    X = np.random.default_rng(0).normal(size=(60, 2))
    KNNRegressor(metric="learned").fit(X, X[:, 0])
    layout = Layout(tuple(Column(name, "float", "number") for name in "ab"))
    learn_weights(layout, EncodedRows(range(60), points_of(X), X[:, 0]), False, Settings())
    kernels = [
        each for module in (nca, metric_kernels) for each in vars(module).values() if isinstance(each, Kernel)
    ]
    assert [len(kernel.dispatcher.signatures) for kernel in kernels] == [1] * 4


@pytest.mark.slow
def test_the_cache_outlasts_a_race_and_an_unwritable_package_but_not_an_edit_to_a_callee(tmp_path):
    shutil.copytree(
        Path(pgknn.__file__).parent, tmp_path / "pgknn", ignore=shutil.ignore_patterns("__pycache__")
    )
    package = tmp_path / "pgknn" / "search"
    (package / "__pycache__").touch()  # stops even root from writing there
    imports = "from pgknn.search.jit import inline, kernel\n"
    (package / "caller.py").write_text(
        imports + "from .callee import value\n@kernel\ndef call(): return value()"
    )
    code = "from pgknn.search.caller import call; print(call(), len(call.dispatcher.stats.cache_hits))"
    environment = {
        "PYTHONPATH": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "NUMBA_CACHE_DIR": "",
    }

    (package / "callee.py").write_text(imports + "@inline\ndef value(): return 1")
    racing = [python(code, **environment) for _ in range(2)]
    assert [printed(process)[0] for process in racing] == ["1", "1"]
    assert printed(python(code, **environment)) == "1 1"
    (package / "callee.py").write_text(imports + "@inline\ndef value(): return 2")
    assert printed(python(code, **environment)) == "2 0"
