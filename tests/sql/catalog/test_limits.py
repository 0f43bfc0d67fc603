"""SQL keeps the limits that Python does, so whatever it stores can be exported and read again."""

import pytest

import pgknn
from tests.sql_dataset import SqlDataset, raises_sqlstate

pytestmark = pytest.mark.filterwarnings("ignore::pgknn.DataWarning")


@pytest.mark.parametrize(
    "cell",
    ["repeat('x', {})", "to_jsonb(repeat('x', {} - 2))", "ARRAY[repeat('x', {} - 4)]"],
    ids=["text", "jsonb", "array"],
)
def test_a_cell_holds_a_megabyte_of_text_and_no_more(db, sql, tmp_path, cell):
    full, over = cell.format(1_000_000), cell.format(1_000_001)
    create = "SELECT knn.create('d', $$SELECT 7 AS id, 1.5 AS x, {} AS note$$, exclude => '{{note}}')"
    with raises_sqlstate("54000", '"note"', "id 7", "1 MB"):
        sql.execute(create.format(over))
    sql.execute(create.format(full))
    for write in (f"INSERT INTO knn_data.d VALUES (8, 1, {over})", f"UPDATE knn_data.d SET note = {over}"):
        with raises_sqlstate("54000", '"note"', "1000001 bytes", "1 MB"):
            sql.execute(write)
    db["d"].export(file := tmp_path / "d.csv")
    assert db.create("again", file).get([7]).to_dict() == db["d"].get([7]).to_dict()


def test_a_text_id_holds_two_thousand_bytes(sql):
    sql.execute("SELECT knn.create('d', $$SELECT repeat('é', 1000) AS id, 1.5 AS x$$)")
    with raises_sqlstate("54000", "2,000"):
        sql.execute("INSERT INTO knn_data.d VALUES (repeat('é', 1000) || 'e', 1)")


# So many characters that do not compress.
NOISE = "(SELECT left(string_agg(md5(n::text), ''), {}) FROM generate_series(1, 200) n)"


def test_a_partition_key_holds_two_thousand_bytes(db, sql):
    full, over = (sql.execute(NOISE.format(length)).fetchone()[0] for length in (2000, 2001))
    with pytest.raises(pgknn.InputError, match="2,000 for an id or a partition key"):
        db.create("d", {"tenant": [over], "x": [1.5]}, partition_by="tenant")
    ds = db.create("d", {"tenant": [full], "x": [1.5]}, partition_by="tenant")
    with pytest.raises(pgknn.InputError, match="2,000 for an id or a partition key"):
        ds.upsert({"tenant": over, "x": 2.5})
    with raises_sqlstate("54000", '"tenant"', "2,000"):
        sql.execute("UPDATE knn_data.d SET tenant = %s", [over])


def test_an_attached_row_with_a_longer_key_is_written_counted_and_stops_no_upkeep(db, sql, server):
    sql.execute("""CREATE TABLE t (id int PRIMARY KEY, tenant text, x float8, z float8);
                   INSERT INTO t SELECT i, i % 3, sin(i), cos(i) FROM generate_series(1, 12000) i""")
    ds = db.attach("d", "t", partition_by="tenant", features=["x", "z"], k=1)
    query = {"tenant": "1", "x": 0.84147, "z": 0.5403}
    assert ds.neighbors([query] * 3).ids.ravel().tolist() == [1] * 3
    sql.execute(f"UPDATE t SET tenant = {NOISE.format(5000)} WHERE id = 1")
    assert "encode" in SqlDataset(sql, "d").upkeep(server)
    assert (len(ds), ds.describe().unmeasurable) == (12000, 1)
    assert ds.neighbors(query).ids.tolist() != [[1]]


def test_a_table_of_predictions_has_no_key_if_no_index_could_hold_its_ids(db, sql):
    ds = db.create("d", {"x": [1.5, 2.5], "y": ["a", "b"]}, target="y", k=1)
    ds.predict_into("p", pgknn.Query(f"SELECT {NOISE.format(5000)} AS id, 1.0 AS x")).run()
    assert sql.execute("SELECT length(id), prediction FROM p").fetchall() == [(5000, "a")]


def test_a_table_of_predictions_holds_the_probabilities_of_900_classes(db):
    rows = pgknn.Query("SELECT n AS id, n * 1.5 AS x, 'c' || n % 900 AS y FROM generate_series(1, 1800) n")
    ds, source = db.create("d", rows, target="y"), pgknn.Query("SELECT 1 AS id, 1.0 AS x")
    assert ds.predict_into("p", source, proba=True, confidence=0.99).run().rows == 1
    ds.upsert({"id": 0, "x": 0, "y": "one more"})
    with pytest.raises(pgknn.InputError, match="over 900 classes"):
        ds.predict_into("q", source, proba=True)


def test_an_attached_table_may_hold_what_a_copy_refuses(db, sql):
    sql.execute("CREATE TABLE t (id text PRIMARY KEY, x float8, note text); INSERT INTO t VALUES ('a', 1)")
    ds, id = db.attach("d", "t", features=["x"], k=1), "k" * 9000
    sql.execute("INSERT INTO t VALUES (%s, 2, repeat('x', 3000000)), ('b', 1e101, '')", [id])
    assert ds.neighbors({"x": 2}).ids.tolist() == [[id]]
    assert (len(ds.get([id])["note"].iloc[0]), ds.describe().unmeasurable) == (3_000_000, 1)


@pytest.mark.slow
def test_the_widest_table_is_read_back_from_its_export(db, sql, tmp_path):
    columns = ", ".join(f"n + {place} AS c{place}" for place in range(1000))
    create = "SELECT knn.create('d', 'SELECT {} FROM generate_series(1, 2) n', features => '{{c0}}')"
    with raises_sqlstate("54000", "1,000"):
        sql.execute(create.format(f"{columns}, 1 AS more"))
    sql.execute(create.format(columns))
    db["d"].export(file := tmp_path / "d.csv")
    assert db.create("again", file, features=["c0"]).get([0, 1]).equals(db["d"].get([0, 1]))


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [("(array_fill(1::real, '{16001}'))", "limit is 16,000"), ("('{1}'::real[]), ('{1,2}')", "from 1 to 2")],
)
def test_a_table_left_without_features_is_told_why_its_arrays_are_no_vectors(sql, arrays, reason):
    with raises_sqlstate("22023", "no features", reason):
        sql.execute("SELECT knn.create('d', %s)", [f"VALUES {arrays}"])
