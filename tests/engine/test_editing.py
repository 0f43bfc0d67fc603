"""Creating datasets and changing their rows and settings."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import psycopg
import pytest
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.engine.memory import spellings
from pgknn.store import rows

BIRDS = [
    {"id": 3, "mass": 10, "isle": "Dream", "kind": "small"},
    {"id": 7, "mass": 20, "isle": "Biscoe", "kind": "small"},
    {"id": 9, "mass": 90, "isle": "Dream", "kind": "large"},
]


@pytest.fixture
def birds(db):
    return db.create("birds", BIRDS, target="kind", k=1)


def stored(ds, *ids):
    return ds.get(ids).to_dict("records")


def test_every_type_comes_back_as_it_went_in(db, tmp_path):
    frame = pd.DataFrame(
        {
            "id": ["é", "a'b", "%s"],
            "whole": pd.array([-(2**63), None, 2**63 - 1], "Int64"),
            "real": [1e-300, 0.1, None],
            "yes": pd.array([None, True, False], "boolean"),
            "text": ["", None, 'q"\\\n'],
            "day": [dt.date(1, 1, 1), dt.date(2000, 1, 1), None],
            "moment": pd.to_datetime(["1969-12-31 23:59:59.999999", None, "2030-01-01 00:00:00.0"]),
            "zoned": pd.to_datetime([None, "2020-06-01 12:00+02:00", "2020-06-01 13:00+02:00"], utc=True),
            "shape": [[1.0, 2.0], None, [0.5, -1.0]],
            "xmin": [1.5, 2.5, 3.5],
            "100% " + "long " * 20 + "name": [1, 5, 2],
        }
    )
    frame["day"] = pd.Series(frame["day"], dtype=object)
    ds = db.create("odd name 100%", frame, features=["xmin"])
    copy = db.create("copy", frame[:1].assign(id="other"), features=["xmin"])
    copy.upsert(frame)
    for dataset in (ds, copy):
        found = dataset.get(frame["id"])
        assert list(found.columns) == list(frame.columns)
        for name in ("id", "whole", "real", "yes", "text", "moment", "zoned"):
            assert found[name].isna().tolist() == frame[name].isna().tolist(), name
            assert found[name].dropna().tolist() == frame[name].dropna().tolist(), name
        assert [None if each is None else list(each) for each in found["shape"]] == frame["shape"].tolist()
        assert [str(each)[:10] for each in found["day"][:2]] == ["0001-01-01", "2000-01-01"]
    ds.export(tmp_path / "out.parquet")
    again = db.create("again", tmp_path / "out.parquet", features=["xmin"])
    pd.testing.assert_frame_equal(again.get(frame["id"]), ds.get(frame["id"]))


def test_an_upsert_changes_only_the_columns_that_each_row_gives(birds):
    birds.upsert([{"id": 3, "kind": "large"}, {"id": 7, "mass": 25}, {"id": 11, "mass": 1, "kind": "small"}])
    assert stored(birds, 3, 7) == [BIRDS[0] | {"kind": "large"}, BIRDS[1] | {"mass": 25}]
    assert len(birds) == 4


def test_a_null_erases_a_value_where_an_omitted_key_keeps_it(birds):
    birds.upsert([{"id": 3, "mass": None}, {"id": 7, "isle": None}, {"id": 9, "kind": None}])
    assert birds.get([3, 7, 9]).isna().to_numpy()[:, 1:].tolist() == np.eye(3).tolist()
    with pytest.raises(pgknn.InputError, match="no row with id 33"):
        birds.upsert([{"id": 4, "mass": 1}, {"id": 33, "kind": "large"}])


def test_a_blank_cell_erases_a_stored_value_only_when_told_to(birds):
    def gaps_after(content, **options):
        birds.upsert(io.StringIO("id,mass,kind\n" + content), **options)
        return birds.get([3, 7, 9])["mass"].isna().tolist()

    corrections = "3,,large\n7,NA,\n11,,\n"
    with pytest.raises(pgknn.InputError, match=r"'mass' is blank for id 3.*blanks='keep'"):
        gaps_after(corrections)
    with pytest.raises(pgknn.InputError, match="Did you mean 'keep'"):
        gaps_after(corrections, blanks="kept")
    assert (stored(birds, 3, 7, 9), len(birds)) == (BIRDS, 3)
    assert gaps_after(corrections, blanks="keep") == [False, True, False]
    assert birds.get([3, 7])["kind"].tolist() == ["large", "small"]
    assert gaps_after("7,,small\n12,,\n") == [False, True, False]
    assert gaps_after("9,,large\n", blanks="erase") == [False, True, True]


def test_a_row_committed_during_an_upsert_is_updated_by_it(birds, sql, monkeypatch):
    def execute(cursor, query, *values, **options):
        if "INSERT INTO" in str(query):
            sql.execute("INSERT INTO knn_data.birds VALUES (11, 0, 'Dream', 'small')")
        return usual(cursor, query, *values, **options)

    usual = psycopg.RawCursor.execute
    monkeypatch.setattr(psycopg.RawCursor, "execute", execute)
    birds.upsert([{"id": 3, "mass": 1, "isle": "Dream"}, {"id": 11, "mass": 2}])
    assert stored(birds, 11) == [{"id": 11, "mass": 2, "isle": "Dream", "kind": "small"}]


def test_a_large_dataset_is_listed_once_for_its_spellings(db, monkeypatch):
    monkeypatch.setattr(spellings, "MOST_ROWS_LISTED", 20)
    towns = [f"New\xa0Town {number % 12}" for number in range(24)]
    ds = db.create("towns", {"town": towns})
    listed, usual = [], rows.count_by
    monkeypatch.setattr(rows, "count_by", lambda *arguments: listed.append(1) or usual(*arguments))
    ds.upsert({"town": towns})
    ds.upsert({"town": towns})
    assert len(listed) == 1
    db.create("towns", {"town": [town.replace("\xa0", " ") for town in towns]}, replace=True)
    with pytest.warns(pgknn.DataWarning, match="non-breaking"):
        ds.upsert({"town": towns})


def test_a_label_can_be_corrected_without_its_vector(db):
    ds = db.create("points", np.eye(3), target=["a", "b", "c"], k=1)
    ds.upsert({"id": 1, "target": "a"})
    assert ds.predict(np.eye(3)).tolist() == ["a", "a", "c"]


def test_a_correction_to_an_unknown_id_is_refused_whole(birds):
    with pytest.raises(pgknn.InputError, match="no row with id 33"):
        birds.upsert([{"id": 3, "kind": "large"}, {"id": 33, "kind": "large"}])
    assert stored(birds, 3, 7, 9) == BIRDS
    assert len(birds) == 3


def test_new_rows_get_ids_that_follow_the_stored_ones(db):
    ds = db.create("points", np.eye(3))
    assert ds.upsert(np.ones((2, 3))).tolist() == [3, 4]
    assert ds.upsert(np.ones((1, 3)), id=[40]).tolist() == [40]
    assert ds.upsert(np.ones((1, 3))).tolist() == [41]


def test_a_fraction_widens_a_column_of_whole_numbers(birds):
    birds.upsert({"id": 3, "mass": 10.5})
    assert birds.get([3, 7])["mass"].tolist() == [10.5, 20]


BAD_WRITES = [
    ([{"id": 1, "mass": 5}, {"id": 1, "mass": 6}], "1 is a duplicate id"),
    ([{"id": 1, "masss": 5}], "'mass'"),
    ([{"id": 1, "mass": 5}, {"id": 2, "mass": "heavy"}], "heavy"),
    ([{"id": 1, "mass": 5.5}, {"id": 2, "mass": np.inf}], "inf"),
]


def test_a_bad_write_changes_nothing(birds):
    for given, message in BAD_WRITES:
        with pytest.raises(ValueError, match=message):
            birds.upsert(given)
        assert len(birds) == 3


def test_a_label_spelled_another_way_does_not_become_a_class(birds):
    with pytest.warns(pgknn.DataWarning, match="Large"):
        birds.upsert({"id": 1, "mass": 80, "isle": "Dream", "kind": "Large."})
    assert birds.classes.tolist() == ["large", "small"]


def test_rows_are_deleted_by_id_or_by_filter_and_never_by_default(birds):
    for arguments in ({}, {"where": {}}, {"ids": [3], "where": {"mass": 10}}):
        with pytest.raises(pgknn.InputError):
            birds.delete(**arguments)
    assert birds.delete([]) == 0
    assert birds.delete([7, 8]) == 1
    assert birds.delete(where={"mass": {">": np.int64(50)}}) == 1
    with pytest.raises(KeyError, match="no row with id 9"):
        birds.get([3, 9])


def test_a_name_is_taken_until_replaced_and_a_failed_replace_keeps_the_old(db, birds):
    with pytest.raises(pgknn.InputError, match="replace"):
        db.create("birds", BIRDS, target="kind")
    with pytest.raises(pgknn.InputError, match='Did you mean "large"'):
        db.create("birds", BIRDS[1:], target="kind", replace=True, class_weight={"larg": 2})
    assert len(birds) == 3
    db.create("birds", BIRDS[1:], target="kind", replace=True)
    assert len(birds) == 2
    assert db.datasets()["name"].tolist() == ["birds"]


@pytest.mark.parametrize(
    "nothing", [[], pd.DataFrame(columns=["x", "y"]), pd.DataFrame({"x": [0.5], "y": ["a"]})[:0]]
)
def test_a_dataset_starts_empty_and_grows(db, nothing):
    ds = db.create("growing", nothing, target="y", weights="distance")
    assert len(ds) == 0
    ds.upsert({"x": 0, "y": "a"})
    ds.upsert([{"x": 10.5, "y": "b"}, {"x": 12, "y": "b"}])
    assert ds.predict([{"x": 1}, {"x": 9}]).tolist() == ["a", "b"]


def test_a_dataset_that_awaits_its_first_rows_says_so(db):
    with pytest.warns(pgknn.DataWarning, match="no rows yet to learn feature weights"):
        ds = db.create("growing", [], target="y", feature_weights="learned")
    for call in (lambda: ds.predict({"x": 1}), ds.tune, lambda: ds.configure(feature_weights="learned")):
        with pytest.raises(pgknn.InputError, match="no rows yet"):
            call()


def test_an_empty_dataset_shows_its_settings_and_keeps_every_change_to_them(db, sql):
    given = {"k": 3, "metric": "manhattan", "ties": "first", "algorithm": "hnsw"}
    ds = db.create("growing", [], target="kind", **given)
    assert ds.settings == pgknn.Settings(**given)
    ds.configure(k=None)
    sql.execute("SELECT knn.configure('growing', metric => 'euclidean')")
    ds.drop_index()
    before = ds.settings
    ds.upsert({"x": np.arange(25_000) / 2, "kind": ["a", "b"] * 12_500})
    assert ds.settings == before == pgknn.Settings(k=5, ties="first")
    assert db.jobs().empty


@pytest.mark.parametrize("given", [{"metric": "learned"}, {"feature_weights": {"x": 2}}])
def test_an_empty_dataset_answers_whatever_settings_wait_for_its_features(db, given):
    ds = db.create("growing", [], target="y", **given)
    described = ds.describe()
    assert {name: described.settings[name] for name in given} == given
    assert {name: ds.settings[name] for name in given} == given
    assert (described.notes, len(ds.duplicates()), ds.neighbors({"x": 1}).ids.size) == ([], 0, 0)


def test_a_query_is_copied_and_refreshed(db, sql):
    sql.execute("CREATE TABLE people (id uuid, age numeric, code varchar(2), gone boolean)")
    add = "INSERT INTO people VALUES (gen_random_uuid(), %s, 'ab', %s)"
    sql.execute(add, (20, False))
    ds = db.create("churn", pgknn.Query("select * from people where code like 'a%'"), target="gone", k=1)
    sql.execute(add, (70, True))
    old = {"age": 71, "code": "ab"}
    assert ds.predict(old).tolist() == [False]
    ds.refresh()
    assert ds.predict(old).tolist() == [True]
    id = ds.neighbors(old).ids[0, 0]
    with pytest.raises(pgknn.InputError, match="too long"):
        ds.upsert({"id": id, "code": "abc"})
    ds.upsert({"id": id, "age": 3})
    assert ds.get(id)["age"].tolist() == [3]


def test_statistics_stay_until_they_are_refitted(db):
    ds = db.create("wide", pd.DataFrame({"x": np.linspace(0, 1, 2000)}), scaling="minmax", k=1)
    ds.upsert({"x": 10})
    assert ds.neighbors({"x": -1}).distances[0] == approx([1])
    ds.refit()
    assert ds.neighbors({"x": -1}).distances[0] == approx([0.1])


def test_settings_are_stored_checked_and_reset(birds, url):
    birds.configure(k=np.int64(2), weights="distance", exclude="isle")
    with pgknn.connect(url) as other:
        assert (other["birds"].settings.k, other["birds"].settings["weights"]) == (2, "distance")
        assert other["birds"].predict({"mass": 80}).tolist() == ["large"]
    for change, message in [
        ({"weigths": "uniform"}, "'weights'"),
        ({"metric": "cosin"}, "'cosine'"),
        ({"k": 0}, "k"),
    ]:
        with pytest.raises(pgknn.InputError, match=message):
            birds.configure(**change)
        with pytest.raises(pgknn.InputError, match=message):
            birds.predict({"mass": 1}, **change)
    birds.configure(k=None)
    assert birds.settings.k == 5


def test_a_metric_that_ties_nearly_all_rows_is_warned_of(db, birds):
    with pytest.warns(pgknn.DataWarning, match="chebyshev.*isle"):
        birds.configure(metric="chebyshev")
    with pytest.warns(pgknn.DataWarning, match="hamming"):
        db.create("noise", np.random.default_rng(0).normal(size=(100, 4)), metric="hamming")


def test_an_unreachable_server_is_an_error_without_the_password(tmp_path):
    for url in (f"postgresql://me:hunter2@/db?host={tmp_path}", "postgresql://me:hunter2@[bad/db", "hunter2"):
        with pytest.raises(pgknn.Error) as caught:
            pgknn.connect(url)
        assert "hunter2" not in str(caught.value)


def test_a_target_given_as_values_does_not_stay_among_the_features(db):
    table = pd.DataFrame({"x": np.arange(20) % 7, "price": np.arange(20) * 10})
    for target in (table["price"].to_numpy(float), table[["price"]]):
        with pytest.warns(pgknn.DataWarning, match="'price' repeats the target"):
            ds = db.create("leaky", table, target=target, task="regression", replace=True)
        assert ds.describe().features == ["x"]


def test_a_code_with_a_leading_zero_is_not_taken_for_a_stored_number(db):
    ds = db.create("coded", BIRDS, target="kind", categorical="mass")
    for text in ("id,mass\n007,5\n", "id,mass\n7,05\n"):
        with pytest.raises(pgknn.InputError, match="leading zero"):
            ds.upsert(io.StringIO(text))


def test_a_row_needs_an_id_when_ids_are_the_users_own(birds):
    with pytest.raises(pgknn.InputError, match="lack the id column 'id'"):
        birds.upsert({"mass": 1, "isle": "Dream"})


def test_a_files_word_for_a_missing_number_is_missing_in_its_text_too(db, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("size,sex,alley\n1,f,NA\nNA,NA,\n3,m,paved\n")
    with pytest.warns(pgknn.DataWarning, match="one missing value, in 'alley'"):
        ds = db.create("gaps", path, k=1)
    assert ds.get([0, 1, 2]).isna().to_numpy()[:, 1:].tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
    for sex in (None, "NA"):
        assert ds.neighbors({"size": 2, "sex": sex, "alley": None}).distances.tolist() == [[0]]
    path.write_text("size,country\n1,NA\n,ZA\n")
    assert db.create("kept", path).get([0])["country"].tolist() == ["NA"]
