"""A library's first import survives other threads and Ctrl-C."""

import subprocess
import sys

import pytest

# `during(module, action)` acts when a large library is half imported.
START = """
import signal, sys, threading
import pgknn

def during(module, action):
    waiting = [action]
    def hook(event, arguments):
        if event == "import" and arguments[0] == module and waiting:
            waiting.pop()()
    sys.addaudithook(hook)

def interrupted(module, call):
    during(module, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    try:
        call()
    except KeyboardInterrupt:
        return call()
    sys.exit(f"Ctrl-C in {module} was lost")
"""


@pytest.fixture
def run(db, url):
    rows = {"x": [n + 0.1 for n in range(60)], "shop": [1.0, 2.0] * 30, "y": [*"ab"] * 30}
    db.create("line", rows, target="y", k=1)
    return lambda code: subprocess.check_output([sys.executable, "-c", START + code, url], text=True).strip()


@pytest.mark.slow
def test_a_thread_that_asks_while_another_imports_pandas_is_answered(run):
    code = """
ds, found = pgknn.connect(sys.argv[1])["line"], []
ask = lambda: found.extend(ds.predict({"x": 3, "shop": 2}, where={"shop": 2}))
other = threading.Thread(target=ask)
during("pandas.core.api", lambda: (other.start(), other.join(0.2)))
ask()
other.join()
print(*found)
"""
    assert run(code) == "b b"


@pytest.mark.slow
def test_the_call_after_ctrl_c_in_an_import_works(run):
    code = """
ds = interrupted("numpy._core.numeric", lambda: pgknn.connect(sys.argv[1]))["line"]
print(*interrupted("pandas.core.frame", lambda: ds.predict({"x": 3, "shop": 2})), ds.get([3]).shape)
"""
    assert run(code) == "b (1, 4)"


@pytest.mark.faults
def test_the_call_after_ctrl_c_in_importing_numba_scipy_or_matplotlib_works(run):
    code = """
ds, many = pgknn.connect(sys.argv[1])["line"], {"x": [3] * 100_000, "shop": [2] * 100_000}
print(interrupted("numba.core.types.npytypes", lambda: ds.predict(many, k=50)[-1]))
print(*interrupted("scipy.optimize._minimize", lambda: ds.predict(ds.get([3]), feature_weights="learned")))
print(interrupted("matplotlib.ticker", lambda: len(ds.plot().axes) > 0))
"""
    assert run(code).split() == ["b", "b", "True"]


@pytest.mark.faults
def test_the_call_after_ctrl_c_in_a_compile_works(run, tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x): return 2 * x")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import doubling, numba
from pgknn.search.jit import kernel
double = kernel(doubling.double)
print(interrupted("numba.np.linalg", lambda: double(21)))
"""
    assert run(code) == "42"
