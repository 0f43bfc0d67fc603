"""Real Postgres, Redis and Celery workers, in a home for each test process. Each starts on first use."""

import compileall
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest

import pgknn
from pgknn.embedded.stack import Stack
from pgknn.search import jit_policy, partitions, planner
from pgknn.search.kernel_cache import is_compiled
from pgknn.store.migrate import migrate
from pgknn.store.server import Server
from tests.services import database, running_worker, skip_syncing
from tests.sql_dataset import SqlDataset
from tests.sql_session import SqlSession

# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Fill the caches of bytecode and kernels before the test processes start, or each would compile anew."""
    compileall.compile_dir(Path(pgknn.__file__).parent, quiet=1)
    missing = [module for module in jit_policy.ALL_KERNELS if not is_compiled(module)]
    for process in [subprocess.Popen([sys.executable, "-m", jit_policy.__name__, each]) for each in missing]:
        process.wait()


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the modules and tests


@pytest.fixture(scope="session", autouse=True)
def home(programs):
    """The only PGKNN_HOME that tests and their subprocesses see. The user's servers are out of reach."""
    folder = Path(tempfile.mkdtemp(prefix="pgknn-test-"))
    (folder / "programs").symlink_to(programs)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        patch.setenv("PGKNN_HOME", str(folder))
        yield folder
    Stack(folder).down()
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def programs(pytestconfig):
    """Postgres and Redis are downloaded once for a checkout, not once a run."""
    folder = pytestconfig.rootpath / ".programs_cache"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def stack(home):
    stack = Stack(home)
    skip_syncing(stack)
    return stack


@pytest.fixture(scope="session")
def template(stack):
    with database(stack, "template0", name="migrated") as url:
        with closing(Server(url)) as server:
            migrate(server)
        yield "migrated"


@pytest.fixture
def bare_url(stack):
    """An empty database."""
    with database(stack, "template0") as url:
        yield url


@pytest.fixture
def url(stack, template):
    """A migrated database of this test's own."""
    with database(stack, template) as url:
        yield url


@pytest.fixture
def server(url):
    with closing(Server(url)) as server:
        yield server


@pytest.fixture
def sql(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def db(url):
    with closing(pgknn.connect(url)) as db:
        yield db


@pytest.fixture
def worker(stack, url):
    """A Celery worker for this test's database. It takes seconds to start: prefer `shared_db`."""
    with running_worker(url, stack.start_broker()) as process:
        yield process


@pytest.fixture(scope="session")
def shared_url(stack, template):
    """One database with a worker for the whole run. Give datasets in it names of their own."""
    with database(stack, template) as url, running_worker(url, stack.start_broker()):
        yield url


@pytest.fixture
def shared_db(shared_url):
    with closing(pgknn.connect(shared_url)) as db:
        yield db


@pytest.fixture
def sessions():
    """Opens a session on a URL. A wait for a lock fails the test instead of hanging it."""
    with ExitStack() as opened:

        def open_session(url, role=None):
            options = "-c lock_timeout=2min" + (f" -c role={role}" if role else "")
            return SqlSession(opened.enter_context(psycopg.connect(url, autocommit=True, options=options)))

        yield open_session


@pytest.fixture
def in_sql(sql):
    """The dataset named "d", through the SQL functions."""
    return SqlDataset(sql, "d")


@pytest.fixture
def compiled(monkeypatch):
    """Left alone, problems this small would be answered in plain numpy whatever the algorithm."""
    monkeypatch.setattr(planner.jit_policy, "budget", 0)
    monkeypatch.setattr(planner, "SMALL_SEARCH", 0)
    monkeypatch.setattr(partitions.jit_policy, "budget", 0)


@pytest.fixture(params=["brute", "kd_tree", "ball_tree", "scan"])
def algorithm(request, compiled):
    return request.param
