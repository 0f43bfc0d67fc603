import os

import pytest

from pgknn.search.jit_policy import SMALL_CALL, JitPolicy
from pgknn.search.kernel_cache import manifest
from tests.services import eventually


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module whose `warm` records which process ran it."""
    name = f"kernels_{os.urandom(6).hex()}"
    record_pid = f"pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))"
    (tmp_path / f"{name}.py").write_text(f"import os, pathlib\ndef warm(): {record_pid}")
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    for path in manifest(name).parent.glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def test_small_calls_stay_in_python_until_another_process_has_compiled(module, tmp_path):
    policy = JitPolicy(module, 10)
    assert policy.use_python(6)
    assert policy.use_python(6)
    eventually(lambda: not policy.use_python(6))
    assert int((tmp_path / "pid").read_text()) != os.getpid()
    assert not JitPolicy(module, 10).use_python(11)


def test_a_large_call_uses_the_kernels_and_so_do_all_after_it(module):
    policy = JitPolicy(module, 10)
    assert not policy.use_python(2 * SMALL_CALL)
    assert not policy.use_python(1)
