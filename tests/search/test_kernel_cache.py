"""Whatever has become of the cache, calls answer, and small ones do not compile."""

import json
import os
import subprocess
import sys

import pytest

from tests.services import eventually

KERNELS = """
from pgknn.search.jit import kernel
from pgknn.search.jit_policy import JitPolicy

policy = JitPolicy(__name__, 1)

@kernel
def double(x):
    return 2 * x

def warm():
    double(1)
"""

CALL = """
import json, doubling
answer = "python" if doubling.policy.use_python({cost}) else doubling.double(21)
print(json.dumps([answer, len(doubling.double.dispatcher.stats.cache_misses)]))
"""

SMALL, LARGE = CALL.format(cost=10), CALL.format(cost=1e10)
IN_PYTHON, COMPILED, LOADED = ["python", 0], [42, 1], [42, 0]
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
DOCTOR = "from pgknn.embedded.doctor import kernels; import json; print(json.dumps(kernels().status))"

pytestmark = pytest.mark.faults  # each step is a process that imports numba


@pytest.fixture
def run(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNELS)
    folders = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "XDG_CACHE_HOME": str(tmp_path / "user")}

    def run(code, **environment):
        environment = os.environ | folders | {"PYTHONPATH": str(tmp_path)} | environment
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
        return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))

    return run


@pytest.mark.parametrize(("suffix", "kept"), [("nbc", 0), ("nbi", 40)])
def test_a_truncated_file_is_compiled_again_though_not_by_a_small_call(run, tmp_path, suffix, kept):
    assert run(LARGE) == COMPILED
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, kept)
    assert [run(LARGE), run(SMALL)] == [COMPILED, LOADED]
    os.truncate(path, kept)
    assert run(SMALL) == IN_PYTHON
    eventually(lambda: run(SMALL) == LOADED)


def test_another_cpu_has_kernels_of_its_own(run):
    assert [run(LARGE), run(SMALL, NUMBA_CPU_NAME="generic"), run(SMALL)] == [COMPILED, IN_PYTHON, LOADED]
    eventually(lambda: run(SMALL, NUMBA_CPU_NAME="generic") == LOADED)


def test_a_full_disk_costs_only_a_compile(run, tmp_path):
    assert [run(FULL_DISK + code) for code in (SMALL, LARGE, DOCTOR)] == [IN_PYTHON, COMPILED, "warn"]
    assert [run(LARGE), run(FULL_DISK + SMALL)] == [COMPILED, LOADED]
    next(tmp_path.rglob("*.nbc")).unlink()
    assert [run(FULL_DISK + LARGE), run(FULL_DISK + SMALL)] == [COMPILED, IN_PYTHON]


def test_with_no_writable_folder_small_calls_get_kernels_from_a_thread(run, tmp_path):
    for name in ("cache", "user"):
        (tmp_path / name).touch()  # stops even root
    assert [run(code) for code in (SMALL, LARGE, DOCTOR)] == [IN_PYTHON, COMPILED, "warn"]
    until_compiled = "import doubling as d, time\nwhile d.policy.use_python(1e8): time.sleep(0.001)\n"
    assert run(until_compiled + "print(int(d.double.loaded))") == 1


def test_doctor_reports_a_damaged_cache(run, tmp_path):
    run(LARGE + "import pgknn.search.index as index; index.mark_compiled(index.__name__)")
    assert run(DOCTOR) == "ok"
    os.truncate(next(tmp_path.rglob("*.nbc")), 0)
    assert run(DOCTOR) == "warn"
