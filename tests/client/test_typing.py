"""What a type checker makes of the public API, and that its types match what the code accepts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pgknn
from pgknn.tuning.grid import AXES

ROOT = Path(__file__).parents[2]

START = """import pgknn
from typing import assert_type
db = pgknn.connect()
ds = db["birds"]
"""
ACCEPTED = [
    "assert_type(ds.tune(k=range(1, 9), class_weight=[None, 'balanced']), pgknn.Job[pgknn.TuneResult])",
    "assert_type(ds.create_index().run().recall, float | None)",
    "assert_type(ds.audit().wait(), pgknn.AuditResult)",
    "ds.configure(metric=None, features=['a', 'b'])",
    *(f"pgknn.{name}" for name in pgknn.__all__),
]
MISTAKES = [
    "ds.predict({}, metric='cosin')",
    "ds.predict(None)",
    "ds.tune(orderby='day')",
    "ds.tune(weights=['uniform', 'distant'])",
    "ds.tune(select='one')",
    "ds.tune().wait().bets",
    "ds.create_index().wait().recal",
    "ds.audit().status == 'finished'",
    "ds.score(scoring='acuracy')",
    "ds.upsert({}, blanks='drop')",
    "ds.configure(weigths='distance')",
    "ds.plot(scaling='unit')",
    "db.create('birds', 'birds.csv', task='regress')",
    "db.create('birds', 'birds.csv', metrik='cosine')",
    "pgknn.nonsense",
]


@pytest.mark.slow
def test_mypy_accepts_the_manual_and_the_examples_and_catches_each_mistake(tmp_path):
    pytest.importorskip("mypy")
    programs = {"accepted": START + "\n".join(ACCEPTED), "mistakes": START + "\n".join(MISTAKES)}
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        programs[f"page_{page.stem}"] = "\n".join(
            re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    for name, text in programs.items():
        (tmp_path / f"{name}.py").write_text(text)
    files = [*tmp_path.glob("*.py"), *(ROOT / "examples").glob("*.py")]
    # With the project's own settings, mypy reuses the cache that `make lint` filled.
    ran = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"(\w+)\.py:(\d+): error: (?!.*\[no-untyped-(?:def|call)\])", ran.stdout)
    first = START.count("\n") + 1
    assert set(errors) == {("mistakes", str(first + each)) for each in range(len(MISTAKES))}, ran.stdout


def test_the_typed_options_are_the_settings():
    assert pgknn.SettingOptions.__optional_keys__ == set(pgknn.Settings())
    assert pgknn.SettingGrid.__optional_keys__ == set(AXES)


def test_a_name_that_is_not_public_is_no_attribute():
    with pytest.raises(AttributeError, match="no attribute 'nonsense'"):
        pgknn.nonsense  # noqa: B018


def test_a_misspelt_option_is_named_at_run_time(db):
    ds = db.create("line", {"x": [1.5, 2.5, 3.5], "y": [*"aab"]}, target="y")
    with pytest.raises(pgknn.InputError, match="Did you mean 'order_by'"):
        ds.tune(orderby="x")
    for call in (ds.configure, ds.plot, lambda **options: db.create("other", {"x": [1.5]}, **options)):
        with pytest.raises(pgknn.InputError, match="Did you mean 'weights'"):
            call(weigths="distance")
