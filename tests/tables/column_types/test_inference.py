from datetime import UTC, date, datetime

import pytest

from pgknn.errors import InputError
from tests.tables.reading import query, schema_of, train, types, values


def column(*cells, delimiter=","):
    rows = (f'"{cell}"{delimiter}k{number % 2}\n' for number, cell in enumerate(cells))
    return f"x{delimiter}key\n" + "".join(rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "+2", "-3"], [1, 2, -3]),
        ([".5", "3.", "1e3", "nan"], [0.5, 3.0, 1000.0, None]),
        (["1", "?", "NA", "-", "null", ""], [1, None, None, None, None, None]),
        (["1,5", "2"], [1.5, 2.0]),
        (["1,234,567", "12"], [1234567, 12]),
        (["1.234.567", "12"], [1234567, 12]),
        (["1 234,5", "1'000"], [1234.5, 1000.0]),
        (["$1,200.50", "($3)", "\u22124"], [1200.5, -3.0, -4.0]),
        (
            [" $1,200.50 ", " $(3.00)", " $-   ", "$   (4)", "$  -", "$   5"],
            [1200.5, -3.0, 0.0, -4.0, 0.0, 5.0],
        ),
        (["1.200,50 €", "(3,00) €", " -   € ", "-4 €", "-"], [1200.5, -3.0, 0.0, -4.0, None]),
        (["1.5", "2.5", "03"], [1.5, 2.5, 3.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["007", "12"], ["007", "12"]),
        (["0x1F", "12"], ["0x1F", "12"]),
        (["99999999999999999999", "1"], ["99999999999999999999", "1"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["NA", "?", "", "Gd"], ["NA", "?", None, "Gd"]),
        (["a", "b", "3"], ["a", "b", "3"]),
        (["Nan", "Nan"], ["Nan", "Nan"]),
        (["'tis", "'so'"], ["'tis", "'so'"]),
        (["[1, 2.5]", "", "[3,4]"], [[1.0, 2.5], None, [3.0, 4.0]]),
        (["[1. 2.]", "[3. 4.]"], [[1.0, 2.0], [3.0, 4.0]]),
        (["2024-01-31", "NA"], [date(2024, 1, 31), None]),
        (["2024/1/31", "5 Jan 2024", "March 3rd, 2024"], [date(2024, *d) for d in [(1, 31), (1, 5), (3, 3)]]),
        (["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
        (["01/02/2024", "02/13/2024"], [date(2024, 1, 2), date(2024, 2, 13)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["1949-01", "1949-02"], [date(1949, 1, 1), date(1949, 2, 1)]),
        (["1/13/2024 12:05 AM", "1/13/2024 1:05 PM"], [datetime(2024, 1, 13, h, 5) for h in (0, 13)]),
        (["2024-01-31T10:00:00+02:00", "2024-01-31 08:00 UTC"], [datetime(2024, 1, 31, 8, tzinfo=UTC)] * 2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_cells_are_read_as_what_they_spell(cells, expected):
    found = values(train(column(*cells)), "x")
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "oops"], r"row 3 \(line 4\): 'oops' is not a number.*categorical=\['x'\]"),
        (["1", "inf"], "row 2.*infinite"),
        (["1", "1e101"], "row 2.*1e100"),
        (["1.5", "2.5", "3,5"], "row 3.*decimal point"),
        (["$1", "€2"], "row 2.*one currency"),
        ([f"{number}.5 mm" for number in range(11)], r"row 1.*'0.5 mm' has a unit.*categorical=\['x'\]"),
        (["5%", "0.1"], "row 2.*percentages"),
        (["01/02/2024", "03/04/2024"], "row 1.*ambiguous"),
        (["0000-01-01"], "not a date"),
        (["13/02/24"], "two-digit year"),
        (["2024-02-28", "2024-02-30"], "row 2.*not a date"),
        (["2024-02-27", "2024-02-28", "soon"], "row 3.*not a date"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], "row 2.*no time zone"),
        (["[1, 2]", "[3, 4]", "[5.5]"], "row 3.*1 components, not 2"),
        (["[1, 2]", "[3, nan]"], "row 2.*component 1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_or_ambiguous_cell_is_named(cells, message):
    with pytest.raises(InputError, match=f"Column 'x', .*{message}"):
        train(column(*cells))


def test_a_stray_word_is_found_far_down_a_long_column():
    with pytest.raises(InputError, match=r"row 5002 .*'n0ne'"):
        train(column(*range(5001), "n0ne", *range(5000)))


@pytest.mark.parametrize("option", ["categorical", "exclude"])
def test_a_word_among_numbers_is_text_where_nothing_is_measured(option):
    assert values(train(column("2", "4", "more"), **{option: ["x"]}), "x") == ["2", "4", "more"]


def test_codes_that_are_often_plain_digits_are_text():
    tickets = [*range(1000, 1060), *(f"PC {number}" for number in range(20))]
    assert types(train(column(*tickets)))["x"] == "text"


def test_a_few_amounts_with_a_unit_and_codes_that_end_in_letters_are_categories():
    for cells in (["36 months", "60 months"], [f"{row}{seat}" for row in range(1, 9) for seat in "AB"]):
        assert values(train(column(*cells)), "x") == cells


def test_declared_categories_that_differ_only_as_text_stay_apart():
    assert values(train(column("1.1", "1.10"), categorical="x"), "x") == ["1.1", "1.10"]
    assert values(train(column("10%", "20%"), categorical="x"), "x") == ["10%", "20%"]


def test_three_digits_after_a_mark_follow_the_rest_of_the_file():
    assert values(train("x;y\n1.234;0,5\n"), "x") == [1234]
    assert values(train("x;y\n1,234;0,5\n"), "x") == [1.234]
    assert values(train("x;y\n1,234;0.5\n"), "x") == [1234]
    with pytest.raises(InputError, match="decimal comma or a thousands separator"):
        train("x;y\n1,234;5\n")
    with pytest.raises(InputError, match=r"'1\.234' may have a decimal point or a thousands separator"):
        train("x;y\n987;4\n1.234;5\n")
    assert values(train("x;y\n1.2340;4\n5.678;5\n"), "x") == [1.234, 5.678]
    assert "thousands separator" in train('x,y\n"1,234",5\n').notes[0]


def test_a_query_is_read_by_the_stored_types_not_its_own():
    schema = schema_of("code,grade,size\n007,NA,1.5\nA1,Gd,2\n")
    read = query("code,grade,size\n1.0,NA,007\n012,,NA\n", schema)
    assert read.table.to_pydict() == {"code": ["1.0", "012"], "grade": ["NA", None], "size": [7.0, None]}


def test_a_target_of_na_is_missing_at_create_and_after():
    content = "x,y\n5,None\n6,NA\n7,?\n8,-\n"
    assert values(train(content, target="y"), "y") == ["None", None, None, "-"]
    assert values(query(content, schema_of(content, target="y"), labeled=True), "y") == [
        "None",
        None,
        None,
        "-",
    ]


def test_labels_keep_their_type():
    assert values(train("x,y\n5,01\n6,1\n", target="y"), "y") == ["01", "1"]
    assert types(train({"x": [5, 6], "y": ["1", "2"]}, target="y"))["y"] == "text"
    assert types(train("x,y\n5,True\n6,False\n", target="y"))["y"] == "boolean"
    assert values(train("x,y\n5,1\n6,2\n7,other\n", target="y", task="classification"), "y")[0] == "1"
    with pytest.raises(InputError, match=r"'other' is not a number.*task='classification'"):
        train("x,y\n5,1\n6,2\n7,other\n", target="y")


def test_integers_that_floats_cannot_tell_apart_are_pointed_out():
    assert "2^53" in train(column(2**53, 2**53 + 1)).notes[0]
