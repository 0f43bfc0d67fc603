import re
import shlex
import shutil
import subprocess
import sys

import pytest

import pgknn
from pgknn.cli.main import VERBS

EXAMPLE = r"(?:(?P<feed>.*) \| )?(?P<assign>job=\$\()?pgknn (?P<words>.*?)(?(assign)\))(?: > \S+)?"


@pytest.fixture
def page(pytestconfig):
    return (pytestconfig.rootpath / "docs" / "cli.md").read_text()


def test_the_page_names_every_verb(page):
    for verb in (verb.__name__.replace("_", "-") for family in VERBS.values() for verb in family):
        assert re.search(rf"pgknn {verb}\b|`{verb}`", page), verb


def test_the_examples_run(page, command, monkeypatch, shared_url):
    """A shell runs what feeds `pgknn`, which itself runs here: forty start-ups would be slow."""
    monkeypatch.setenv("PGKNN_DATABASE_URL", shared_url)
    shutil.copy(pgknn.PENGUINS_CSV, ".")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    job = ""
    for line in filter(None, script.splitlines()):
        parts = re.fullmatch(EXAMPLE, line)
        words = shlex.split(parts["words"].replace("$job", job), comments=True)
        if words[0] == "sql":  # it becomes psql
            assert "birds" in subprocess.check_output([sys.executable, "-m", "pgknn", *words], text=True)
            continue
        ran = command(*words, stdin=subprocess.check_output(parts["feed"] or ":", shell=True, text=True))
        assert ran.out or ran.err, line
        job = ran.out.strip() if parts["assign"] else job
    command("drop", "birds")
