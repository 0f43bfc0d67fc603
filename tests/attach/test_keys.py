"""Any primary key is the id, and every call agrees on how it is written."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import pgknn
from tests.command_line import command  # noqa: F401

AWKWARD = ["", "a,b", 'q"\\', "(x)", " pad ", "NULL", "é\n", "[1,2]"]
NOON = datetime(2024, 3, 1, 12, 0, 0, 500_000, UTC)
KEYS = {
    "a smallint": [(i - 3,) for i in range(8)],
    "a uuid": [(str(UUID(int=0xABC + i)),) for i in range(8)],
    "a text": [(text,) for text in AWKWARD],
    "a date": [(date(2024, 1, 1 + i),) for i in range(8)],
    "a numeric": [(Decimal(f"{i}.50"),) for i in range(8)],
    "a int, b text": list(enumerate(AWKWARD)),
    "a timestamptz, b bool": [(NOON + timedelta(hours=i), i > 3) for i in range(8)],
}


def attach(db, app, key):
    """Row i has x = i squared, so its nearest other row is the one before it."""
    names = "a, b" if "," in key else "a"
    app(f"CREATE TABLE app.t ({key}, x float8, y text, PRIMARY KEY ({names}))")
    for i, values in enumerate(KEYS[key]):
        app(f"INSERT INTO app.t VALUES ({'%s, ' * len(values)} %s, %s)", *values, i * i, "ab"[i == 4])
    ids = [values if len(values) > 1 else values[0] for values in KEYS[key]]
    return db.attach("d", "app.t", target="y", features="x", k=1), ids, names


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.slow
def test_every_call_agrees_on_the_id(db, app, key):
    ds, ids, names = attach(db, app, key)
    for algorithm in ("brute", "scan"):
        assert ds.neighbors([[i * i] for i in range(8)], algorithm=algorithm).ids.ravel().tolist() == ids
        assert ds.neighbors_of(ids[1:], algorithm=algorithm).ids.ravel().tolist() == ids[:-1]
    assert ds.neighbors_within({"x": 9}, 0)[0][1].tolist() == [ids[3]]
    assert ds.get(ids[::-1]).x.tolist() == [i * i for i in range(8)][::-1]
    assert list(ds.get(ids[2])) == [*names.split(", "), "x", "y"]
    assert ds.neighbors_of(ids[2]).to_frame().x.tolist() == [1]
    why = ds.explain(id=ids[2])
    assert (why.id, why.neighbors[0].id) == (ids[2], ids[1])
    assert ids[4] in ds.audit().run().findings.id.tolist()
    assert ds.score(ds.get(ids[4:6])) == 0  # each is left out of its own vote
    assert ds.tune(k=[1, 3], cv="loo").run().best["k"] == 3

    app("SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'")
    of_row = f"SELECT n.id, n.data -> 'x' FROM app.t, knn.neighbors_of('d', ({names})) n WHERE x = 9"
    ((text, x),) = app.rows(of_row)
    assert (x, ds.get(text).x.item()) == (4, 4)
    assert app("SELECT data -> 'x' FROM knn.neighbors_of('d', %s::text)", text) == 1

    app("UPDATE app.t SET x = 100 WHERE x = 4; DELETE FROM app.t WHERE x = 1")
    assert ds.neighbors([[99], [2]], algorithm="brute").ids.ravel().tolist() == [ids[2], ids[0]]


def test_a_composite_id_is_given_in_any_usual_form(db, app, url, command, monkeypatch):  # noqa: F811
    ds, _, _ = attach(db, app, "a int, b text")
    for given in [(1, "a,b"), [1, "a,b"], [[1, "a,b"]], {"b": "a,b", "a": 1}, '(01,"a,b")']:
        assert ds.get(given).x.tolist() == [1]
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    assert [row["x"] for row in command("get", "d", '(1,"a,b")', '[3, "(x)"]').rows] == ["1.0", "9.0"]
    assert command("neighbors", "d", "--id", '(1,"a,b")').rows[0]["a"] == "0"
    assert ds.describe().columns.role.tolist() == ["id", "id", "feature", "target"]
    with pytest.raises(pgknn.NotFoundError, match="no row"):
        ds.get((1, "other"))
    with pytest.raises(pgknn.InputError, match=r"each of \(a, b\)"):
        ds.get([(1, "a", "b")])
    for id in ["(1)", "(x,y)", "1"]:
        assert "no row" in app.error("P0002", "SELECT knn.neighbors_of('d', %s::text)", id)


def test_composite_ids_are_looked_up_in_the_key(db, app):
    app("""CREATE TABLE app.t (a int, b varchar(9), x float8, PRIMARY KEY (a, b));
           INSERT INTO app.t SELECT i % 9, i, i FROM generate_series(1, 20000) i; ANALYZE app.t""")
    db.attach("d", "app.t", features="x", index=False)
    test = app(
        "SELECT knn._id_test('app.t', knn._column_in_role(knn._describe('d'), 'id'), 'ARRAY[''(1,1)'']')"
    )
    assert "Index Cond: ((a = " in str(app.rows(f"EXPLAIN SELECT x FROM app.t WHERE {test}"))
