"""Someone else's database, end to end: no superuser, passwords over TCP, and pgvector off the search path."""

import json
import logging
import signal
import subprocess
import sys
import traceback
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest

import pgknn
from tests.faults.external_servers import PASSWORD, pgbouncer, postgres, server_url, session, set_up_app
from tests.plants import QUERIES, answers, plants, sql_answers
from tests.services import PGKNN, client_process, eventually, free_port, running_worker

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def port(request, home):
    with ExitStack() as servers:
        port = servers.enter_context(postgres(home, request.param[:2]))
        set_up_app(
            port,
            f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'",
            "ALTER ROLE reader SET default_transaction_read_only = on",
        )
        with session(server_url(port, "admin")) as admin:
            assert admin.info.server_version // 10_000 == int(request.param[:2])
        if request.param.endswith("pgbouncer"):
            port = servers.enter_context(pgbouncer(port, ["owner", "reader"]))
        yield port


on_each_server = pytest.mark.parametrize("port", ["17", "18 behind pgbouncer"], indirect=True)
without_pooler = pytest.mark.parametrize("port", ["17"], indirect=True)


@pytest.fixture
def external(port):
    with pgknn.connect(server_url(port, "owner")) as db:
        yield db.create("plants", plants(300), target="kind")
        db.drop("plants")


@on_each_server
def test_an_owner_creates_writes_predicts_tunes_and_indexes(stack, port, external, ds):
    url = server_url(port, "owner")
    with running_worker(url, stack.start_broker()), session(url) as sql:
        for each in (ds, external):
            answers(each)
            each.upsert(plants(320, seed=1)[280:])
            each.delete([3])
        assert answers(external) == answers(external, algorithm="scan") == answers(ds)
        tuned, here = external.tune(k=[1, 7, 15]).wait(), ds.tune(k=[1, 7, 15]).run()
        pd.testing.assert_frame_equal(tuned.trials, here.trials, check_exact=True)
        assert tuned.apply() == here.apply()
        predictions = ds.predict(QUERIES).tolist()
        assert [(label, exact) for label, _, exact in sql_answers(sql)] == [
            (each, True) for each in predictions
        ]
        external.configure(algorithm="hnsw")
        assert external.create_index().wait().recall >= 0.99
        assert [(label, exact) for label, _, exact in sql_answers(sql)] == [
            (each, False) for each in predictions
        ]
        assert external.predict(QUERIES).tolist() == predictions
        left = """
            SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
            UNION ALL SELECT pg_listening_channels()
        """
        assert [row for _ in range(20) for row in sql.execute(left)] == []  # a pooler would pass these on


@without_pooler
def test_a_superusers_worker_serves_an_owner_through_a_role_that_it_then_drops(stack, port, external):
    url = server_url(port, "admin")
    with running_worker(url, stack.start_broker()), session(url) as sql:
        assert external.tune(k=[1, 7]).wait().trials["k"].tolist() == [1, 7]
        assert external.create_index().wait().recall >= 0.99
        eventually(lambda: not sql.execute("SELECT FROM pg_roles WHERE rolname ~ '^pgknn_deputy'").rowcount)


@pytest.mark.parametrize("port", ["18 behind pgbouncer"], indirect=True)
def test_a_long_query_behind_a_pooler_is_not_taken_for_a_frozen_server(port):
    slow = pgknn.Query("SELECT x, x % 2 AS y FROM pg_sleep(4), generate_series(1, 10) x")
    with pgknn.connect(server_url(port, "owner") + "?connect_timeout=2") as db:
        assert len(db.create("slow", slow, target="y")) == 10
        db.drop("slow")


@pytest.fixture
def owner(port, external):
    with session(server_url(port, "owner")) as sql:
        sql.execute("GRANT SELECT ON knn_data.plants TO reader")
        yield sql


@pytest.fixture
def as_reader(port, owner, external):
    """The dataset as a reader has it, with its rows in memory."""
    with pgknn.connect(server_url(port, "reader")) as db:
        assert db.datasets()["name"].tolist() == ["plants"]
        assert answers(db["plants"]) == answers(external)
        yield db["plants"]


READS = [
    len,
    lambda ds: ds.predict(QUERIES).tolist(),
    lambda ds: ds.neighbors_of(5).to_frame()["id"].tolist(),
    lambda ds: ds.predict_set(QUERIES),
    lambda ds: str(ds.describe()),
    lambda ds: str(ds.explain(id=5)),
    lambda ds: ds.score(),
]


@on_each_server
def test_a_reader_inspects_and_predicts_until_select_is_revoked(owner, external, as_reader):
    assert [call(as_reader) for call in READS] == [call(external) for call in READS]
    for change in (
        lambda: as_reader.configure(k=1),
        lambda: as_reader.delete([1]),
        lambda: as_reader.tune(k=[1, 3]),
    ):
        with pytest.raises(pgknn.RightsError):
            change()
    owner.execute("REVOKE SELECT ON knn_data.plants FROM reader")
    for call in READS:
        with pytest.raises(pgknn.RightsError, match="GRANT SELECT"):
            call(as_reader)


@on_each_server
def test_a_reader_stops_using_its_copy_once_row_level_security_is_enabled(owner, external, as_reader):
    owner.execute("ALTER TABLE knn_data.plants ENABLE ROW LEVEL SECURITY")
    owner.execute("CREATE POLICY few ON knn_data.plants USING (id < 20)")
    for visible in (20, 10):
        owner.execute(f"ALTER POLICY few ON knn_data.plants USING (id < {visible})")
        assert len(as_reader) == visible
        for algorithm in ("auto", "brute", "kd_tree", "scan"):
            assert as_reader.neighbors(QUERIES, algorithm=algorithm).ids.max() < visible
        with pytest.warns(pgknn.DataWarning, match="was scanned"):
            assert as_reader.neighbors(QUERIES, algorithm="hnsw").ids.max() < visible
        with pytest.raises(pgknn.NotFoundError):
            as_reader.get([visible])
    owner.execute("ALTER TABLE knn_data.plants DISABLE ROW LEVEL SECURITY")
    assert answers(as_reader) == answers(external)


def bad_urls(port):
    """Each holds the password, and fails in another way."""
    return [
        server_url(port, "stranger"),
        server_url(port, "owner", "missing"),
        server_url(free_port(), "owner"),
        server_url(port, "owner") + "?colour=red",
        server_url(port, "owner") + "?connect_timeout=soon",
        server_url(port, "owner").replace("postgresql://", "mysql://"),
        f"postgresql://owner:{PASSWORD}%zz@127.0.0.1:{port}/app",
        f"postgresql://owner:{PASSWORD}%ff@127.0.0.1:{port}/app",
        f"postgresql://127.0.0.1:{port}/{PASSWORD}@127.0.0.1:{port}/app",  # a password with a slash
        f"postgresql://owner:a@%2F{PASSWORD}@127.0.0.1:{port}/app",  # and one with an @
        f"postgresql://127.0.0.1:{PASSWORD}/app",
        f"host=127.0.0.1 port={port} password=two {PASSWORD}",
    ]


@without_pooler
def test_python_shows_no_password(port, external, caplog):
    caplog.set_level(logging.DEBUG)
    for library in ("psycopg", "sqlalchemy"):
        caplog.set_level(logging.DEBUG, library)
    with pgknn.connect(server_url(port, "owner")) as db:
        shown = [db, db["plants"], external.tune(k=[1, 3]), external.describe(), db.jobs(), db.datasets()]
    for url in bad_urls(port):
        with pytest.raises(pgknn.Error) as caught:
            pgknn.connect(url)
        shown += [caught.value, *traceback.format_exception(caught.value)]
    assert [each for each in (*shown, caplog.text) if PASSWORD in f"{each} {each!r}"] == []


@without_pooler
def test_commands_show_no_password(port, external):
    every_command = """
import json, os, sys, traceback
from pgknn.cli.main import main
for os.environ["PGKNN_DATABASE_URL"] in json.load(sys.stdin):
    for command in ("datasets", "doctor", "doctor --json", "url", "migrate", "migrate --sql"):
        try:
            main(command.split())
        except BaseException:
            traceback.print_exc()
"""
    settings = {"PGKNN_TRACEBACK": "1", "PGKNN_BROKER_URL": f"redis://:{PASSWORD}@127.0.0.1:{free_port()}/0"}
    with client_process("", [sys.executable, "-c", every_command], **settings) as process:
        shown = "".join(process.communicate(json.dumps([server_url(port, "owner"), *bad_urls(port)])))
    for expected in ("plants", "password authentication failed", "should read", "refused"):
        assert expected in shown
    assert PASSWORD not in shown


@without_pooler
def test_a_worker_shows_no_password_in_its_log_its_jobs_or_the_process_list(stack, port, external):
    redis_port = free_port()
    with subprocess.Popen([stack.program("redis-server"), "-"], stdin=subprocess.PIPE, text=True) as redis:
        with redis.stdin:
            redis.stdin.write(f'bind 127.0.0.1\nport {redis_port}\nrequirepass {PASSWORD}\nsave ""\n')
        url, broker = server_url(port, "owner"), f"redis://:{PASSWORD}@127.0.0.1:{redis_port}/0"
        try:
            with (
                client_process(url, [*PGKNN, "worker"], PGKNN_BROKER_URL=broker) as worker,
                session(url) as sql,
            ):
                eventually(
                    lambda: sql.execute("SELECT FROM knn.workers WHERE pid = %s", [worker.pid]).rowcount
                )
                external.tune(k=[1, 3]).wait()
                listed = {each.pid: each.info["cmdline"] for each in psutil.process_iter(["cmdline"])}
                shown = list(listed.values())
                shown += sql.execute("SELECT * FROM knn.jobs, knn.workers").fetchall()
                redis.kill()
                shown.append(worker.stderr.readline())  # its complaint about that
                worker.send_signal(signal.SIGTERM)
                shown += worker.communicate(timeout=60)
        finally:
            redis.kill()
    assert "pgknn_workers" in str(listed[worker.pid])
    assert PASSWORD not in str(shown)
