"""`to_estimator` on an application's table, with a composite key and a policy."""

import pickle

import pytest
from numpy.testing import assert_allclose
from psycopg.conninfo import make_conninfo

import pgknn

SALES = """
    CREATE TABLE app.sales (shop int, line int, x float8, y text, PRIMARY KEY (shop, line));
    INSERT INTO app.sales VALUES (1, 1, 0, 'a'), (1, 2, 1, 'a'), (1, 3, 5, 'b'), (1, 4, 'Infinity', 'b'),
        (2, 1, 4, 'hidden'), (2, 2, 900, 'hidden');
    ALTER TABLE app.sales ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON app.sales USING (shop = 1)
"""


@pytest.mark.parametrize("partition_by", [None, "shop"])
@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_a_restricted_role_copies_only_what_it_may_read(url, sessions, app, db, partition_by):
    role, query = f"{app.role}_tenant", {"shop": 1, "x": 4.0}
    sessions(url)(f"CREATE ROLE {role}")
    app(f"{SALES}; GRANT USAGE ON SCHEMA app TO {role}; GRANT SELECT ON app.sales TO {role}")
    owners = db.attach("d", "app.sales", target="y", features=["x"], partition_by=partition_by, k=2)
    assert owners.to_estimator().kneighbors(query)[1].tolist() == owners.neighbors(query).ids.tolist()
    with pgknn.connect(make_conninfo(url, options=f"-c role={role}")) as tenant_db:
        ds = tenant_db["d"]
        if partition_by:
            with pytest.raises(pgknn.InputError, match="may not see"):
                ds.to_estimator()
            return
        model = ds.to_estimator()
        assert_allclose(model.kneighbors(query)[0], ds.neighbors(query).distances)
    assert model.kneighbors(query)[1].tolist() == [[(1, 3), (1, 2)]]
    assert b"hidden" not in pickle.dumps(model)
