"""predict_into: its table, its refusals, and the rights that it runs with."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

import pgknn
from pgknn import InputError, JobError, Query, RightsError
from pgknn.store import jobs
from tests.command_line import command  # noqa: F401
from tests.services import backends, eventually

TICKETS = """
    CREATE TYPE team AS ENUM ('billing', 'a "quoted", name', 'NULL');
    CREATE TABLE tickets (tenant int, number uuid, v vector(2), team team, hours int,
                          PRIMARY KEY (tenant, number));
    INSERT INTO tickets
    SELECT n % 2, md5(n::text)::uuid, ARRAY[sin(n), cos(3 * n)],
        (enum_range(NULL::team))[(2 + sin(n) * (-1) ^ n)::int], n % 5
    FROM generate_series(1, 120) n;
    UPDATE tickets SET team = NULL WHERE hours = 0;
"""
OPEN = "SELECT * FROM tickets WHERE team IS NULL ORDER BY tenant, number"
MANY = "SELECT n AS id, ARRAY[sin(n / 7.0), cos(n)]::real[] AS v FROM generate_series(1, 17000) n"


@pytest.fixture
def tickets(db, sql):
    sql.execute(TICKETS)
    return db.attach("routing", "tickets", target="team", features="v")


def read(sql, query):
    return sql.cursor(row_factory=dict_row).execute(query).fetchall()


def column_types(sql, table):
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    return dict(sql.execute(f"{query} AND attnum > 0 AND NOT attisdropped ORDER BY attnum", [table]))


def job_objects(sql):
    names = "SELECT relname FROM pg_class UNION ALL SELECT proname FROM pg_proc"
    return [name for (name,) in sql.execute(names) if name.startswith(("_knn_job_", "_knn_stage_"))]


def exists(sql, table):
    return sql.execute("SELECT to_regclass(%s) IS NOT NULL", [table]).fetchone()[0]


def test_the_table_has_the_sources_key_and_the_details_in_the_targets_type(tickets, sql):
    options = {"confidence": 0.8, "proba": True, "k": 7, "where": {"tenant": 1}}
    result = tickets.predict_into("suggestions", Query(OPEN), **options).run()
    assert result.to_dict() == {
        "dataset": "routing",
        "table": "public.suggestions",
        "rows": 24,
        "unanswered": 0,
    }
    types = column_types(sql, "suggestions")
    assert list(types.items())[:3] == [("tenant", "integer"), ("number", "uuid"), ("prediction", "team")]
    assert types["set"] == "team[]"
    expected = tickets.predict_details(Query(OPEN), **options)
    assert list(types)[2:] == list(expected)
    written = read(sql, "SELECT *, set::text[] AS set FROM suggestions ORDER BY tenant, number")
    for name in expected:
        assert [row[name] for row in written] == [
            list(each) if name == "set" else each for each in expected[name]
        ]
    assert read(sql, "SELECT knn._key_columns('suggestions') AS key") == [{"key": ["tenant", "number"]}]
    assert job_objects(sql) == []


def test_a_regression_writes_means_even_with_an_unbounded_interval(db, tickets, sql):
    db.drop("routing")
    hours = db.attach("hours", "tickets", target="hours", task="regression", features="v")
    with pytest.warns(pgknn.DataWarning, match="unbounded"):
        hours.predict_into("guesses", OPEN, confidence=0.999).run()
    written = read(sql, "SELECT * FROM guesses ORDER BY tenant, number")
    assert [row["prediction"] for row in written] == hours.predict(Query(OPEN)).tolist()
    assert {row["high"] for row in written} == {float("inf")}


@pytest.mark.parametrize(
    "label",
    ["{} > 0", "sign({})::smallint", "sign({})::real / 10::real", "date '2024-01-02' + sign({})::int"],
)
def test_a_label_of_any_type_joins_to_its_column(db, sql, label):
    columns = f"n AS id, sin(n) AS x, {label.format('sin(n)')} AS y"
    sql.execute(f"CREATE TABLE t AS SELECT {columns} FROM generate_series(1, 40) n")
    dataset = db.create("d", Query("t"), target="y", task="classification", k=1)
    dataset.predict_into("p", "t").run()
    assert column_types(sql, "p")["prediction"] == column_types(sql, "t")["y"]
    assert len(read(sql, "SELECT 1 FROM t JOIN p USING (id) WHERE y = prediction AND y = ANY (set)")) == 40


def test_each_row_is_answered_in_its_partition_and_one_that_cannot_be_gets_nulls(db, tickets, sql):
    unpartitioned = tickets.predict(Query(OPEN)).tolist()
    db.drop("routing")
    by_tenant = db.attach("by_tenant", "tickets", target="team", features=["v"], partition_by="tenant")
    expected = by_tenant.predict(Query(OPEN)).tolist()
    assert expected != unpartitioned
    sql.execute("INSERT INTO tickets VALUES (8, gen_random_uuid(), NULL), (9, gen_random_uuid(), '[0,0]')")
    result = by_tenant.predict_into("suggestions", OPEN).run()
    assert (result.rows, result.unanswered) == (26, 2)
    written = read(sql, "SELECT * FROM suggestions ORDER BY tenant, number")
    assert [row["prediction"] for row in written] == [*expected, None, None]
    assert set(list(written[-2].values())[2:]) == {None}
    with pytest.raises(InputError, match='lacks "tenant", the partition column'):
        by_tenant.predict_into("other", "SELECT 1 AS id, v FROM tickets")


def test_intervals_follow_the_datasets_time_order(db, sql):
    sql.execute("""
        CREATE TABLE hourly AS SELECT n AS id, timestamp '2024-01-01' + n * interval '1 h' AS at, sin(n) AS x,
            n / 10.0 + sin(n) AS y FROM generate_series(1, 400) n
    """)
    widths = {}
    for time in ("at", False):
        dataset = db.create("d", Query("hourly"), target="y", features=["at", "x"], time=time, replace=True)
        dataset.predict_into("p", "hourly", replace=True).run()
        widths[time] = [row["width"] for row in read(sql, "SELECT high - low AS width FROM p ORDER BY id")]
        details = dataset.predict_details(Query("SELECT * FROM hourly ORDER BY id"))
        assert widths[time] == (details["high"] - details["low"]).tolist()
    assert sum(widths["at"]) > sum(widths[False])


def test_a_missing_number_is_answered_and_an_infinite_one_is_not(db, sql):
    line = db.create("line", {"x": [n / 2 for n in range(20)], "y": [*"ab"] * 10}, target="y")
    source = "SELECT * FROM unnest('{1, NULL, NaN, Infinity}'::float8[]) WITH ORDINALITY given (x, id)"
    line.predict_into("p", source).run()
    answered = [row["prediction"] for row in read(sql, "SELECT * FROM p ORDER BY id")]
    assert answered == [*line.predict({"x": [1, None, None]}), None]


@pytest.mark.slow
def test_a_large_source_is_split_and_read_only_when_the_job_is_queued(tickets, sql, server):
    sql.execute(f"CREATE TABLE many AS {MANY}")
    job = tickets.predict_into("p", "many")
    sql.execute("DROP TABLE many")
    assert not exists(sql, "p")
    assert job.run().rows == 17_000
    assert jobs.state(server, job.id).parts_total == 3
    written = sql.execute("SELECT prediction FROM p ORDER BY id").fetchall()
    assert [label for (label,) in written] == tickets.predict(Query(MANY)).tolist()


@pytest.mark.parametrize(
    ("source", "id", "ids", "rows"),
    [
        ("SELECT number AS n, tenant AS t, v FROM tickets", None, ["t", "n"], 120),
        (
            "SELECT tenant, number, v FROM tickets, generate_series(1, 2) UNION ALL SELECT 1, NULL, '[1,1]'",
            None,
            ["tenant", "number"],
            241,
        ),
        ("SELECT hours AS id, * FROM tickets", None, ["tenant", "number"], 120),
        ("SELECT hours AS id, v FROM tickets WHERE false", None, ["id"], 0),
        ("tickets", "number", ["number"], 120),
    ],
)
def test_the_id_is_found_and_need_not_be_unique(tickets, sql, source, id, ids, rows):
    tickets.predict_into("p", OPEN).run()
    assert tickets.predict_into("p", source, id=id, replace=True).run().rows == rows
    assert set(column_types(sql, "p")) == {*ids, "prediction", "probability", "set", "outlier_score"}


def test_bad_input_is_refused_at_once_and_changes_nothing(db, tickets, sql):
    sql.execute("CREATE FUNCTION purge() RETURNS int LANGUAGE sql AS 'DELETE FROM tickets RETURNING 1'")
    for table, source, options, words in [
        ("tickets", OPEN, {"replace": True}, "predict_into did not make it"),
        ("team", OPEN, {}, "already exists"),
        ("nowhere.p", OPEN, {}, "no such schema"),
        ("pg_temp.p", OPEN, {}, "temporary"),
        ("p; DROP TABLE tickets", OPEN, {}, "not the name of a table"),
        ("p" * 64, OPEN, {}, "63 bytes"),
        ("p", "SELECT tenant, number FROM tickets", {}, 'lacks "v", a feature'),
        ("p", "SELECT v FROM tickets", {}, "has no id"),
        ("p", "SELECT 1 AS set, v FROM tickets", {"id": "set"}, 'two columns named "set"'),
        ("p", "SELECT 1 AS id, '[1,2,3]'::vector AS v", {}, "expected 2 dimensions"),
        ("p", "SELECT '1'::json AS id, v FROM tickets", {}, "cannot be compared"),
        ("p", "SELECT FROM FROM", {}, "syntax error"),
        ("p", "SELECT 1) a; DELETE FROM tickets; SELECT * FROM (TABLE tickets", {}, "cannot be read"),
        ("p", "SELECT purge() AS id, v FROM tickets", {}, "read-only"),
        ("p", "nowhere", {}, "no such table"),
        ("p", OPEN, {"confidence": 1}, "confidence"),
        ("p", OPEN, {"k": 500}, "k cannot be 500"),
        ("p", OPEN, {"metrik": "cosine"}, "metric"),
        ("p", OPEN, {"where": {"tenent": 1}}, "tenant"),
    ]:
        with pytest.raises(InputError, match=words):
            tickets.predict_into(table, source, **options)
    assert (len(tickets), len(db.jobs()), job_objects(sql), exists(sql, "p")) == (120, 0, [], False)


def test_replace_keeps_grants_and_views_and_readers_see_the_old_rows_or_the_new(tickets, sql, url):
    tickets.predict_into("p", OPEN).run()
    sql.execute("CREATE VIEW sure AS SELECT number, prediction FROM p; GRANT SELECT ON p TO PUBLIC")
    with pytest.raises(InputError, match="Set replace"):
        tickets.predict_into("p", "tickets")
    with psycopg.connect(url) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        assert len(read(reader, "TABLE sure")) == 24
        tickets.predict_into("p", "tickets", replace=True).run()
        assert (len(read(reader, "TABLE sure")), len(read(sql, "TABLE sure"))) == (24, 120)
    tickets.predict_into("p", OPEN, proba=True, replace=True).run()
    assert len(read(sql, "SELECT proba_billing FROM sure JOIN p USING (number)")) == 24
    assert sql.execute("SELECT has_table_privilege('public', 'p', 'SELECT')").fetchone() == (True,)

    sql.execute("CREATE VIEW shares AS SELECT proba_billing FROM p")
    with pytest.raises(InputError, match="shares depends"):
        tickets.predict_into("p", "tickets", replace=True).run()
    assert (len(read(sql, "TABLE p")), job_objects(sql)) == (24, [])
    sql.execute("CREATE TABLE notes (t int, n uuid, FOREIGN KEY (t, n) REFERENCES p ON DELETE CASCADE)")
    with pytest.raises(InputError, match=r"foreign key of public\.notes"):
        tickets.predict_into("p", OPEN, proba=True, replace=True)


def test_nothing_is_left_of_a_job_that_is_cancelled_fails_or_loses_its_dataset(db, tickets, sql):
    job = tickets.predict_into("p", OPEN)
    assert job_objects(sql)
    job.cancel()
    assert (job_objects(sql), exists(sql, "p")) == ([], False)

    job = tickets.predict_into("p", OPEN, replace=True)
    sql.execute("CREATE TABLE p AS SELECT 1 AS mine")
    with pytest.raises(InputError, match="did not make it"):
        job.run()
    assert (job_objects(sql), read(sql, "TABLE p")) == ([], [{"mine": 1}])

    tickets.predict_into("q", OPEN)
    db.drop("routing")
    assert job_objects(sql) == []


def test_an_enum_may_be_swapped_while_the_job_waits_but_not_for_a_domain(tickets, sql):
    swapped, refused = (tickets.predict_into(name, OPEN) for name in "pq")
    sql.execute("""
        ALTER TYPE team RENAME TO old;
        CREATE TYPE team AS ENUM ('new', 'billing', 'a "quoted", name', 'NULL');
        ALTER TABLE tickets ALTER team TYPE team USING team::text::team; DROP TYPE old
    """)
    swapped.run()
    assert column_types(sql, "p")["prediction"] == "team"
    sql.execute("ALTER TYPE team RENAME TO other; CREATE DOMAIN team AS text")
    with pytest.raises(InputError, match="dropped or renamed"):
        refused.run()


@pytest.mark.slow
def test_a_job_that_waits_for_the_old_table_can_be_cancelled(tickets, sql, url):
    tickets.predict_into("p", OPEN).run()
    job = tickets.predict_into("p", "tickets", replace=True)
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as writer:
        writer.execute("UPDATE p SET probability = 0")
        running = pool.submit(job.run)
        eventually(lambda: backends(sql, "wait_event = 'relation'"))
        assert job.cancel()
    with pytest.raises(JobError, match="cancelled"):
        running.result()
    assert (len(read(sql, "TABLE p")), job_objects(sql)) == (24, [])


def test_sql_queues_it_in_the_callers_transaction_and_session(db, tickets, sql):
    sql.execute("CREATE SCHEMA app; SET search_path = app, public")
    with sql.transaction():
        sql.execute("CREATE TEMP TABLE picked ON COMMIT DROP AS SELECT * FROM tickets LIMIT 5")
        (job,) = sql.execute("SELECT knn.predict_into('routing', 'p', 'picked', k => 3)").fetchone()
        sql.execute("INSERT INTO tickets VALUES (0, gen_random_uuid())")  # the transaction may still write
    assert repr(db.job(job).run()).strip() == "Wrote 5 rows to app.p."


def test_the_command_line_reads_a_query_and_writes_a_table(command, tickets, url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    assert (
        command("predict-into", "routing", "p", OPEN, "--proba", "-k", 3, "--run", "--json").json["rows"]
        == 24
    )
    assert "already exists" in command("predict-into", "routing", "p", "--query", OPEN, status=1).message
    printed = command("predict", "routing", "--query", OPEN, "--json").json
    assert [row["prediction"] for row in printed] == tickets.predict(Query(OPEN)).tolist()
    assert len(command("neighbors", "routing", "--query", OPEN, "-k", 2).rows) == 48
    command("predict", "routing", "rows.csv", "--query", OPEN, status=2)


@pytest.mark.slow
def test_a_superusers_worker_reads_and_writes_with_the_rights_of_the_caller(role, url, sql, worker):
    with ExitStack() as stack:
        owner, caller, colleague = (stack.enter_context(role())[0] for _ in range(3))
        sql.execute(f"""
            GRANT CREATE ON SCHEMA knn_data, public TO {owner}; GRANT {owner} TO {caller}, {colleague};
            SET ROLE {owner}; {TICKETS}
            SELECT knn.attach('routing', 'tickets', 'team', features => '{{v}}'); RESET ROLE;
            CREATE SCHEMA {caller} AUTHORIZATION {caller};
            CREATE SCHEMA locked; GRANT USAGE ON SCHEMA locked TO PUBLIC;
            CREATE TABLE secret AS TABLE tickets; CREATE TABLE inbox AS {MANY};
            GRANT SELECT ON inbox TO {caller};
            ALTER TABLE inbox ENABLE ROW LEVEL SECURITY;
            CREATE POLICY few ON inbox TO {caller} USING (id <= 9000);
            ALTER DEFAULT PRIVILEGES FOR ROLE {caller} IN SCHEMA knn_data GRANT ALL ON TABLES TO {colleague};
        """)
        dataset = stack.enter_context(pgknn.connect(make_conninfo(url, user=caller)))["routing"]
        assert dataset.predict_into("p", "inbox").wait().rows == 9_000
        assert read(sql, "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'p'") == [
            {"schemaname": caller, "tableowner": caller}
        ]
        for table, source in (("q", "secret"), ("locked.q", "inbox")):
            with pytest.raises(RightsError):
                dataset.predict_into(table, source)

        with sql.transaction():  # in which no worker sees the job yet
            sql.execute(f"SET LOCAL ROLE {caller}")
            reset = "SELECT set_config('role', 'none', true) AS id, v FROM inbox"
            with pytest.raises(psycopg.errors.InsufficientPrivilege), sql.transaction():
                sql.execute("SELECT knn.predict_into('routing', 'q', %s)", [reset])
            (job,) = sql.execute(
                "SELECT knn.predict_into('routing', 'public.q', 'SELECT * FROM inbox LIMIT 3')"
            ).fetchone()
            sql.execute(f"SET LOCAL ROLE {colleague}")
            for hidden in ("id_1 FROM {}_queries", "* FROM {}_answers"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege), sql.transaction():
                    sql.execute("SELECT " + hidden.format(f"knn_data._knn_job_{job}"))
            sql.execute(f"RESET ROLE; REVOKE CREATE ON SCHEMA public FROM {owner}")
        with pgknn.connect(url) as db, pytest.raises(RightsError, match="may not create the table"):
            db.job(job).wait()
        assert (job_objects(sql), exists(sql, "q")) == ([], False)
