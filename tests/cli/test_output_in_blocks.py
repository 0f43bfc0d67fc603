import pytest

from pgknn.engine import answer_tables
from pgknn.tables.arrow import blocks

ROWS = "x,tag,y\n" + "".join(f"{number * 7 % 31},t{number},{'ab'[number % 2]}\n" for number in range(40))


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "--proba", "--keep", "tag", "--confidence", "0.8"],
        ["predict", "--json"],
        ["neighbors", "-k", "2"],
        ["neighbors", "--radius", "0.1", "--json"],
    ],
    ids=" ".join,
)
def test_answers_written_block_by_block_are_those_written_at_once(cli, monkeypatch, arguments):
    verb, *options = arguments
    cli("create", "d", "-", "--target", "y", "--exclude", "tag", stdin=ROWS)
    at_once = cli(verb, "d", "-", *options, stdin=ROWS).out
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(answer_tables, "QUERIES_AT_ONCE", 7)
    assert cli(verb, "d", "-", *options, stdin=ROWS).out == at_once
    assert at_once.count("\n") > 40
    assert cli(verb, "d", "-", *options, stdin=ROWS + "oops,t,a\n", status=1).out == ""
