"""A new kind of feature needs only its cases in the SQL encoders, and one Python encoder.

The kind tried here is cyclic: one column, two axes that share a scale, and a stored period.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from pgknn import Query
from pgknn.features import encoders
from pgknn.features.arrays import as_numbers
from pgknn.features.scaling import per_axis
from pgknn.store.migrate import vector_schema
from pgknn_migrations.files import FUNCTIONS
from tests.sql_dataset import SqlDataset

PERIOD = "(col #>> '{parameters,period}')::float8"
HOUR = """jsonb '{"kind": "cyclic", "parameters": {"period": 24}}'"""
SQL_CASES = {
    "_feature_block": "'numbers'",
    "_feature_width": "2",
    "_axis_sql": f"format('cosd(%s * 360 / %s - %s)', knn._number_sql(col), {PERIOD}, 90 * axis)",
    "_query_axis": f"cosd(knn._json_number(dataset, col, value) * 360 / {PERIOD} - 90 * axis)",
    "_axis_scale": "sqrt(knn._statistic(summary, 'std', 0) ^ 2 + knn._statistic(summary, 'std', 1) ^ 2)",
}


class CyclicEncoder(encoders.NumericEncoder):
    width = 2

    def encode(self, table):
        angles = as_numbers(table[self.name]) * 2 * np.pi / self.column.parameters["period"]
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def decode(self, axes):
        turns = np.arctan2(axes[:, 1], axes[:, 0]) / (2 * np.pi) % 1
        return pa.array(turns * self.column.parameters["period"])

    def center_and_scale(self, summary, scaling):
        center, _ = super().center_and_scale(summary, scaling)
        return center, np.full(2, np.hypot(*per_axis(summary, "std")))


@pytest.fixture
def create(db, sql, monkeypatch):
    """Adds the kind to both languages. Returns a function that makes a dataset whose `hour` is of it."""
    monkeypatch.setitem(encoders.ENCODERS, "cyclic", CyclicEncoder)
    script = (FUNCTIONS / "2_features/20_encoders.sql").read_text()
    for function, case in SQL_CASES.items():
        script = re.sub(
            rf"(FUNCTION knn\.{function}\(.*?\nRETURN )(.*?);",
            rf"\1CASE col ->> 'kind' WHEN 'cyclic' THEN {case} ELSE \2 END;",
            script,
            flags=re.S,
        )
    script = script.replace(
        "RETURN CASE WHEN options", f"RETURN CASE WHEN col ->> 'name' = 'hour' THEN {HOUR} WHEN options"
    )
    sql.execute(script.replace("@vector@", vector_schema(sql)))
    return lambda rows: db.create("d", rows)


def test_python_the_scan_and_an_index_agree_on_a_new_kind(create, server, sql):
    random = np.random.default_rng(0)
    hours = [23.9, 0.1, np.nan, *random.uniform(1, 23, 97)]
    rows = pd.DataFrame({"town": ["Oslo", "Rome"] * 50, "hour": hours, "size": random.normal(size=100)})
    ds, in_sql = create(rows), SqlDataset(sql, "d")
    queries = [{"town": "Oslo", "hour": hour, "size": 0.3} for hour in (24, 7.5, None)]

    def agree(algorithm, **settings):
        expected = ds.neighbors(queries, algorithm="brute", **settings).distances
        assert ds.neighbors(queries, algorithm=algorithm, **settings).distances == approx(expected)
        for query, distances in zip(queries, expected, strict=True):
            assert in_sql.distances(query, algorithm=algorithm, **settings) == approx(distances)

    assert set(in_sql.ids(queries[0], k=2, feature_weights={"town": 0, "size": 0})) == {0, 1}
    agree("scan")
    agree("scan", metric="cosine", scaling="robust")
    agree("scan", metric="manhattan", scaling="none", feature_weights={"hour": [1, 3]})
    assert in_sql.index(server)["recall"] == 1
    agree("hnsw")
    assert not in_sql.neighbors(queries[0], algorithm="hnsw")[0]["exact"]


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_a_write_that_makes_any_axis_vary_refits(create, sql):
    create(pd.DataFrame({"hour": np.full(1000, 3.5), "size": np.arange(1000) / 7}))
    sql.execute("INSERT INTO knn_data.d (hour, size) VALUES (20.5, 0)")  # the same cosine, another sine
    nearest = SqlDataset(sql, "d").neighbors({"hour": 20.5, "size": 1 / 7}, k=1)
    assert nearest[0]["id"] == "1000"


def test_a_declared_kind_outlasts_a_wider_type_and_a_refresh(create, db, sql):
    ds = create({"hour": [0, 6, 12, 18], "size": [0.5] * 4})
    ds.upsert({"hour": 3.5, "size": 0.5})
    sql.execute("CREATE TABLE hours AS SELECT 6 * n AS hour FROM generate_series(0, 3) n")
    copied = db.create("copied", Query("SELECT * FROM hours"))
    copied.refresh()
    for each in (ds, copied):
        assert each.neighbors({"hour": 23, "size": 0.5}, k=1).ids.tolist() == [[0]]
