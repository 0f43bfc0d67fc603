"""An administrator's limits on transactions and sessions hold, and calls that outlast them still answer."""

from contextlib import closing
from urllib.parse import quote

import pytest

import pgknn
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import open_session
from pgknn.engine.managing import creation
from pgknn.engine.memory.cache import DatasetCache
from pgknn.store import prepared, rows
from pgknn.store.server import Server
from tests.plants import QUERIES, plants
from tests.services import backends, eventually

pytestmark = pytest.mark.faults

IDLE, WHOLE = "idle_in_transaction_session_timeout", "transaction_timeout"


def limited(url, *names):
    return f"{url}&options=" + quote(" ".join(f"-c {name}=2s" for name in names))


def outlast(sql):
    """Stands for computing until no transaction is open. Returns the backends that were in one."""
    waiting = backends(sql, "state = 'idle in transaction'")
    eventually(lambda: not backends(sql, "state <> 'idle'"))
    return waiting


def test_a_cold_call_searches_its_rows_with_no_transaction_open(ds, sql, monkeypatch):
    def predict(*given, **options):
        in_transactions.append(backends(sql, "xact_start IS NOT NULL"))
        return usual(*given, **options)

    in_transactions, usual = [], Searcher.predict
    monkeypatch.setattr(Searcher, "predict", predict)
    ds.predict(QUERIES)
    assert in_transactions == [[]]


@pytest.mark.parametrize("limit", [IDLE, WHOLE])
def test_a_call_that_streams_ends_its_transaction_before_the_server_must(ds, url, sql, limit, monkeypatch):
    def predict(*given, **options):
        (pid,) = outlast(sql)
        assert pid in backends(sql)
        return usual(*given, **options)

    expected, usual = ds.predict(QUERIES).tolist(), Searcher.predict
    monkeypatch.setattr(Searcher, "predict", predict)
    with pgknn.connect(limited(url, limit)) as db:
        assert db["plants"].predict(QUERIES, memory_limit=1000).tolist() == expected


def test_a_call_reads_on_after_a_pause_unless_the_rows_have_changed(ds, url, sql):
    server = Server(limited(url, IDLE, "idle_session_timeout"))
    with closing(server), open_session(DatasetCache(server, "plants")) as session:
        session.connection.execute("SET LOCAL work_mem = '5MB'")
        (pid,) = outlast(sql)
        ds.configure(k=3)
        eventually(lambda: pid not in backends(sql))
        assert rows.count(session.connection, session.info) == 300
        assert session.connection.execute("SHOW work_mem").fetchone() == ("5MB",)

        outlast(sql)
        ds.delete([0])
        for _ in range(2):
            with pytest.raises(pgknn.ServerError, match=f"changed during this call.*{IDLE}"):
                rows.count(session.connection, session.info)


def test_a_connection_that_was_lost_in_a_pause_prepares_its_statements_again(ds, url, sql):
    def ask():
        with server.connection() as connection:
            prepared.send(connection, b"SELECT text 'answer'", [])
            return prepared.receive(connection).get_value(0, 0)

    with closing(Server(limited(url, IDLE, "idle_session_timeout"))) as server:
        assert ask() == b"answer"
        with open_session(DatasetCache(server, "plants")) as session:
            (pid,) = outlast(sql)
            eventually(lambda: pid not in backends(sql))
            assert rows.count(session.connection, session.info) == 300
        assert ask() == b"answer"


def test_rows_that_two_connections_stream_all_arrive_after_a_pause(db, url, sql, monkeypatch):
    monkeypatch.setattr("pgknn.store.rows.BATCH_BYTES", 1)
    monkeypatch.setattr("pgknn.store.rows.PIECES", 1)
    monkeypatch.setattr("pgknn.store.rows.LEAST_PARALLEL_BATCHES", 1)
    db.create("plants", plants(3000), target="kind")
    with (
        closing(Server(limited(url, IDLE))) as server,
        open_session(DatasetCache(server, "plants")) as session,
    ):
        batches = session.batches([session.schema.id_column])
        first = next(batches)
        outlast(sql)
        assert [id for batch in (first, *batches) for id in batch["id"].to_pylist()] == list(range(3000))


def test_a_write_that_is_cut_off_while_it_learns_is_made_again_without_learning_again(
    ds, url, sql, monkeypatch
):
    def learn(*given):
        learned.append(usual(*given))
        outlast(sql)
        return learned[-1]

    learned, usual = [], creation.learn_feature_weights
    monkeypatch.setattr(creation, "learn_feature_weights", learn)
    with pgknn.connect(limited(url, IDLE)) as db:
        again = db.create("again", plants(300), target="kind", feature_weights="learned")
        assert [again.settings.feature_weights] == learned


def test_a_statement_that_outlasts_the_servers_limit_is_an_error_that_names_it(ds, url):
    slow = pgknn.Query("SELECT * FROM knn_data.plants WHERE pg_sleep(60) IS NOT NULL")
    with pgknn.connect(limited(url, "statement_timeout")) as db:
        with pytest.raises(pgknn.ServerError, match="statement timeout"):
            db["plants"].predict(slow)
        assert len(db["plants"]) == 300
