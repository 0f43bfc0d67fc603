"""A few queries that are encoded directly give the points that the full reader does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pgvector import Bit, HalfVector, SparseVector, Vector

from pgknn.engine.memory.small_queries import encode_directly
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.tables import read_queries
from tests.tables.reading import schema_of

STORED = {"size": [1.5, 2, 9], "town": ["Oslo", None, "1"], "code": [1, 5, 0], "ok": [True, False, None]}
MIXED = schema_of(STORED, categorical=["code", "town"])
VECTORS = schema_of(np.eye(2))
ROW = {"size": 2**60 + 1, "town": "Oslo", "code": 1, "ok": False, "extra": "x"}
FORMS = [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]


def encode_both_ways(rows, schema=MIXED):
    """The points encoded directly, and a function for those by the full reader."""
    layout, codebook = Layout(schema.feature_columns), Codebook()
    if schema is MIXED:
        layout.encode(pa.table(STORED), codebook, learn=True)
    return encode_directly(layout, codebook, rows), lambda: layout.encode(
        read_queries(rows, schema).table, codebook
    )


def assert_alike(direct, full):
    np.testing.assert_equal(vars(direct), vars(full()))


@pytest.mark.parametrize("form", FORMS)
def test_a_few_rows_in_any_form_give_the_full_readers_points(form):
    assert_alike(*encode_both_ways(form([ROW, ROW | {"size": None, "town": None, "ok": None}])))
    assert_alike(*encode_both_ways(form([{"vector": [0.1, 2.0]}, {"vector": [3.0, 4.0]}]), VECTORS))


def test_a_dict_a_series_and_a_column_of_arrays_give_the_full_readers_points():
    assert_alike(*encode_both_ways(ROW | {"size": np.nan, "town": np.nan}))
    assert_alike(*encode_both_ways(pd.Series(ROW)))
    assert_alike(*encode_both_ways(pd.DataFrame({"vector": list(np.eye(2))}), VECTORS))


@pytest.mark.parametrize("wrap", [Vector, HalfVector, Bit, SparseVector])
def test_one_pgvector_object_gives_the_full_readers_points(wrap):
    for schema in (VECTORS, schema_of({"x": [0.5, 2], "y": [1.5, 3]})):
        assert_alike(*encode_both_ways(wrap([0, 1]), schema))
        assert encode_both_ways(wrap([0, 1, 1]), schema)[0] is None


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "change",
    [
        {"size": np.inf},
        {"size": 1e101},
        {"size": "2"},
        {"town": "oslo"},
        {"town": 1},
        {"code": True},
        {"ok": 1},
    ],
    ids=str,
)
def test_a_value_to_convert_refuse_or_warn_of_is_left_to_the_full_reader(form, change):
    assert encode_both_ways(form([ROW | change]))[0] is None


@pytest.mark.parametrize("vector", [[1.0], [1.0, np.nan], [1e8 + 1, 0.0], [1.0, "2"], np.eye(2)], ids=str)
def test_a_faulty_vector_is_left_to_the_full_reader(vector):
    assert encode_both_ways({"vector": vector}, VECTORS)[0] is None


def test_a_feature_given_twice_or_not_at_all_is_left_to_the_full_reader():
    frame = pd.DataFrame([ROW])
    for rows in (frame.rename(columns={"extra": "town"}), frame.drop(columns="town"), [ROW, {"size": 1}]):
        assert encode_both_ways(rows)[0] is None
