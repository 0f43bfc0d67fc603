"""Rows are sampled by one hash of their ids, for calibration and for trial indexes alike."""

import pytest

from pgknn.store import catalog, samples
from pgknn.store.predicates import EVERY_ROW
from tests.sql_dataset import SqlDataset

TEXT_HASH = "hashtextextended(id::text, 0)"
IDS = {
    "integer": ("i", "hashint8extended(id, 0)"),
    "text": ("'row ' || i", TEXT_HASH),
    "uuid": ("md5(i::text)::uuid", TEXT_HASH),
    "enum": ("(enum_range(NULL::code_enum))[i]", TEXT_HASH),  # whose cast to text is not immutable
}


@pytest.mark.parametrize("type", IDS)
def test_any_type_of_id_is_sampled_by_its_hash_and_held_out_of_a_trial_index(server, sql, type):
    id, hash = IDS[type]
    labels = ", ".join(f"'c{number}'" for number in range(40))
    sql.execute(f"CREATE TYPE code_{type} AS ENUM ({labels})")
    source = f"SELECT {id} AS id, sin(i) AS x, cos(3 * i) AS z FROM generate_series(1, 40) i"
    sql.execute("SELECT knn.create('d', %s, id => 'id')", [source])
    lowest = sql.execute(f"SELECT id::text FROM knn_data.d ORDER BY {hash} LIMIT 5").fetchall()
    sampled = samples.lowest_hashes(sql, catalog.describe(sql, "d"), EVERY_ROW, 5)
    assert list(sampled) == [id for (id,) in lowest]
    measured = SqlDataset(sql, "d").index(server)
    assert (measured["queries"], measured["recall"]) == (4, 1)
