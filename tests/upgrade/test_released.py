"""What a released pgknn stored is all there after an upgrade, in a schema like a new one."""

import subprocess
import sys
from contextlib import closing

import pytest

import pgknn
from pgknn.store.migrate import migrate, migration_sql
from pgknn.store.server import Server
from tests.plants import QUERIES, plants, sql_answers
from tests.sql_dataset import SqlDataset
from tests.upgrade.databases import catalog, stored, upgrade

pytestmark = pytest.mark.slow


def test_rows_answers_indexes_jobs_and_grants_are_as_they_were(old_url, old, released):
    before = stored(old)
    assert {exact for *_, exact in before[1]} == {False}
    upgrade(old_url)
    assert stored(old) == (before[0], [(label, ids, True) for label, ids, _ in before[1]])
    with pgknn.connect(old_url) as db:
        assert "upgrade" in db["plants"].describe().index["reason"]  # its index was on a key function
        (rebuild,) = db.jobs("plants").query("kind == 'index' and status == 'queued'")["id"]
        db.job(rebuild).run()
        assert sql_answers(old) == before[1]
        assert db["plants"].predict(QUERIES).tolist() == [label for label, *_ in before[1]]
        assert set(db["plants"].settings.feature_weights) == {"height", "soil", "leaf"}
    with closing(Server(old_url)) as server:
        leaves = SqlDataset(old, "leaves")
        assert "encode" in leaves.upkeep(server)
        assert leaves.takes_the_fast_path([1, 2, 0, 1])
    priced = old.execute("TABLE priced").fetchall()
    old.execute(f"SET ROLE {released.reader}")
    assert old.execute("TABLE priced").fetchall() == priced
    assert old.execute("SELECT name FROM knn.datasets").fetchall() == [("prices",)]


def test_no_kind_is_found_in_a_stored_dataset(old_url, old):
    old.execute("""
        CREATE TABLE visits AS SELECT i / 7.0 AS lat, i * i / 9.0 AS lon, 7 + i % 3 || ':00' AS at,
                                      make_time(i, 0, 0) AS left_at FROM generate_series(1, 20) i;
        SELECT knn.create('visits', 'visits')
    """)
    query = "SELECT id, distance FROM knn.neighbors_of('visits', 3)"
    before = old.execute(query).fetchall()
    upgrade(old_url)
    assert old.execute(query).fetchall() == before
    old.execute("SELECT knn.refresh('visits')")
    assert old.execute(query).fetchall() == before


def test_the_catalog_is_that_of_a_new_install(stack, old_url, old, url):
    upgrade(old_url)
    assert catalog(stack, old_url) == catalog(stack, url)


def test_a_publication_of_all_tables_does_not_stop_it(stack, old_url, old, url):
    rows = stored(old)[0]
    old.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    upgrade(old_url)
    assert stored(old)[0] == rows
    old.execute("SELECT knn.drop('leaves')")
    assert catalog(stack, old_url) == catalog(stack, url)


def test_the_printed_script_upgrades_too(stack, old_url, old, url):
    with closing(Server(old_url)) as server:
        psql = [stack.program("psql"), "-X", "-v", "ON_ERROR_STOP=1", old_url]
        subprocess.run(psql, input=migration_sql(server), text=True, check=True, capture_output=True)
        assert not migrate(server)
    assert catalog(stack, old_url) == catalog(stack, url)


def test_old_datasets_take_writes_and_finish_their_jobs(old_url, old, released):
    upgrade(old_url)
    with pgknn.connect(old_url) as db:
        ds, jobs = db["plants"], db.jobs("plants").query("kind == 'tune'")
        done, queued, halfway = (db.job(id) for id in jobs["id"])
        assert queued.run().trials["k"].tolist() == [3, 5]
        assert halfway.run().trials["k"].tolist() == [9, 11]
        assert done.wait().restore()["k"] == ds.settings.k == 7
        row = plants(1, seed=5).assign(id=1000)
        ds.upsert(row)
        assert ds.neighbors(row, algorithm="brute").ids[0, 0] == 1000
        db["waiting"].upsert(plants(9))
        assert len(db["waiting"]) == 9
        old.execute(f"SET ROLE {released.owner}; DELETE FROM knn_data.prices WHERE id = 3; RESET ROLE")
        assert len(db["prices"]) == 59
        old.execute("DROP VIEW priced")
        for name in db.datasets()["name"]:
            db.drop(name)
    left = """
        SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
        WHERE refobjid = 'knn_data'::regnamespace AND classid <> 'pg_rewrite'::regclass
    """
    assert old.execute(left).fetchall() == []


def test_weights_that_an_old_tune_learned_are_marked_as_learned(old_url, old):
    old.execute("""
        UPDATE knn._datasets SET description = description #- '{options,learned}';
        UPDATE knn._jobs j
        SET result = json_build_object('learned', d.description #> '{settings,feature_weights}')
        FROM knn._datasets d WHERE d.uuid = j.dataset AND j.status = 'done'
    """)
    upgrade(old_url)
    marked = old.execute("SELECT name FROM knn._datasets WHERE description -> 'options' ? 'learned'")
    assert marked.fetchall() == [("plants",)]


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_a_refresh_knows_of_the_writes_made_before_the_upgrade(old_url, old):
    upgrade(old_url)
    old.execute("UPDATE sales SET price = 4 WHERE id = 5")
    with pgknn.connect(old_url) as db:
        db["prices"].refresh()
        assert db["prices"].get([5])["price"][0] == 4
        with pytest.raises(pgknn.InputError, match="to 1 row, such as id 2"):
            db["edited"].refresh()


def test_every_public_function_keeps_its_grants_and_unless_it_gains_arguments_its_identity(
    old_url, old, released
):
    public = """
        SELECT proname, oid, pronargs, ARRAY(SELECT unnest(proacl)::text ORDER BY 1) FROM pg_proc
        WHERE pronamespace = 'knn'::regnamespace AND proname !~ '^_'
    """
    old.execute(f"""
        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA knn FROM PUBLIC;
        GRANT ALL ON ALL FUNCTIONS IN SCHEMA knn TO {released.owner} WITH GRANT OPTION;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {released.reader}
    """)
    before = old.execute(public).fetchall()
    upgrade(old_url)
    after = old.execute(public).fetchall()
    for name, oid, arguments, grants in before:
        if (name, oid, arguments, grants) not in after:
            ((now_arguments, now_grants),) = {(each[2], tuple(each[3])) for each in after if each[0] == name}
            assert (now_arguments > arguments, now_grants) == (True, tuple(grants)), name


def test_an_object_that_stands_in_the_way_is_named_and_nothing_is_changed(old_url, old):
    old.execute("CREATE VIEW mine AS SELECT knn._key_behind('sales')")
    with pytest.raises(pgknn.ServerError, match=r"view public\.mine .* Drop those"):
        upgrade(old_url)
    assert old.execute("SELECT version_num FROM knn._version").fetchall() == [("0001",)]


def test_each_client_is_told_what_to_do_about_the_other_schema(old_url, old, released):
    with pytest.raises(pgknn.ServerError, match="Upgrade it with `pgknn migrate`"):
        pgknn.connect(old_url)
    code = (
        "import pgknn, sys; ds = pgknn.connect(sys.argv[1])['leaves']; ds.neighbors([[1, 2, 3, 4]] * 3, "
        "algorithm='brute'); print(flush=True); input(); ds.neighbors([1, 2, 3, 4], algorithm='brute')"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", code, old_url]
    with subprocess.Popen(command, env=released.environment, text=True, **pipes) as client:
        assert client.stdout.readline() == "\n"
        upgrade(old_url)
        assert "pip install --upgrade pgknn" in client.communicate("\n")[1]
