"""A refresh undoes no write to the dataset unless it is told to."""

import pytest

import pgknn

REFRESH = "SELECT knn.refresh('d')"
ROWS = "SELECT * FROM knn_data.d ORDER BY id"


@pytest.fixture
def copied(owner):
    owner(
        "CREATE TABLE source AS SELECT i AS id, i * 0.5::float8 AS x, 'a' AS y FROM generate_series(1, 10) i"
    )
    owner.create("TABLE source", target="y")
    return owner


@pytest.mark.parametrize(
    ("write", "count"),
    [
        (
            "INSERT INTO knn_data.d VALUES (11, 1, 'b'); UPDATE knn_data.d SET y = 'b' WHERE id = 3",
            "to 2 rows",
        ),
        ("UPDATE knn_data.d SET y = 'b' WHERE id = 3; UPDATE knn_data.d SET x = 0 WHERE id = 3", "to 1 row,"),
        ("DELETE FROM knn_data.d WHERE id < 4", "to 3 rows"),
        ("INSERT INTO knn_data.d SELECT i, i, 'a' FROM generate_series(11, 10011) i", "up to 10002 rows"),
        (
            "ALTER TABLE knn_data.d DISABLE TRIGGER USER; UPDATE knn_data.d SET y = 'b' WHERE id = 3",
            "up to 2 rows",
        ),
    ],
)
def test_a_refresh_over_writes_is_refused_with_the_count_until_told_to_discard(copied, write, count):
    copied(f"{write}; UPDATE source SET x = -1 WHERE id = 10")
    before = copied.rows(ROWS)
    assert count in copied.error("22023", REFRESH)
    assert copied.rows(ROWS) == before
    copied("SELECT knn.refresh('d', discard => true)")
    assert copied.rows(ROWS) == copied.rows("TABLE source ORDER BY id")
    copied(f"UPDATE source SET y = 'c'; {REFRESH}; UPDATE source SET y = 'd'; {REFRESH}")
    assert copied("SELECT DISTINCT y FROM knn_data.d") == "d"


def test_writes_that_the_source_has_too_do_not_stop_a_refresh(copied):
    for table in ("source", "knn_data.d"):
        copied(f"UPDATE {table} SET y = 'b' WHERE id = 3; DELETE FROM {table} WHERE id = 4")
    copied(f"INSERT INTO source VALUES (11, 1, 'a'); {REFRESH}")
    assert copied.rows(ROWS) == copied.rows("TABLE source ORDER BY id")


def test_a_write_that_commits_during_a_refresh_is_not_lost(copied, connect):
    writer = connect()
    writer("BEGIN; INSERT INTO knn_data.d VALUES (11, 1, 'b')")
    with copied.blocked_in(REFRESH) as refreshing:
        writer("COMMIT")
        assert "to 1 row, such as id 11" in str(refreshing.exception())
    assert len(copied.rows(ROWS)) == 11


def test_the_client_takes_discard(db):
    ds = db.create("d", pgknn.Query("SELECT i AS id, i * 0.5 AS x FROM generate_series(1, 3) i"))
    ds.upsert({"id": 4, "x": 9})
    with pytest.raises(pgknn.InputError, match="1 row"):
        ds.refresh()
    ds.refresh(discard=True)
    assert len(ds) == 3


def test_a_column_added_by_hand_is_not_overwritten_when_the_source_gains_it(copied):
    copied(
        f"ALTER TABLE knn_data.d ADD note text; UPDATE knn_data.d SET note = 'mine' WHERE id = 1; {REFRESH}"
    )
    copied("ALTER TABLE source ADD note text")
    assert "up to 1 row," in copied.error("22023", REFRESH)


@pytest.mark.parametrize(("before", "nearest"), [("'None'", "2"), ("'Gold'", "1")])
def test_a_refresh_does_not_change_whether_none_is_a_missing_value(owner, before, nearest):
    owner(f"CREATE TABLE source (id, c, x) AS VALUES (1, {before}, 0), (2, 'Gold', 1), (3, 'Gold', 2)")
    owner.create("TABLE source")
    owner(f"UPDATE source SET c = CASE id WHEN 1 THEN 'None' WHEN 3 THEN c END; {REFRESH}")
    assert owner("""SELECT id FROM knn.neighbors('d', '{"c": "None", "x": 0.6}')""") == nearest
