"""DDL by hand changes rows without writing them. No client goes on with the old ones."""

import pytest

import pgknn
from pgknn.embedded.doctor import examine

ROWS = [{"id": i, "a": float(i), "b": float(9 - i), "y": "low" if i < 5 else "high"} for i in range(10)]
QUERY = {"a": 0.0, "b": 9.0}
ALTER = "ALTER TABLE knn_data.d"
SWAP = f"{ALTER} RENAME a TO c; {ALTER} RENAME b TO a; {ALTER} RENAME c TO b"
FILL = "ALTER TABLE knn_data.d ADD b2 float8; UPDATE knn_data.d SET b2 = a * 100"
REPLACE = "ALTER TABLE knn_data.d DROP b CASCADE; ALTER TABLE knn_data.d RENAME b2 TO b"


@pytest.fixture
def ds(db):
    ds = db.create("d", ROWS, target="y", k=1, algorithm="brute")
    assert ds.predict(QUERY)[0] == "low"
    return ds


def nearest(ds, url, sql, query):
    """The id on which the long-lived client, a new one and SQL agree."""
    with pgknn.connect(url) as new:
        found = {int(each.neighbors(query).ids[0, 0]) for each in (ds, new["d"])}
    found.add(int(sql.execute("SELECT id FROM knn.neighbors('d', %s)", [list(query.values())]).fetchone()[0]))
    (id,) = found
    return id


@pytest.mark.parametrize(
    ("before", "change", "query", "id"),
    [("SELECT", SWAP, {"a": 0.1, "b": 9.0}, 9), (FILL, REPLACE, {"a": 3.0, "b": 700.0}, 5)],
    ids=["swapped", "replaced"],
)
def test_other_columns_under_the_same_names_are_refused_until_refit(ds, url, sql, before, change, query, id):
    sql.execute(before)
    ds.predict(QUERY)
    sql.execute(change)
    with pytest.raises(pgknn.ServerError, match="swapped or replaced"):
        ds.predict(QUERY)
    ds.refit()
    assert nearest(ds, url, sql, query) == id
    assert ds.upsert(query | {"id": 20, "y": "new"})[0] == nearest(ds, url, sql, query)


@pytest.mark.parametrize(
    "change",
    [
        FILL.replace("float8", "text") + ";" + REPLACE,
        f"{ALTER} ADD id2 bigint; {ALTER} DROP id CASCADE; {ALTER} RENAME id2 TO id",
    ],
    ids=["type", "key"],
)
def test_refit_adopts_no_column_of_another_type_and_no_id_without_its_key(ds, db, sql, change):
    sql.execute(change)
    with pytest.raises(pgknn.ServerError, match="as it was made"):
        ds.refit()
    assert len(db.create("d", ROWS, target="y", replace=True)) == 10


@pytest.mark.parametrize(
    ("join", "part"),
    [
        ("ALTER TABLE knn_data.d INHERIT kin", "ALTER TABLE knn_data.d NO INHERIT kin"),
        ("ALTER TABLE kin INHERIT knn_data.d", "ALTER TABLE kin NO INHERIT knn_data.d"),
    ],
    ids=["child", "parent"],
)
def test_a_table_with_a_parent_or_child_is_refused(ds, sql, join, part):
    sql.execute(f"CREATE TABLE kin (LIKE knn_data.d); {join}")
    with pytest.raises(pgknn.ServerError, match="parent or child of kin"):
        ds.predict(QUERY)
    sql.execute(part)
    assert ds.predict(QUERY)[0] == "low"


@pytest.mark.parametrize(
    "writes",
    [
        [
            "CREATE TABLE whole (LIKE knn_data.d) PARTITION BY RANGE (id);"
            "ALTER TABLE whole ATTACH PARTITION knn_data.d DEFAULT; DELETE FROM whole WHERE id < 2;"
            "ALTER TABLE whole DETACH PARTITION knn_data.d"
        ],
        [
            "ALTER TABLE knn_data.d DISABLE TRIGGER USER",
            *(f"DELETE FROM knn_data.d WHERE id = {n}" for n in (0, 1)),
        ],
        [
            "ALTER TABLE knn_data.d DISABLE TRIGGER _knn_delete; DELETE FROM knn_data.d WHERE id < 2;"
            "ALTER TABLE knn_data.d ENABLE ALWAYS TRIGGER _knn_delete"
        ],
    ],
    ids=["through a parent", "triggers off", "off and on"],
)
def test_writes_that_fire_no_trigger_are_seen(ds, url, sql, writes):
    for write in writes:
        sql.execute(write)
        ds.predict(QUERY)
    assert nearest(ds, url, sql, QUERY) == 2


def test_a_warm_client_refit_and_doctor_all_tell_of_a_lost_key(ds, url, sql):
    words = "lost its primary key"
    assert "dataset d" not in [check.name for check in examine(url)]
    ((key,),) = sql.execute("SELECT key_name FROM knn._datasets")
    sql.execute(f"{ALTER} DROP CONSTRAINT {key}")
    for call in (lambda: ds.predict(QUERY), ds.refit):
        with pytest.raises(pgknn.ServerError, match=words):
            call()
    (found,) = (check for check in examine(url) if check.name == "dataset d")
    assert (found.status, words in found.detail) == ("fail", True)


def test_grants_and_other_tables_ddl_cost_no_reload(owner):
    owner.create_line(3)
    before = owner.changes()
    owner("GRANT SELECT ON knn_data.d TO PUBLIC; CREATE INDEX ON knn_data.d (x)")
    owner("CREATE TABLE other (); ANALYZE knn_data.d")
    assert not owner.changes(before)["reload"]
