"""A `Query` as the rows of any method, and SQLAlchemy's engines and statements as inputs."""

import datetime as dt
import enum
import uuid
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
import sqlalchemy as sa
from pgvector.sqlalchemy import Vector
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql

import pgknn
from pgknn import InputError, Query, RightsError

POINTS = "SELECT n AS id, sin(n) AS x, cos(3 * n) AS z, (sin(n) > 0)::text AS y FROM generate_series(1, 60) n"


@pytest.fixture
def points(db):
    return db.create("points", Query(POINTS), target="y", k=3)


def test_every_method_answers_a_query_as_it_does_the_same_rows(points, sql):
    text = """SELECT n AS id, sin(n + 0.5) AS x, nullif(n % 4, 0) / 4.0 AS z, (n > 4)::text AS y
              FROM generate_series(1, 9) n ORDER BY 2"""
    query = Query(text)
    rows = sql.cursor(row_factory=psycopg.rows.dict_row).execute(text).fetchall()
    for ask in (
        lambda given: points.predict(given).tolist(),
        lambda given: points.predict_proba(given).tolist(),
        lambda given: points.predict_set(given),
        lambda given: points.neighbors(given).distances.tolist(),
        lambda given: [ids.tolist() for _, ids in points.neighbors_within(given, 0.5)],
        lambda given: points.score(given),
        lambda given: points.evaluate(given).scores,
        lambda given: pa.concat_tables(points.iter_predictions(given, keep=["z"])).to_pylist(),
        lambda given: pa.concat_tables(points.iter_neighbors(given)).to_pylist(),
    ):
        assert ask(rows) == ask(query)
    assert points.explain(Query(f"{text} LIMIT 1;")).votes == points.explain(rows[0]).votes
    assert points.predict(Query(f"{text} LIMIT 0")).tolist() == []


def test_a_table_is_given_by_its_name(db, points, sql):
    sql.execute(f'CREATE TABLE "Some rows" AS {POINTS}')
    assert len(points.predict(Query('"Some rows"'))) == 60
    assert len(db.create("copy", Query('public."Some rows"'))) == 60
    with pytest.raises(InputError, match="no such table or view"):
        points.predict(Query("nowhere"))


def test_a_datasets_own_table_is_read_under_the_names_that_postgres_refused(db):
    rows = {"long" * 20: [0.5, 1.5], "day": [dt.date(2024, 1, 1), dt.date(2024, 1, 5)], "y": ["a", "b"]}
    dataset = db.create("d", rows, target="y", k=1)
    assert dataset.predict(Query("knn_data.d")).tolist() == ["a", "b"]
    with pytest.raises(InputError, match="outside the years"):
        dataset.upsert(Query("SELECT 0 AS id, date 'infinity' AS day"))


def test_rows_beyond_one_block_keep_their_order(points):
    query = Query("SELECT n AS id, 1 AS x, 0 AS z, repeat('a', 8000) FROM generate_series(5000, 1, -1) n")
    tables = list(points.iter_predictions(query))
    assert len(tables) > 1
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(5000, 0, -1))


def test_an_upsert_keeps_every_type_and_digit(db, sql):
    sql.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TABLE typed AS SELECT gen_random_uuid() AS id, n * 0.1::float8 AS x, (n * 0.1)::real AS r,
            2 ^ 62::numeric + n / 7.0 AS exact, (2 ^ 62)::bigint + n AS big, '00' || n AS code,
            'ok'::mood AS mood, n > 1 AS flag, date '2024-02-27' + n AS day, ARRAY[n, 0.1]::vector(2) AS v,
            timestamptz '2024-01-01 00:00:00.000001+05' AS at, timestamp '1969-01-01 12:00' AS local,
            ARRAY['a,"b', NULL] AS tags, jsonb_build_object('n', n) AS doc, '"7"'::jsonb AS word,
            n * interval '1 day 2 h' AS span, sha256('a') AS raw
        FROM generate_series(1, 3) n;
        INSERT INTO typed (id, x) VALUES (gen_random_uuid(), 5)
    """)
    dataset = db.create("typed", Query("typed"), features="x")
    sql.execute("DELETE FROM knn_data.typed")
    assert len(dataset.upsert(Query("typed"))) == 4
    read = "SELECT t::text FROM {} t ORDER BY id"
    assert (
        sql.execute(read.format("knn_data.typed")).fetchall() == sql.execute(read.format("typed")).fetchall()
    )


@pytest.mark.parametrize("type", ["vector", "vector(2)", "halfvec(2)", "real[]", "float8[]"])
def test_a_vector_may_have_any_type(db, type):
    dataset = db.create("vectors", {"v": [[0.0, 1.0], [1.0, 0.0]], "y": ["up", "right"]}, target="y", k=1)
    query = Query(f"SELECT ARRAY[n, 1 - n]::{type} AS v FROM generate_series(0, 1) n")
    assert dataset.predict(query).tolist() == ["up", "right"]


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM knn_data.points RETURNING *",
        "WITH gone AS (DELETE FROM knn_data.points RETURNING *) SELECT * FROM gone",
        "SELECT 1) a; COMMIT; DELETE FROM knn_data.points; SELECT * FROM (SELECT 1 AS x, 1 AS z",
        "SELECT 1 AS x, 1 AS z, knn.drop('points') IS NULL",
        "SELECT 1 AS x, 1 AS z, set_config('transaction_read_only', 'off', true)",
        "SELECT x, FROM knn_data.points",
        "SELECT 1 / (id - 30) AS x, z FROM knn_data.points",
    ],
)
def test_a_query_that_writes_or_is_wrong_is_refused(points, text):
    for method in (points.predict, points.upsert):
        with pytest.raises(InputError):
            method(Query(text))
    assert len(points) == 60


def test_what_a_query_sets_does_not_outlast_it(points):
    points.predict(Query("SELECT 1 AS x, 1 AS z, set_config('search_path', 'elsewhere', false)"))
    (table,) = points.iter_predictions(Query("SELECT 1 AS x, 1 AS z, current_schema AS path"), keep=["path"])
    assert table["path"].to_pylist() == ["public"]


def test_an_engine_logs_in_with_its_password_and_its_own_rights(points, url, sql):
    name, password = f"reader_{uuid.uuid4().hex[:8]}", "p@ss w/rd+%40"
    sql.execute(f"CREATE ROLE {name} LOGIN; GRANT SELECT ON knn_data.points TO {name}")
    sql.execute(f"CREATE TABLE secret AS {POINTS}")
    given = sa.make_url(url).set(drivername="postgresql+psycopg", username=name, password=password)
    given = given.difference_update_query(["user", "password"])
    for source in (given, sa.create_engine(given)):
        assert pgknn.redact_url(source)[1] == {"password": password}
        with pgknn.connect(source) as other:
            assert name in repr(other)
            assert "w/rd" not in repr(other)
            with pytest.raises(RightsError, match="secret"):
                other["points"].predict(Query("secret"))
    with pytest.raises(InputError, match="needs Postgres"):
        pgknn.connect(sa.create_engine("sqlite://"))


class Base(orm.DeclarativeBase):
    pass


class Stage(enum.Enum):
    NEW = 1
    DONE = 2


class Note(Base):
    __tablename__ = "Notes"
    id: orm.Mapped[uuid.UUID] = orm.mapped_column(primary_key=True)
    text: orm.Mapped[str]
    stage: orm.Mapped[Stage]
    at: orm.Mapped[dt.datetime] = orm.mapped_column(sa.DateTime(timezone=True))
    price: orm.Mapped[Decimal]
    raw: orm.Mapped[bytes]
    doc = orm.mapped_column(postgresql.JSONB)
    tags = orm.mapped_column(postgresql.ARRAY(sa.Integer))
    v = orm.mapped_column(Vector(2))


def test_the_bound_values_of_a_select_stay_values(db, url):
    odd = "'); DROP TABLE x; -- \\ 100% %(a)s :b $1"
    at = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    first = {
        "id": uuid.uuid4(),
        "text": odd,
        "stage": Stage.NEW,
        "at": at,
        "price": Decimal("-1.10"),
        "raw": b"\0'",
    }
    first |= {"doc": {"a": odd}, "tags": [1, 2], "v": [0.0, 1.0]}
    second = {
        "id": uuid.uuid4(),
        "text": "",
        "stage": Stage.DONE,
        "at": at + dt.timedelta(1),
        "price": 2,
        "raw": b"",
    }
    second |= {"doc": {}, "tags": [3], "v": [1.0, 0.0]}
    engine = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        connection.execute(sa.insert(Note), [first, second])
    notes = db.create("notes", Query(Note), target="stage", features="v", k=1)
    assert notes.predict(Query(Note.__table__)).tolist() == ["NEW", "DONE"]
    conditions = [getattr(Note, name) == value for name, value in first.items()]
    conditions += [
        Note.text.in_([odd, "x"]),
        Note.text.contains("100%"),
        Note.doc["a"].astext == odd,
        Note.tags.overlap([2]),
    ]
    conditions += [
        Note.v.l2_distance([0, 1]) < 0.5,
        sa.text("text = :t").bindparams(t=odd),
        Note.price % 2 != 0,
    ]
    for condition in conditions:
        assert notes.predict(Query(sa.select(Note).where(condition).limit(5))).tolist() == ["NEW"], condition
    unbound = sa.select(Note).where(Note.text == sa.bindparam("wanted"))
    assert len(db.create("one", Query(unbound.params(wanted=odd)), features="v")) == 1
    for wrong, words in (
        (unbound, "has no value"),
        (sa.delete(Note).returning(Note), "not a Delete"),
        (int, "cannot be"),
    ):
        with pytest.raises(InputError, match=words):
            Query(wrong)
