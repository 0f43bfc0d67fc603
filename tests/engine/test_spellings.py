"""One category under several spellings, and words that may mean "missing"."""

import io
import json
import warnings

import pandas as pd
import polars as pl
import pytest

import pgknn
from pgknn import DataWarning
from pgknn.engine.memory import spellings
from pgknn.features.schema import NA_WORDS

ISLES = ["Dréam", "Dréam", "Biscoe", "Dréam"]
VARIANTS = ["dréam", "DRÉAM", "Dréam.", "Dre\u0301am", "\uff24réam", "Dréam ", "Dré\u200bam"]
REGIONS = "x,region\n0,NA\n1,NA\n10,EU\n11,EU\n"
HOUSES = """id,area,alley,veneer,sale,price
1,50,NA,None,WD ,10.5
2,50,Paved,None,New,20.5
3,51,NA,Stone,WD ,30.5
4,51,,Stone,New,40.5
5,52,Paved,,WD ,50.5
6,52,NA,None,New,60.5
"""
READERS = {
    "file": io.StringIO,
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "pandas as text": lambda text: pd.read_csv(io.StringIO(text), keep_default_na=False),
    "polars": lambda text: pl.read_csv(io.StringIO(text)),
}


def column(dataset, name):
    return [None if pd.isna(each) else each for each in dataset.get(range(len(dataset)))[name]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_spelling_of_a_category_or_label_is_the_usual_one(db, variant):
    given = [variant, *ISLES[1:]]
    with pytest.warns(DataWarning, match="read as their usual spelling"):
        ds = db.create("d", {"isle": given, "y": given, "note": given}, target="y", exclude=["note"])
    assert (column(ds, "isle"), column(ds, "y"), column(ds, "note")) == (ISLES, ISLES, given)


@pytest.mark.parametrize(
    "values",
    [["A"] * 20 + ["a"], ["C"] * 20 + ["C."], ["AAA"] * 20 + ["Aaa"], ["Polish", "polish"] * 2],
)
def test_values_that_may_really_differ_are_kept_apart_until_declared(db, values):
    with pytest.warns(DataWarning, match=r"kept apart.*categorical=\['c'\]"):
        assert column(db.create("d", {"c": values}), "c") == values
    assert column(db.create("declared", {"c": values}, categorical=["c"]), "c") == values


def test_an_exponent_or_a_leading_zero_makes_another_value(db):
    values = ["10²", "102", "102", "007", "7", "7"]
    assert column(db.create("d", {"c": values}), "c") == values


@pytest.mark.parametrize("most_rows", [100, 2])
def test_an_upsert_stores_a_new_spelling_as_the_stored_one(db, most_rows, monkeypatch):
    monkeypatch.setattr(spellings, "MOST_ROWS_LISTED", most_rows)
    ds = db.create("d", {"isle": ISLES})
    with pytest.warns(DataWarning, match=r"'BISCOE' as 'Biscoe'.*categorical=\['isle'\]"):
        ds.upsert({"isle": "BISCOE"})
    with pytest.warns(DataWarning, match="were read as those"):
        ds.upsert({"isle": ["Café", "Cafe\u0301"]})
    assert column(ds, "isle") == [*ISLES, "Biscoe", "Café", "Café"]


def test_sql_finds_a_spelling_deep_in_a_large_table(db, sql):
    db.create(
        "d", {"isle": ["Biscoe"] * 9_000 + ["Dream"] * 9_000 + ["dream", "Zürich"]}, categorical=["isle"]
    )
    found = "SELECT data ->> 'isle', distance FROM knn.neighbors('d', %s::jsonb, k => 1)"
    for given, meant in [("dream", "dream"), ("Dream ", "Dream"), ("Zu\u0308rich", "Zürich")]:
        assert sql.execute(found, [json.dumps({"isle": given})]).fetchone() == (meant, 0)


@pytest.mark.parametrize(("stored", "new", "declared"), [("A", "a", []), ("Polish", "polish", ["c", "y"])])
def test_a_new_value_that_may_really_differ_stays_as_given(db, stored, new, declared):
    ds = db.create("d", {"c": [stored], "y": [stored]}, target="y", categorical=declared)
    with pytest.warns(DataWarning, match="Spell them alike") as caught:
        ds.upsert({"c": new, "y": new})
    assert (len(caught), column(ds, "c"), column(ds, "y")) == (2, [stored, new], [stored, new])


def test_a_code_that_a_frame_read_as_a_number_finds_its_rows(db):
    text = "zip\n02134\n10001\n"
    ds = db.create("d", io.StringIO(text))
    with pytest.warns(DataWarning, match="'2134' as '02134'"):
        assert ds.neighbors(READERS["pandas"](text), k=1).distances.tolist() == [[0], [0]]


def test_a_copied_table_has_its_spellings_and_missing_values_warned_of(db):
    source = "SELECT * FROM (VALUES ('Dream', 'NA'), ('dream', NULL), ('Dream', 'Paved')) v (isle, alley)"
    with pytest.warns(DataWarning, match="'Dream' and 'dream'|one missing value") as caught:
        db.create("d", pgknn.Query(source))
    assert len(caught) == 2


def test_sql_has_the_same_words_for_a_missing_value(sql):
    assert sql.execute("SELECT knn._na_words()").fetchone()[0] == list(NA_WORDS)


def test_na_among_places_is_a_class_in_every_call(db):
    with pytest.warns(DataWarning, match=r"'NA' among other codes, so it is a class"):
        ds = db.create("d", io.StringIO(REGIONS), target="region", k=1)
    assert ds.predict({"x": 0.2}).tolist() == ["NA"]
    assert ds.score(io.StringIO("x,region\n0.2,NA\n10.2,NA\n")) == 0.5
    ds.upsert(io.StringIO("x,region\nNA,NA\n"))
    assert column(ds, "region")[-1] == "NA"
    with pytest.warns(DataWarning, match="has the class 'NA'.*keep_default_na=False"):
        ds.upsert(READERS["pandas"](REGIONS))


@pytest.mark.parametrize("word", ["NA", "null", "?"])
def test_a_label_read_as_missing_is_counted_and_can_be_declared_a_class(db, word):
    text = f"x,y\n0,{word}\n1,{word}\n10,yes\n"
    with pytest.warns(DataWarning, match=r"in 2 of its 3 rows.*categorical=\['y'\]"):
        ds = db.create("d", io.StringIO(text), target="y")
    with pytest.warns(DataWarning, match="read as no label"):
        ds.upsert(io.StringIO(text))
    assert column(ds, "y") == [None, None, "yes"] * 2
    declared = db.create("declared", io.StringIO(text), target="y", categorical=["y"])
    declared.upsert(io.StringIO(text))
    assert column(declared, "y") == [word, word, "yes"] * 2


def test_namibia_is_not_erased_as_a_missing_country(db):
    assert column(db.create("r", io.StringIO("x,country\nNA,NA\n1,ZA\n")), "country") == ["NA", "ZA"]


@pytest.mark.slow
def test_a_file_and_every_frame_of_it_give_the_same_answers(db, sql):
    warnings.simplefilter("ignore", DataWarning)
    rows = pd.read_csv(io.StringIO(HOUSES)).to_json(orient="records")
    in_sql = "SELECT knn.predict('d', row)::float8 FROM jsonb_array_elements(%s::jsonb) row"
    answers = set()
    for make in READERS.values():
        ds = db.create("d", make(HOUSES), target="price", k=3, replace=True)
        for read in READERS.values():
            ds.upsert(read(HOUSES), blanks="erase")
            for found in (
                ds.predict(read(HOUSES)),
                ds.predict(read(HOUSES), algorithm="scan"),
                [each for (each,) in sql.execute(in_sql, [rows])],
            ):
                answers.add((*(round(each, 9) for each in found), round(ds.score(read(HOUSES)), 9)))
    assert len(answers) == 1
