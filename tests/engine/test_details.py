"""`predict_details` and `outlier_score`, in Python and in SQL."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from psycopg.types.json import Jsonb

import pgknn
from tests.engine.test_confidence import PATHS, blobs, fan

QUERY = """
    SELECT d.* FROM jsonb_array_elements(%s::jsonb) AS query,
        knn.predict_details(%s, query, confidence => %s, filter => %s, settings => %s) AS d
"""


def in_sql(sql, name, rows, confidence=0.9, where=None, **settings):
    """The frame that `predict_details` gives, from the SQL function."""
    given = [rows.to_json(orient="records", double_precision=15), name, confidence]
    found = sql.execute(QUERY, [*given, where and Jsonb(where), Jsonb(settings) if settings else None])
    frame = pd.DataFrame(found.fetchall(), columns=[column.name for column in found.description])
    if frame.set.isna().all():
        return frame[["prediction", "low", "high", "outlier_score"]].astype(float)
    return frame[["prediction", "probability", "set", "outlier_score"]]


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=1e-12)


def with_kinds(rows):
    return rows.assign(kind=np.array(["p", "q", "r"])[np.arange(len(rows)) % 3], version=2)


def test_the_columns_equal_the_single_methods_and_keep_the_index(db):
    ds, test = db.create("blobs", blobs(300, 0), target="label"), blobs(40, 1).set_axis(range(80, 0, -2))
    found = ds.predict_details(test, confidence=0.95, proba=True)
    shares = [f"proba_{label}" for label in "abcd"]
    assert found.columns.tolist() == ["prediction", "probability", "set", "outlier_score", *shares]
    assert found.index.equals(test.index)
    assert found.prediction.tolist() == ds.predict(test).tolist()
    assert found.set.tolist() == ds.predict_set(test, confidence=0.95)
    assert_array_equal(found[shares], ds.predict_proba(test))
    assert_array_equal(found.outlier_score, ds.outlier_score(test))
    (table,) = ds.iter_predictions(test, details=True, confidence=0.95, proba=True)
    assert table.to_pylist() == found.to_dict("records")
    assert ds.predict_details(test[:0]).columns.tolist() == found.columns.tolist()[:4]


def test_a_regression_has_an_interval_and_no_shares(db, sql):
    ds, test = db.create("fan", fan(200, 0), target="value"), fan(20, 1)
    found = ds.predict_details(test)
    assert found.columns.tolist() == ["prediction", "low", "high", "outlier_score"]
    assert_allclose(found.prediction, ds.predict(test))
    assert_array_equal([found.low, found.high], ds.predict_interval(test))
    with pytest.raises(pgknn.InputError, match="is a regression"):
        ds.predict_details(test, proba=True)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="is a regression"):
        sql.execute("""SELECT knn.predict_details('fan', '{"x": 1}', proba => true)""")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="confidence is 90"):
        sql.execute("""SELECT knn.predict_details('fan', '{"x": 1}', 90)""")


@pytest.mark.parametrize("settings", [{"k": 1}, {"k": 40}, {"k": 15, "class_weight": {"a": 8}}])
def test_the_probability_is_the_share_that_is_right(db, settings):
    ds, test = db.create("blobs", blobs(4000, 0), target="label", **settings), blobs(4000, 1)
    found = ds.predict_details(test)
    is_right = found.prediction == test.label
    for part in (found.probability > 0, found.probability > 0.85, found.probability < 0.6):
        assert part.sum() > 200
        assert found.probability[part].mean() == pytest.approx(is_right[part].mean(), abs=0.04)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (lambda *given: with_kinds(blobs(*given)), {"target": "label"}),
        (lambda *given: blobs(*given).round(1), {"target": "label", "k": 7, "class_weight": "balanced"}),
        (blobs, {"target": "label", "k": 1, "metric": "cosine", "ties": "first"}),
        (lambda *given: with_kinds(fan(*given)), {"target": "value", "weights": "distance"}),
        (lambda *given: fan(*given).round({"x": 0}), {"target": "value"}),
        (lambda *given: fan(*given).assign(day=np.arange(given[0]) // 7), {"target": "value", "time": "day"}),
    ],
)
@pytest.mark.slow
def test_sql_calibrates_by_itself_as_python_does(db, sql, rows, options):
    ds, test = db.create("d", rows(120, 0), **options), rows(12, 1).round(6)
    levels = (0.5, 0.9, 0.975)
    before_any_was_stored = [in_sql(sql, "d", test, level) for level in levels]
    for level, found in zip(levels, before_any_was_stored, strict=True):
        assert_same(found, ds.predict_details(test, level))
    for path in PATHS:
        assert_same(ds.predict_details(test, **path), before_any_was_stored[1])


def test_other_settings_and_a_filter_calibrate_for_themselves(db, sql):
    ds, test = (
        db.create("d", with_kinds(blobs(120, 0)), target="label", exclude="kind"),
        with_kinds(blobs(9, 1)),
    )
    stored = ds.predict_details(test.round(6))
    for options in ({"k": 1}, {"where": {"label": ["a", "b"]}, "confidence": 0.98}):
        found = ds.predict_details(test.round(6), **options)
        assert_same(in_sql(sql, "d", test.round(6), **options), found)
        assert not np.allclose(found.probability, stored.probability)


def test_an_interval_stays_above_zero_only_where_the_targets_do(db, sql):
    rows = fan(200, 0).assign(value=lambda each: np.random.default_rng(0).exponential(each.x))
    ds, query = db.create("d", rows, target="value"), pd.DataFrame({"x": [8.0]})
    assert ds.predict_interval(query, 0.99)[0] == in_sql(sql, "d", query, 0.99).low[0] == 0
    ds.upsert({"x": 8.01, "value": -1.0})
    assert ds.predict_interval(query, 0.99)[0] < 0
    assert in_sql(sql, "d", query, 0.99).low[0] < 0


@pytest.mark.parametrize("roles", [{"target": "label"}, {"exclude": "label"}])
def test_the_outlier_score_sees_what_distance_ignores(db, sql, roles):
    ds = db.create("d", with_kinds(blobs(200, 0)), feature_weights={"kind": 0.01}, **roles)
    usual = {"x": 0.5, "y": 0.5, "kind": "p", "version": 2}
    changes = [{}, {"x": None}, {"kind": None}, {"x": 9}, {"version": 3}, {"kind": "z"}, dict.fromkeys(usual)]
    queries = [usual | each for each in changes]
    scores = ds.outlier_score(queries)
    assert (scores > 0.5).tolist() == [False] * 3 + [True] * 4
    assert scores.min() >= 0
    assert scores.max() < 1
    for path in PATHS:
        assert_allclose(ds.outlier_score(queries, **path), scores)
    assert_allclose([ds.outlier_score(each)[0] for each in queries], scores)
    ask = "SELECT knn.outlier_score('d', %s)"
    assert_allclose([sql.execute(ask, [Jsonb(each)]).fetchone()[0] for each in queries], scores)
    noted = [any("say little" in note for note in ds.explain(each).notes) for each in queries]
    assert noted == (scores > 0.5).tolist()


def test_a_category_is_unseen_unless_a_row_that_can_vote_has_it(db, sql):
    ds, query = (
        db.create("d", with_kinds(blobs(200, 0)), target="label"),
        with_kinds(blobs(1, 1)).assign(kind="z"),
    )

    def is_flagged():
        assert_same(in_sql(sql, "d", query.round(6)), found := ds.predict_details(query.round(6)))
        return found.outlier_score[0] >= 0.75

    ds.upsert(query.assign(id=500, label=None))
    assert is_flagged()
    ds.upsert({"id": 7, "kind": "z"})
    assert not is_flagged()
    ds.delete([7])
    assert is_flagged()


def test_a_new_category_is_no_outlier_where_most_rows_have_their_own(db, sql):
    rows = blobs(100, 0).assign(code=[f"c{number}" for number in range(100)])
    ds = db.create("d", rows, target="label", features=["x", "y", "code"], categorical="code")
    query = pd.DataFrame([{"x": 0.5, "y": 0.5, "code": "c777"}])
    assert in_sql(sql, "d", query).outlier_score[0] < 0.5
    assert ds.outlier_score(query)[0] < 0.5


def test_with_no_matching_row_every_column_is_null(db, sql):
    ds, query = db.create("d", blobs(30, 0), target="label"), blobs(1, 1)
    found = ds.predict_details(query, proba=True, where={"x": 99})
    assert found.pop("set").tolist() == [[]]
    assert found.isna().all(axis=None)
    assert in_sql(sql, "d", query, where={"x": 99}).iloc[0].tolist() == [None, None, [], None]


def test_a_lone_row_answers_with_only_the_warning_of_too_few(db):
    ds = db.create("d", blobs(1, 0), target="label")
    with pytest.warns(pgknn.DataWarning) as warned:
        assert ds.predict_details(blobs(1, 1)).probability.tolist() == [0.5]
    assert ["at least 9" in str(each.message) for each in warned] == [True]
    with pytest.raises(pgknn.InputError, match="no rows yet"):
        db.create("undecided", []).outlier_score({"x": 1})


def tenants(rows, seed):
    """Three tenants with labels and kinds of their own, in time order."""
    made = blobs(rows, seed).round(6).assign(tenant=np.arange(rows) % 3, day=np.arange(rows) // 4)
    own = made.tenant.astype(str)
    return made.assign(label=made.label + own, kind="k" + own)


@pytest.mark.parametrize("options", [{"time": False}, {"time": "day", "class_weight": "balanced"}])
def test_a_partition_shows_nothing_of_another(db, sql, options):
    features = ["x", "y", "kind"]
    ds = db.create("d", tenants(240, 0), target="label", features=features, partition_by="tenant", **options)
    test = tenants(8, 1)
    test.loc[6, "kind"], test.loc[7, "tenant"] = "k1", 9
    for confidence in (0.9, 0.99):
        expected = in_sql(sql, "d", test, confidence)
        for path in ({}, *PATHS):
            found = ds.predict_details(test, confidence, proba=True, **path)
            assert_same(found[:7][expected.columns], expected[:7])
    for row, tenant in zip(found.to_dict("records"), test.tenant[:7], strict=False):
        shown = {*row["set"], *(name for name, share in row.items() if name[:6] == "proba_" and share > 0)}
        assert {label[-1] for label in shown} == {str(tenant)}
    assert (found.outlier_score[:7] >= 0.75).tolist() == [False] * 6 + [True]
    assert found.set[7] == expected.set[7] == []
    assert found.drop(columns="set").loc[7].isna().all()
    assert expected.drop(columns="set").loc[7].isna().all()


def test_a_set_of_every_label_has_only_the_partitions(db, sql):
    ds = db.create("d", tenants(240, 0), target="label", features=["x", "y"], partition_by="tenant")
    test, own = tenants(3, 1), [[f"{label}{tenant}" for label in "abcd"] for tenant in range(3)]
    assert in_sql(sql, "d", test, 0.999).set.map(sorted).tolist() == own
    for path in ({}, *PATHS):
        with pytest.warns(pgknn.DataWarning, match="every label"):
            assert ds.predict_set(test, 0.999, **path) == in_sql(sql, "d", test, 0.999).set.tolist()


def test_an_attached_table_answers_inside_the_transaction_that_writes_the_row(db, sql):
    sql.execute("""
        CREATE TYPE team AS ENUM ('sales', 'billing');
        CREATE TABLE tickets (
            tenant int, number int, embedding vector(2), team team, PRIMARY KEY (tenant, number));
        INSERT INTO tickets
        SELECT i % 2, i, CASE WHEN i % 9 > 0 THEN ARRAY[sin(i), cos(3 * i)]::vector END,
            CASE WHEN sin(i) + cos(7 * i) / 2 > 0 THEN team 'sales' ELSE 'billing' END
        FROM generate_series(1, 120) i;
        SELECT knn.attach('d', 'tickets', target => 'team', features => '{embedding}',
                          partition_by => 'tenant')
    """)
    with sql.transaction():
        sql.execute("INSERT INTO tickets VALUES (1, 500, '[0.125, 0.5]')")
        found = sql.execute("""
            SELECT prediction, probability, set, outlier_score
            FROM tickets t, knn.predict_details('d', t) WHERE number = 500
        """).fetchone()
    expected = db["d"].predict_details({"tenant": 1, "embedding": [0.125, 0.5]}).iloc[0].tolist()
    assert list(found) == [pytest.approx(each) if isinstance(each, float) else each for each in expected]
