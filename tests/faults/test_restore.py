"""A database that is dumped and restored gives the same answers."""

import subprocess
from contextlib import closing

import psycopg
import pytest

import pgknn
from pgknn.store.server import Server
from tests.plants import answers, plants, sql_answers
from tests.sql_dataset import SqlDataset


@pytest.mark.faults
@pytest.mark.parametrize("format", ["plain", "custom"])
def test_a_restored_dump_has_the_same_answers_index_and_jobs(stack, url, bare_url, db, ds, sql, format):
    ds.upsert(plants(20, seed=1).drop(columns="id").assign(id=range(300, 320)))
    tuned = ds.tune(k=[1, 7, 15], weights="distance").run()
    tuned.apply()
    ds.configure(algorithm="hnsw")
    index = ds.create_index().run()
    findings = ds.audit().run().findings
    queued = ds.tune(k=[3, 5])
    dump = subprocess.check_output([stack.program("pg_dump"), "--format", format, url])
    restore = ["psql", "-X", "-v", "ON_ERROR_STOP=1"] if format == "plain" else ["pg_restore", "-e"]
    subprocess.check_output([stack.program(restore[0]), *restore[1:], "-d", bare_url], input=dump)

    with pgknn.connect(bare_url) as new_db, psycopg.connect(bare_url, autocommit=True) as new_sql:
        new = new_db["plants"]
        assert new_db.jobs().equals(db.jobs())
        assert answers(new, algorithm="brute") == answers(ds, algorithm="brute")
        assert sql_answers(new_sql) == [(label, ids, True) for label, ids, _ in sql_answers(sql)]
        with closing(Server(bare_url)) as server:
            SqlDataset(new_sql, "plants").upkeep(server)
        assert sql_answers(new_sql) == sql_answers(sql)
        assert {exact for *_, exact in sql_answers(new_sql)} == {False}
        assert new.describe().index["index"] == index.index
        assert new.create_index().run().index not in (index.index, None)
        assert new_db.job(tuned.job).wait().trials.equals(tuned.trials)
        assert new_db.job(queued.id - 1).wait().findings.equals(findings)
        assert new_db.job(queued.id).run().trials.equals(queued.run().trials)
        for each in (ds, new):
            each.upsert(plants(5, seed=2))
            each.delete([7])
        assert answers(new, algorithm="brute") == answers(ds, algorithm="brute")
