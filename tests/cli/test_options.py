from importlib.metadata import version

import pytest
import typer

from pgknn.cli.main import VERBS
from pgknn.cli.options import parse_list, parse_ranges, parse_where
from pgknn.features.settings import CHOICES, NAMES
from pgknn.predict.scores import SCORINGS


def test_every_setting_has_an_option_whose_help_lists_its_choices(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    lines = command("predict", "--help").out.splitlines()
    for name in NAMES:
        (line,) = (line for line in lines if f"--{name.replace('_', '-')} " in line)
        assert ", ".join(CHOICES.get(name, ())) in line


def test_the_version_is_the_installed_one(command):
    assert command("--version").out == f"pgknn {version('pgknn')}\n"


def test_help_lists_every_verb(command):
    listed = [line.strip("│ ").split()[:1] for line in command("--help").out.splitlines()]
    assert all([verb.__name__.replace("_", "-")] in listed for verbs in VERBS.values() for verb in verbs)
    assert ["jobs"] in listed


def test_help_lists_every_scoring(command):
    shown = command("score", "--help").out
    assert all(name in shown for names in SCORINGS.values() for name in names)


def test_ranges_include_both_ends_and_mix_with_lists():
    assert parse_ranges(["1..3,10", "21..25..2"]) == [1, 2, 3, 10, 21, 23, 25]


@pytest.mark.parametrize("text", ["5..1", "1..", "1..9..0", "2.5", "1..999999999", "-1"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(typer.BadParameter, match="such as"):
        parse_ranges([text])


def test_lists_split_at_commas_outside_quotes():
    assert parse_list(['"a,b", c', "d e"]) == ["a,b", "c", "d e"]


def test_conditions_become_a_filter_whose_values_stay_text_and_whose_bounds_may_be_numbers():
    given = ["code=007", "code=a,b", "year >= 2008", "year<2010", "income=<=50K", "tag!=x"]
    assert parse_where(given) == {
        "code": {"=": ["007", "a,b"]},
        "year": {">=": 2008, "<": 2010},
        "income": {"=": ["<=50K"]},
        "tag": {"!=": ["x"]},
    }
    assert parse_where(["tags contains on sale", "tags contains 3", "zip>=02134"]) == {
        "tags": {"contains": ["on sale", 3]},
        "zip": {">=": "02134"},
    }
    assert parse_where(["code<>1A"]) == {"code": {"!=": ["1A"]}}
    assert parse_where(['{"a=b": [1, 2]}']) == {"a=b": [1, 2]}


def test_a_quoted_value_is_that_text():
    given = ['zip>"50000"', 'tags contains "7"', """reg!="E,U", 'ZA'""", 'size=5"', "word='tis", 'note=""']
    assert parse_where(given) == {
        "zip": {">": "50000"},
        "tags": {"contains": ["7"]},
        "reg": {"!=": ["E,U", "ZA"]},
        "size": {"=": ['5"']},
        "word": {"=": ["'tis"]},
        "note": {"=": [""]},
    }
    for unclear in ('a>"5', 'a!=b,"c"', 'a<"1","2"'):
        with pytest.raises(typer.BadParameter):
            parse_where([unclear])


@pytest.mark.parametrize(
    "given", [["island"], ["island!="], ["{oops"], ['{"a": 1, "a": 2}'], ["a<1", "a<2"], ['{"a": 1}', "b=2"]]
)
def test_a_condition_that_cannot_be_kept_whole_is_refused(given):
    with pytest.raises(typer.BadParameter):
        parse_where(given)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict d", "FILE"),
        ("predict d f --metric manhatan", "Did you mean 'manhattan'?"),
        ("predict d f -k 0", "whole number"),
        ("predict d f --class-weight a=x", "'x' is not a number"),
        ("create d", "either FILE or --query"),
        ("neighbors d f --id 3", "either FILE or --id"),
        ("neighbors d f -k 3 --radius 1", "either --k or --radius"),
        ("delete d", "either ID or --where"),
        ("configure d --reset wieghts", "Did you mean 'weights'?"),
        ("tune d --detach --apply", "cannot go with --apply"),
        ("smooth d 0", "both START and STOP"),
        ("tune d --cv five", "not a number"),
        ("predcit", "Did you mean 'predict'"),
    ],
)
def test_misuse_exits_with_2_before_any_server_starts(command, monkeypatch, tmp_path, arguments, message):
    monkeypatch.setenv("PGKNN_HOME", str(tmp_path / "home"))
    ran = command(*arguments.split(), status=2)
    assert message in ran.message
    assert not ran.out
    assert not (tmp_path / "home").exists()
