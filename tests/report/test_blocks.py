import io
import re
from html import escape

import pytest
from rich.cells import cell_len
from rich.console import Console

from pgknn.report import notebook, reasons, terminal
from pgknn.report.blocks import Highlight, KeyValues, Line, Table, ValidationCurve
from pgknn.report.neighborhood import Neighborhood
from pgknn.report.neighborhood_picture import draw

HOSTILE = "[bold]<b>x</b>\x1b[2J\u202e:fire:"
SPELLED = r"[bold]<b>x</b>\x1b[2J\u202e:fire:"


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def text_of(*blocks):
    return terminal.as_text(terminal.render(blocks))


def test_users_text_stays_text_in_every_kind_of_block():
    blocks = [
        Line(HOSTILE),
        KeyValues({"a": HOSTILE}),
        Table([HOSTILE], [[HOSTILE], [Highlight(HOSTILE)]], HOSTILE),
    ]
    coloured = io.StringIO()
    Console(file=coloured, force_terminal=True).print(terminal.render(blocks))
    assert coloured.getvalue().count(SPELLED) == 6
    assert "\x1b[2J" not in coloured.getvalue()
    assert notebook.render(blocks).count(escape(SPELLED)) == 6


def test_long_names_that_start_alike_stay_apart():
    names = [f"{'a_long_way_round_' * 9}{end}" for end in ("left", "right")]
    *_, first, second = text_of(Table(["name", "n"], [[name, 1] for name in names])).splitlines()
    assert "left" in first
    assert "right" in second


def test_decimal_points_line_up():
    assert text_of(Table(["n"], [[1.25], [300], [10.5]])).splitlines()[2:] == ["  1.25", "300", " 10.5"]


def test_a_wide_table_is_cut_into_pieces_that_keep_whole_cells_and_their_key():
    header = ["id", *(f"a_rather_long_name_{number}" for number in range(40))]
    text = text_of(Table(header, [["first", *range(1_000_000, 1_000_040)]]))
    drawn = re.findall(r"1000\d{3}", text)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert text.count("first") == terminal.MAX_PIECES
    assert text.endswith(f"… {40 - len(drawn)} more columns")


def test_a_flat_training_curve_leaves_the_whole_height_to_validation():
    curve = ValidationCurve("error", [1, 2, 3], [0.30, 0.29, 0.31], [0, 0, 0], [0, 0, 0], chosen=2)
    *_, lowest, _, _, legend = text_of(curve).splitlines()
    assert "◆" in lowest
    assert "training: 0 at every K" in legend


def test_a_change_that_rounds_to_zero_has_no_sign():
    near = Neighborhood("classification", "c", {}, {}, {}, "a", {}, {}, 0, [], [], None, "")
    changes = {"x": -0.5, "y": 0.25, "z": -1e-5, "w": 1e-5}
    answers = {name: reasons.AnswerWithout("a", change) for name, change in changes.items()}
    picture = draw("", near, [reasons.bars(near.task, answers)])
    assert [row[-1].text for row in reasons.table(near, answers).rows] == ["-50.0%", "+25.0%", "0.0%", "0.0%"]
    assert [each.get_text() for each in picture.axes[-1].texts] == ["\u221250.0%", "+25.0%", "0.0%", "0.0%"]
