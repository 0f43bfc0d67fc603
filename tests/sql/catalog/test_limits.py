"""SQL keeps the limits that Python does, so whatever it stores can be exported and read again."""

import pytest

from tests.sql_dataset import raises_sqlstate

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
