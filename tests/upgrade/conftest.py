import os
import subprocess

import pytest

from tests.services import ROOT

RELEASE = "5d91956"


@pytest.fixture(scope="session")
def released_environment():
    """The environment in which a subprocess imports the released pgknn."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "service", "migrations"], cwd=ROOT, capture_output=True
    )
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    folder = ROOT / ".released_cache"  # kept, along with the kernels that it compiles
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    path = os.pathsep.join([*(str(folder / each) for each in ("service", "migrations")), str(ROOT)])
    return {**os.environ, "PYTHONPATH": path}
