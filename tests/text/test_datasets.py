"""Text features in a dataset of pgknn's own, with no worker."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.types.json import Jsonb
from scipy.spatial.distance import cdist

import pgknn
from pgknn.text import model
from tests.module_database import *  # noqa: F403

ASKED = ["someone took my purse", "my payment never reached my landlord", "I cannot sign in"]


def embed(texts):
    return model.recorded(model.identify("Xenova/all-MiniLM-L6-v2")).embed(list(texts))


def value(sql, query, *values):
    return sql.execute(query, values).fetchone()[0]


def embeddings(sql):
    """How many are stored, for any dataset."""
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE starts_with(tablename, '_knn_embeddings_')")
    return [value(sql, f"SELECT count(*) FROM knn_data.{name}") for (name,) in tables.fetchall()]


@pytest.mark.parametrize("algorithm", ["auto", "scan"])
def test_texts_that_share_no_word_are_near_by_meaning(ds, messages, algorithm):
    assert ds.predict(ASKED, algorithm=algorithm).tolist() == ["card", "transfer", "login"]
    found = ds.neighbors(ASKED, k=9, algorithm=algorithm).to_frame()
    expected = cdist(embed(ASKED), embed(messages["body"]))
    np.testing.assert_allclose(found["distance"], expected[found["query"], found["id"]], rtol=1e-6)
    assert found["body"].tolist() == messages["body"][found["id"]].tolist()


def test_a_query_is_a_text_a_row_or_a_vector_and_a_path_is_never_text(ds):
    for query in (ASKED[2], {"body": ASKED[2]}, [{"body": embed(ASKED)[2].tolist()}]):
        assert ds.predict(query).tolist() == ["login"]
    with pytest.raises(pgknn.InputError, match="Cannot read"):
        ds.predict("my new queries.csv")


@pytest.mark.parametrize(
    "form", [list, np.array, lambda each: {"body": list(each)}, lambda each: {"body": each}]
)
def test_a_flat_list_of_numbers_is_one_vector(ds, form):
    vector = embed(ASKED)[2]
    assert ds.predict(form(vector)).tolist() == ["login"]
    with pytest.raises(pgknn.InputError, match=r"768.*384"):
        ds.predict(form(np.tile(vector, 2)))


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, list])
def test_a_matrix_is_a_vector_for_each_row_but_no_text_to_store(ds, form):
    vectors = embed(ASKED)
    assert ds.predict(form(vectors), algorithm="scan").tolist() == ["card", "transfer", "login"]
    with pytest.raises(pgknn.InputError, match=r"100.*384"):
        ds.predict(form(vectors[:, :100]))
    with pytest.raises(pgknn.InputError, match="unnamed values"):
        ds.upsert(form(vectors), target=["card"] * 3)


def test_missing_texts_are_no_vector(ds):
    assert len(ds.predict({"body": [np.nan, np.nan]})) == len(ds.predict([np.nan, ASKED[0]])) == 2


def test_a_text_that_looks_like_a_path_is_to_be_passed_in_a_list(ds):
    with pytest.raises(pgknn.InputError, match=r"pass it in a list: \['yes/no'\]"):
        ds.predict("yes/no")
    assert len(ds.predict(["yes/no"])) == 1


def test_a_blank_text_gets_the_share_of_the_commonest_label(ds, sql):
    ds.predict_details(ASKED, confidence=0.8)
    found = ds.predict_details([""], confidence=0.8).iloc[0]
    assert (found["probability"], len(found["set"])) == (pytest.approx(1 / 3, abs=0.03), 3)
    in_sql = value(sql, "SELECT probability FROM knn.predict_details('d', %s, 0.8)", Jsonb({"body": ""}))
    assert in_sql == pytest.approx(found["probability"])


def test_the_dataset_records_its_model_and_shows_texts(ds, messages):
    about = ds.describe()
    assert (about.text_model["name"], about.text_model["dims"]) == ("Xenova/all-MiniLM-L6-v2", 384)
    assert (len(about.text_model["revision"]), len(about.text_model["sha256"])) == (40, 64)
    assert about.text_model["revision"] in repr(about)
    assert ds.get(range(9))[["body", "intent"]].equals(messages)
    why = ds.explain("I cannot remember my password")
    assert (why.query, why.neighbors[0].values) == (
        {"body": "I cannot remember my password"},
        {"body": "I forgot my password"},
    )
    assert "I forgot my password" in repr(why)
    assert ds.explain(id=0).query == {"body": "I lost my card yesterday"}


def test_sql_asks_about_stored_rows_or_gives_a_vector(ds, sql, messages):
    own = sql.execute("SELECT knn.predict('d', r) FROM knn_data.d r ORDER BY id").fetchall()
    assert [label for (label,) in own] == messages["intent"].tolist()
    assert value(sql, "SELECT knn.predict('d', 'I forgot my password')") == "login"
    assert value(sql, "SELECT knn.predict('d', %s::real[])", embed(ASKED)[1].tolist()) == "transfer"
    assert value(sql, "SELECT id FROM knn.neighbors_of('d', 0, 1)") == str(ds.neighbors_of(0).ids[0][0])
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="SQL cannot embed text"):
        sql.execute("""SELECT knn.predict('d', '{"body": "something new"}')""")


def test_an_upsert_is_embedded_at_once_and_its_old_text_forgotten(ds, sql):
    assert ds.predict(ASKED * 2).tolist()[0] == "card"
    ds.upsert({"id": 0, "body": "I want a mortgage", "intent": "loan"})
    assert ds.predict("can I borrow to buy a house").tolist() == ["loan"]
    assert (ds.describe().unmeasurable, embeddings(sql)) == (0, [9])


def test_rows_written_by_sql_are_counted_and_nobodys_neighbours_until_embedded(ds, sql):
    ds.predict(ASKED)
    sql.execute("""INSERT INTO knn_data.d (body, intent)
                   SELECT 'I want a mortgage', 'loan' FROM (VALUES (1), (2)) _;
                   UPDATE knn_data.d SET body = 'my parcel is late', intent = 'post' WHERE id = 6;
                   UPDATE knn_data.d SET intent = 'theft' WHERE id = 1;
                   DELETE FROM knn_data.d WHERE id = 8""")
    asked = ["I want a mortgage", "my parcel is late"]
    about = ds.describe()
    assert (about.rows, about.unmeasurable, about.unembedded) == (10, 3, 3)
    assert not {"loan", "post"} & {*ds.predict(asked), *ds.predict(asked, algorithm="scan")}
    assert ds.embed().run().to_dict() == {"dataset": "d", "rows": 3, "texts": 2}
    assert ds.predict(asked).tolist() == ["loan", "post"]
    assert ds.neighbors("I forgot my password").distances.min() > 0.5
    assert (ds.describe().unmeasurable, embeddings(sql)) == (0, [10])


def test_unchanged_text_is_not_embedded_again_by_a_copy_a_refresh_or_a_replace(db, ds, sql, messages):
    sql.execute("INSERT INTO knn_data.d (body, intent) SELECT body, intent FROM knn_data.d")
    assert (ds.embed().run().texts, ds.describe().unmeasurable) == (0, 0)
    sql.execute("CREATE TABLE source AS SELECT body, intent FROM knn_data.d ORDER BY body LIMIT 12")
    copy = db.create("d", pgknn.Query("source"), target="intent", text="body", replace=True)
    sql.execute("DELETE FROM source WHERE intent = 'card'; INSERT INTO source VALUES ('a new text', 'x')")
    copy.refresh()
    assert sql.execute("SELECT result -> 'texts' FROM knn.jobs ORDER BY id").fetchall() == [(0,), (1,)]
    assert (copy.describe().unmeasurable, embeddings(sql)) == (0, [len(copy)])
    db.drop("d")
    assert embeddings(sql) == []


def test_blank_rows_cannot_be_measured_and_a_long_text_counts_by_its_beginning(db, sql, messages):
    long = "the payment to my sister " * 200
    odd = pd.DataFrame({"body": [None, "", " \n", "NA", long + "went missing"], "intent": "odd"})
    ds = db.create("d", pd.concat([messages, odd], ignore_index=True), target="intent", text="body", k=1)
    assert (ds.describe().unmeasurable, ds.describe().unembedded) == (3, 0)
    found = ds.neighbors(["NA", long + "arrived"])
    assert (found.ids[:2, 0].tolist(), found.distances[:2, 0].tolist()) == ([12, 13], [0, 0])
    blank = ds.predict_details([None, " "])
    assert blank["prediction"].nunique() == 1
    assert (blank["outlier_score"] > 0.5).all()
    assert value(sql, "SELECT knn.outlier_score('d', ' ')") == pytest.approx(blank["outlier_score"][0])


@pytest.mark.parametrize("lacking", [0, 3])
def test_a_blank_query_leaves_its_text_out_unless_stored_rows_lack_it_too(db, sql, messages, lacking):
    rows = messages.assign(amount=np.arange(9.0) ** 2, body=messages["body"].mask(messages.index < lacking))
    ds = db.create("d", rows, target="intent", text="body", k=1)
    asked = {"body": None, "amount": 15}
    by_amount = ds.neighbors(asked, k=9, features=["amount"]).distances[0]
    in_sql = value(sql, "SELECT ARRAY(SELECT distance FROM knn.neighbors('d', %s, 9))", Jsonb(asked))
    for algorithm in ("auto", "scan"):
        found = ds.neighbors(asked, k=9, algorithm=algorithm)
        np.testing.assert_allclose(found.distances[0], in_sql, rtol=1e-6)
        assert (found.ids[0][0], np.allclose(found.distances[0], by_amount)) == (
            (2, False) if lacking else (4, True)
        )
    details = ds.predict_details(asked).iloc[0]
    in_sql = sql.execute("SELECT prediction, probability FROM knn.predict_details('d', %s)", [Jsonb(asked)])
    assert in_sql.fetchone() == (details["prediction"], pytest.approx(details["probability"]))


@pytest.mark.parametrize("algorithm", ["auto", "scan"])
def test_beside_other_features_a_text_weighs_as_a_vector_column_does(db, messages, algorithm):
    rows = messages.assign(amount=np.arange(9.0) ** 2, note=["urgent", None, "call me"] * 3)
    asked = pd.DataFrame({"body": ASKED, "amount": [3.0, 50, None], "note": ["phone me", "", None]})

    def embedded(frame):
        return frame.assign(**{name: list(embed(frame[name].fillna(""))) for name in ("body", "note")})

    texts = db.create("texts", rows, target="intent", features="amount", text=["body", "note"])
    vectors = db.create("vectors", embedded(rows), target="intent")
    for features in (None, ["amount"], ["body"]):
        ours = texts.neighbors(asked[:2] if features else asked, algorithm=algorithm, features=features)
        theirs = vectors.neighbors(embedded(asked[:2] if features else asked), features=features)
        np.testing.assert_allclose(ours.distances, theirs.distances, rtol=1e-6)
    texts.configure(features=["note"])
    assert texts.describe().unmeasurable == 3
    texts.configure(features=["body", "amount"])
    assert texts.describe().unmeasurable == 0


@pytest.mark.slow
def test_tuning_learning_details_and_predict_into(db, sql, messages):
    rows = pd.concat(messages.assign(body=messages["body"] + end) for end in (".", "!", ", sadly", " again"))
    rows = rows.reset_index(drop=True).assign(noise=np.random.default_rng(0).normal(size=36))
    ds = db.create("d", rows, target="intent", text="body", metric="learned")
    asked = pd.DataFrame(
        {"body": ["I lost my card", "the transfer is late", "I lost my password"], "noise": 0}
    )
    details = ds.predict_details(asked)
    assert details["prediction"].tolist() == ["card", "transfer", "login"]
    assert value(sql, "SELECT knn.predict('d', r) FROM knn_data.d r WHERE id = 4") == "transfer"
    assert ds.explain(asked[:1]).reasons is not None
    sql.execute(
        "CREATE TABLE asked AS SELECT * FROM unnest(%s::text[]) WITH ORDINALITY _ (body, id), abs(0) noise",
        [asked["body"].tolist()],
    )
    ds.predict_into("answers", "asked").run()
    written = sql.execute("SELECT prediction, probability FROM answers ORDER BY id").fetchall()
    assert written == list(
        zip(details["prediction"], map(pytest.approx, details["probability"]), strict=True)
    )
    assert ds.tune(k=[1, 3], metric=["euclidean", "learned"], cv=6).run().best_score > 0.9


def test_a_text_helps_to_fill_gaps_and_to_find_duplicates_and_is_never_filled(db, messages):
    ds = db.create("d", messages, text="body", features="intent", categorical="intent", k=1)
    filled = ds.impute(pd.DataFrame({"body": [ASKED[2], None], "intent": [None, "card"]}))
    assert filled["intent"].tolist() == ["login", "card"]
    assert (filled["body"][0], filled["body"].isna()[1]) == (ASKED[2], True)
    ds.upsert({"body": "I FORGOT my password", "intent": "login"})
    assert ds.duplicates(0.01)[["id", "other_id"]].to_numpy().tolist() == [[6, 9]]


def test_first_rows_may_come_later(db, messages):
    ds = db.create("d", target="intent", text="body", k=1)
    ds.upsert(messages)
    assert ds.predict(ASKED).tolist() == ["card", "transfer", "login"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r'text=\["body"\]'),
        ({"features": "body"}, r'text=\["body"\]'),
        ({"text": "bodi"}, "Did you mean 'body'"),
        ({"text": "intent"}, "is the target"),
        ({"text": "body", "categorical": "body"}, "name it once"),
        ({"text_model": "some/model"}, "text names no column"),
        ({"text": "body", "text_model": "./no/such/folder"}, "is no folder here"),
        ({"text": "body", "text_model": "not a name"}, "cannot be downloaded"),
        ({"text": "body", "metric": "learned"}, "too few rows"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_stored(db, sql, messages, options, message):
    with pytest.raises(pgknn.InputError, match=message):
        db.create("d", messages, target="intent", **options)
    assert ("d" in db, embeddings(sql)) == (False, [])
