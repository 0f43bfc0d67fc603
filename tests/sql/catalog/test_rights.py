"""What each role may see and change of a dataset."""

import pytest

from tests.sql.catalog.test_writes import INSERT

CHANGES = [
    "configure('d', k => 1)",
    "refit('d')",
    "refresh('d')",
    "drop('d')",
    "_retype('d', 'x', 'float', 0)",
]


def visible_entries(session):
    tables = ("_datasets", "_fits", "_log", "_readable", "_readable_log", "datasets")
    return {table for table in tables if session(f"SELECT count(*) FROM knn.{table}")}


@pytest.mark.parametrize("grants", [[], ["SELECT (x) ON knn_data.d"], ["INSERT, UPDATE ON knn_data.d"]])
def test_a_role_without_select_on_the_table_learns_nothing(owner, new_role, grants):
    owner.create_line(4)
    owner(INSERT.format(1))
    stranger = new_role(*grants)
    assert "GRANT SELECT" in stranger.error("42501", "SELECT knn._describe('d')")
    stranger.error("42501", "SELECT knn._changes('d', NULL)")
    assert visible_entries(stranger) == set()


def test_a_reader_describes_its_datasets_until_select_is_revoked(owner, new_role):
    made = owner.create_line(4)
    owner.create("SELECT 1 x", name="private")
    reader = new_role("SELECT ON knn_data.d")
    reader("BEGIN READ ONLY")
    assert (reader.describe(), reader.rows("SELECT name FROM knn.datasets")) == (made, [("d",)])
    reader("COMMIT")
    before = [reader.changes() for _ in range(7)][-1]
    owner(f"REVOKE SELECT ON knn_data.d FROM {reader.role}")
    reader.error("42501", "SELECT knn._changes('d', %s)", before["snapshot"])


@pytest.mark.parametrize("call", [*CHANGES, "create('d', 'SELECT 1 x', replace => true)"])
def test_changing_a_dataset_needs_ownership(owner, new_role, call):
    owner.create_line(4)
    other = new_role("ALL ON knn_data.d", "CREATE ON SCHEMA knn_data")
    assert owner.role in other.error("42501", f"SELECT knn.{call}")


def test_creating_needs_the_right_to(new_role):
    assert "GRANT CREATE ON SCHEMA knn_data" in new_role().create_error("SELECT 1 x", state="42501")


def test_under_row_level_security_a_role_gets_statistics_of_its_own_rows_only(owner, new_role):
    source = "SELECT i::float8 x, (i % 2)::text y, point(i, i) FROM generate_series(0, 9) i"
    assert owner.create(source, target="y")["notes"]
    owner("ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON knn_data.d USING (x < 3)")
    tenant = new_role("SELECT, INSERT ON knn_data.d")
    before = tenant.changes()
    owner(INSERT.format(1))
    seen = tenant.describe()
    assert (seen["fit"]["rows"], seen["fit"]["statistics"]["x"]["max"]) == (3, 2)
    assert (seen["notes"], seen["source"]) == ([], None)
    assert (tenant.changes(before)["secured"], tenant.changes(before)["ids"]) == (True, None)
    assert visible_entries(tenant) == {"_readable", "datasets"}
    assert tenant.rows("SELECT rows, statistics, provenance FROM knn._readable") == [(None, None, None)]
    tenant("INSERT INTO knn_data.d (x, y) VALUES (1, '1')")
    assert owner.fit()["rows"] == 12


def test_a_source_runs_with_the_callers_rights(owner, admin):
    admin(f"CREATE TABLE salaries AS SELECT 1 AS x; GRANT SELECT ON salaries TO {owner.role}")
    owner("SELECT knn.create('d', 'salaries')")
    admin(f"REVOKE SELECT ON salaries FROM {owner.role}")
    owner.error("42501", "SELECT knn.refresh('d')")
    owner.error("42501", "SELECT knn.create('e', 'salaries')")


def test_a_name_that_is_used_again_does_not_inherit_the_old_catalog_row(owner, new_role):
    owner.create_line(4)
    owner("DROP TABLE knn_data.d")
    other = new_role("CREATE ON SCHEMA knn_data")
    other("CREATE TABLE knn_data.d (id int)")
    assert visible_entries(other) == set()
    other("DROP TABLE knn_data.d")
    assert other.create_line(2)["fit"]["rows"] == 2


def test_a_superusers_dataset_keeps_working_when_given_away(admin, new_role):
    admin.create_line(2)
    heir = new_role()
    admin(f"ALTER TABLE knn_data.d OWNER TO {heir.role}")
    heir(INSERT.format(1))
    assert heir.fit()["rows"] == 3
    heir("SELECT knn.configure('d', k => 1); SELECT knn.refit('d'); SELECT knn.drop('d')")


def test_a_new_owners_code_never_runs_as_the_former_owner(admin, owner):
    admin.create_line(2)
    admin(f"ALTER TABLE knn_data.d OWNER TO {owner.role}")
    owner(
        "CREATE FUNCTION twice(x float8) RETURNS float8 IMMUTABLE "
        "LANGUAGE plpgsql AS 'BEGIN RETURN 2 * x; END';"
        "CREATE INDEX ON knn_data.d (twice(x))"
    )
    assert "knn.refit" in owner.error("42501", INSERT.format(1))
    owner("SELECT knn.refit('d');" + INSERT.format(1))
    assert owner.fit()["rows"] == 3


def test_definer_functions_fix_their_search_path(owner):
    owner.create_line(2)
    definers = owner.rows("SELECT proname, proconfig FROM pg_proc WHERE prosecdef")
    assert definers
    assert [
        name for name, config in definers if "search_path=pg_catalog, pg_temp" not in (config or [])
    ] == []
