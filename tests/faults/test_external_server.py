"""Someone else's database, end to end: no superuser, passwords over TCP, and pgvector off the search path."""

import json
import logging
import signal
import subprocess
import sys
import traceback
from contextlib import ExitStack

import psutil
import psycopg
import pytest

import pgknn
from tests.faults.external_servers import PASSWORD, address, pgbouncer, postgres
from tests.plants import QUERIES, answers, plants, sql_answers
from tests.services import PGKNN, client_process, eventually, free_port, running_worker

pytestmark = pytest.mark.faults

SET_UP = """
    CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions;
    GRANT USAGE ON SCHEMA extensions TO PUBLIC
"""


def session(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


@pytest.fixture(scope="module")
def port(request, home):
    with ExitStack() as servers:
        port = servers.enter_context(postgres(home, request.param[:2]))
        with session(address(port, "admin", "postgres")) as admin:
            assert admin.info.server_version // 10_000 == int(request.param[:2])
            for role in ("owner", "reader"):
                admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
            admin.execute("ALTER ROLE reader SET default_transaction_read_only = on")
            admin.execute("CREATE DATABASE app OWNER owner")
        with session(address(port, "admin")) as admin:
            admin.execute(SET_UP)
        if request.param.endswith("pgbouncer"):
            port = servers.enter_context(pgbouncer(port, ["owner", "reader"]))
        yield port


everywhere = pytest.mark.parametrize("port", ["17", "18 behind pgbouncer"], indirect=True)
directly = pytest.mark.parametrize("port", ["17"], indirect=True)


@pytest.fixture
def theirs(port):
    with pgknn.connect(address(port, "owner")) as db:
        yield db.create("plants", plants(300), target="kind")
        db.drop("plants")


@everywhere
def test_an_owner_creates_writes_predicts_tunes_and_indexes(stack, port, theirs, ds):
    url = address(port, "owner")
    with running_worker(url, stack.start_broker()), session(url) as sql:
        for each in (ds, theirs):
            answers(each)
            each.upsert(plants(320, seed=1)[280:])
            each.delete([3])
        assert answers(theirs) == answers(theirs, algorithm="scan") == answers(ds)
        tuned, here = theirs.tune(k=[1, 7, 15]).wait(), ds.tune(k=[1, 7, 15]).run()
        assert tuned.trials.equals(here.trials)
        assert tuned.apply() == here.apply()
        predictions = ds.predict(QUERIES).tolist()
        assert [(label, exact) for label, _, exact in sql_answers(sql)] == [
            (each, True) for each in predictions
        ]
        theirs.configure(algorithm="hnsw")
        assert theirs.create_index().wait().recall >= 0.99
        assert [(label, exact) for label, _, exact in sql_answers(sql)] == [
            (each, False) for each in predictions
        ]
        assert theirs.predict(QUERIES).tolist() == predictions
        left = """
            SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
            UNION ALL SELECT pg_listening_channels()
        """
        assert [row for _ in range(20) for row in sql.execute(left)] == []  # a pooler would pass these on


@directly
def test_a_superusers_worker_serves_an_owner_through_a_role_that_it_then_drops(stack, port, theirs):
    url = address(port, "admin")
    with running_worker(url, stack.start_broker()), session(url) as sql:
        assert theirs.tune(k=[1, 7]).wait().trials["k"].tolist() == [1, 7]
        assert theirs.create_index().wait().recall >= 0.99
        eventually(lambda: not sql.execute("SELECT FROM pg_roles WHERE rolname ~ '^pgknn_deputy'").rowcount)


@pytest.mark.parametrize("port", ["18 behind pgbouncer"], indirect=True)
def test_a_long_query_behind_a_pooler_is_not_taken_for_a_frozen_server(port):
    slow = pgknn.Query("SELECT x, x % 2 AS y FROM pg_sleep(4), generate_series(1, 10) x")
    with pgknn.connect(address(port, "owner") + "?connect_timeout=2") as db:
        assert len(db.create("slow", slow, target="y")) == 10
        db.drop("slow")


@pytest.fixture
def owner(port, theirs):
    with session(address(port, "owner")) as sql:
        sql.execute("GRANT SELECT ON knn_data.plants TO reader")
        yield sql


@pytest.fixture
def read(port, owner, theirs):
    """The dataset as a reader has it, with its rows in memory."""
    with pgknn.connect(address(port, "reader")) as db:
        assert db.datasets()["name"].tolist() == ["plants"]
        assert answers(db["plants"]) == answers(theirs)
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


@everywhere
def test_a_reader_inspects_and_predicts_until_select_is_revoked(owner, theirs, read):
    assert [ask(read) for ask in READS] == [ask(theirs) for ask in READS]
    for change in (lambda: read.configure(k=1), lambda: read.delete([1]), lambda: read.tune(k=[1, 3])):
        with pytest.raises(pgknn.RightsError):
            change()
    owner.execute("REVOKE SELECT ON knn_data.plants FROM reader")
    for ask in READS:
        with pytest.raises(pgknn.RightsError, match="GRANT SELECT"):
            ask(read)


@everywhere
def test_a_reader_stops_using_its_copy_once_row_level_security_is_enabled(owner, theirs, read):
    owner.execute("ALTER TABLE knn_data.plants ENABLE ROW LEVEL SECURITY")
    owner.execute("CREATE POLICY few ON knn_data.plants USING (id < 20)")
    for visible in (20, 10):
        owner.execute(f"ALTER POLICY few ON knn_data.plants USING (id < {visible})")
        assert len(read) == visible
        for algorithm in ("auto", "brute", "kd_tree", "scan"):
            assert read.neighbors(QUERIES, algorithm=algorithm).ids.max() < visible
        with pytest.warns(pgknn.DataWarning, match="was scanned"):
            assert read.neighbors(QUERIES, algorithm="hnsw").ids.max() < visible
        with pytest.raises(pgknn.NotFoundError):
            read.get([visible])
    owner.execute("ALTER TABLE knn_data.plants DISABLE ROW LEVEL SECURITY")
    assert answers(read) == answers(theirs)


def bad_urls(port):
    """Each holds the password, and fails in another way."""
    return [
        address(port, "stranger"),
        address(port, "owner", "missing"),
        address(free_port(), "owner"),
        address(port, "owner") + "?colour=red",
        address(port, "owner") + "?connect_timeout=soon",
        address(port, "owner").replace("postgresql://", "mysql://"),
        f"postgresql://owner:{PASSWORD}%zz@127.0.0.1:{port}/app",
        f"postgresql://owner:{PASSWORD}%ff@127.0.0.1:{port}/app",
        f"postgresql://127.0.0.1:{port}/{PASSWORD}@127.0.0.1:{port}/app",  # a password with a slash
        f"postgresql://owner:a@%2F{PASSWORD}@127.0.0.1:{port}/app",  # and one with an @
        f"postgresql://127.0.0.1:{PASSWORD}/app",
        f"host=127.0.0.1 port={port} password=two {PASSWORD}",
    ]


@directly
def test_python_shows_no_password(port, theirs, caplog):
    caplog.set_level(logging.DEBUG)
    for library in ("psycopg", "sqlalchemy"):
        caplog.set_level(logging.DEBUG, library)
    with pgknn.connect(address(port, "owner")) as db:
        shown = [db, db["plants"], theirs.tune(k=[1, 3]), theirs.describe(), db.jobs(), db.datasets()]
    for url in bad_urls(port):
        with pytest.raises(pgknn.Error) as caught:
            pgknn.connect(url)
        shown += [caught.value, *traceback.format_exception(caught.value)]
    assert [each for each in (*shown, caplog.text) if PASSWORD in f"{each} {each!r}"] == []


@directly
def test_commands_show_no_password(port, theirs):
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
        shown = "".join(process.communicate(json.dumps([address(port, "owner"), *bad_urls(port)])))
    for sign_of_life in ("plants", "password authentication failed", "should read", "refused"):
        assert sign_of_life in shown
    assert PASSWORD not in shown


@directly
def test_a_worker_shows_no_password_in_its_log_its_jobs_or_the_process_list(stack, port, theirs):
    redis_port = free_port()
    with subprocess.Popen([stack.program("redis-server"), "-"], stdin=subprocess.PIPE, text=True) as redis:
        with redis.stdin:
            redis.stdin.write(f'bind 127.0.0.1\nport {redis_port}\nrequirepass {PASSWORD}\nsave ""\n')
        url, broker = address(port, "owner"), f"redis://:{PASSWORD}@127.0.0.1:{redis_port}/0"
        try:
            with (
                client_process(url, [*PGKNN, "worker"], PGKNN_BROKER_URL=broker) as worker,
                session(url) as sql,
            ):
                eventually(
                    lambda: sql.execute("SELECT FROM knn.workers WHERE pid = %s", [worker.pid]).rowcount
                )
                theirs.tune(k=[1, 3]).wait()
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
