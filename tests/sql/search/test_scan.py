"""The exact scan in Postgres agrees with the search in memory, on large, wide and dated rows."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from pgknn.store import catalog
from pgknn.store.search import search
from tests.random_tables import FIXED_METRICS, VALUES

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.mark.parametrize("features", [["coarse", "colour"], ["coarse", "fine", "colour"]])
def test_a_scan_that_screens_a_large_table_loses_no_row_and_no_tie(db, features):
    rng = random.Random(0)
    rows = [{name: VALUES[name][1](rng) for name in features} | {"y": rng.random()} for _ in range(6003)]
    queries = [*rows[:2], rows[2] | {"coarse": 40.0, "colour": "unseen"}]
    ds = db.create("d", rows[3:], target="y")
    for metric, where in zip(FIXED_METRICS, [None, {"y": {"<": 0.5}}, {"id": [1, 2]}] * 2, strict=True):
        scan, brute = ({"metric": metric, "p": 3, "algorithm": name} for name in ("scan", "brute"))
        assert ds.predict(queries, where=where, **scan) == approx(ds.predict(queries, where=where, **brute))
        assert ds.neighbors(queries, **scan).ids.tolist() == ds.neighbors(queries, **brute).ids.tolist()
        found, expected = (ds.neighbors_within(queries[0], radius=0.01, **call)[0] for call in (scan, brute))
        assert found[1].tolist() == expected[1].tolist()


@pytest.mark.parametrize("metric", FIXED_METRICS)
def test_the_scan_settles_near_duplicate_wide_vectors_in_float64(db, metric):
    rng = np.random.default_rng(0)
    # Seen from afar, these differ in distance by less than float32 sums can tell.
    points = (rng.normal(size=200) + rng.normal(size=(120, 200)) * 1e-6).astype(np.float32)
    ds = db.create("d", points, metric=metric, p=3)
    queries = np.vstack([rng.normal(size=(2, 200)).astype(np.float32), points[:1]])
    scanned, in_memory = (ds.neighbors(queries, algorithm=name) for name in ("scan", "brute"))
    assert scanned.ids.tolist() == in_memory.ids.tolist()
    assert scanned.distances == approx(in_memory.distances, rel=1e-8, abs=0)


@pytest.mark.parametrize("categorical", [[], ["day", "naive", "aware", "size"]])
def test_dates_compare_as_in_the_client_in_any_time_zone(db, in_sql, sql, categorical):
    start = datetime.datetime(2024, 3, 9, 12)
    moments = [start + datetime.timedelta(hours=7 * step, microseconds=step) for step in range(12)]
    rows = [
        {"day": at.date(), "naive": at, "aware": at.replace(tzinfo=datetime.UTC), "size": 0.1 * at.hour}
        for at in moments
    ]
    ds = db.create("d", rows, categorical=categorical, scaling="none")
    sql.execute("SET TimeZone = 'America/New_York'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3")
    query = {name: str(value) for name, value in rows[4].items()}
    expected = ds.neighbors(rows[4], algorithm="brute")
    assert in_sql.ids(query) == expected.ids[0].tolist()
    assert in_sql.distances(query) == approx(expected.distances[0], rel=1e-9, abs=0)


def test_a_large_batch_is_spread_over_connections_that_share_a_snapshot(db, server, sql):
    db.create("d", [{"x": float(x)} for x in range(100)], scaling="none")
    queries, told = pa.table({"x": np.arange(100.0)}), []
    with server.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
        info = catalog.describe(connection, "d")
        sql.execute("DELETE FROM knn_data.d")
        found = search(server, connection, info, queries, k=1, progress=told.append)
    assert found["id"].to_pylist() == found["query"].to_pylist() == list(range(100))
    assert sum(told) == 100
    assert 1 < len(told) <= 4
