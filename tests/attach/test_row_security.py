"""A tenant's role, which a policy keeps to its own rows of a partitioned dataset."""

import re

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.services import running_worker

# Tenant 2's values are far larger than tenant 1's, and each kind has a mark that tenant 1 must never see.
TICKETS = """
    SELECT setseed(0.5);
    CREATE TABLE app.tickets (
        id bigint PRIMARY KEY, tenant int, words float8, hours float8, plan text, embedding vector(2),
        team text, cost float8);
    INSERT INTO app.tickets
    SELECT i + 7770000 * t, 1 + t, CASE WHEN i % 9 > 0 THEN round(x * 100) + 8880000 * t END, round(y * 50),
        (ARRAY['free', 'paid', 'secret_plan'])[1 + i % 2 + t * (1 - i % 2) * 2],
        ARRAY[round(y * 9), 1 + 99900 * t],
        CASE t WHEN 1 THEN 'secret_' ELSE '' END || CASE WHEN y + z / 2 > 0.7 THEN 'a' ELSE 'b' END,
        round(40 * y + 9 * z) + 6660000 * t
    FROM (SELECT i, t, random() AS x, random() AS y, random() AS z
          FROM generate_series(1, 70) i, generate_series(0, 1) t) rows;
    ALTER TABLE app.tickets ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON app.tickets USING (tenant = 1)
"""
HIDDEN = re.compile(r"secret|777\d{4}|888\d{4}|666\d{4}|\b9990[01]\b")
QUERIES = pd.DataFrame(
    {
        "tenant": 1,
        "words": [5, 50, None, 95, 4000],
        "hours": [3, 25, 40, None, 20],
        "plan": ["free", "paid", "free", "paid", "gold"],
        "embedding": [[1, 1], [4, 1], [8, 1], [2, 1], [5, 3]],
    }
)
FEATURES = ["words", "hours", "plan", "embedding"]
ANSWERS = """
    SELECT knn.predict_details('d', q), knn.outlier_score('d', q),
        ARRAY(SELECT (id, round(distance::numeric, 9))::text FROM knn.neighbors('d', q))
    FROM jsonb_array_elements(%s::jsonb) q
"""


@pytest.fixture
def tenant(url, sessions, app):
    role = f"{app.role}_tenant"
    sessions(url)(f"CREATE ROLE {role}")
    app(f"{TICKETS}; GRANT USAGE ON SCHEMA app TO {role}; GRANT SELECT ON app.tickets TO {role}")
    return sessions(url, role)


@pytest.fixture
def tenant_db(url, tenant):
    with pgknn.connect(make_conninfo(url, options=f"-c role={tenant.role}")) as db:
        yield db


def attach(db, target="team", features=FEATURES, **settings):
    return db.attach("d", "app.tickets", target=target, features=features, partition_by="tenant", **settings)


def answers(session):
    return session.rows(ANSWERS, QUERIES.to_json(orient="records"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "cost", "task": "regression", "weights": "distance"},
        {"feature_weights": "learned", "scaling": "robust"},
        {"class_weight": "balanced", "metric": "manhattan"},
        {"class_weight": {"a": 3, "secret_b": 2}},
        {"features": ["embedding"], "metric": "cosine"},
    ],
    ids=str,
)
def test_a_tenant_gets_the_owners_answers(db, app, tenant, tenant_db, options):
    owned, queries = attach(db, **options), QUERIES[["tenant", *options.get("features", FEATURES)]]
    proba = "target" not in options
    expected, restricted = owned.predict_details(queries, proba=proba), tenant_db["d"]

    pd.testing.assert_frame_equal(restricted.predict_details(queries, proba=proba), expected)
    np.testing.assert_allclose(restricted.outlier_score(queries), expected["outlier_score"])
    pd.testing.assert_frame_equal(
        restricted.neighbors(queries).to_frame(), owned.neighbors(queries).to_frame()
    )
    np.testing.assert_allclose(restricted.neighbors_of([3]).distances, owned.neighbors_of([3]).distances)
    assert restricted.explain(queries[:1]).votes == pytest.approx(owned.explain(queries[:1]).votes)
    assert answers(tenant) == answers(app)


@pytest.mark.slow
def test_that_holds_with_nothing_stored_and_after_writes(db, app, tenant):
    attach(db)
    assert answers(tenant) == answers(app)
    app("UPDATE app.tickets SET hours = 3 * hours WHERE tenant = 2")
    assert answers(tenant) == answers(app)


def test_a_calls_own_settings_keep_the_datasets_scaling(db, tenant_db):
    owned = attach(db)
    for settings in ({"k": 2}, {"metric": "chebyshev"}, {"feature_weights": {"hours": 3}}):
        np.testing.assert_allclose(
            tenant_db["d"].neighbors(QUERIES, **settings).distances,
            owned.neighbors(QUERIES, **settings).distances,
        )


@pytest.mark.slow
def test_a_tenant_gets_the_owners_reasons_and_comparables_but_no_learned_term(db, app, tenant_db):
    app("UPDATE app.tickets SET hours = NULL WHERE tenant = 2 AND id % 2 = 0")  # so a null is a value there
    owned, query = attach(db, "cost", task="regression", metric="learned", k=9), QUERIES[3:4]
    expected, found = owned.explain(query), tenant_db["d"].explain(query)
    assert found.left_out == expected.left_out == []
    assert found.reasons == pytest.approx(expected.reasons)
    pd.testing.assert_frame_equal(found.comparables, expected.comparables[list(found.comparables)])
    assert (found.feature_shares, found.neighbors[0].adjustments) == ({}, {})
    assert not HIDDEN.search(str(found))
    assert "Comparables" in str(found)
    with pytest.raises(pgknn.RightsError, match="row-level security"):
        tenant_db["d"].feature_curves()


@pytest.mark.slow
def test_a_hidden_partition_answers_as_an_empty_one(db, tenant, tenant_db):
    attach(db)
    hidden, empty = (tenant_db["d"].predict_details(QUERIES.assign(tenant=key), proba=True) for key in (2, 3))
    pd.testing.assert_frame_equal(hidden, empty)
    assert hidden["prediction"].isna().all()
    assert "7770003" in tenant.error("P0002", "SELECT knn.neighbors_of('d', 7770003)")


@pytest.mark.slow
def test_a_new_owner_takes_over_with_refit(url, sessions, db, app, tenant):
    attach(db).predict_details(QUERIES)
    before, heir, admin = answers(tenant), f"{app.role}_heir", sessions(url)
    admin(f"""CREATE ROLE {heir}; GRANT CREATE ON SCHEMA knn_data TO {heir};
              GRANT USAGE ON SCHEMA app TO {heir}; ALTER TABLE app.tickets OWNER TO {heir}""")
    assert len(answers(tenant)) == len(QUERIES)
    sessions(url, heir)("SELECT knn.refit('d')")
    assert answers(tenant) == before


def test_debugging_output_does_not_show_the_fit(db, tenant):
    attach(db)
    messages = []
    tenant.connection.add_notice_handler(lambda notice: messages.append(notice.context or ""))
    tenant("SET client_min_messages = log; SET debug_print_plan = on")
    tenant("SELECT knn.predict('d', %s::jsonb)", QUERIES.iloc[0].to_json())
    assert any("_private_search" in each for each in messages)
    assert not any("_scan_visible_rows" in each for each in messages)


def test_drop_leaves_no_function(db, app, tenant):
    attach(db)
    db.drop("d")
    assert app("SELECT count(*) FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace") == 0


def readable_text(session):
    """Every row of pgknn's tables and views that the session may read, and its own functions' text."""
    relations = session.rows("""SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'v', 'm', 'p')
                                AND relnamespace IN ('knn'::regnamespace, 'knn_data'::regnamespace)""")
    texts = session.rows("""SELECT pg_get_functiondef(oid) FROM pg_proc
                            WHERE pronamespace = 'knn_data'::regnamespace""")
    for (relation,) in [*relations, ("pg_stats",)]:
        try:
            texts += session.rows(f"SELECT row::text FROM {relation} row")
        except psycopg.errors.InsufficientPrivilege:
            continue
    return "\n".join(text for (text,) in texts)


@pytest.mark.slow
def test_nothing_of_pgknns_shows_a_hidden_row(stack, url, db, app, tenant, tenant_db):
    owned = attach(db, feature_weights="learned", class_weight={"a": 2, "secret_a": 3})
    with running_worker(url, stack.start_broker()):
        owned.tune(k=[1, 3]).wait().apply()
        owned.audit().wait()
        owned.create_index().wait()
        app(f"ALTER DEFAULT PRIVILEGES IN SCHEMA app GRANT SELECT ON TABLES TO {tenant.role}")
        owned.predict_into("app.suggestions", "app.tickets").wait()
    tenant.error("42501", "TABLE app.suggestions")
    app("UPDATE app.tickets SET hours = hours + 1 WHERE id % 10 = 0")
    app(
        "SELECT knn.predict_into('d', 'app.guesses', 'app.tickets')"
    )  # its copy of the rows stays, with no worker
    weight = re.compile(rf"\b{max(map(repr, owned.settings.feature_weights.values()), key=len)}\b")
    assert weight.search(readable_text(app))
    assert len(set(HIDDEN.findall(readable_text(app)))) > 20

    restricted = tenant_db["d"]
    seen = [
        readable_text(tenant),
        tenant("SELECT knn._describe('d')::text"),
        tenant("SELECT knn._changes('d', '1:1:')::text"),
        tenant("SELECT knn._calibration_state(knn._describe('d'))::text"),
        answers(tenant),
        restricted.describe().to_dict(),
        restricted.classes,
        restricted.evaluate().to_dict(),
        restricted.explain(QUERIES[:1]).to_dict(),
    ]
    for each in map(str, seen):
        lines = re.sub(r"\d\.\d+|\b[0-9a-f_-]{12,}", "", each).splitlines()
        assert list(filter(HIDDEN.search, lines)) == []
        assert not weight.search(each)
