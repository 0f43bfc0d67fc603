import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pgvector import Bit, HalfVector, SparseVector, Vector

from pgknn.errors import InputError
from tests.tables.reading import query, schema_of, train, upsert, values

ROWS = [[1, 0, 1], [0, 1, 1]]
LONE = schema_of({"v": ROWS}, features="v")
MIXED = schema_of({"v": ROWS, "size": [1.5, 2.5]})
every_class = pytest.mark.parametrize("wrap", [Vector, HalfVector, Bit, SparseVector])


@every_class
def test_one_object_is_one_query(wrap):
    vector = wrap(ROWS[0])
    for source in (vector, {"v": vector}, pd.Series({"v": vector})):
        assert values(query(source, LONE), "v") == ROWS[:1]
    assert query([vector, 2], MIXED).table.to_pylist() == [{"v": ROWS[0], "size": 2}]


@every_class
def test_a_list_of_objects_is_a_row_for_each(wrap):
    vectors = list(map(wrap, ROWS))
    for source in (vectors, tuple(vectors), pd.Series(vectors)):
        assert values(query(source, LONE), "v") == values(upsert(source, LONE), "v") == ROWS
        assert values(train(source), "vector") == ROWS


@every_class
@pytest.mark.parametrize(
    "container",
    [
        lambda cells: {"v": cells},
        lambda cells: [{"v": cell} for cell in cells],
        lambda cells: pd.DataFrame({"v": cells}),
        lambda cells: pl.DataFrame({"v": pl.Series(cells, dtype=pl.Object)}),
    ],
    ids=["columns", "records", "pandas", "polars"],
)
def test_objects_in_cells_are_vectors(wrap, container):
    cells = list(map(wrap, ROWS))
    assert values(query(container(cells), LONE), "v") == ROWS
    with_null = container([None, *cells])
    assert values(train(with_null), "v") == values(upsert(with_null, LONE), "v") == [None, *ROWS]


def test_objects_mix_with_other_forms_of_vector_and_keep_every_bit():
    row = np.array([0.1, 1e8, 1 / 3], np.float32).tolist()
    for cells in ([Vector(row), row], [row, Vector(row)], [Vector(row), str(row)]):
        read = query({"v": cells}, LONE)
        assert (values(read, "v"), read.notes) == ([row, row], ())


def test_a_text_column_takes_an_object_as_postgres_prints_it():
    schema = schema_of({"x": [1.5], "flags": ["ab"]})
    assert values(upsert({"x": 1, "flags": Bit("101")}, schema), "flags") == ["101"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Vector([1, 2]), "2 components, not 3"),
        ([Vector(ROWS[0]), None], "row 1 .*is no vector"),
        (SparseVector({5: 1}, 10**9), "1,000,000,000 dimensions.*at most 16,000"),
    ],
)
def test_a_bad_object_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        query(source, LONE)


def test_reading_other_rows_does_not_import_pgvector():
    program = (
        "import sys; from pgknn.tables import read_training; "
        "read_training({'v': [[1.5, 2], [3, 4]], 'x': [1, 'NA']}, name='d'); "
        "sys.exit('pgvector' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
