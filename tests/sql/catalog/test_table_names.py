"""A dataset follows its table to any name and schema, and leaves alone what takes the old name."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pgknn
from tests.services import eventually
from tests.sql_dataset import SqlDataset

MOVED = '"My app"."Odd.""one"""'
MOVE = (
    'CREATE SCHEMA "My app"; ALTER TABLE knn_data.d SET SCHEMA "My app";'
    'ALTER TABLE "My app".d RENAME TO "Odd.""one""";'
)
# Reading it fails, since it has none of the dataset's columns.
DECOY = "CREATE TABLE knn_data.d AS SELECT 'untouched' AS decoy;"
QUERY = {"x": 0.1, "size": "small"}


@pytest.fixture
def ds(db, sql):
    """A warm client. The enum makes an index key that takes the whole row."""
    sql.execute(
        "CREATE TYPE size AS ENUM ('small', 'large'); CREATE TABLE source AS "
        "SELECT i::float8 AS x, (ARRAY['small', 'large'])[1 + i % 2]::size AS size, "
        "CASE WHEN i < 20 THEN 'low' ELSE 'high' END AS y FROM generate_series(0, 39) i"
    )
    ds = db.create("d", pgknn.Query("TABLE source"), target="y", k=1)
    assert ds.predict([QUERY] * 3)[0] == "low"
    return ds


@pytest.fixture
def moved(ds, sql):
    sql.execute(MOVE + DECOY)
    state = "SELECT d.xmin::text, decoy, c.xmin::text FROM knn_data.d, pg_class c WHERE c.oid = d.tableoid"
    before = sql.execute(state).fetchall()
    yield ds
    assert sql.execute(state).fetchall() == before


def value(sql, query):
    return sql.execute(query).fetchone()[0]


@pytest.mark.parametrize("decoy", ["", DECOY, "CREATE SEQUENCE knn_data.d"])
def test_a_warm_client_finds_the_table_and_its_new_rows(ds, sql, decoy):
    sql.execute(f"{MOVE} UPDATE {MOVED} SET y = 'new' WHERE x = 0; {decoy}")
    assert ds.predict(QUERY)[0] == "new"
    sql.execute('ALTER SCHEMA "My app" RENAME TO again')
    assert len(ds) == 40


def test_python_reads_writes_and_configures(moved, url):
    with pgknn.connect(url) as new:
        assert new["d"].predict(QUERY, where={"size": {"<": "large"}, "y": "high"})[0] == "high"
        assert new.datasets()["rows"].tolist() == [40]
    assert moved.upsert(QUERY | {"y": "new"}).tolist() == [40]
    moved.configure(k=2, scaling="robust", class_weight={"new": 2})
    assert moved.predict(QUERY)[0] == moved.predict(QUERY, algorithm="scan")[0] == "new"
    assert moved.delete([40]) == 1
    moved.configure(exclude=["size"])
    moved.refit()
    moved.refresh(discard=True)
    assert len(moved) == 40


def test_sql_reads_and_writes(moved, sql):
    assert value(sql, f"INSERT INTO {MOVED} (x, size, y) VALUES (-9, 'small', 'new') RETURNING id") == 40
    assert value(sql, f"SELECT knn.predict('d', r) FROM {MOVED} r WHERE id = 40") == "new"
    assert value(sql, """SELECT id FROM knn.neighbors_of('d', 40, filter => '{"y": "low"}')""") == "0"
    sql.execute(f"ALTER TABLE source ADD z int; TRUNCATE {MOVED}; SELECT knn.refresh('d', discard => true)")
    assert value(sql, f"SELECT count(*) FROM {MOVED} WHERE z IS NULL") == 40


@pytest.mark.slow
def test_jobs_and_the_index_follow_the_table(ds, server, sql):
    ds.configure(algorithm="hnsw")
    ds.create_index().run()
    queued = ds.tune(k=[1, 3])
    sql.execute(MOVE + DECOY)
    exact = """SELECT exact FROM knn.neighbors('d', '{"x": 1, "size": "small"}')"""
    indexes = "SELECT array_agg(schemaname::text) FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'"
    assert value(sql, exact) is True
    SqlDataset(sql, "d").upkeep(server)
    assert value(sql, exact) is False
    ds.create_index().run()
    assert (value(sql, exact), value(sql, indexes)) == (False, ["knn_data"])
    assert queued.run().apply()["k"] in (1, 3)
    ds.audit().run()
    ds.drop_index()
    assert value(sql, indexes) is None


def test_replace_and_drop_act_on_the_moved_table(moved, db, sql):
    with pytest.raises(pgknn.InputError, match="already exists"):
        db.create("d", [{"z": 1.5}])
    db.create("d", [{"z": 1.5}], replace=True)
    assert value(sql, f"SELECT array_agg(z) FROM {MOVED}") == [1.5]
    db.drop("d")
    assert value(sql, f"SELECT to_regclass('{MOVED}')") is None
    with pytest.raises(pgknn.InputError, match=r"knn_data\.d already exists"):
        db.create("d", [{"z": 1.5}], replace=True)


def test_a_table_that_is_swapped_for_a_new_one_keeps_its_name(owner):
    owner.create_line(3)
    owner("ALTER TABLE knn_data.d RENAME TO e")
    owner.create("SELECT 1.5 AS z", replace=True)
    assert owner.rows("TABLE knn_data.e") == [(0, 1.5)]


@pytest.mark.parametrize("call", [len, lambda ds: ds.upsert(QUERY | {"y": "new"})[0]], ids=["read", "write"])
def test_a_call_that_waits_behind_the_rename_goes_on(ds, url, sql, call):
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as mover:
        mover.execute(MOVE + DECOY)
        waiting = pool.submit(call, ds)
        eventually(lambda: sql.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        mover.commit()
        assert waiting.result() == 40


@pytest.mark.parametrize("change", ["drop('d')", "create('d', 'SELECT 1.5 AS z', replace => true)"])
def test_a_table_that_is_not_pgknns_outlives_its_dataset(owner, admin, change):
    owner.create_line(3)
    admin("ALTER TABLE knn_data.d SET SCHEMA public; UPDATE knn._datasets SET owns_table = false")
    owner(f"SELECT knn.{change}")
    assert owner("SELECT count(*) FROM public.d") == 3
    assert owner("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'public.d'::regclass") == 0


def test_a_catalog_row_takes_ones_own_table_and_the_right_to_create(owner, admin, new_role):
    owner.create_line(3)
    admin("CREATE TABLE theirs (id int)")
    insert = """INSERT INTO knn._datasets SELECT (jsonb_populate_record(NULL::knn._datasets, to_jsonb(d)
        || jsonb_build_object('uuid', gen_random_uuid(), 'name', 'e', 'relation', %s::text,
                              'description', description || '{"name": "e"}'))).* FROM knn._datasets d"""
    owner.error("42501", insert, "theirs")
    owner.error("42501", "UPDATE knn._datasets SET relation = 'theirs'")
    member = new_role()
    member("CREATE TEMP TABLE mine (id int)")
    admin(f"ALTER TABLE knn_data.d OWNER TO {member.role}")
    member.error("42501", insert, "mine")


def test_a_reader_needs_the_schema_too(owner, admin, new_role):
    owner.create_line(3)
    reader = new_role("SELECT ON knn_data.d")
    admin(f"CREATE SCHEMA {reader.role}; ALTER TABLE knn_data.d SET SCHEMA {reader.role}")
    assert reader.rows("TABLE knn.datasets") == []
    assert "GRANT USAGE ON SCHEMA" in reader.error("42501", "SELECT knn.predict('d', '{\"x\": 1}')")
    admin("SELECT knn.drop('d')")
