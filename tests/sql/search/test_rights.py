"""A database where nobody is a superuser and pgvector lies in a schema of its own, off the search path."""

import subprocess
import uuid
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
from tests.services import database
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


@pytest.mark.slow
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
        index = owner.index(server)["index"]
    made = "SELECT knn._encoded_table(id), knn._search_function(id), centers[1] FROM knn._encodings"
    ((table, function, center),) = owner.connection.execute(made)
    assert center == approx(987655.95)
    sources = [table, "knn._readable_encodings", "knn._readable_fast_paths"]
    reader = conninfo_to_dict(urls["reader"])["user"]
    with connected_as(urls["reader"], prepare_threshold=0) as stranger:
        assert all(stranger.connection.execute(f"SELECT FROM {each}").rowcount for each in sources)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.connection.execute(f"DELETE FROM {table}")
        for withdrawal in (
            "ALTER TABLE knn_data.d ENABLE ROW LEVEL SECURITY",
            f"ALTER TABLE knn_data.d DISABLE ROW LEVEL SECURITY; REVOKE ALL ON knn_data.d FROM {reader}",
        ):
            owner.connection.execute(withdrawal)
            for each in (*sources, "knn._encodings", "knn._fast_paths"):
                assert stranger.connection.execute(f"SELECT FROM {each}").rowcount == 0
        public = """
            SELECT pg_get_indexdef(%s::regclass) || pg_get_functiondef(%s::regproc),
                   (SELECT count(*) FROM pg_stats WHERE tablename ~ 'encoded')
        """
        ((definitions, statistics),) = stranger.connection.execute(public, [index, function])
        assert ("98765" in definitions, statistics) == (False, 0)


def test_rows_from_a_role_that_may_not_read_them_are_found_on_the_index(urls, owner):
    writer = conninfo_to_dict(urls["reader"])["user"]
    owner.connection.execute(
        f"REVOKE ALL ON knn_data.d FROM {writer}; GRANT INSERT ON knn_data.d TO {writer}"
    )
    with psycopg.connect(urls["reader"], autocommit=True) as connection:  # with no target, so no refit
        connection.execute("INSERT INTO knn_data.d (id, x, team, v) VALUES (99, 1, 'red', '[9, 9]')")
    with closing(Server(urls["owner"])) as server:
        for _ in ("in the tail", "folded in"):
            (found,) = owner.neighbors({"x": 1, "team": "red", "v": [9, 9]}, k=1)
            assert (found["id"], found["exact"]) == ("99", False)
            owner.upkeep(server)


@pytest.mark.slow
def test_an_index_serves_again_once_upkeep_has_checked_a_restore(urls, owner, stack, tmp_path):
    dump = tmp_path / "dump"
    subprocess.run([stack.program("pg_dump"), "-Fc", "-f", dump, urls["admin"]], check=True)
    with database(stack, "template0") as url, connected_as(url) as restored:
        subprocess.run([stack.program("pg_restore"), "-j", "4", "-d", url, dump], check=True)
        with restored.scanning_the_index(times=0):
            assert restored.ids(QUERY, k=2) == [0, 2]
        with closing(Server(url)) as server:
            restored.upkeep(server)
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
