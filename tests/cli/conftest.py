"""The command, run in this process for speed."""

import csv
import io
import json
import sys
from dataclasses import dataclass

import pytest

from pgknn.cli.main import main

TOWELS = "id,acid,strength,quality,maker\n1,7,7,Bad,x\n2,7,4,Bad,y\n3,3,4,Good,x\n4,1,4,Good,\n"


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)

    @property
    def complaint(self):
        """Standard error without the frame and line breaks that usage errors get."""
        return " ".join(self.err.replace("│", " ").split())


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `pgknn` in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exited:
            main([str(each) for each in arguments])
        ran = Ran(exited.value.code, *capsys.readouterr())
        assert ran.status == status, ran.err
        assert "PGKNN_TRACEBACK" not in ran.err
        return ran

    return run


@pytest.fixture
def cli(command, url, monkeypatch):
    """`command` on a database of this test's own, which has no worker."""
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    return command


@pytest.fixture
def towels(cli):
    options = ["--target", "quality", "--exclude", "maker", "--scaling", "none", "-k", 3]
    return cli("create", "towels", "-", *options, stdin=TOWELS)
