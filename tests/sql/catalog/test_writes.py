"""What plain SQL writes trigger: checks, the write log and refits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

INSERT = "INSERT INTO knn_data.d (x, y) SELECT 5, '0' FROM generate_series(1, {})"


def insert_one_by_one(session, rows):
    session(f"DO $$ BEGIN FOR n IN 1..{rows} LOOP {INSERT.format(1)}; COMMIT; END LOOP; END $$")


@pytest.mark.parametrize(
    ("statement", "ids"),
    [
        (INSERT.format(2), ["5", "6"]),
        ("UPDATE knn_data.d SET id = 9 WHERE id = 1", ["1", "9"]),
        ("DELETE FROM knn_data.d WHERE x < 2", ["0", "1"]),
        ("INSERT INTO knn_data.d VALUES (1, 8), (7, 8) ON CONFLICT (id) DO UPDATE SET x = 8", ["1", "7"]),
        (
            "MERGE INTO knn_data.d USING (VALUES (1), (2), (7)) v (n) ON id = n"
            " WHEN MATCHED AND n = 1 THEN DELETE"
            " WHEN MATCHED THEN UPDATE SET x = 0 WHEN NOT MATCHED THEN INSERT VALUES (n, 1)",
            ["1", "2", "7"],
        ),
        ("DELETE FROM knn_data.d WHERE false", []),
    ],
)
@pytest.mark.parametrize("mode", ["origin", "replica"])
def test_each_kind_of_write_is_logged(owner, admin, statement, ids, mode):
    owner.create_line(5)
    before = owner.changes()
    admin(f"SET session_replication_role = {mode}; {statement}")
    after = owner.changes(before)
    assert (sorted(after["ids"] or []), after["reload"]) == (ids, False)
    assert owner.changes(after)["ids"] is None


def test_a_role_that_may_only_insert_copies_rows_and_refits(owner, new_role):
    owner.create_line(2)
    with (
        new_role("INSERT ON knn_data.d").connection.cursor().copy("COPY knn_data.d (x, y) FROM STDIN") as copy
    ):
        copy.write("11\t1\n")
    assert owner.fit()["statistics"]["x"]["mean"] == 4


@pytest.mark.parametrize("statement", ["TRUNCATE knn_data.d", INSERT.format(10_001)])
def test_a_truncate_or_large_write_asks_for_a_reload(owner, statement):
    owner.create_line(1000)
    before = owner.changes()
    owner(statement)
    assert owner.changes(before)["reload"]
    assert owner.fit()["rows"] == owner("SELECT count(*) FROM knn_data.d")


def test_a_transaction_that_commits_late_is_not_missed(owner, connect):
    owner.create_line(5)
    slow = connect()
    slow("BEGIN; DELETE FROM knn_data.d WHERE id = 0")
    owner("DELETE FROM knn_data.d WHERE id = 1")
    before = owner.changes()
    slow("COMMIT")
    assert owner.changes(before)["ids"] == ["0"]


def test_the_log_prunes_itself_keeps_count_and_sends_old_clients_to_reload(owner):
    fit = owner.create_line(1200)["fit"]
    old = owner.changes()
    insert_one_by_one(owner, 1199)
    recent = owner.changes()
    insert_one_by_one(owner, 1)
    assert owner("SELECT count(*) FROM knn._log") <= 1001 + 127  # one statement in 127 prunes
    assert owner.changes(old)["reload"]
    assert (owner.changes(recent)["reload"], owner.changes(recent)["ids"]) == (False, ["2399"])
    assert owner.fit() == fit
    insert_one_by_one(owner, 1)
    assert owner.fit()["rows"] == 2401
    insert_one_by_one(owner, 127)
    assert owner.rows("SELECT rows > 2400 FROM knn._fits") == [(True,)]


@pytest.mark.parametrize(
    ("statements", "refits"),
    [
        (["UPDATE knn_data.d SET x = x + 1"], False),
        (["UPDATE knn_data.d SET x = x + 1", INSERT.format(1)], True),
        (["UPDATE knn_data.d SET x = x, y = 'other'"] * 2, False),
        (["UPDATE knn_data.d SET x = x + 1", "UPDATE knn_data.d SET y = NULL WHERE id = 3"], True),
        (["DELETE FROM knn_data.d WHERE id < 100"], False),
        (["DELETE FROM knn_data.d WHERE id < 101"], True),
    ],
)
def test_a_large_dataset_refits_once_changes_outnumber_its_rows_or_it_gets_small(owner, statements, refits):
    fit = owner.create_line(1100)["fit"]
    for statement in statements:
        owner(statement)
    assert (owner.fit() != fit) == refits


@pytest.mark.parametrize(
    ("change", "refits"),
    [
        ("c = 1 + 1e-15, v = '[99,3]'", False),
        ("c = NULL", False),
        ("c = 1.5", True),
        ("empty = 0", True),
        ("v = '[1,4]'", True),
    ],
)
def test_a_constant_column_that_first_varies_refits(owner, change, refits):
    source = "SELECT 1::float8 c, NULL::float8 empty, ARRAY[i, 3]::real[] v FROM generate_series(1, 1100) i"
    fit = owner.create(source, settings={"scaling": "standard"})["fit"]
    owner(f"UPDATE knn_data.d SET {change} WHERE id = 0")
    assert (owner.fit() != fit) == refits


@pytest.mark.parametrize(
    "change",
    [
        "x = 'NaN'",
        "x = '-inf'",
        "x = 1.1e100",
        "n = 1e400",
        "n = 1e-400",
        "day = 'infinity'",
        "y = 'NaN'",
    ],
)
def test_values_that_would_break_prediction_are_refused(owner, change):
    source = "SELECT 1::float8 x, 1.0 n, current_date AS day, '[1]'::vector v, i / 2.0 y, 0::float8 other"
    owner.create(f"{source} FROM generate_series(1, 1001) i", target="y", exclude=["other"])
    message = owner.error("23514", f"UPDATE knn_data.d SET {change} WHERE id = 2")
    assert f'Column "{change.split()[0]}" of dataset "d"' in message
    assert "id 2" in message
    owner("UPDATE knn_data.d SET other = 'NaN', x = -1e100, n = NULL, y = NULL WHERE id = 2")


def test_generated_ids_follow_explicit_ones(owner):
    owner.create_line(3)
    for explicit, generated in [(10, 11), (5, 12), (-4, 13), (10**12, 10**12 + 1)]:
        owner("INSERT INTO knn_data.d (id, x) VALUES (%s, 1)", explicit)
        assert owner("INSERT INTO knn_data.d (x) VALUES (1) RETURNING id") == generated


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_writers_that_both_refit_do_not_wait_for_each_other(owner, connect, level):
    owner.create_line(2)
    first, second = connect(), connect()
    for session in (first, second):
        session(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    for session in (first, second, first, second):
        session(INSERT.format(1))
    first("COMMIT")
    second(INSERT.format(1))
    second("COMMIT")
    assert owner("SELECT count(*) FROM knn_data.d") == 7


def test_the_fit_covers_both_of_two_overlapping_writes(owner, connect):
    owner.create_line(0)
    loader = connect()
    loader("BEGIN;" + INSERT.format(2000))
    owner(INSERT.format(1))
    loader("COMMIT")
    assert owner.fit()["rows"] == 2001


def test_concurrent_writers_leave_a_fit_of_all_their_rows(owner, connect):
    owner.create_line(2)
    writers = [connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda writer: insert_one_by_one(writer, 25), writers))
    assert owner.fit()["rows"] == 102


def test_a_column_added_by_hand_does_no_harm(owner):
    owner.create_line(2)
    owner("ALTER TABLE knn_data.d ADD note text; INSERT INTO knn_data.d (x, y, note) VALUES (5, '1', 'mine')")
    assert (owner.describe()["features"], owner.fit()["rows"]) == (["x"], 3)


@pytest.mark.parametrize("change", ["DROP x", "ALTER x TYPE text"])
def test_dropping_or_retyping_a_column_by_hand_is_refused_with_advice(owner, change):
    owner.create_line(2)
    with pytest.raises(Exception, match="to change these columns, replace the dataset"):
        owner(f"ALTER TABLE knn_data.d {change}")


@pytest.mark.parametrize(
    ("change", "state", "words"),
    [
        ("ALTER TABLE knn_data.d RENAME x TO z", "55000", 'no longer has the column "x"'),
        ("ALTER TABLE knn_data.d DROP x CASCADE", "55000", 'no longer has the column "x"'),
        ("DROP TABLE knn_data.d", "P0002", 'no dataset "d"'),
    ],
)
def test_a_table_altered_by_hand_is_explained_and_can_be_dropped(owner, admin, change, state, words):
    owner.create_line(2)
    owner(change)
    assert words in owner.error(state, "SELECT knn.predict('d', '{\"x\": 1}')")
    owner("SELECT knn.drop('d')")
    assert admin("SELECT count(*) FROM knn._datasets") == 0
    assert admin("SELECT count(*) FROM pg_class WHERE relnamespace = 'knn_data'::regnamespace") == 0


def test_refit_makes_up_for_triggers_that_were_disabled(owner):
    owner.create_line(2)
    before = owner.changes()
    owner("ALTER TABLE knn_data.d DISABLE TRIGGER USER; INSERT INTO knn_data.d VALUES (7, 1, '1')")
    owner("SELECT knn.refit('d')")
    assert owner.changes(before)["reload"]
    assert owner("INSERT INTO knn_data.d (x, y) VALUES (1, '1') RETURNING id") == 8
    assert owner.fit()["rows"] == 4


def test_writers_and_reconfiguring_never_fail_each_other(owner, connect):
    owner.create("SELECT i * 1.0 x, ARRAY[i]::real[] v, '0' y FROM generate_series(1, 5) i", target="y")
    owner("ALTER TABLE knn_data.d ALTER v SET DEFAULT '[1]'")
    changes = [{"scaling": "none"}, {"scaling": "robust"}, {"exclude": ["x"]}, {"exclude": []}] * 6
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(insert_one_by_one, connect(), 30) for _ in range(3)]
        revisions = [owner("SELECT * FROM knn._configure('d', %s)", change)["revision"] for change in changes]
        for writer in writers:
            writer.result()
    assert revisions == sorted(set(revisions))
    assert owner.fit()["statistics"] == owner("SELECT knn._summarise(knn._describe('d'), 'robust')")


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE knn_data.d SET x = x, y = 'other'",
        "UPDATE knn_data.d SET note = 'seen'",
        "INSERT INTO knn_data.d (x) VALUES (7)",
    ],
)
def test_a_small_dataset_is_not_refitted_by_a_write_that_cannot_change_its_statistics(owner, write):
    source = "SELECT i::float8 AS x, 'a' AS y, '' AS note FROM generate_series(1, 5) i"
    fit = owner.create(source, target="y", exclude=["note"])["fit"]
    owner(write)
    assert owner.fit() == fit


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize(
    ("rows", "before", "added"), [(1100, 1100, 20), (0, 0, 1000)], ids=["past the threshold", "first loads"]
)
def test_of_many_writers_that_find_a_refit_due_one_makes_it(owner, connect, level, rows, before, added):
    owner.create_line(rows)
    owner(INSERT.format(before))
    writers, refits, old = [connect() for _ in range(4)], [], owner.fit()["id"]
    for writer in writers:
        writer(f"BEGIN ISOLATION LEVEL {level}; {INSERT.format(added)}")
        refits.append(writer("SELECT count(*) FROM knn._fits WHERE id > %s", old))
    assert refits == [1, 0, 0, 0]


def test_the_statistics_have_each_constant_column_that_concurrent_writers_make_vary(owner, connect):
    owner.create("SELECT i::float8 AS x, 0::float8 AS c, 0::float8 AS e FROM generate_series(1, 1100) i")
    writers = [connect() for _ in range(3)]
    for writer, column in zip(writers, "cce", strict=True):
        writer(f"BEGIN; INSERT INTO knn_data.d ({column}) VALUES (1)")
    for writer in writers:
        writer("COMMIT")
    assert [owner.fit()["statistics"][column]["max"] for column in "ce"] == [1, 1]


def test_statistics_follow_the_writes_of_an_owner_under_forced_row_security(owner, admin):
    owner.create_line(1)
    owner(
        "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        "CREATE POLICY few ON knn_data.d USING (x < 3) WITH CHECK (true)"
    )
    for rows in (2, 3):
        owner(INSERT.format(1))
        assert (admin.fit()["rows"], admin.fit()["statistics"]["x"]["max"]) == (rows, 5)
    assert admin("SELECT id FROM knn.neighbors('d', '[4]')") == "1"
    owner("SELECT knn.configure('d', scaling => 'robust'); SELECT knn.refit('d')")
    assert (owner.fit()["rows"], admin("SELECT rows FROM knn._readable")) == (1, 3)


def test_log_entries_from_a_server_that_ran_further_are_ignored(owner):
    owner.create_line(2)
    before = owner.changes()
    owner("INSERT INTO knn._log (dataset, xid, pruned) SELECT uuid, '99999999', true FROM knn._datasets")
    assert not owner.changes(before)["reload"]
    assert owner.changes({"snapshot": "99999999:99999999:"})["reload"]
