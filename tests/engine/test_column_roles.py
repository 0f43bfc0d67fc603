"""Which columns are compared by default, and as what: keys, codes, names, free text and lists."""

import io

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pytest

import pgknn

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")

MESSAGES = [
    "win money now",
    "see you at lunch",
    "claim your prize",
    "call me later",
    "free entry today",
    "on my way",
]
NAMES = ["Ada Lovelace", "Alan Turing", "Grace Hopper", "Edsger Dijkstra", "Donald Knuth", "Barbara Liskov"]
SIX = {"x": [1.5, 2.5, 3.5, 7.5, 8.5, 9.5], "y": list("aaabbb")}


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    with psycopg.connect(module_db.url) as connection:
        connection.execute("""
            CREATE TABLE chunks (doc uuid, chunk int, e vector(2), PRIMARY KEY (doc, chunk));
            INSERT INTO chunks SELECT md5((i / 3)::text)::uuid, i % 3, ARRAY[i, 1]
                FROM generate_series(0, 11) i;
            CREATE VIEW renamed ("a {b", c, e) AS
                SELECT * FROM chunks WHERE EXISTS (SELECT e FROM chunks) LIMIT (SELECT 99);
            CREATE TABLE teams (team int PRIMARY KEY, size float8);
            INSERT INTO teams SELECT i, i % 7 FROM generate_series(1, 400) i;
            CREATE TABLE tickets (
                id int PRIMARY KEY, turn serial, ref int UNIQUE, owner int REFERENCES teams, x float8);
            INSERT INTO tickets (id, ref, owner, x)
                SELECT i, 7 * i, 1 + i % 400, i % 400 FROM generate_series(800, 1, -1) i;
            CREATE VIEW all_teams AS TABLE teams;
            CREATE TABLE yields (country text, year int, tons float8, PRIMARY KEY (country, year));
            INSERT INTO yields VALUES ('a', 2001, 1.5), ('a', 2002, 2.5), ('b', 2001, 3.5);
        """)


def feature_kinds(dataset):
    return {each["name"]: each["kind"] for each in dataset.describe().records if each["role"] == "feature"}


@pytest.mark.parametrize(
    "source",
    [
        "TABLE chunks",
        "SELECT * FROM renamed",
        "WITH c AS (SELECT chunk AS n, e, doc FROM chunks) SELECT c.* FROM c JOIN teams ON team = n + 1",
    ],
)
def test_no_part_of_a_primary_key_is_a_feature(db, source):
    with pytest.warns(pgknn.DataWarning, match="Keys and row numbers"):
        dataset = db.create("d", pgknn.Query(source))
    assert feature_kinds(dataset) == {"e": "vector"}
    dataset.refresh()
    dataset.configure(features=None)
    assert feature_kinds(dataset) == {"e": "vector"}


def test_keys_are_features_if_named_computed_or_all_there_is(db):
    assert "chunk" in feature_kinds(db.create("a", pgknn.Query("TABLE chunks"), features=["chunk", "e"]))
    assert "chunk" in feature_kinds(db.create("b", pgknn.Query("SELECT chunk + 0 AS chunk, e FROM chunks")))
    assert list(feature_kinds(db.create("c", pgknn.Query("TABLE yields"), target="tons"))) == [
        "country",
        "year",
    ]


def test_a_primary_key_is_the_id_through_a_view(db):
    assert db.create("d", pgknn.Query("TABLE all_teams")).get([400])["team"].tolist() == [400]


def test_serial_and_unique_columns_are_left_out_and_a_foreign_key_is_a_category(db):
    dataset = db.create("d", pgknn.Query("TABLE tickets"))
    dataset.refresh()
    assert feature_kinds(dataset) == {"owner": "category", "x": "number"}


@pytest.mark.parametrize(
    "source",
    ["SELECT x, owner FROM tickets", "SELECT x, team AS owner FROM tickets JOIN all_teams ON team = owner"],
)
def test_a_target_that_is_a_key_holds_classes(db, source):
    dataset = db.create("d", pgknn.Query(source), target="owner", k=3)
    assert dataset.predict({"x": 17.2}).tolist() == [18]
    amounts = db.create("e", pgknn.Query(source), target="owner", task="regression", k=3)
    assert amounts.predict({"x": 17.2})[0] == pytest.approx(55 / 3)


def test_a_frame_tells_its_keys_and_codes_by_their_names(db):
    rows = np.arange(800)
    frame = {"PassengerId": rows * 3, "store_id": rows % 9, "paid": rows % 9, "team_id": 1 + rows % 400}
    dataset = db.create("d", frame, target="team_id")
    assert feature_kinds(dataset) == {"store_id": "category", "paid": "number"}
    assert dataset.predict_proba({"store_id": 1, "paid": 1}).shape == (1, 400)


def csv_with_counter(name, numbers=range(12)):
    return io.StringIO(f"{name},x\n" + "".join(f"{number},{number % 3}.5\n" for number in numbers))


@pytest.mark.parametrize("name", ["", "No.", "Order", "index", "row_number"])
def test_row_numbers_so_named_are_left_out(db, name):
    assert list(feature_kinds(db.create("d", csv_with_counter(name)))) == ["x"]


def test_row_numbers_are_left_out_of_a_query_and_after_shuffling_or_sampling(db):
    numbered = pgknn.Query("SELECT row_number() OVER (), size AS x FROM teams")
    for source in [numbered, csv_with_counter("", [40, 7, 19]), csv_with_counter("no", range(12, 0, -1))]:
        assert list(feature_kinds(db.create("d", source, replace=True))) == ["x"]


def test_a_counter_that_is_the_only_feature_gets_no_warning(db):
    assert db.create("d", csv_with_counter("week"), target="x").describe().notes == []


def test_other_counters_stay_features(db):
    with pytest.warns(pgknn.DataWarning, match="used as a feature"):
        assert "week" in feature_kinds(db.create("a", csv_with_counter("week")))
    assert "index" in feature_kinds(db.create("b", csv_with_counter("index"), target="x"))
    assert "index" in feature_kinds(db.create("c", csv_with_counter("index"), features=["index", "x"]))


def test_names_in_a_small_table_are_stored_and_not_feature_kinds(db):
    dataset = db.create("d", SIX | {"player": NAMES}, target="y", k=1)
    assert dataset.predict({"x": 8}).tolist() == ["b"]
    assert dataset.get([1])["player"].tolist() == ["Alan Turing"]
    dataset.configure(features=["x", "player"])
    assert list(feature_kinds(dataset)) == ["x", "player"]


def test_categories_that_differ_in_a_few_rows_stay_features(db):
    rows = {"name": NAMES[:3], "city": ["Rio de Janeiro", "Oslo", "New York"], "x": [1.5, 2.5, 3.5]}
    assert list(feature_kinds(db.create("d", rows))) == ["city", "x"]


@pytest.mark.parametrize("texts", [MESSAGES, [f"今日は{n}時に駅で会いましょう" for n in range(6)]])
def test_free_text_is_refused_as_a_feature(db, texts):
    rows = SIX | {"text": texts, "n": range(6)}
    for options in [{"exclude": ["x", "n"]}, {"features": ["text"]}, {"features": ["x", "text"]}]:
        with pytest.raises(pgknn.InputError, match="needs embedding"):
            db.create("d", rows, target="y", **options)
    with pytest.raises(pgknn.InputError, match="needs embedding"):
        db.create("d", rows, target="y").configure(features=["x", "text"])
    assert "text" in feature_kinds(db.create("e", rows, target="y", features=["text"], categorical=["text"]))


def test_row_numbers_do_not_stand_in_for_free_text_that_repeats(db):
    rows = {"index": range(100), "text": [f"where is my order {n % 60}" for n in range(100)]}
    with pytest.raises(pgknn.InputError, match="needs embedding"):
        db.create("d", rows)


def test_long_category_names_and_many_codes_may_be_features(db):
    rows = {
        "sku": [f"A-{n}" for n in range(99)],
        "school": [f"some college but no degree {n % 9}" for n in range(99)],
    }
    assert len(feature_kinds(db.create("d", rows, features=["sku", "school"]))) == 2


def test_features_stay_as_they_are_when_the_rows_change(db, sql):
    sql.execute(
        "CREATE TABLE notes AS SELECT 'a' AS kind, 'n' || i AS who, i / 2.0 AS x, 1.5 AS z"
        " FROM generate_series(1, 60) i"
    )
    dataset = db.create("d", pgknn.Query("TABLE notes"))
    sql.execute("UPDATE notes SET kind = 'a long remark about ' || who, who = 'all'")
    dataset.refresh()
    dataset.configure(exclude=["z"])
    assert list(feature_kinds(dataset)) == ["kind", "x"]
    sql.execute("ALTER TABLE notes ALTER kind TYPE jsonb USING to_jsonb(kind)")
    with pytest.raises(pgknn.InputError, match=r'"kind".* no distance'):
        dataset.refresh()


def test_a_list_or_an_object_is_refused_as_a_target(db, tmp_path):
    tags = {"x": [1.5, 2.5], "y": [["p", "q"], ["q", "p"]]}
    pd.DataFrame(tags).to_csv(tmp_path / "tags.csv", index=False)
    pd.DataFrame(tags).to_json(tmp_path / "tags.jsonl", orient="records", lines=True)
    for rows in [
        tags,
        pd.DataFrame(tags),
        pl.DataFrame(tags),
        tmp_path / "tags.csv",
        tmp_path / "tags.jsonl",
        tags | {"y": [{"p": 1}, {"q": 1}]},
        tags | {"y": ["p", ("p", "q")]},
        tags | {"y": [[1], [1, 2]]},
        pgknn.Query("SELECT 1.5 AS x, ARRAY['p', 'q'] AS y"),
        pgknn.Query("SELECT 1.5 AS x, ARRAY[1, 2] AS y"),
        pgknn.Query("SELECT 1.5 AS x, '[1]'::jsonb AS y"),
    ]:
        for options in [{}, {"categorical": ["y"]}]:
            with pytest.raises(pgknn.InputError, match="list or an object"):
                db.create("d", rows, target="y", **options)
    dataset = db.create("d", tags | {"y": ["[deleted]", "[0, 10]"]}, target="y")
    for call in (dataset.upsert, dataset.score):
        with pytest.raises(pgknn.InputError, match="list or an object"):
            call(tags)
