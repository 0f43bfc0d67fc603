import gzip
import io
import json
import sys
import tempfile
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet

from pgknn.errors import InputError
from pgknn.tables import read_training
from tests.tables.reading import query, schema_of, train, types, upsert, values

CLEAN = "size,town,label\n1.5,Oslo,a\n2500.25,Bern,b\n,Oslo,a\n"
ROWS = {"size": [1.5, 2500.25, None], "town": ["Oslo", "Bern", "Oslo"], "label": ["a", "b", "a"]}

FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": "size;town;label\n1,5;Oslo;a\n2.500,25;Bern;b\n;Oslo;a\n",
    "thousands": CLEAN.replace("2500.25", '"2,500.25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("a\n", "a\n\n,,\n , ,\n,\n  \n"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "comments": "# made today\n# by hand\n# for you\n# and me\n# alone\n" + CLEAN + "# the end\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": 'size, "town", "label"\n1.5, "Oslo", "a"\n2500.25, "Bern", "b"\n, "Oslo", "a"\n',
    "separator ends every line": CLEAN.replace("\n", ",\n"),
    "separator ends the rows": "size,town,label\n1.5,Oslo,a,\n2500.25,Bern,b,\n,Oslo,a,\n",
    "separator ends the header": CLEAN.replace("label", "label,"),
    "units": CLEAN.replace("label\n", "label\nmm,,\n"),
    "units under a title": "Report\n" + CLEAN.replace("label\n", "label\n(kg/m²),-,[name]\n"),
    "question mark": CLEAN.replace("\n,Oslo", "\n?,Oslo"),
    "NA": CLEAN.replace("\n,Oslo", "\nNA,Oslo"),
    "json lines": (
        '{"size": 1.5, "town": "Oslo", "label": "a"}\n{"size": 2500.25, "town": "Bern", "label": "b"}\n\n'
        '{"size": null, "town": "Oslo", "label": "a"}\n'
    ),
    **{
        f"json by {orient}": pd.DataFrame(ROWS).to_json(orient=orient, index=index, indent=indent)
        for orient, index, indent in [
            ("columns", True, 0),
            ("index", True, 1),
            ("split", True, 0),
            ("table", False, 1),
        ]
    },
    "json of lists": json.dumps(ROWS),
    "json under a key": f'{{"towns": {pd.DataFrame(ROWS).to_json(orient="records")}}}',
    **{f"dict by {orient}": pd.DataFrame(ROWS).to_dict(orient) for orient in ("dict", "index")},
    "json with mixed types": (
        '[{"size": 1.5, "town": "Oslo", "label": "a"}, {"size": "2500.25", "town": "Bern", "label": "b"},'
        '{"size": "NA", "town": "Oslo", "label": "a"}]'
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_gives_the_clean_rows_to_every_reader(form):
    schema = schema_of(CLEAN, target="label")
    assert train(FORMS[form], target="label").table.drop_columns("id").to_pydict() == ROWS
    assert query(FORMS[form], schema, labeled=True).table.to_pydict() == ROWS
    assert upsert(FORMS[form], schema).table.to_pydict() == ROWS


def test_paths_standard_input_and_text_streams_are_read(tmp_path, monkeypatch):
    clean = train(CLEAN).table
    (tmp_path / "rows.csv").write_text(CLEAN)
    parquet.write_table(clean, tmp_path / "rows.parquet")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    for source in (tmp_path / "rows.csv", str(tmp_path / "rows.parquet"), "-", io.StringIO(CLEAN)):
        assert read_training(source, name="d").table == clean


def test_a_temporary_file_is_read_and_a_frame_with_a_column_called_read_is_no_file(tmp_path):
    with tempfile.NamedTemporaryFile("w+", dir=tmp_path) as file:
        file.write(CLEAN)
        file.seek(0)
        assert read_training(file, name="d").table == train(CLEAN).table
    assert values(train(pd.DataFrame({"read": [5, 9]})), "read") == [5, 9]


def test_npy_is_an_array_and_never_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    assert values(train(tmp_path / "x.npy"), "vector") == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match="allow_pickle"):
        train(tmp_path / "objects.npy")


def test_a_workbook_keeps_types_and_every_digit(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported today"])
    page = book.create_sheet("rows")
    for row in (
        ["Report"],
        [],
        ["x", "code", "day", "at", "ok"],
        [0.123456789012345, "007", date(2024, 1, 31), datetime(2024, 1, 31, 8, 30), True],
        [1e-12, "012", date(2024, 2, 1), datetime(2024, 2, 1), False],
    ):
        page.append(row)
    book.save(tmp_path / "rows.xlsx")
    assert train(tmp_path / "rows.xlsx").table.drop_columns("id").to_pydict() == {
        "x": [0.123456789012345, 1e-12],
        "code": ["007", "012"],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
        "at": [datetime(2024, 1, 31, 8, 30), datetime(2024, 2, 1)],
        "ok": [True, False],
    }


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def test_error_cells_are_counted_and_the_first_is_named():
    rows = [["x", "y"], [5, "a"], [7, "#REF!"], ["#DIV/0!", "b"]]
    read = train(workbook([], *([None] * 25 + row for row in rows)))
    assert (values(read, "x"), values(read, "y")) == ([5, 7, None], ["a", None, "b"])
    assert "2 in all, from AA4 of sheet 'Sheet'" in read.notes[0]


def test_a_column_of_formulas_without_results_is_pointed_out():
    (note,) = train(workbook(["x", "twice"], [5, "=A2*2"], [7, "=A3*2"])).notes
    assert "no values: 'twice'. If they hold formulas" in note
    assert train(workbook(["x", "twice"], [5, 10], [7, None])).notes == ()


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
@pytest.mark.parametrize("labels", [[7, 3, 5], ["p", "q", "r"], ["007", "7", "8"]])
def test_row_labels_in_json_are_kept_as_from_csv(orient, labels):
    frame = pd.DataFrame(ROWS, index=labels)
    read, clean = (train(text, target="label") for text in (frame.to_json(orient=orient), frame.to_csv()))
    assert (read.table, read.exclude) == (clean.table, clean.exclude)


def test_a_target_named_in_rows_without_names_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"no column names.*'label'.*orient='records'"):
        train(pd.DataFrame(ROWS).to_json(orient="values"), target="label")


def test_a_column_of_dicts_beside_others_is_not_taken_for_the_rows():
    assert values(train({"x": np.array([5, 7]), "data": [{"a": 1}, {"a": 2}]}), "x") == [5, 7]


def test_one_json_object_may_still_be_one_row():
    assert values(query('{"vector": [1, 2]}', schema_of(np.eye(2))), "vector") == [[1, 2]]
    assert values(query('{"x": 5, "data": [{"x": 6}]}', schema_of("x\n1\n")), "x") == [5]


def test_json_keeps_long_integers_dates_and_zones():
    read = train('{"id": 12345678901234567890123, "day": "2024-01-31", "at": "2024-01-31T10:00:00+02:00"}\n')
    assert values(read, "id") == ["12345678901234567890123"]
    assert types(read) == {"id": "text", "day": "date", "at": "timestamptz"}
    assert types(train('{"day": "2024-01-31", "at": "2024-01-31T10:00:00Z"}\n'))["at"] == "timestamptz"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 has 1 cell"),
        ("c,n\n#fff,1\n#000\n#111,2\n", "Line 3 has 1 cell"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ("a,b\nr1,1,2\nr2,3,4\n", "Line 1 has 2 cells"),
        ('a,b\n1,"x\n2,y\n', "Line 2 opens a quote"),
        ("a,b,a\n1,2,3\n", "Columns 1 and 3 are both named 'a'"),
        ("a,b\n1,x\0y\n", "NUL byte on line 2"),
        ("a,b\n1,café\n".encode("latin-1"), "not UTF-8 text: line 2"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged"),  # or the time would be in its id
        (b"PK\x03\x04junk", "not a readable workbook"),
        ('{"a": 1}\n{"a": \n{"a": 3}\n', "not valid JSON Lines"),
        ('{"a": {"p": 1}, "b": {"p": 2}}', "'a', may name columns or rows.*orient='records'"),
        ('{"n": 1, "pets": [{"a": 1}]}', "may be rows under 'pets'"),
        ('{"train": [{"a": 1}], "test": [{"a": 2}]}', "may be rows under 'train'"),
        ('{"columns": ["a", "a"], "data": [[1, 2]]}', "repeats a name"),
        ('{"columns": ["a"], "data": [[1, 2]]}', "does not fit"),
        (",".join(f"c{n}" for n in range(1002)) + "\n", "1,002 columns"),
        ("n" * 1001 + ",b\n1,2\n", "at most 1,000 characters"),
        ("a,b\n1," + "x" * 1_000_001 + "\n", r"row 1 \(line 2\).*1 MB"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=f"Dataset 'd': .*{message}"):
        train(content)


def test_an_empty_json_file_makes_no_dataset_and_asks_nothing(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n")
    with pytest.raises(InputError, match="empty"):
        train(tmp_path / "rows.jsonl")
    assert len(query(tmp_path / "rows.jsonl", schema_of(CLEAN)).table) == 0


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.csv.*No such file"):
        train(tmp_path / "nowhere.csv")


def test_a_fault_is_placed_by_its_line_past_titles_blanks_and_long_cells():
    with pytest.raises(InputError, match=r"row 3 \(line 7\): 'oops'"):
        train('Title\nx,note\n1,"two\nlines"\n\n2,b\noops,c\n')


def test_a_last_row_called_total_is_left_out_only_if_it_is_the_sum():
    assert values(train("brand,sales\nShell,5\nEsso,6\nTotal,7\n"), "sales") == [5, 6, 7]
    read = train("brand,sales\nShell,5\nEsso,6\nTotal,11\n")
    assert (values(read, "sales"), read.notes) == ([5, 6], ("The totals in row 3 (line 4) were left out.",))


@pytest.mark.parametrize("options", [{}, {"exclude": "width"}, {"categorical": ["width", "mass"]}])
def test_a_row_of_units_is_left_out_whatever_part_its_columns_play(options):
    read = train("width,mass,day\nmm,g,UTC\n5,7.5,2024-01-31\n", **options)
    assert read.table == train("width,mass,day\n5,7.5,2024-01-31\n", **options).table
    assert read.notes == ("Line 2 was taken for units and skipped: 'mm, g, UTC'.",)


@pytest.mark.parametrize("first", ["oops,7,", "oops,,a", "oops,?,a"])
def test_a_first_row_with_any_data_is_not_taken_for_units(first):
    with pytest.raises(InputError, match=r"row 1 \(line 2\): 'oops' is not a number"):
        train(f"width,mass,label\n{first}\n5,6,a\n7,8,b\n")


@pytest.mark.parametrize("content", ["1.5,2,a\n2.5,3,b\n", "?,2,a\n2.5,3,b\n", "p,x,s\ne,x,y\np,b,s\n"])
def test_a_missing_header_is_refused_until_it_is_declared(content):
    with pytest.raises(InputError, match=r"Line 1 looks like data.*header=False"):
        train(content)
    read = train(content, header=False, target=3)
    assert read.table.column_names == ["id", "1", "2", "3"]
    assert (read.target, read.table.num_rows) == ("3", content.count("\n"))
    assert train(content, header=True).table.num_rows == content.count("\n") - 1


def test_names_that_are_numbers_pass_beside_one_that_cannot_be_data():
    assert train("0,1,label\n5,6,a\n7,8,b\n", target="label").table.num_rows == 2
    assert train("size,2019\n5,6\n7,8\n").table.column_names == ["id", "size", "2019"]


@pytest.mark.parametrize("content", ["7,1.5,x,a\n", "7,1.5,x\n", "1.5,x\n"])
def test_a_headerless_query_matches_the_columns_or_the_features_by_position(content):
    schema = schema_of("id,size,town,label\n1,2.5,y,a\n", target="label")
    read = query(content, schema)
    assert read.table.to_pydict() == {"size": [1.5], "town": ["x"]}
    assert "no header" in read.notes[0]


def test_a_dataset_from_a_headerless_file_takes_another_without_remark():
    schema = schema_of("p,x,s\ne,x,y\n", header=False, target=1)
    read = query("e,b,s\n", schema, labeled=True)
    assert (read.table.to_pylist(), read.notes) == ([{"2": "b", "3": "s", "1": "e"}], ())


def test_a_header_with_the_wrong_names_is_not_taken_for_a_row():
    with pytest.raises(InputError, match="lack the feature columns 'cap', 'odor'"):
        query("top,smell\nx,y\n", schema_of("cap,odor\nx,y\n"))


def test_a_headerless_file_of_numbers_queries_a_vector():
    schema = schema_of(np.eye(3), target=["a", "b", "c"])
    read = query("1,2,3,b\n", schema, labeled=True)
    assert read.table.to_pylist() == [{"vector": [1, 2, 3], "target": "b"}]


def test_a_code_among_numbers_does_not_make_the_first_row_a_header():
    with pytest.raises(InputError, match="looks like data"):
        train("0,22,A/5 21171,7.25\n1,38,17599,71.3\n1,26,113803,7.9\n")


def test_a_row_that_spells_the_column_numbers_is_not_silently_a_header():
    schema = schema_of("5,6,7,a\n", header=False, target=4)
    with pytest.raises(InputError, match="header=False"):
        query("1,2,3\n", schema)
    assert query("2,1,3\n", schema).table.num_rows == 1


def test_a_quoted_blank_is_a_row_of_a_file_with_one_column():
    assert values(query('x\n1\n""\n\n3\n""\n', schema_of("x\n5\n")), "x") == [1, None, 3, None]


@pytest.mark.parametrize(
    ("text", "sizes", "lines"),
    [
        ("size,town\n1,a\n,\n2,b\n", [1, None, 2], "line 3"),
        (
            'size;town\r\n;\r\n1;a\r\n\r\n"";""\r\n;;\r\n2;b\r\n;\r\n',
            [None, 1, None, None, 2],
            "lines 2, 5, 6",
        ),
        (',\nsize,town\n1,"a\n,\nb"\n , \n2,b\n', [1, None, 2], "line 6"),
        (",\n1,a\n2,b\n", [None, 1, 2], "line 1"),
        (",\nsize,town\n1,a\n\n2,b\n,\n,\n", [1, 2], None),
    ],
)
def test_a_row_of_empty_cells_keeps_its_place_among_queries(text, sizes, lines):
    read = query(text, schema_of("size,town\n1.5,a\n2.5,a\n"))
    assert values(read, "size") == sizes
    named = [note.partition(": ")[2].partition(".")[0] for note in read.notes if "empty cells" in note]
    assert named == ([lines] if lines else [])


def test_an_empty_row_of_a_workbook_is_a_query_and_has_no_id(tmp_path):
    frame = pd.DataFrame({"id": ["p", None, "q"], "size": [1, None, 2], "town": ["a", None, "b"]})
    frame.to_excel(tmp_path / "q.xlsx", index=False)
    read = query(tmp_path / "q.xlsx", schema_of("size,town\n1.5,a\n2.5,a\n"))
    assert (values(read, "size"), read.kept["id"].to_pylist()) == ([1, None, 2], ["p", None, "q"])
