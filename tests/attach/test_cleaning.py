"""`impute`, `duplicates` and a radius on an application's table, with a composite key and a policy."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from psycopg.conninfo import make_conninfo

import pgknn

# Shop 2's far larger values give the dataset another scale than shop 1's rows alone would.
SALES = """
    CREATE TABLE app.sales (shop int, line int, x float8, y float8, size int, PRIMARY KEY (shop, line));
    INSERT INTO app.sales VALUES (1, 1, 0, 0, 10), (1, 2, 0, 0, 10), (1, 3, 5, 0, 20), (1, 4, 1, 3, 30),
        (1, 5, 'Infinity', 0, 40), (2, 1, 0, 0, 10), (2, 2, 900, 1, 90), (2, 3, -900, 2, 90);
    ALTER TABLE app.sales ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON app.sales USING (shop = 1)
"""
GIVEN = pd.DataFrame({"shop": 1, "line": [4, 9], "x": [1.0, 3], "y": [3.0, 1.4], "size": pd.NA}).astype(
    {"size": "Int64"}
)
NEAR = "SELECT id FROM knn.neighbors_of('d', '(1,1)', radius => 0.5)"


@pytest.mark.parametrize("partition_by", [None, "shop"])
@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_a_restricted_role_gets_answers_from_its_own_rows(url, sessions, app, db, partition_by):
    role = f"{app.role}_tenant"
    sessions(url)(f"CREATE ROLE {role}")
    app(f"{SALES}; GRANT USAGE ON SCHEMA app TO {role}; GRANT SELECT ON app.sales TO {role}")
    owners = db.attach("d", "app.sales", features=["x", "y", "size"], partition_by=partition_by, k=1)
    with pgknn.connect(make_conninfo(url, options=f"-c role={role}")) as tenant_db:
        ds = tenant_db["d"]
        pairs, filled = ds.duplicates(0.5), ds.impute(GIVEN)
    near = sessions(url, role).rows(NEAR)

    if partition_by:  # and in the dataset's own space
        assert_frame_equal(pairs, owners.duplicates(0.5))
        assert_frame_equal(filled, owners.impute(GIVEN))
        assert pairs["other_id"].tolist() == [(1, 2), (1, 3), (1, 3)]
        assert (filled["size"].tolist(), near) == ([10, 20], [("(1,2)",), ("(1,3)",)])
    else:
        assert (2, 1) in owners.duplicates(0)["other_id"].tolist()
        assert pairs.to_numpy().tolist() == [[(1, 1), (1, 2), 0, 0]]
        assert (filled["size"].tolist(), near) == ([10, 20], [("(1,2)",)])
