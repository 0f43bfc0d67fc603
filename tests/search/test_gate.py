import os

import pytest

from pgknn.search.gate import SMALL, Gate
from pgknn.search.kernel_cache import manifest
from tests.services import eventually


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module whose `warm` notes which process ran it."""
    name = f"kernels_{os.urandom(6).hex()}"
    noting = f"pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))"
    (tmp_path / f"{name}.py").write_text(f"import os, pathlib\ndef warm(): {noting}")
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    for path in manifest(name).parent.glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def test_small_calls_stay_plain_until_another_process_has_compiled(module, tmp_path):
    guard = Gate(module, 10)
    assert guard.stays_plain(6)
    assert guard.stays_plain(6)
    eventually(lambda: not guard.stays_plain(6))
    assert int((tmp_path / "pid").read_text()) != os.getpid()
    assert not Gate(module, 10).stays_plain(11)


def test_a_large_call_takes_the_kernels_and_so_do_all_after_it(module):
    guard = Gate(module, 10)
    assert not guard.stays_plain(2 * SMALL)
    assert not guard.stays_plain(1)
