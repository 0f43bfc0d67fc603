"""A learned metric on an application's table: its migrations, its dumps and its roles."""

# ruff: noqa: F811
import subprocess

import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.attach.test_row_security import FEATURES, HIDDEN, QUERIES, tenant, tenant_db  # noqa: F401
from tests.sql_dataset import SqlDataset

pytestmark = pytest.mark.slow

VALUES = "SELECT knn.predict_value('d', q) FROM jsonb_array_elements(%s::jsonb) q"


def values(session, queries=QUERIES):
    return [value for (value,) in session.rows(VALUES, queries.to_json(orient="records"))]


def attach(db, **options):
    return db.attach(
        "d", "app.tickets", target="cost", task="regression", features=FEATURES, metric="learned", **options
    )


def test_a_tenant_gets_the_owners_answers_and_cannot_read_the_metric(db, app, tenant, tenant_db):
    ds = attach(db, partition_by="tenant")
    expected = ds.predict_details(QUERIES)
    assert values(tenant) == pytest.approx(list(expected["prediction"]))
    assert tenant_db["d"].predict(QUERIES) == pytest.approx(list(expected["prediction"]))
    pd.testing.assert_frame_equal(tenant_db["d"].predict_details(QUERIES), expected)

    assert tenant("SELECT count(*) FROM knn._metrics") == 0
    assert tenant(f"SELECT count(*) FROM {app('SELECT knn._encoded_table(id) FROM knn._encodings')}") == 0
    assert not HIDDEN.search(str(tenant.describe()))
    tenant.error("42501", "SELECT knn._learned_map_of((knn._space_of(knn._describe('d'))).learned)")
    tenant.error("42501", "SELECT knn._store_metric(knn._describe('d'), '{}')")


def test_without_partitions_a_restricted_role_searches_by_euclidean_distance(db, app, tenant, tenant_db):
    attach(db)
    theirs = tenant_db["d"]
    assert theirs.settings.metric == "euclidean"
    assert values(tenant) == pytest.approx(theirs.predict(QUERIES, metric="euclidean", weights="softmax"))
    assert tenant("SELECT count(*) FROM knn._metrics") == 0


def test_it_outlives_renames_and_a_dump_and_is_learned_anew_for_another_type(
    db,
    app,
    tenant,
    server,
    stack,
    url,
    bare_url,
    sessions,
):
    ds = attach(db)
    expected = list(ds.predict(QUERIES))
    app("ALTER TABLE app.tickets RENAME words TO length; ALTER TABLE app.tickets RENAME plan TO tier")
    renamed = QUERIES.rename(columns={"words": "length", "plan": "tier"})
    assert values(app, renamed) == pytest.approx(expected)
    assert ds.predict(renamed) == pytest.approx(expected)

    assert "columns" in SqlDataset(app.connection, "d").upkeep(server)
    dumped = subprocess.check_output([stack.program("pg_dump"), url])
    restore = [stack.program("psql"), "-q", "-v", "ON_ERROR_STOP=1", bare_url]
    subprocess.run(restore, input=dumped, check=True, capture_output=True)
    assert values(sessions(bare_url), renamed) == pytest.approx(expected)
    with pgknn.connect(make_conninfo(bare_url)) as restored:
        assert restored["d"].predict(renamed) == pytest.approx(expected)

    app("ALTER TABLE app.tickets ALTER tier TYPE boolean USING tier = 'paid'")
    assert "learn" in SqlDataset(app.connection, "d").upkeep(server)
    assert db.job(app("SELECT id FROM knn.jobs WHERE kind = 'learn'")).run().learned
    retyped = renamed.assign(tier=renamed["tier"] == "paid")
    assert values(app, retyped) == pytest.approx(ds.predict(retyped))


def test_an_error_in_the_owners_function_does_not_quote_its_sql(db, app, tenant):
    attach(db, partition_by="tenant")
    call = f"""
        SELECT {app("SELECT knn._owner_function(uuid) FROM knn._datasets")}(
            knn._query_point(space, %s), options, '{{"(,1,no number,,,)"}}')
        FROM knn._plan_search(knn._describe('d'), 1, NULL, true, true)
    """
    with pytest.raises(psycopg.errors.InvalidTextRepresentation) as caught:
        tenant(call, {"tenant": 1, "words": 1, "hours": 1, "plan": "free", "embedding": [1, 1]})
    assert "_knn_axes" not in caught.value.diag.context
