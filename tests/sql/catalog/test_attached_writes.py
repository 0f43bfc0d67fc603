"""Writes to an attached table are logged, and never fail, wait or refit because of pgknn."""

from concurrent.futures import ThreadPoolExecutor

import pytest

INSERT = "INSERT INTO t (x, y) SELECT 5, '0' FROM generate_series(1, {})"


def attach(owner, rows, **options):
    """Table t, as dataset d: x counts from 1, as the id does, and c is constant."""
    owner(
        f"""CREATE TABLE t (id serial PRIMARY KEY, x float8, c float8 DEFAULT 1, y text, note text);
        INSERT INTO t (x, y) SELECT i, i % 2 FROM generate_series(1, {rows}) i"""
    )
    options = {"target": "y", "features": ["x", "c"], "task": "classification"} | options
    return owner("SELECT knn._attach('d', 't', %s)", options)


def one_by_one(session, statement, times, *, commit=True):
    session(f"DO $$ BEGIN FOR n IN 1..{times} LOOP {statement}; {'COMMIT;' * commit} END LOOP; END $$")


def totals(session):
    return session.rows("SELECT (knn._write_totals(uuid)).* FROM knn._datasets WHERE name = 'd'")[0]


@pytest.mark.parametrize(
    "statement",
    [INSERT.format(1), INSERT.format(2), "UPDATE t SET x = 7 WHERE id = 1", "DELETE FROM t WHERE id = 1"],
)
@pytest.mark.parametrize(
    ("rows", "options"),
    [(5, {}), (1100, {}), (5, {"target": None, "task": None, "features": ["y"], "partition_by": "note"})],
    ids=["small", "with a constant", "no target or number"],
)
@pytest.mark.slow
def test_a_write_builds_no_sql_and_takes_one_transaction_id(owner, admin, rows, options, statement):
    attach(owner, rows, **options)
    owner("SELECT knn.configure('d', k => 3); SELECT setval('t_id_seq', 5000)")
    admin("SELECT setval('knn._clock', (nextval('knn._clock') / 127 + 1) * 127)")  # so that it does not prune
    admin("SET track_functions = 'all'; BEGIN")
    admin(statement)
    called = {name for (name,) in admin.rows("SELECT funcname FROM pg_stat_xact_user_functions")}
    assert "_log_write" in called
    assert "_write_query" not in called
    assert admin.rows("SELECT xmin = pg_current_xact_id()::xid FROM knn._log") == [(True,)]


@pytest.mark.parametrize(
    ("change", "write", "ids"),
    [
        ("RENAME id TO key", "DELETE FROM t WHERE x = 2", ["2"]),
        ("RENAME x TO z", "UPDATE t SET z = 9 WHERE id = 2", ["2"]),
        ("ALTER id TYPE bigint, ALTER x TYPE numeric", "UPDATE t SET x = 1e400 WHERE id = 2", ["2"]),
        ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (y, id)", "DELETE FROM t WHERE id = 2", ["(0,2)"]),
        ("DROP x", "UPDATE t SET y = 'z'", None),
        ("ALTER x TYPE jsonb USING '{}'", "INSERT INTO t (x) VALUES ('[]')", None),
        ("DROP id", INSERT.format(1), None),
    ],
)
def test_a_write_after_ddl_is_logged_by_its_ids_or_else_as_a_reload(owner, change, write, ids):
    attach(owner, 5)
    owner(f"{INSERT.format(1)}; UPDATE t SET x = x; DELETE FROM t WHERE id = 6")  # their plans are now cached
    owner(f"ALTER TABLE t {change}")
    before = owner.changes()
    owner(write)
    after = owner.changes(before)
    assert (after["ids"], after["reload"]) == (ids, ids is None)


def test_a_write_goes_on_under_a_new_owner_who_can_then_mend_it(owner, admin, new_role):
    attach(owner, 5)
    heir = new_role("CREATE ON SCHEMA knn_data")
    admin(f"ALTER TABLE t OWNER TO {heir.role}")
    before = heir.changes()
    heir(INSERT.format(1))
    assert heir.changes(before)["reload"]
    assert heir.fit()["rows"] == 6
    heir("SELECT knn.refit('d')")
    before = heir.changes()
    heir(INSERT.format(1))
    assert heir.changes(before)["ids"] == ["7"]


def test_a_write_goes_on_when_grants_on_pgknn_are_lost(url, sessions):
    admin = sessions(url)
    admin("CREATE ROLE ungranted; GRANT CREATE ON SCHEMA public, knn_data TO ungranted")
    owner = sessions(url, "ungranted")
    attach(owner, 5)
    admin("REVOKE USAGE ON SCHEMA knn, knn_data FROM PUBLIC")
    before = admin.changes()
    sessions(url, "ungranted")(INSERT.format(1))
    assert admin.changes(before)["reload"]
    admin("DROP SCHEMA knn CASCADE")
    assert owner(f"{INSERT.format(1)} RETURNING id") == 7


def test_a_writer_needs_no_right_on_pgknn(url, sessions):
    admin = sessions(url)
    attach(admin, 5)
    admin(
        """CREATE ROLE outsider; GRANT INSERT ON t TO outsider; GRANT USAGE ON t_id_seq TO outsider;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY adds ON t FOR INSERT WITH CHECK (true);
        REVOKE USAGE ON SCHEMA knn, knn_data FROM PUBLIC; SET session_replication_role = replica"""
    )
    before = admin.changes()
    admin(f"SET ROLE outsider; {INSERT.format(1)}; RESET ROLE")
    assert admin.changes(before)["ids"] == ["6"]


def test_only_an_owner_adds_to_the_log_or_reads_its_counts(owner, new_role):
    dataset = attach(owner, 5)["uuid"]
    writer = new_role("INSERT ON t")
    writer.error("42501", "SELECT knn._log_write(%s, 'TRUNCATE', NULL)", dataset)
    assert writer("SELECT knn._write_totals(%s)", dataset) is None


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_snapshot_from_before_the_dataset_or_its_features_misses_nothing(owner, connect, level):
    earliest, later = connect(), connect()
    earliest(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    attach(owner, 5)
    later(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    owner("SELECT knn.configure('d', features => '{x,note}')")
    before = owner.changes()
    later("UPDATE t SET note = 'a' WHERE id = 1; COMMIT")
    assert owner.changes(before)["ids"] == ["1"]
    earliest(f"{INSERT.format(1)}; COMMIT")
    assert owner.changes(before)["reload"]


def test_a_change_of_features_waits_for_writers_and_they_do_not_wait_for_it(owner, connect):
    attach(owner, 5)
    early, late = connect(), connect()
    early("BEGIN; UPDATE t SET note = 'a' WHERE id = 1")
    with owner.blocked_in("SELECT knn.configure('d', features => '{x,note}')") as configured:
        late("BEGIN; UPDATE t SET note = 'b' WHERE id = 2")
        early("COMMIT")
        configured.result()
    before = owner.changes()
    late("UPDATE t SET note = 'c' WHERE id = 3; COMMIT")
    assert sorted(owner.changes(before)["ids"]) == ["2", "3"]


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_long_transactions_that_write_in_turn_all_commit(owner, connect, level):
    attach(owner, 5)
    one_by_one(owner, INSERT.format(1), 1100)
    writers = [connect(), connect()]
    for writer in writers:
        writer(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    for writer in writers * 2:
        one_by_one(writer, INSERT.format(1), 130, commit=False)
    writers[0]("COMMIT")
    one_by_one(writers[1], INSERT.format(1), 130, commit=False)
    writers[1]("COMMIT")
    assert totals(owner)[0] == 1750


def test_pruning_among_concurrent_writers_and_after_a_restart_loses_no_count(owner, admin, connect):
    attach(owner, 5)
    slow = connect()
    slow(f"BEGIN; {INSERT.format(7)}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda writer: one_by_one(writer, INSERT.format(1), 400), [connect() for _ in "abc"]))
    slow("COMMIT")
    assert totals(owner)[:3] == (1207, 0, 1207)
    admin("UPDATE knn._log_checkpoints SET server_start = '2000-01-01'")
    admin("INSERT INTO knn._log (dataset, xid, added) SELECT uuid, '99999999', 3 FROM knn._datasets")
    one_by_one(owner, INSERT.format(1), 260)
    assert totals(owner)[0] == 1470
    assert owner("SELECT count(*) FROM knn._log") <= 1001 + 127
    owner("SELECT knn.drop('d')")
    assert admin.rows("SELECT dataset FROM knn._log UNION SELECT dataset FROM knn._log_checkpoints") == []


def test_updates_of_other_columns_are_never_a_reason_to_read_rows_again(owner):
    dataset = attach(owner, 10_001)["uuid"]
    before, mark = owner.changes(), owner("SELECT knn._log_mark(%s)", dataset)
    owner("UPDATE t SET y = 'z' WHERE id = 3; UPDATE t SET note = 'all', x = x")
    one_by_one(owner, "UPDATE t SET note = n WHERE id = 1", 1300)
    after = owner.changes(before)
    assert (after["reload"], after["ids"], after["edited"]) == (False, ["3"], True)
    owner("BEGIN; DELETE FROM t WHERE id = 4")
    assert owner("SELECT knn._ids_written_since(%s, %s)", dataset, mark) == ["3", "4"]
    owner("TRUNCATE t")
    assert owner("SELECT knn._ids_written_since(%s, %s)", dataset, mark) is None


@pytest.mark.parametrize(
    ("rows", "write", "is_outdated"),
    [
        (0, INSERT.format(3), True),
        (5, "UPDATE t SET x = 9 WHERE id = 1", True),
        (5, "UPDATE t SET y = 'z', note = 'a'", False),
        (5, "INSERT INTO t (x, y) VALUES ('infinity', '0'), (1, NULL)", False),
        (1100, INSERT.format(1100), False),
        (1100, INSERT.format(1101), True),
        (1100, "INSERT INTO t (x, c, y) VALUES (1, 2, '0')", True),
        (1100, "UPDATE t SET c = 2 WHERE id = 1", True),
        (1100, "DELETE FROM t WHERE id <= 101", True),
        (1100, f"TRUNCATE t; {INSERT.format(2)}", True),
    ],
)
@pytest.mark.slow
def test_readers_take_the_statistics_that_writers_have_outdated(owner, rows, write, is_outdated):
    before = attach(owner, rows)["fit"]
    owner(write)
    assert owner("SELECT id FROM knn._fits") == before["id"]
    owner("BEGIN READ ONLY")
    seen = owner.fit()
    owner("COMMIT; SELECT knn.refit('d')")
    expected = owner.fit() if is_outdated else before
    assert (seen["rows"], seen["statistics"]) == (expected["rows"], expected["statistics"])
    assert ("outdated" in seen, "outdated" in owner.fit()) == (is_outdated, False)


def test_a_session_that_has_written_notices_a_column_that_has_since_become_constant(owner, connect):
    attach(owner, 1100)
    writer = connect()
    writer(INSERT.format(1))
    owner("UPDATE t SET x = 4321; SELECT knn.refit('d')")
    writer(INSERT.format(1))
    assert owner.fit()["statistics"]["x"]["min"] == 5


def test_datasets_on_one_table_have_their_own_logs_and_triggers(owner):
    attach(owner, 5)
    owner("SELECT knn.attach('notes', 't', features => '{note}')")
    before = owner.changes()
    owner("UPDATE t SET note = 'a' WHERE id = 1")
    assert owner.changes(before)["ids"] is None
    assert owner.rows("SELECT ids FROM knn._log WHERE is_searched") == [(["1"],)]
    owner("SELECT knn.drop('notes')")
    before = owner.changes()
    owner(INSERT.format(1))
    assert owner.changes(before)["ids"] == ["6"]
