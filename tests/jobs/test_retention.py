"""Old jobs are pruned, and those that still serve something stay."""

import math

import pytest

import pgknn
from pgknn.store import retention

FEATURES = ["bill_length_mm", "flipper_length_mm"]


@pytest.fixture
def birds(db):
    return db.create("birds", pgknn.PENGUINS_CSV, target="species", features=FEATURES)


def age(sql, days):
    sql.execute("UPDATE knn._jobs SET finished_at = finished_at - make_interval(days => %s)", [days])


def count(sql, table):
    return sql.execute(f"SELECT count(*) FROM knn.{table}").fetchone()[0]


@pytest.mark.slow
def test_old_jobs_go_but_not_those_that_restore_or_an_index_needs(db, birds, sql, server):
    applied = birds.tune(k=[9]).run()
    applied.apply()
    birds.tune(k=[5], metric="learned", cv=2).run()
    birds.audit().run()
    birds.create_index().run()
    (index := birds.create_index()).run()
    queued = birds.audit()
    age(sql, 29)
    retention.prune_jobs(server)
    assert len(db.jobs()) == 6
    assert count(sql, "_metrics") > 0
    age(sql, 2)
    retention.prune_jobs(server)
    assert db.jobs()["id"].tolist() == [applied.job, index.id, queued.id]
    assert [count(sql, each) for each in ("_metrics", "findings", "trials")] == [0, 0, 1]
    applied.restore()
    assert birds.settings.k == 5


def test_jobs_from_before_an_upgrade_stay_until_a_retention_is_chosen(db, birds, sql, server):
    birds.audit().cancel()
    sql.execute("UPDATE knn._retention SET spared_through = (SELECT max(id) FROM knn._jobs)")  # as it does
    birds.audit().cancel()
    age(sql, 400)
    retention.prune_jobs(server)
    assert len(db.jobs()) == 1
    assert (db.retention(math.inf), len(db.jobs())) == (math.inf, 1)
    assert (db.retention(365), len(db.jobs())) == (365, 0)


def test_only_the_schemas_owner_chooses_and_only_a_positive_number(db, role):
    for days in (0, -1, math.nan, "week"):
        with pytest.raises(pgknn.InputError):
            db.retention(days)
    with role() as (_, other), pytest.raises(pgknn.RightsError, match="owner of the schema"):
        retention.days(other, 1)
    assert db.retention() == 30
