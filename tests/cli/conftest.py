import pytest

from tests.command_line import command  # noqa: F401
from tests.module_database import db, module_db, url  # noqa: F401

TOWELS = "id,acid,strength,quality,maker\n1,7,7,Bad,x\n2,7,4,Bad,y\n3,3,4,Good,x\n4,1,4,Good,\n"


@pytest.fixture
def cli(command, url, monkeypatch):  # noqa: F811
    """`command` on the module's database, which has no worker."""
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    return command


@pytest.fixture
def towels(cli):
    options = ["--target", "quality", "--exclude", "maker", "--scaling", "none", "-k", 3]
    return cli("create", "towels", "-", *options, stdin=TOWELS)
