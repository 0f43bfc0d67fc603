import numpy as np
import pytest
from rich.cells import cell_len

from pgknn import Trial, TuneResult


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def words_by_line(view):
    return [line.split() for line in str(view).splitlines()]


def sweep(scores, scoring="accuracy"):
    fixed = {"weights": "uniform", "metric": "euclidean", "p": 2, "scaling": "auto"}
    trials = [Trial({"k": k, **fixed}, score, 0.01, 1 - k / 1000) for k, score in scores.items()]
    chosen = max(trials, key=lambda trial: np.nan_to_num(trial.score))
    return TuneResult(
        7, "birds", "5 folds", 100, scoring, chosen.settings, 0.5, [], ["Mind."], trials, chosen, dict, dict
    )


def test_an_explanation_shows_the_vote_the_rows_what_was_filled_and_the_rival(db):
    rows = [(0, 10, "near"), (1, None, "near"), (2, 30, "near"), (50, 20, "far")]
    dataset = db.create("d", [dict(zip("xyc", row, strict=True)) for row in rows], target="c", scaling="none")
    why = dataset.explain({"x": 0, "y": 20}, k=2)
    lines = words_by_line(why)
    assert str(why).startswith("d: c = near for the query")
    assert ["1", "1", "near", "0.5", "1", "*20"] in lines
    assert ["3", "50", "far", "0", "50", "20"] in lines
    assert [line[:2] for line in lines[-2:]] == [["x", "50.0%"], ["y", "50.0%"]]
    assert "another label is 3 (far), at distance 50" in str(why)
    assert ">*20</i>" in why._repr_html_()


def test_an_evaluation_shows_the_baseline_the_confusion_and_missed_classes(db):
    rows = [{"x": x / 2, "risk": "bad" if x % 10 == 5 else "good"} for x in range(40)]
    shown = db.create("credit", rows, target="risk").evaluate()
    lines = words_by_line(shown)
    assert ["accuracy", "0.9", "0.9"] in lines
    assert ["bad", "0", "4"] in lines
    assert "Note: Most rows of 'bad'" in str(shown)


def test_many_classes_wide_vectors_and_long_names_fit_a_screen_or_two(db):
    random = np.random.default_rng(0)
    rows = [
        {"v" * 200: random.normal(size=300), "n" * 90: random.normal(), "label": f"{'類' * 70}{number % 60}"}
        for number in range(300)
    ]
    dataset = db.create("wide", rows, target="label")
    for view in (dataset.describe(), dataset.evaluate(), dataset.explain(id=0)):
        lines = str(view).splitlines()
        assert len(lines) < 90
        assert max(map(cell_len, lines)) <= 80
        assert len(view._repr_html_()) < 30_000


def test_views_cover_regression_search_and_a_vote_with_no_voter(db):
    rows = [{"x": x * x, "y": x / 2} for x in range(10)]
    values, search = db.create("values", rows, target="y", k=2), db.create("search", rows, k=2)
    assert str(values.explain({"x": 0.5})).startswith("values: y = 0.25 for the query")
    assert "Residuals" in str(values.evaluate())
    assert "no row could vote" in str(values.explain({"x": 1}, where={"x": 99}))
    assert "Nearest rows" in str(search.explain(id=3))
    assert "similarity search" in str(search.describe())


def test_the_terminal_curve_marks_the_chosen_k_at_the_lowest_error():
    text = str(sweep({k: 0.9 - abs(k - 17) / 100 for k in range(1, 51)}))
    (chart,) = (block for block in text.split("\n\n") if "by K" in block)
    _, *plot, rule, numbers, _ = chart.splitlines()
    lowest = [line for line in plot if "●" in line or "◆" in line][-1]
    assert lowest.index("◆") == numbers.index("17")
    assert rule[lowest.index("◆")] == "┬"
    assert "·" in plot[-1]


@pytest.mark.parametrize(
    "scores", [{5: 0.9}, {1: 0.999, 2: 0.999}, {1: np.nan, 3: 0.8, 900: 0.7}, {1: np.nan, 2: np.nan}]
)
def test_odd_sweeps_still_read(scores):
    result = sweep(scores, "roc_auc")
    for text in (str(result), result._repr_html_()):
        assert f"k={result.best['k']}," in text
        assert "Mind." in text


def test_the_curve_picture_has_both_curves_a_band_and_the_chosen_k():
    (axes,) = sweep({1: 0.8, 3: 0.9, 5: 0.85}).plot().axes
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert lines["validation"] == pytest.approx([0.2, 0.1, 0.15])
    assert lines["training"] == pytest.approx([0.001, 0.003, 0.005])
    assert lines["K = 3: 0.1"] == pytest.approx([0.1])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(0.21)
