"""Rules for the tests themselves that ruff cannot check."""

import re

from tests.services import ROOT


def test_the_tests_that_run_on_other_versions_exist():
    paths = re.findall(r"tests/\S+", (ROOT / ".ci/versions").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
