import json
import sys
from pathlib import Path

import pytest

QUERY = "strength,acid\n7,3\n"
SERIES = "x,y\n1,23\n1.2,17\n3.2,12\n4,27\n5.1,8\n"


def test_predict_prints_the_id_then_kept_columns_then_the_answers(cli, towels):
    given = "note,acid,strength,id,prediction\n=1+1,3,7,007,old\n"
    (row,) = cli("predict", "towels", "-", "--proba", "--keep", "note,prediction", stdin=given).rows
    assert list(row) == ["id", "note", "input_prediction", "prediction", "proba_Bad", "proba_Good"]
    assert list(row.values())[:4] == ["007", "'=1+1", "old", "Good"]
    assert float(row["proba_Good"]) == pytest.approx(2 / 3)


def test_settings_and_filters_hold_for_one_call(cli, towels):
    assert cli("predict", "towels", "-", "--class-weight", "Bad=3", stdin=QUERY).out == "prediction\nBad\n"
    assert cli("predict", "towels", "-", "--where", "maker=y", stdin=QUERY).out == "prediction\nBad\n"
    assert cli("predict", "towels", "-", stdin=QUERY).out == "prediction\nGood\n"


def test_no_matching_row_gives_null(cli, towels):
    ran = cli("predict", "towels", "-", "--where", "maker=z", "--proba", "--json", stdin=QUERY)
    assert ran.json == [{"prediction": None, "proba_Bad": None, "proba_Good": None}]
    assert cli("predict", "towels", "-", "--where", "maker=z", stdin=QUERY).rows == [{"prediction": ""}]


def test_no_queries_give_no_rows(cli, towels):
    assert cli("predict", "towels", "-", stdin="acid,strength\n").out == "prediction\n"
    assert cli("neighbors", "towels", "-", "--json", stdin="acid,strength\n").json == []
    assert cli("neighbors", "towels", "-", "--radius", 0.1, stdin=QUERY).rows == []


def test_confidence_gives_the_sets_and_intervals_of_python(cli, db):
    rows = [{"x": x, "y": x + x % 7 / 3, "side": "a,b" if x + x % 9 < 40 else 'c"'} for x in range(80)]
    labels = db.create("labels", rows, target="side", features=["x"])
    values = db.create("values", rows, target="y", features=["x"])
    queries = [{"x": 1}, {"x": 36}]
    sets = cli("predict", "labels", "-", "--confidence", 0.95, stdin="x\n1\n36\n").rows
    assert [json.loads(row["set"]) for row in sets] == labels.predict_set(queries, confidence=0.95)
    spans = cli("predict", "values", "-", "--confidence", 0.9, "--json", stdin="x\n1\n36\n").json
    low, high = values.predict_interval(queries, confidence=0.9)
    assert [(row["low"], row["high"]) for row in spans] == list(zip(low, high, strict=True))


def test_details_and_outlier_scores_are_those_of_python(cli, db):
    ds = db.create("labels", [{"x": x, "side": x + x % 9 < 40} for x in range(80)], target="side")
    expected, given = ds.predict_details([{"x": 36}, {"x": 500}], proba=True), "x\n36\n500\n"
    found = cli("predict", "labels", "-", "--details", "--proba", "--json", stdin=given).json
    assert found == expected.to_dict("records")
    scored = cli("outlier-score", "labels", "-", "--keep", "x", "--json", stdin=given).json
    assert scored == expected[["outlier_score"]].assign(x=[36, 500]).to_dict("records")


def test_a_data_warning_is_a_note_and_infinity_is_null(cli):
    cli("create", "series", "-", "--target", "y", "--task", "regression", "-k", 2, stdin=SERIES)
    ran = cli("predict", "series", "-", "--confidence", 0.99, "--json", stdin="x\n2\n")
    assert ran.err.startswith("Note: ")
    assert (ran.json[0]["low"], ran.json[0]["high"]) == (None, None)


def test_neighbors_come_with_their_stored_columns(cli, towels):
    found = cli("neighbors", "towels", "-", "--json", stdin=QUERY).json
    assert [(row["query"], row["rank"], row["id"], row["quality"]) for row in found] == [
        (0, 1, 3, "Good"),
        (0, 2, 4, "Good"),
        (0, 3, 1, "Bad"),
    ]
    assert [row["distance"] for row in found] == pytest.approx([3, 13**0.5, 4])


@pytest.mark.parametrize("extent", [("-k", 1), ("--radius", 3)])
def test_a_stored_row_is_not_its_own_neighbor(cli, towels, extent):
    found = cli("neighbors", "towels", "--id", 4, "--id", 1, *extent, "--json").json
    assert [(row["query"], row["id"], row["distance"]) for row in found] == [(4, 3, 2), (1, 2, 3)]


def test_explain_score_and_evaluate_print_their_results(cli, towels):
    why = cli("explain", "towels", "-", "--json", "--plot", "why.png", stdin=QUERY).json
    assert (why["prediction"], why["rival"]["id"]) == ("Good", 1)
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    labelled = "acid,strength,truth\n3,7,Good\n3,7,Bad\n"
    assert cli("score", "towels", "-", "--target", "truth", stdin=labelled).out == "0.5\n"
    assert cli("evaluate", "towels", "-k", 1, "--json").json["scores"]["accuracy"] == 1


@pytest.mark.slow
def test_a_learned_regression_shows_its_reasons_comparables_and_curves(cli):
    rows = "".join(f"{x * 1.5},{x * 7 % 5},{2.5 * x}\n" for x in range(40))
    cli("create", "sales", "-", "--target", "y", "--metric", "learned", stdin=f"area,door,y\n{rows}")
    why = cli("explain", "sales", "--id", 3, "--json").json
    assert list(why["reasons"]) == list(why["without"]) == ["area", "door"]
    assert sum(row["weight"] * row["adjusted"] for row in why["neighbors"]) == pytest.approx(
        why["prediction"]
    )
    alone = ["explain", "sales", "--id", 3, "--features", "area"]
    assert all(words in cli(*alone).out for words in ("Comparables", "Left out: door."))
    assert cli(*alone, "--json").json["reasons"] is None
    assert cli(*alone, "--json", "--reasons").json["reasons"]["area"] > 0
    curves = cli("feature-curves", "sales", "--plot", "curves.svg").rows
    assert list(curves[0]) == ["feature", "part", "value", "distance", "adjustment", "share"]
    assert "typical value" in Path("curves.svg").read_text()
    cli("plot", "sales", "fit.png", "--features", "area")


def test_a_series_is_smoothed_and_plotted(cli):
    cli("create", "series", "-", "--target", "y", "--task", "regression", stdin=SERIES)
    curve = cli("smooth", "series", 0, 6, "--step", 0.1, "-k", 4, "--json").json
    assert (len(curve), curve[0], curve[-1]) == (
        61,
        {"x": 0, "prediction": 19.75},
        {"x": 6, "prediction": 16},
    )
    assert cli("smooth", "series", "--start", -1, "--step", 9, "-k", 1).out == "x,prediction\n-1.0,23.0\n"
    cli("plot", "series", "fit.svg", "-k", "1..2")
    assert "K = 2" in Path("fit.svg").read_text()
    assert ".png" in cli("plot", "series", "fit.txt", status=1).err


def test_smooth_steps_over_dates(cli):
    days = "day,y\n2020-01-01,0.5\n2020-01-09,1.5\n2020-01-20,9\n"
    cli("create", "days", "-", "--target", "y", "-k", 1, stdin=days)
    ran = cli("smooth", "days", "2020-01-01", "2020-01-08", "--step", "7D")
    assert ran.out == "day,prediction\n2020-01-01,0.5\n2020-01-08,1.5\n"


def test_a_terminal_gets_a_table_in_which_text_stays_text(cli, db, monkeypatch):
    label = "[red]\x1b]0;title\x07"
    db.create("odd", [{"x": 0, "y": label}, {"x": 9, "y": "b"}], target="y", k=1)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    ran = cli("predict", "odd", "-", stdin="x\n" + "1\n" * 250)
    assert ran.out.count(r"[red]\x1b]0;title\x07") == 200
    assert "\x07" not in ran.out
    assert "50 more rows" in ran.out


def test_an_error_names_the_fault_and_carries_no_escape_code(cli, towels):
    assert "'strength'" in cli("predict", "towels", "-", stdin="acid\n3\n", status=1).err
    assert "\x1b" not in cli("describe", "no\x1b[2Jsuch", status=1).err
