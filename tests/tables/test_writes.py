import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pgknn.errors import InputError
from pgknn.tables import read_ids
from tests.tables.reading import schema_of, upsert

BIRDS = schema_of("id,mass,island,note,species\n1,30,Dream,,a\n", target="species", exclude="note")
VECTORS = schema_of(np.eye(2), target=[0, 1])


def test_a_write_holds_only_the_columns_given():
    assert upsert({"species": "b", "id": 7}, BIRDS).table.to_pydict() == {"id": [7], "species": ["b"]}
    assert upsert(np.ones(2), VECTORS, target=1, id=9).table.to_pylist() == [
        {"id": 9, "vector": [1, 1], "target": 1}
    ]
    assert upsert([{"key": 7, "mass": 1}] * 1, BIRDS, id="key").table.column_names == ["id", "mass"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"id": 1, "mas": 2}, "Did you mean 'mass'"),
        ({"id": [1, 1], "mass": [2, 3]}, "duplicate id"),
        ({"id": [1, None], "mass": [2, 3]}, "no id"),
        ({"id": "x", "mass": 2}, "'x' is not a number"),
    ],
)
def test_a_bad_write_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        upsert(source, BIRDS)


@pytest.mark.parametrize("form", [list, iter, lambda rows: "\n".join(map(json.dumps, rows))])
def test_a_write_tells_an_omitted_column_from_a_null(form):
    rows = [{"id": 1, "mass": 2}, {"id": 2, "species": "a"}, {"id": 3, "mass": None}]
    absent = {name: mask.to_pylist() for name, mask in upsert(form(rows), BIRDS).absent.items()}
    assert absent == {"mass": [False, True, False], "species": [True, False, True]}


def test_a_target_under_another_name_keeps_its_blank_and_omitted_cells():
    blank = upsert("id,label\n1,a\n2,\n", BIRDS, target="label").blank
    absent = upsert([{"id": 1, "label": "a"}, {"id": 2}], BIRDS, target="label").absent
    assert blank == absent == {"species": pa.array([False, True])}


def test_values_that_do_not_fit_ask_for_another_type():
    widened, worded = upsert({"id": 1, "mass": 1.5, "note": "ringed"}, BIRDS).retyped
    assert (widened.column.name, widened.column.type, widened.error) == ("mass", "float", None)
    assert (worded.column.name, worded.column.type) == ("note", "text")
    assert "Dataset 'd': Column 'note', row 0" in str(worded.error)
    assert upsert({"id": 1, "mass": 2.0}, BIRDS).retyped == ()
    assert upsert({"target": 0.5}, VECTORS).retyped[0].error is not None


def test_ids_take_the_stored_type():
    for ids in ([3, 7], (3, 7), ["3", "7"], np.array([3.0, 7.0]), pd.Series([3, 7]), iter([3, 7])):
        assert read_ids(ids, BIRDS) == pa.array([3, 7])
    assert read_ids(7, schema_of("id,x\na,1\n")) == pa.array(["7"])
    assert read_ids([], BIRDS) == pa.array([], pa.int64())
    for bad in (1.5, [None], True, "seven", 2**70):
        with pytest.raises(InputError):
            read_ids(bad, BIRDS)
