"""Finds the examples on a page of the manual, runs them, and compares what they print with what it shows.

A page's `python`, `sql` and `sh` blocks run in order, on one database, in a folder that holds penguins.csv.
A `text` block straight after one is its output. A comment on the line above a block may mark it:

    <!-- not run: why -->   it cannot run here, as when it installs something or needs other servers
    <!-- varies: why -->    its output differs between processors, and need only be much the same
"""

import io
import math
import re
import shlex
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from unittest.mock import patch

import pytest

import pgknn
from pgknn.cli.main import main
from tests.services import PGKNN, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>not run|varies): [^\n]+ -->\n+)?```(?P<language>python|sql|sh)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(
    r"(?:(?P<feed>(?:echo|printf) .*) \| )?(?:(?P<variable>\w+)=\$\()?pgknn (?P<words>.*?)(?(variable)\))"
    r"(?: > (?P<file>\S+))?(?: +#.*)?"
)
MARK_IT = "only pgknn's verbs that leave the servers alone can run, so mark the block <!-- not run: why -->"
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
JOB_IDS_AND_TIMINGS = re.compile(r"\b[Jj]ob \d+|\b\d[\d.]* m?s\b")


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    shown: str | None
    varies: bool
    line: int
    shown_at: tuple[int, int]


def examples_of(text):
    return [
        Example(
            *block.group("language", "code", "shown"),
            varies=block["mark"] == "varies",
            line=text.count("\n", 0, block.start("code")),
            shown_at=block.span("shown"),
        )
        for block in BLOCK.finditer(text)
        if block["mark"] != "not run"
    ]


def agrees(shown, printed, varies=False):
    """Whether the words are the same and the numbers near. Layout and drawings do not count."""
    ours, theirs = (
        re.findall(rf"{NUMBER.pattern}|[^\W\d]+", JOB_IDS_AND_TIMINGS.sub("", text))
        for text in (shown, printed)
    )
    if not varies:
        return len(ours) == len(theirs) and all(
            _near(*pair, 0.001) for pair in zip(ours, theirs, strict=True)
        )
    outlines = ([NUMBER.sub("0", token) for token in tokens] for tokens in (ours, theirs))
    runs = SequenceMatcher(None, *outlines, autojunk=False).get_matching_blocks()
    same = sum(_near(ours[a + at], theirs[b + at], 0.1) for a, b, size in runs for at in range(size))
    return same >= 0.6 * max(len(ours), len(theirs))


def _near(shown, printed, tolerance):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    decimals = len(shown.partition(".")[2])
    last_digit = 1.01 * 10**-decimals if decimals else 0
    numbers = (float(each.replace(",", "")) for each in (shown, printed))
    return math.isclose(
        *numbers, rel_tol=tolerance if decimals or tolerance > 0.01 else 0, abs_tol=last_digit
    )


class Reader:
    """Types a page's examples in, as its reader would, and keeps their variables between blocks."""

    def __init__(self, page, psql):
        self.page, self.psql = page, psql
        self.names, self.variables = {"__name__": "__main__"}, {}

    def run(self, example):
        printed = getattr(self, example.language)(example)
        return "".join(f"{line.rstrip()}\n" for line in printed.strip("\n").splitlines())

    def python(self, example):
        with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("always", pgknn.DataWarning)
            warnings.showwarning = lambda message, category, *_: print(f"{category.__name__}: {message}")
            exec(compile("\n" * example.line + example.code, self.page, "exec"), self.names)
        return printed.getvalue()

    def sql(self, example):
        return _output_of([*self.psql, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"], input=example.code)

    def sh(self, example):
        lines = example.code.replace("\\\n", "").splitlines()
        commands = {line: COMMAND.fullmatch(line) for line in lines if line}
        for line, command in commands.items():
            assert command, f"{line}: {MARK_IT}"
        return "".join(self._command(commands[line]) for line in lines if line)

    def _command(self, command):
        """Run in this process, since a start-up for each command would take most of the time."""
        words = shlex.split(re.sub(r"\$(\w+)", lambda name: self.variables[name[1]], command["words"]))
        assert words[0] not in ("worker", "up", "down", "uninstall"), f"{command[0]}: {MARK_IT}"
        if words[0] == "sql":  # it becomes psql
            return _output_of([*PGKNN, *words])
        fed = _output_of(command["feed"], shell=True) if command["feed"] else ""
        output, messages = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        output.isatty = lambda: not (command["file"] or command["variable"])
        with (
            patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(fed.encode()))),
            redirect_stdout(output),
            redirect_stderr(messages),
            warnings.catch_warnings(),
            pytest.raises(SystemExit) as exited,
        ):
            main(words)
        assert not exited.value.code, f"{command[0]}\n{messages.getvalue()}"
        output.seek(0)
        if command["file"]:
            Path(command["file"]).write_text(output.read())
        if command["variable"]:
            self.variables[command["variable"]] = output.read().strip()
        return messages.getvalue() + output.read()


def _output_of(command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout
