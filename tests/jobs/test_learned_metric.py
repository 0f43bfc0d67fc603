"""Audits and predict_into under a learned metric."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import pgknn


def sales(size):
    """A steep trend in `area`, beside columns of noise."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(size, 5)), columns=["area", *"abcd"])
    return rows.assign(shop=random.integers(2, size=size), price=100 * rows.area + random.normal(size=size))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"exclude": ["shop"]}, {"partition_by": "shop"}], ids=["whole", "partitioned"]
)
def test_an_audit_judges_adjusted_values_and_sees_outliers_that_the_metric_flattens(shared_db, options):
    rows = sales(400)
    true = rows.price[7]
    rows.loc[7, "price"] += 60  # lost among the plain neighbours' prices
    ds = shared_db.create("learned_audit", rows, target="price", metric="learned", replace=True, **options)
    ds.upsert({"id": 9, "a": 50.0})
    findings = ds.audit().wait().findings
    first = findings.groupby("kind").first()
    assert (first.id["suspect_label"], first.id["outlier"]) == (7, 9)
    assert first.suggested["suspect_label"] == approx(true, abs=15)


@pytest.mark.slow
def test_predict_into_writes_what_predict_details_gives(shared_db, shared_url, sessions):
    rows = sales(150).drop(columns="shop")
    ds = shared_db.create("learned_into", rows, target="price", metric="learned", replace=True)
    source = pgknn.Query("SELECT id, area + 1 AS area, a, b, c, d FROM knn_data.learned_into ORDER BY id")
    expected = ds.predict_details(source)
    ds.predict_into("learned_answers", source).wait()
    for name in ("prediction", "low", "outlier_score"):
        written = sessions(shared_url)(f"SELECT array_agg({name} ORDER BY id) FROM learned_answers")
        assert written == approx(expected[name].tolist())
