"""Forecasts of an application's table, with a composite key, tenants and a policy."""

import uuid

import pandas as pd
import pytest
from psycopg.conninfo import make_conninfo

import pgknn

SALES = """
    CREATE TABLE app.sales (
        shop int, day timestamptz, opened date, price float8, sold numeric, PRIMARY KEY (shop, day));
    INSERT INTO app.sales
    SELECT shop, (date '2024-08-01' + i)::timestamp AT TIME ZONE 'America/New_York',
        date '2020-01-01' + i % 9, i % 4, 100 * shop + 2.5 * (i % 7)
    FROM generate_series(1, 2) shop, generate_series(0, 215) i;
    ALTER TABLE app.sales ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON app.sales USING (shop = 1)
"""


def test_a_tenant_gets_the_owners_forecast_of_its_own_series_at_local_midnights(db, app, url, sessions):
    app(SALES)
    ds = db.attach("d", "app.sales", target="sold", features=["price"], partition_by="shop", time="day")
    found = ds.forecast(7)
    days = pd.date_range("2025-03-05", periods=7, tz="America/New_York")  # the clocks change on the 9th
    assert found["day"].tolist() == days.tolist() * 2
    assert found["prediction"][7:].tolist() == pytest.approx([215, 200, 202.5, 205, 207.5, 210, 212.5])

    role = f"tenant_{uuid.uuid4().hex[:8]}"
    sessions(url)(f"CREATE ROLE {role}")
    app(f"GRANT USAGE ON SCHEMA app TO {role}; GRANT SELECT ON app.sales TO {role}")
    with pgknn.connect(make_conninfo(url, options=f"-c role={role}")) as tenant:
        pd.testing.assert_frame_equal(tenant["d"].forecast(7), found[:7])
        assert tenant["d"].backtest(7).by_series["shop"].tolist() == [1]


def test_a_row_counts_whatever_its_features_but_not_with_an_infinite_time_or_value(db, app):
    app("""CREATE TABLE app.levels (id int PRIMARY KEY, day date, embedding vector(2), depth float8);
           INSERT INTO app.levels
           SELECT i, date '2025-01-01' + i, CASE WHEN i < 15 THEN ARRAY[i, 1]::vector END, i / 2.0
           FROM generate_series(0, 19) i;
           INSERT INTO app.levels
           VALUES (20, 'infinity', '[1, 1]', 3), (21, '2025-01-21', '[1, 1]', 'inf')""")
    found = db.attach("d", "app.levels", target="depth", features=["embedding"]).forecast(1)
    assert (found["day"][0].day, found["prediction"][0]) == (21, pytest.approx(10))
