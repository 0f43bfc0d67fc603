"""A replace or refresh swaps the rows, and keeps grants, views and other sessions working."""

import pytest

PREDICT = "SELECT knn.predict('d', '{\"x\": 1, \"z\": 1}', k => 1)"
RENEWALS = [
    "SELECT knn.refresh('d')",
    "SELECT knn.create('d', 'source', target => 'y', replace => true)",
]


@pytest.fixture
def source(owner):
    owner("CREATE TABLE source AS SELECT i AS id, i * 1.0 AS x, 'old' AS y FROM generate_series(1, 4) i")
    owner("SELECT knn.create('d', 'source', target => 'y', settings => '{\"k\": 2}')")
    owner("UPDATE source SET y = 'new', id = id + 2")


@pytest.mark.parametrize("renew", RENEWALS)
@pytest.mark.parametrize(
    "change", ["SELECT 1", "ALTER TABLE source ADD z int", "ALTER TABLE source ALTER id TYPE text"]
)
def test_grants_policies_and_views_outlive_new_rows(owner, new_role, source, renew, change):
    reader = new_role("SELECT ON knn_data.d")
    owner(
        "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        "CREATE POLICY low ON knn_data.d USING (x < 3); CREATE VIEW labels AS SELECT y FROM knn_data.d"
    )
    owner(change)
    owner(renew)
    assert reader.rows("SELECT id::int, y FROM knn_data.d ORDER BY id") == [(3, "new"), (4, "new")]
    assert owner.rows("TABLE labels") == [("new",), ("new",)]
    owner("ALTER TABLE knn_data.d DISABLE ROW LEVEL SECURITY")
    assert owner.fit()["rows"] == owner("SELECT count(*) FROM knn_data.d") == 4
    owner("DELETE FROM knn_data.d WHERE x = 1")
    assert owner.fit()["rows"] == 3


def test_refresh_keeps_settings_and_asks_clients_to_reload(owner, source):
    before = owner.changes()
    owner("SELECT knn.configure('d', weights => 'distance'); SELECT knn.refresh('d')")
    settings = owner.describe()["settings"]
    assert (settings["k"], settings["weights"]) == (2, "distance")
    assert owner.changes(before)["reload"]


@pytest.mark.parametrize("options", [{}, {"features": ["x", "z"]}, {"categorical": ["z"]}])
def test_refresh_drops_a_feature_only_once_it_is_excluded(owner, options):
    owner("CREATE TABLE m AS SELECT i::float8 AS x, i % 3 AS z FROM generate_series(1, 9) i")
    owner.create("TABLE m", **options)
    owner("ALTER TABLE m RENAME z TO w")
    assert 'compares "z", which its source no longer has' in owner.error("22023", "SELECT knn.refresh('d')")
    owner("SELECT knn.configure('d', exclude => '{z}'); SELECT knn.refresh('d'); SELECT knn.refresh('d')")
    assert owner.describe()["features"] == ["x"]
    owner("SELECT knn.configure('d', features => '{x,w}')")
    assert owner.describe()["features"] == ["x", "w"]


def test_a_named_feature_that_was_then_excluded_stays_out_after_a_refresh(owner):
    owner.create("SELECT 1.5 AS x, 2.5 AS z, 3.5 AS w", features=["x", "z"])
    owner("SELECT knn.configure('d', exclude => '{x}'); SELECT knn.refresh('d')")
    assert owner.describe()["features"] == ["z"]
    owner("""SELECT knn.configure('d', '{"exclude": null}')""")
    assert owner.describe()["features"] == ["x", "z"]


def test_refresh_reads_the_tables_that_create_read(owner, source):
    owner.create("SELECT x, y FROM source", target="y", replace=True)
    owner("INSERT INTO source VALUES (9, 9, 'new'); SET search_path = pg_catalog; SELECT knn.refresh('d')")
    assert owner("SHOW search_path") == "pg_catalog"
    assert owner("INSERT INTO knn_data.d (x) VALUES (1) RETURNING id") == 5


@pytest.mark.parametrize("renew", RENEWALS)
def test_bad_new_rows_leave_the_old_dataset(owner, source, renew):
    before = owner.describe()
    owner("UPDATE source SET x = 1e200 WHERE id = 6")
    owner.error("23514", renew)
    assert (owner.describe(), owner(PREDICT)) == (before, "old")


@pytest.mark.parametrize("renew", RENEWALS)
def test_an_older_snapshot_still_sees_the_old_rows(owner, connect, source, renew):
    reader = connect()
    reader("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner(renew)
    assert (reader(PREDICT), reader("SELECT count(*) FROM knn_data.d")) == ("old", 4)
    reader("COMMIT")
    assert reader(PREDICT) == "new"


@pytest.mark.parametrize("attached", ["SELECT 1", "GRANT SELECT ON knn_data.d TO PUBLIC"])
def test_an_older_snapshot_is_told_when_the_columns_changed(owner, connect, source, attached):
    reader = connect()
    reader("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner(attached)
    owner.create("SELECT 'text' AS x, 'new' AS y", target="y", replace=True)
    assert "Run it again" in reader.error("40001", "SELECT knn._describe('d', hold => true)")


@pytest.mark.parametrize("renew", RENEWALS)
@pytest.mark.parametrize("change", ["SELECT 1", "ALTER TABLE source ADD z int"])
def test_a_waiting_writer_writes_to_the_new_rows(owner, connect, source, renew, change):
    owner(change)
    owner(f"BEGIN; {renew}")
    with connect().blocked_in("INSERT INTO knn_data.d (id, x, y) VALUES (1, 9, 'late')") as write:
        owner("COMMIT")
        write.result()
    assert owner.fit()["rows"] == 5


def test_readers_carry_on_during_a_refresh(owner, connect, source):
    owner("BEGIN; SELECT knn.refresh('d')")
    assert connect()(PREDICT) == "old"


def test_of_two_creates_at_once_the_second_finds_the_name_taken(owner, connect):
    owner("BEGIN; SELECT knn.create('d', 'SELECT 1 x')")
    with connect().blocked_in("SELECT knn.create('d', 'SELECT 2 x')") as second:
        owner("COMMIT")
        assert second.exception().sqlstate == "42710"


def test_a_replace_with_other_columns_takes_their_order(owner, source):
    owner.create("SELECT 'k' AS key, 'a' AS y, 2 AS z, 1.0 AS x", id="key", replace=True)
    assert owner.rows("TABLE knn_data.d") == [("k", "a", 2, 1)]


def test_rows_that_stay_keep_the_rows_that_refer_to_them(owner, source):
    owner(
        "CREATE TABLE remarks (bird int REFERENCES knn_data.d ON DELETE CASCADE);"
        "INSERT INTO remarks VALUES (3)"
    )
    owner("SELECT knn.refresh('d')")
    assert owner("TABLE remarks") == 3


def test_a_view_that_would_break_is_named(owner, source):
    owner("CREATE VIEW sizes AS SELECT x FROM knn_data.d")
    assert "view public.sizes" in owner.create_error("SELECT 1 z", state="2BP01", replace=True)
    assert "view public.sizes" in owner.create_error("SELECT 'a' x", state="2BP01", replace=True)
    message = owner.error("2BP01", "SELECT knn.drop('d')")
    assert "view sizes" in message
    assert "CASCADE" not in message
    assert owner(PREDICT) == "old"


def test_generated_ids_start_afresh_after_a_replace(owner):
    owner.create_line(50)
    owner.create_line(3, replace=True)
    assert owner("INSERT INTO knn_data.d (x) VALUES (1) RETURNING id") == 3


@pytest.mark.parametrize("rows", ["SELECT 1 id, 2.0 x, 'a' y", "SELECT 1 id, 2.0 x, 3.0 z, 'a' y"])
def test_a_writer_with_an_older_snapshot_is_told_to_try_again(owner, connect, source, rows):
    writer = connect()
    writer("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner.create(rows, target="y", replace=True)
    writer.error("40001", "INSERT INTO knn_data.d (id, x) VALUES (9, 9)")


def test_tables_that_have_no_key_for_a_moment_are_written_where_all_tables_are_published(admin, owner):
    owner(
        "CREATE TABLE source AS SELECT i AS id, i * 1.0 AS x, 'a'::char(2) AS y FROM generate_series(1, 4) i"
    )
    admin("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        owner("SELECT knn.create('d', 'source', target => 'y')")  # which unifies the spellings of y
        owner("ALTER TABLE source ALTER id TYPE text")
        owner("SELECT knn.refresh('d')")
    finally:
        admin("DROP PUBLICATION everything")
    assert owner("SELECT string_agg(id, '' ORDER BY id) FROM knn_data.d") == "1234"
    assert owner("SELECT relreplident::text FROM pg_class WHERE oid = 'knn_data.d'::regclass") == "d"
