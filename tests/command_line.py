"""The `pgknn` command, run in the test's own process for speed."""

import csv
import io
import json
import sys
from dataclasses import dataclass

import pytest

from pgknn.cli.main import main


def _reject_constant(constant):
    raise AssertionError(f"{constant} is not JSON")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_reject_constant)

    @property
    def message(self):
        """Standard error without its frames and line breaks."""
        return " ".join(self.err.replace("│", " ").split())


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `pgknn` in an empty folder, and checks its exit status unless `status` is None."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exited:
            main([str(each) for each in arguments])
        result = CommandResult(exited.value.code, *capsys.readouterr())
        assert status in (result.status, None), result.err
        assert "PGKNN_TRACEBACK" not in result.err
        return result

    return run
