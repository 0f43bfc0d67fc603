"""A query's category finds the stored one that it means, however it is spelled."""

import io

import pytest

import pgknn
from pgknn.engine.memory import spellings

VARIANTS = ["dréam", "DRÉAM", "Dréam.", "Dre\u0301am", "\uff24réam", "Dréam ", "Dré\u200bam", "biscoe"]


@pytest.mark.parametrize("most_rows", [100, 2], ids=["small", "large"])
def test_a_new_spelling_finds_the_stored_category(create, monkeypatch, most_rows):
    monkeypatch.setattr(spellings, "MOST_ROWS_LISTED", most_rows)
    ds = create({"isle": ["Dréam", "Dréam", "Biscoe", "Dréam"]}, name="isles", k=1)
    for variant in VARIANTS:
        with ds.warns("were read as those"):
            assert ds.distances({"isle": variant}) == [[0]], variant


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
@pytest.mark.parametrize(("stored", "new", "declared"), [("A", "a", []), ("Polish", "polish", ["c", "y"])])
def test_a_new_value_that_may_really_differ_is_another_category(create, stored, new, declared):
    ds = create({"c": [stored], "y": [stored]}, target="y", categorical=declared)
    assert ds.distances({"c": new}) == [[1]]


def test_a_code_given_as_a_number_finds_its_rows(create):
    ds = create(io.StringIO("zip\n02134\n10001\n"), k=1)
    with ds.warns("'2134' as '02134'"):
        assert ds.neighbors({"zip": 2134}, {"zip": 10001}) == [([0], [0]), ([1], [0])]


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
@pytest.mark.parametrize("stored", ["?", " ?"])
def test_a_padded_word_for_a_missing_value_finds_its_rows(create, stored):
    assert create({"job": [stored, "clerk", None]}, k=1).ids({"job": " ?"}) == [[0]]


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_a_copied_table_keeps_its_spellings_apart_and_its_missing_values_together(create):
    source = "SELECT * FROM (VALUES ('Dream', 'NA'), ('dream', NULL), ('Dream', 'Paved')) v (isle, alley)"
    ds = create(pgknn.Query(source), k=2)
    assert ds.distances({"isle": "Dream", "alley": None}, {"isle": "dream", "alley": "None"}) == [[0, 1]] * 2


def test_namibia_is_not_compared_as_a_missing_country(create):
    assert create({"country": ["NA", None, "ZA"]}, k=2).distances({"country": "NA"}) == [[0, 1]]
