"""Files that are read in several blocks."""

import gzip
import io
import json
import random
import resource
import tracemalloc
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pgknn.errors import InputError
from pgknn.tables import read_training, read_writes
from pgknn.tables.arrow import blocks
from tests.tables.reading import opened, outcome, query, schema_of, train, types, upsert, values

WHOLE = 1 << 23
POOLS = []  # a pool must outlive all that it has allocated


def read(source):
    return read_training(source, name="d")


def as_csv(usual, last):
    rows = [f"{number},{usual}\n" for number in range(60)]
    return "key,x\n" + "".join(rows) + last + "\n"


def as_parquet(table, **options):
    parquet.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


def as_npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)


@pytest.mark.parametrize(
    ("usual", "last", "kind", "first"),
    [
        ("7", "7.5", "float", 7.0),
        ("7", "007", "text", "7"),
        ("7", "'8", "text", "7"),
        ("", "true", "boolean", None),
        ("1.234", '"1.234,5"', "float", 1234.0),
        ("01/02/2024", "02/13/2024", "date", date(2024, 1, 2)),
        ("true", "maybe", "text", "true"),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_last_row_settles_how_the_first_is_read(usual, last, kind, first, pack, small_blocks):
    found = read(opened(pack(as_csv(usual, f"60,{last}").encode())))
    assert blocks.is_spilled(found.table["x"])
    assert (types(found)["x"], found.table[:1]["x"].to_pylist()) == (kind, [first])


@pytest.mark.parametrize(
    ("usual", "last", "message"),
    [
        ("7", "60,seven", r"row 61 \(line 62\): 'seven' is not a number, unlike 60 of"),
        ("7", "3,7", r"row 61 \(line 62\): 3 is a duplicate id, also in row 4 \(line 5\)"),
        ('"a\nb"', "60,a,b", "Line 122 has 3 cells"),
        ("a", '60,"b', "Line 62 opens a quote"),
        ('"a\nb"', '"60,b\n61,c', "Line 122 opens a quote"),
        ("a", "60,\0", "NUL byte on line 62"),
        ('"[1,2]"', '60,"[1,nan]"', r"row 61 \(line 62\).*component 1"),
        ('"[1,2]"', '60,"[1,100000001]"', "float32 would damage"),
    ],
)
def test_a_fault_in_the_last_block_is_named_by_its_place_in_the_file(usual, last, message, small_blocks):
    with pytest.raises(InputError, match=message):
        read_training(opened(as_csv(usual, last)), name="d", id="key")


@pytest.mark.parametrize("piped", [False, True])
def test_a_temporary_folder_with_no_room_is_named(piped, tmp_path, small_blocks):
    content = as_csv("word" * 50, "60,a")
    (tmp_path / "rows").write_text(content)
    read(tmp_path / "rows")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, usual[1]))
    try:
        with pytest.raises(InputError, match="another folder in TMPDIR"):
            read(opened(content) if piped else tmp_path / "rows")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.slow
def test_messy_csv_reads_alike_wherever_blocks_end():
    generator = random.Random(0)
    kinds = [
        ["1", "22", "?"],
        ["1.5", '"2,5"'],
        ["a", "é", '5" nail', '"x\ny"', '"q""\r\n"', ' "p,q"', "\ufeffz"],
    ]
    kinds += [["2024-01-31", "5 Jan 2024"], ["$1", "$2.5"], ['"[1,2]"', ""], ["", '""']]
    for _ in range(30):
        columns = generator.choices(kinds, k=generator.randint(1, 3))
        lines = [",".join(map(generator.choice, columns)) for _ in range(12)]
        lines.insert(generator.randrange(13), generator.choice(["", ",", "# note", "x,y", '"open']))
        header = generator.choice(["", "Title\n"]) + ",".join("abc"[: len(columns)])
        content = generator.choice(["\n", "\r\n", "\r"]).join([header, *lines]) + generator.choice(["", "\n"])
        assert outcome(read, content, generator.randint(1, 40)) == outcome(read, content, WHOLE), content


@pytest.mark.parametrize("separator", [",", ", "])
def test_quoted_cells_come_back_as_written_wherever_blocks_end(separator):
    cells = ["a\r\nb", 'x",,', 'p, "q"\n, "r', "é\n" * 30 + "é", '"', "a\rb"]
    quoted = (cell.replace('"', '""') for cell in cells)
    content = "id,x\r\n" + "".join(f'{number}{separator}"{cell}"\r\n' for number, cell in enumerate(quoted))
    for block_bytes in range(1, 30):
        assert values(outcome(read, content, block_bytes), "x") == cells


@pytest.mark.slow
def test_json_lines_read_alike_wherever_blocks_end():
    generator = random.Random(0)
    schema = schema_of("id,a,b\n1,1.5,x\n")
    cells = [1, 2.5, "3", "x", None, True, [1, 2], [1.5, 2], [], {"p": 1}, {"q": 2.5}, "2024-01-31", 2**70]
    for _ in range(30):
        usual = dict(zip("ab", generator.choices(cells, k=2), strict=True))
        records = [{"id": number, **usual} for number in range(6)]
        records[generator.randrange(6)] = {"id": 9, generator.choice("ab"): generator.choice(cells)}
        content = "\n".join(json.dumps(each, indent=generator.choice([None, 1])) for each in records)
        for reader in (read, lambda source: read_writes(source, schema)):
            assert outcome(reader, content, generator.randint(1, 60)) == outcome(reader, content, WHOLE), (
                content
            )


def test_json_keys_that_first_appear_after_several_blocks_are_read(small_blocks):
    assert values(read(opened("{}\n" * 100 + '{"a": 5}\n')), "a") == [None] * 100 + [5]


def test_an_array_file_of_one_row_may_be_larger_than_a_block(small_blocks):
    assert values(read(opened(as_npy(np.ones((1, 50))))), "vector") == [[1] * 50]
    schema = schema_of(np.eye(50))
    assert values(query(as_npy(np.ones((1, 50))), schema), "vector") == [[1] * 50]


def test_broken_json_is_named_by_its_line_in_the_file(small_blocks):
    with pytest.raises(InputError, match="on line 31"):
        read(opened('{"a": 1}\n' * 30 + '{"a": }\n{"a": 1}\n'))


def test_every_parquet_type_reads_alike_in_blocks():
    numbers = range(40)
    table = pa.table(
        {
            "small": pa.array(numbers, pa.int8()),
            "huge": pa.array([*numbers[1:], 2**63], pa.uint64()),
            "gaps": pa.array([*numbers[1:], float("nan")], pa.float32()),
            "decimal": [Decimal(number) / 4 for number in numbers],
            "wait": [timedelta(number) for number in numbers],
            "moment": pa.array(numbers, pa.timestamp("ms", "CET")),
            "kind": pa.array([f"k{number // 9}" for number in numbers]).dictionary_encode(),
            "bytes": [b"x"] * 40,
            "nothing": pa.nulls(40),
            "nested": [{"p": number} for number in numbers],
            "vector": [None] * 20 + [[number, 0.1] for number in range(20)],
            "__index_level_0__": numbers,
        }
    )
    content = as_parquet(table, row_group_size=15)
    assert outcome(read, content, 300) == outcome(read, content, WHOLE)
    assert values(train(content), "huge")[-1] == str(2**63)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(120.0).reshape(40, 3),
        np.asfortranarray(np.arange(120, dtype=">i4").reshape(40, 3)),
        np.arange(120).reshape(40, 3) + np.eye(40, 3, -39, int) * (2**24 + 2),
        1000 + np.arange(120).reshape(40, 3) / 1e6,
        np.array([(number, "ab") for number in range(40)], [("n", "i2"), ("t", "U2")]),
        np.zeros((40, 2, 2)),
    ],
)
def test_an_array_file_reads_as_the_array_does(array):
    assert outcome(read, as_npy(array), 50) == outcome(read, array, WHOLE)


def test_columns_of_numbers_stand_for_a_vector_in_blocks():
    schema, rows = schema_of(np.eye(2), target=[0, 1]), [[number, 0.5] for number in range(30)]
    assert values(query("".join(f"{x},{y}\n" for x, y in rows), schema), "vector") == rows
    assert values(upsert(as_npy(np.array(rows)), schema), "vector") == rows


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "npy"])
@pytest.mark.slow
def test_a_wide_file_is_never_held_whole(form, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 17)
    matrix = np.random.default_rng(0).random((40_000, 64), np.float32)
    texts = [row.tobytes().hex() for row in matrix]
    content = {
        "csv": lambda: "\n".join(["x", *texts]).encode(),
        "jsonl": lambda: "\n".join(json.dumps({"x": text}) for text in texts).encode(),
        "parquet": lambda: as_parquet(
            pa.table({"x": list(matrix)}), use_dictionary=False, data_page_size=1 << 16
        ),
        "npy": lambda: as_npy(matrix),
    }[form]()
    (tmp_path / "rows").write_bytes(content)
    read(opened("x\n1\n2\n3\n"))  # so that what a first reading imports is not counted
    usual = pa.default_memory_pool()
    POOLS.append(pa.proxy_memory_pool(usual))
    pa.set_memory_pool(POOLS[-1])
    tracemalloc.start()
    try:
        rows = len(read(tmp_path / "rows").table)
        peak = tracemalloc.get_traced_memory()[1] + POOLS[-1].max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert rows == len(matrix)
    assert peak < (tmp_path / "rows").stat().st_size / 2
