"""Rules for the tests themselves that ruff cannot check."""

import re

from tests.services import ROOT


def test_the_tests_that_run_on_other_versions_exist():
    paths = re.findall(r"tests/\S+", (ROOT / ".ci/versions").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_no_test_patches_a_private_attribute_by_its_name():
    pattern = re.compile(r"""\b(?:(?:set|get|del)attr|patch(?:\.object)?)\([^)]*?["'](?:[\w.]+\.)?_[a-z]""")
    assert pattern.search("monkeypatch.setattr" + '("pgknn.errors._private", 1)')
    assert [path.name for path in (ROOT / "tests").rglob("*.py") if pattern.search(path.read_text())] == []
