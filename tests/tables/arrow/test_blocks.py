import gc
import sys

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pgknn.tables.arrow import blocks
from pgknn.tables.arrow.compute import set_null

WORDS = pa.array([None if number % 5 == 0 else f"w{number % 7}" for number in range(100)])


def spilled(values, rows=9):
    return blocks.collect_blocks([values[start : start + rows]] for start in range(0, len(values), rows))[0]


def test_only_several_blocks_are_spilled():
    assert blocks.is_spilled(spilled(WORDS))
    assert not blocks.is_spilled(spilled(WORDS, rows=100))
    assert not blocks.is_spilled(pa.chunked_array([WORDS, WORDS]))


def test_a_spilled_column_gives_what_arrow_gives_in_memory(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16)  # so that the file overflows several times
    column, mask = spilled(WORDS), pa.array(np.arange(100) % 30 > 12)
    assert blocks.as_array(column) == WORDS
    assert blocks.distinct(column) == WORDS.unique()
    assert blocks.every_nth(column, 4) == WORDS[::4]
    assert blocks.map_blocks(pc.is_null, column) == WORDS.is_null()
    for found, expected in [
        (blocks.filter_values(column, mask), WORDS.filter(mask)),
        (blocks.map_blocks(pc.if_else, mask, column, "x"), pc.if_else(mask, WORDS, "x")),
        (blocks.spill_like(mask, column), mask),
    ]:
        assert blocks.is_spilled(found)
        assert found.combine_chunks() == expected


def test_set_null_keeps_the_other_values_of_sliced_text():
    text = pa.array(["a", "bb", "ccc", "dddd", "eeeee"])[2:]  # which older Arrow garbled
    assert set_null(text, pa.array([False, True, False])).to_pylist() == ["ccc", None, "eeeee"]


def test_a_slice_stays_valid_after_its_column_is_gone():
    rows = spilled(WORDS)[40:60]
    gc.collect()
    assert rows.combine_chunks() == WORDS[40:60]


@pytest.mark.parametrize("max_rows", [None, 7, 1000])
def test_row_slices_cover_a_table_and_are_not_split_again(max_rows):
    table = blocks.table_from_columns({"n": pa.array(range(100)), "word": spilled(WORDS)})
    parts = [table[rows] for rows in blocks.row_slices(table, max_rows)]
    assert pa.concat_tables(parts) == table
    assert max(map(len, parts)) == min(max_rows or 18, 18)
    assert all(list(blocks.row_slices(part, max_rows)) == [slice(0, len(part))] for part in parts)


def test_no_rows_are_one_empty_slice():
    assert list(blocks.row_slices(pa.table({"word": WORDS[:0]}), 5)) == [slice(0, 0)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports resident mapped pages")
def test_a_pass_over_a_spilled_table_keeps_few_of_its_pages_resident():
    def scan(block):
        found = pc.match_substring(block, "y")
        resident.append(psutil.Process().memory_info().shared)
        return found

    resident, megabyte = [], pa.array(["x" * 1000] * 1000)
    scan(megabyte)
    table = blocks.table_from_columns({"text": blocks.collect_blocks([megabyte] for _ in range(60))[0]})
    blocks.map_blocks(scan, table["text"])
    for part in blocks.row_blocks(table):
        scan(part["text"])
    assert max(resident) - resident[0] < 15e6
