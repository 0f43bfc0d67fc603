import csv
import io
import json
import random
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from pgknn.errors import InputError
from pgknn.tables import read_training, write_csv, write_file
from tests.tables.reading import train

TEXTS = [
    *("007", "1", "1.5", "-3", "NA", "?", "", " ", " padded ", "\xa0x"),
    *("=1+1", "'=x", "''=x", "'", "'1", "'tis", "5 mm", "'5 mm", "+1.2.3"),
    *("+", "-", "@a", "true", "inf", "2024-01-31", "Mon, 5 Jan 2024", "1/2/24", "[1, 2]", "1,5", "$3", "5%"),
    *('a"b', '"', "a;b", "a\tb", "a\nb", "a\r\nb", "a\n", "#x", "é", "word", "Total", "9" * 25, None),
]
TYPED = pa.table(
    {
        "id": ["1", "2", "3"],
        "text": ["007", "", "=1+1"],
        "float": [1.0, 0.1 + 0.2, None],
        "whole": [1.0, 2.0, -1e22],
        "integer": [2**62 + 1, None, -1],
        "boolean": [True, None, False],
        "date": [date(2024, 1, 31), None, date(1, 1, 1)],
        "timestamp": [datetime(2024, 1, 31), datetime(2024, 1, 31, 1, 2, 3, 4), None],
        "zoned": [datetime(2024, 1, 31, tzinfo=UTC), None, None],
        "vector": pa.array([[0.1, 1e-30], None, [3, 1.2345678e12]], pa.list_(pa.float32(), 2)),
        "=name, odd": ["NA", "x", None],
    }
)


@pytest.mark.parametrize("name", ["r.csv", "r.tsv", "r.CSV.gz", "r.parquet", "r.jsonl", "r.jsonl.gz"])
def test_export_then_create_gives_the_same_rows_and_types(name, tmp_path):
    write_file(TYPED.to_batches(2), TYPED.schema, tmp_path / name, target="=name, odd")
    assert train(tmp_path / name, target="=name, odd").table == TYPED


@pytest.mark.slow
@pytest.mark.parametrize("batch_rows", [1, 4])
def test_any_text_survives_csv(batch_rows, tmp_path):
    generator = random.Random(batch_rows)
    columns = {f"c{n}": generator.choices(generator.sample(TEXTS, 2), k=4) for n in range(120)}
    columns |= {f"alone{n}": [text, text, None, text] for n, text in enumerate(TEXTS)}
    columns = {name: texts for name, texts in columns.items() if any(text is not None for text in texts)}
    table = pa.table({"id": range(4), **columns, "label": ["NA", "?", None, "word"]})
    for rows, target in [(table, "label"), *((table.select(["id", f"c{n}"]), f"c{n}") for n in range(3))]:
        write_file(rows.to_batches(batch_rows), rows.schema, tmp_path / "r.csv", target=target)
        assert read_training(tmp_path / "r.csv", name="d", target=target).table == rows


def test_any_text_survives_json_lines_and_other_programs_read_the_same(tmp_path):
    texts = [text for text in TEXTS if text is not None] + ["-Infinity", "\n1\x0b", "\\u0031", "\x01"]
    table = pa.table({"id": [0, 1], **{f'c"{n}': [text, None] for n, text in enumerate(texts)}})
    write_file([table], table.schema, tmp_path / "r.jsonl")
    assert list(map(json.loads, (tmp_path / "r.jsonl").read_bytes().splitlines())) == table.to_pylist()
    assert read_training(tmp_path / "r.jsonl", name="d").table == table


@pytest.mark.parametrize("name", ["r.csv", "r.jsonl"])
def test_text_that_reads_as_amounts_with_a_unit_survives(name, tmp_path):
    table = pa.table({"id": range(12), "size": [f"{number} mm" for number in range(12)]})
    write_file([table], table.schema, tmp_path / name)
    assert train(tmp_path / name).table == table


def test_piped_csv_guards_formulas_and_nothing_else():
    table = pa.table({"=a": ["=1+1", "@x", "-2+3", "\t=x", "01", "-1", "+", "NA", "<=50K"]})
    stream = io.BytesIO()
    write_csv([table], table.schema, stream)
    cells = [cell for (cell,) in csv.reader(io.StringIO(stream.getvalue().decode()))]
    assert cells == ["'=a", "'=1+1", "'@x", "'-2+3", "'\t=x", "01", "-1", "+", "NA", "<=50K"]


def test_a_dash_is_csv_on_standard_output(capsysbinary):
    table = pa.table({"a": [1], "b": ["x"]})
    write_file([table], table.schema, "-")
    assert capsysbinary.readouterr().out == b"a,b\n1,x\n"


def test_a_failed_export_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        yield TYPED
        raise KeyboardInterrupt

    (tmp_path / "r.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_file(interrupted(), TYPED.schema, tmp_path / "r.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("r.txt", "End it in"), ("nowhere/r.csv", "Cannot write")])
def test_a_bad_destination_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_file([TYPED], TYPED.schema, tmp_path / name)
