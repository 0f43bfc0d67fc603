"""A database where nobody is a superuser and pgvector lies in a schema of its own, off the search path."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pytest import approx  # noqa: PT013

import pgknn
from pgknn.store.migrate import migrate
from pgknn.store.server import Server
from tests.services import database, eventually
from tests.sql_dataset import SqlDataset, raises_sqlstate

QUERY = {"x": 0.2, "team": "red", "v": [0, 0]}


@pytest.fixture(scope="module")
def urls(stack):
    """By part: the role that sets pgknn up, the one that owns the dataset, and one that reads it."""
    roles = {part: f"{part}_{uuid.uuid4().hex[:8]}" for part in ("installer", "owner", "reader")}
    with database(stack, "template0") as url, psycopg.connect(url, autocommit=True) as admin:
        admin.execute('CREATE SCHEMA "Ext ras"; CREATE EXTENSION vector SCHEMA "Ext ras"')
        admin.execute('GRANT USAGE ON SCHEMA "Ext ras" TO PUBLIC')
        for role in roles.values():
            admin.execute(f"CREATE ROLE {role} LOGIN")
        admin.execute(f"GRANT CREATE ON DATABASE {conninfo_to_dict(url)['dbname']} TO {roles['installer']}")
        urls = {part: make_conninfo(url, user=role) for part, role in roles.items()}
        with closing(Server(urls["installer"])) as server:
            migrate(server)
        admin.execute(f"GRANT CREATE ON SCHEMA knn_data TO {roles['owner']}")
        yield urls | {"admin": url}


@contextmanager
def connected_as(url, **options):
    with psycopg.connect(url, autocommit=True, **options) as connection:
        yield SqlDataset(connection, "d")


@pytest.fixture
def owner(urls):
    """The owner of an indexed dataset, who has let the reader read it."""
    x = np.arange(40) / 10
    rows = pd.DataFrame(
        {"x": x, "team": ["red", "blue"] * 20, "v": list(np.c_[x, x]), "y": list("aabb" * 10)}
    )
    with (
        pgknn.connect(urls["owner"]) as db,
        connected_as(urls["owner"]) as owner,
        closing(Server(urls["owner"])) as server,
    ):
        db.create("d", rows, target="y", algorithm="hnsw")
        owner.index(server)
        owner.connection.execute(f"GRANT SELECT ON knn_data.d TO {conninfo_to_dict(urls['reader'])['user']}")
        yield owner
        db.drop("d")


@pytest.fixture
def reader(urls, owner):
    with connected_as(
        urls["reader"], options="-c default_transaction_read_only=on -c search_path="
    ) as reader:
        yield reader


def test_a_reader_searches_and_predicts_in_a_read_only_transaction(owner, reader):
    with reader.scanning_the_index(times=1):  # its first use of pgvector in this session
        assert reader.ids(QUERY, k=2) == [0, 2]
    for metric in ("euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming"):
        call = {"metric": metric, "scaling": "robust", "class_weight": "balanced"}
        assert reader.votes(QUERY, **call) == approx(owner.votes(QUERY, **call))
    assert reader.status() == owner.status()


@pytest.mark.parametrize("metric", ["cosine", "hamming"])
def test_a_lone_vector_is_indexed_and_searched_from_python(urls, metric):
    points = np.float32(np.random.default_rng(0).random((30, 70)) < 0.5)
    with (
        pgknn.connect(urls["owner"]) as db,
        connected_as(urls["owner"]) as in_sql,
        closing(Server(urls["owner"])) as server,
    ):
        ds = db.create("d", points, metric=metric, algorithm="hnsw")
        in_sql.index(server)
        assert [(row["id"], row["exact"]) for row in in_sql.neighbors(points[3].tolist(), k=1)] == [
            ("3", False)
        ]
        assert ds.neighbors(points, k=1).ids.ravel().tolist() == list(range(30))
        db.drop("d")


def test_a_reader_changes_no_index(urls, owner):
    with connected_as(urls["reader"]) as reader:
        with raises_sqlstate("42501", "does not own"):
            reader.connection.execute("SELECT knn.create_index('d')")
        reader.connection.execute("SELECT knn._drop_indexes('d'); DELETE FROM knn._indexes")
    assert not owner.neighbors(QUERY)[0]["exact"]


def test_a_role_no_longer_granted_reads_nothing(urls, owner, reader):
    assert reader.predict(QUERY, k=1) == "a"
    owner.connection.execute(f"REVOKE SELECT ON knn_data.d FROM {conninfo_to_dict(urls['reader'])['user']}")
    for function, query in (("neighbors", QUERY), ("predict", QUERY), ("neighbors_of", 0)):
        with raises_sqlstate("42501", "GRANT SELECT"):
            reader.rows(function, query)
    assert reader.status() is None


def test_row_level_security_hides_rows_from_every_search(owner, reader):
    owner.connection.execute(
        "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY few ON knn_data.d USING (id IN (7, 30, 31))"
    )
    assert reader.ids(QUERY, scaling="none") == [7, 30, 31]
    assert reader.votes(QUERY, k=10) == {"b": 1}
    with raises_sqlstate("P0002"):
        reader.rows("neighbors_of", 0)
    assert reader.status() is None
    assert owner.ids(QUERY, k=2) == [0, 2]


def test_a_superusers_job_leaves_an_index_that_the_owner_can_drop(urls, owner):
    owner.connection.execute("SELECT knn.configure('d', metric => 'manhattan')")
    with closing(Server(urls["admin"])) as server:
        assert owner.index(server)["recall"] == 1
    assert not owner.neighbors(QUERY)[0]["exact"]
    owner.connection.execute("SELECT knn._drop_indexes('d')")
    assert owner.status()["index"] is None


def test_a_table_keeps_its_own_types(db, sql, server, in_sql):
    sql.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        SELECT knn.create('d', $$
            SELECT md5(n::text)::uuid AS id, (n / 10.0)::real AS ratio, n::numeric(5, 2) AS price,
                   (n % 3)::smallint AS size, (ARRAY['sad', 'glad'])[1 + n % 2]::mood AS mood,
                   'a'::char(3) AS code, n > 5 AS y
            FROM generate_series(1, 12) n $$, target => 'y', categorical => '{size}')
    """)
    in_sql.index(server)
    own_row = """
        SELECT bool_and(n.id = d.id::text AND n.distance = 0 AND n.exact = %s)
        FROM knn_data.d, knn.neighbors('d', d, 1, settings => jsonb_build_object('algorithm', %s::text)) n
    """
    for algorithm in ("scan", "hnsw"):
        assert sql.execute(own_row, [algorithm == "scan", algorithm]).fetchone() == (True,)
    query = {"ratio": 0.3, "price": 3, "size": 0, "mood": "glad", "code": "a"}
    scanned, in_memory = (db["d"].neighbors(query, algorithm=name).distances for name in ("scan", "brute"))
    assert scanned == approx(in_memory, rel=1e-9, abs=0)
    ((id,),) = sql.execute("SELECT id FROM knn_data.d WHERE price = 1")
    (found,) = in_sql.rows("neighbors_of", id, filter={"ratio": 0.3, "mood": "glad", "code": "a"})
    assert (found["target"], found["data"]["price"]) == ("false", 3)


def test_an_index_tells_a_role_that_may_not_read_every_row_nothing_of_them(urls, owner):
    owner.connection.execute("UPDATE knn_data.d SET x = x + 987654")
    with closing(Server(urls["owner"])) as server:
        name = owner.index(server)["index"]
    call = f"SELECT {name}('{{0}}', '{{\"[0,0]\"}}', '{{red}}', 'knn._keys')"
    ((constants,),) = owner.connection.execute("SELECT constants FROM knn._keys")
    assert constants[0] == approx(987655.95)
    assert owner.connection.execute(call).fetchone()[0]
    reader = conninfo_to_dict(urls["reader"])["user"]
    for withdrawal in (
        f"ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY; GRANT INSERT, UPDATE ON knn_data.d TO {reader}",
        f"ALTER TABLE knn_data.d DISABLE ROW LEVEL SECURITY; REVOKE SELECT ON knn_data.d FROM {reader}",
        f"REVOKE ALL ON knn_data.d FROM {reader}",
    ):
        owner.connection.execute(withdrawal)
        with connected_as(urls["reader"]) as stranger:
            ((definitions,),) = stranger.connection.execute(
                "SELECT pg_get_indexdef(%s::regclass) || pg_get_functiondef(%s::regproc)", [name, name]
            )
            assert "98765" not in definitions
            assert not any(str(int(each)) in definitions for each in constants if abs(each) > 1e9)
            assert stranger.connection.execute("SELECT * FROM knn._keys").fetchall() == []
            assert stranger.connection.execute(call).fetchone() == (None,)
    with psycopg.connect(urls["admin"], autocommit=True) as shared:
        for _ in range(7):  # plans can turn generic after five calls
            shared.execute(call, prepare=False)
        shared.execute(f"SET ROLE {reader}")
        assert shared.execute(call, prepare=False).fetchone() == (None,)
        owner.connection.execute(f"GRANT SELECT ON knn_data.d TO {reader}")
        assert shared.execute(call, prepare=False).fetchone() == owner.connection.execute(call).fetchone()


def test_rows_from_a_role_that_may_not_read_them_are_found_by_the_scan(urls, owner):
    writer = conninfo_to_dict(urls["reader"])["user"]
    insert = "INSERT INTO knn_data.d (id, team, v) VALUES (%s, 'red', %s)"  # with no target, so no refit

    def nearest(place):
        (found,) = owner.neighbors({"x": None, "team": "red", "v": [place, place]}, k=1)
        return found["id"], found["exact"]

    with psycopg.connect(urls["reader"], autocommit=True) as connection:
        owner.connection.execute(f"GRANT INSERT ON knn_data.d TO {writer}")
        connection.execute(insert, [98, "[8, 8]"])
        assert nearest(8) == ("98", False)
        owner.connection.execute(f"REVOKE SELECT ON knn_data.d FROM {writer}")
    with psycopg.connect(urls["reader"], autocommit=True) as connection:
        with connection.transaction(force_rollback=True):
            connection.execute(insert, [99, "[9, 9]"])
        assert nearest(8) == ("98", False)
        connection.execute(insert, [99, "[9, 9]"])
        assert connection.execute("SELECT * FROM knn._keys").fetchall() == []
    assert nearest(9) == ("99", True)
    assert "Grant that role SELECT" in owner.status()["reason"]
    with closing(Server(urls["owner"])) as server:
        owner.index(server)
    assert nearest(9) == ("99", False)


def test_an_update_through_a_view_by_such_a_role_is_found_too(urls, owner):
    writer = conninfo_to_dict(urls["reader"])["user"]
    owner.connection.execute(f"""
        INSERT INTO knn_data.d (id, team, v) VALUES (99, 'red', '[0, 0]');
        CREATE VIEW knn_data.inbox AS SELECT * FROM knn_data.d WHERE id = 99;
        REVOKE ALL ON knn_data.d FROM {writer};
        GRANT UPDATE (v) ON knn_data.inbox TO {writer}
    """)
    with psycopg.connect(urls["reader"], autocommit=True) as connection:
        connection.execute("UPDATE knn_data.inbox SET v = '[9, 9]'")
    owner.connection.execute("DROP VIEW knn_data.inbox")
    assert "Grant that role SELECT" in owner.status()["reason"]
    assert owner.ids({"x": None, "team": "red", "v": [9, 9]}, k=1) == [99]


def test_a_write_from_before_the_index_is_told_to_run_again(urls, owner):
    owner.connection.execute("SELECT knn.configure('d', metric => 'manhattan')")
    ready = """
        SELECT FROM knn._indexes JOIN pg_index ON indexrelid = knn._index_relation('knn_data.d', id)
        WHERE held_out IS NOT NULL AND indisready
    """
    with (
        closing(Server(urls["owner"])) as server,
        ThreadPoolExecutor() as pool,
        connected_as(urls["owner"]) as builder,
        psycopg.connect(urls["owner"]) as older,
    ):
        older.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        running = pool.submit(builder.index, server)
        eventually(lambda: owner.connection.execute(ready).rowcount)
        with raises_sqlstate("40001", "again"):
            older.execute("UPDATE knn_data.d SET x = x + 1")
        older.rollback()
        assert running.result()["recall"] == 1


def test_an_index_survives_a_parallel_restore_and_a_parallel_build(urls, owner, stack, tmp_path):
    dump = tmp_path / "dump"
    subprocess.run([stack.program("pg_dump"), "-Fc", "-f", dump, urls["admin"]], check=True)
    with database(stack, "template0") as url, connected_as(url) as restored:
        subprocess.run([stack.program("pg_restore"), "-j", "4", "-d", url, dump], check=True)
        with restored.scanning_the_index(times=1):
            assert restored.ids(QUERY, k=2) == [0, 2]
        notices = []
        restored.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        restored.connection.execute(
            "ALTER TABLE knn_data.d SET (parallel_workers = 1); SET client_min_messages = debug1;"
            "SET maintenance_work_mem = '4MB';"  # a parallel build claims all of it at the start
            "SET row_security = off; REINDEX TABLE knn_data.d; RESET row_security"  # as a restore has it
        )
        assert "using 1 parallel workers" in notices
        with restored.scanning_the_index(times=1):
            assert restored.ids(QUERY, k=2) == [0, 2]


def test_a_search_by_vector_obeys_grants_and_row_level_security(urls):
    points = np.float32(np.random.default_rng(0).random((30, 70)))
    search = "SELECT id, exact FROM knn.neighbors('d', %s::real[], 1)", [points[3].tolist()]
    with (
        pgknn.connect(urls["owner"]) as db,
        connected_as(urls["owner"]) as owner,
        connected_as(urls["reader"]) as reader,
        closing(Server(urls["owner"])) as server,
    ):
        db.create("d", points, algorithm="hnsw")
        owner.index(server)
        with raises_sqlstate("42501", "GRANT SELECT"):
            reader.connection.execute(*search)
        owner.connection.execute("GRANT SELECT ON knn_data.d TO PUBLIC")
        assert reader.connection.execute(*search).fetchall() == [("3", False)]
        owner.connection.execute(
            "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON knn_data.d USING (id = 9)"
        )
        assert reader.connection.execute(*search).fetchall() == [("9", True)]
        db.drop("d")
