"""Datasets copied from Postgres tables, which keep types and keys that files do not have."""

import psycopg
import pytest

import pgknn
from tests.services import database


def value(sql, query, *values):
    return sql.execute(query, values or None).fetchone()[0]


@pytest.fixture
def db(stack, template):
    """A database for each test, since these make tables and types beside the datasets."""
    with database(stack, template) as url, pgknn.connect(url) as db:
        yield db


@pytest.fixture
def shop(sql, db):
    sql.execute("""
        CREATE TABLE shop (cust_no int PRIMARY KEY, age float8, sex text, year int, pet text);
        INSERT INTO shop SELECT 100 + i, i, (i % 2)::text, 2000 + i % 3, (ARRAY['cat', 'dog'])[1 + i / 16]
        FROM generate_series(1, 30) i;
        SELECT knn.create('shop', 'shop', target => 'pet', exclude => '{year}')
    """)
    return db["shop"]


@pytest.mark.parametrize("type", ["pet", "kind"])
def test_a_warm_client_sees_an_enums_renamed_value(db, sql, type):
    sql.execute("CREATE TYPE pet AS ENUM ('cat', 'dog'); CREATE DOMAIN kind AS pet")
    source = f"SELECT pet::{type} AS x, pet::{type} AS y FROM unnest('{{cat,dog}}'::pet[]) pet"
    ds = db.create("d", pgknn.Query(source), target="y", k=1, algorithm="brute")
    assert ds.predict({"x": "cat"}).tolist() == ["cat"]
    sql.execute("ALTER TYPE pet RENAME VALUE 'cat' TO 'feline'")
    assert ds.predict({"x": "feline"}).tolist() == ["feline"]
    assert ds.neighbors({"x": "feline"}).distances.tolist() == [[0]]


TASKS = [
    ([250000, 310000], None),
    ([0], None),
    ([0, 1], "classification"),
    ([0, 1, 2], "classification"),
    ([0, 0], "classification"),
    ([2, 4, 2], "classification"),
]


@pytest.mark.parametrize("from_sql", [False, True])
def test_too_few_numbers_to_repeat_do_not_decide_the_task(db, sql, from_sql):
    for targets, task in TASKS:
        rows = [{"x": x, "y": y} for x, y in enumerate(targets)]
        if from_sql:
            rows = pgknn.Query(f"SELECT * FROM unnest(ARRAY{targets}) WITH ORDINALITY given (y, x)")
        if task:
            db.create("d", rows, target="y")
            assert value(sql, "SELECT task FROM knn.datasets") == task, targets
            db.drop("d")
        else:
            with pytest.raises(pgknn.InputError, match="task="):
                db.create("d", rows, target="y")


def test_a_fraction_among_classes_names_the_task(db):
    ds = db.create("d", [{"x": 0, "y": 0}, {"x": 1, "y": 1}], target="y")
    with pytest.raises(pgknn.InputError, match=r"classification.*task='regression'"):
        ds.upsert({"x": 2, "y": 2.5})


@pytest.mark.parametrize("options", [{}, {"features": ["v"]}])
def test_arrays_too_precise_for_a_vector_are_refused_for_that_reason(db, options):
    source = pgknn.Query("SELECT ARRAY[1700000001 + i * 19, i]::float8[] AS v FROM generate_series(0, 3) i")
    with pytest.raises(pgknn.InputError, match=r"more precision.*subtract an offset") as caught:
        db.create("d", source, **options)
    assert "Cast" not in str(caught.value)


IDS = [
    ("SELECT * FROM shop", {}, "cust_no", False),
    ("SELECT cust_no, age, pet FROM shop WHERE age > 3", {}, "cust_no", False),
    ("SELECT * FROM shop", {"features": ["cust_no"]}, "id", True),
    ("SELECT cust_no, pet FROM shop", {}, "id", True),
    ("SELECT *, -cust_no AS id FROM shop", {}, "id", False),
    ("SELECT shop.* FROM shop, generate_series(1, 2)", {}, "id", True),
]


@pytest.mark.filterwarnings("ignore:Rows were given new ids", "ignore:Keys and row numbers")
def test_a_tables_primary_key_is_the_id(db, sql, shop):
    for source, options, id, compared in IDS:
        db.create("d", pgknn.Query(source), target="pet", **options).refresh()
        described = value(sql, "SELECT knn._describe('d')")
        assert (described["id"], "cust_no" in described["features"]) == (id, compared), source
        db.drop("d")


def test_a_refresh_stores_new_columns_without_comparing_them(shop, sql):
    features = "SELECT features FROM knn.datasets"
    sql.execute("ALTER TABLE shop ADD city text DEFAULT 'Oslo', ADD visits int DEFAULT 2")
    with pytest.warns(pgknn.DataWarning, match='"city", "visits"'):
        shop.refresh()
    assert shop.predict({"age": 1, "sex": "1"}, where={"city": "Oslo"}).tolist() == ["cat"]
    sql.execute("ALTER TABLE shop DROP visits; SELECT knn.refresh('shop')")
    shop.configure(exclude=["year", "sex"])
    assert value(sql, features) == ["age"]
    shop.configure(features=["age", "city"])
    shop.refresh()
    assert value(sql, features) == ["age", "city"]


def test_a_column_that_comes_back_into_the_features_is_warned_of(shop, sql):
    with pytest.warns(pgknn.DataWarning, match='now compares "year"'):
        shop.configure(exclude=["sex"])
    notices = []
    sql.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    sql.execute(
        "SELECT knn.configure('shop', exclude => '{year}'), knn.configure('shop', exclude => '{year,sex}')"
    )
    assert len(notices) == 1
    assert 'now compares "sex"' in notices[0]


REFUSED = [
    ("""configure('shop', class_weight => '{"Dog": 5}')""", 'Did you mean "dog"'),
    ("""create('d', 'shop', 'pet', settings => '{"class_weight": {"Dog": 5}}')""", 'Did you mean "dog"'),
    (
        """predict('shop', '{"age": 1, "sex": "1"}', settings => '{"class_weight": {"Dog": 5}}')""",
        '"dog"',
    ),
    ("configure('shop', k => 31)", "k cannot be 31.*only 30 rows"),
    ("tune('shop', metric => '{manhatan}')", 'Did you mean "manhattan"'),
    ("tune('shop', weights => '{distanse}')", 'Did you mean "distance"'),
    ("tune('shop', groups => 'yeer')", 'Did you mean "year"'),
]


def test_sql_refuses_at_once_what_could_not_work(shop, sql):
    sql.execute("""SELECT knn.configure('shop', k => 30, class_weight => '{"dog": 5}')""")
    for call, words in REFUSED:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=words):
            sql.execute(f"SELECT knn.{call}")


def test_the_databases_owner_may_create_datasets(sql):
    sql.execute("SET ROLE pg_database_owner; SELECT knn.create('d', 'SELECT 1 AS x')")
    assert value(sql, "SELECT rows FROM knn.datasets") == 1
