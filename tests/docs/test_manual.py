"""The manual's Python runs as written, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import pgknn

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def example_folder(shared_url, tmp_path, monkeypatch):
    """A folder with the penguins, and a database with a worker that is left as it was found."""
    shutil.copy(ROOT / "service/pgknn/cli/penguins/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGKNN_DATABASE_URL", shared_url)
    with pgknn.connect() as db:
        before = set(db.datasets()["name"])
        yield
        for name in set(db.datasets()["name"]) - before:
            db.drop(name)


def python_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


CHECKS_BY_PAGE = {
    "README.md": lambda names: len(names["penguins"]) == 344,
    "python.md": lambda names: len(names["penguins"]) > 300,
    "features.md": lambda names: names["kilometres"].round().tolist() == [296, 906],
    "forecasts.md": lambda names: names["result"].scores["rmse"] < names["result"].scores["naive_rmse"],
    "partial.md": lambda names: names["named"].equals(names["by_nulls"]),
    "text.md": lambda names: names["teams"].tolist() == ["cards", "accounts"],
    "cleaning.md": lambda names: (
        names["filled"].notna().all(axis=None)
        and len(names["extra"]) > 0
        and (len(names["ds"]), len(names["ids"])) == (344, 11)
        and names["ds"].get(range(344)).notna().all(axis=None)
    ),
    "attach.md": lambda names: (names["teams"].tolist(), names["waiting"]) == (["fraud"], 1),
    "predict_into.md": lambda names: (names["result"].rows, names["result"].unanswered) == (11, 0),
    "partitions.md": lambda names: names["teams"].tolist() == ["legal", "back office", None],
    "tuning.md": lambda names: names["result"].best_score > 0.95 and names["ds"].settings.k == 5,
    "trust.md": lambda names: names["sets"][0] == ["heavy"] and "far from" in names["notes"][0],
    "learned.md": lambda names: names["houses"].evaluate().scores["rmse"] < 15,
    "explain.md": lambda names: (
        names["grid"]["weight"] @ names["grid"]["adjusted"] == pytest.approx(names["why"].prediction)
    ),
    "estimators.md": lambda names: names["search"].best_score_ > 0.9,
}


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda page: page.name)
def test_a_pages_python_runs(example_folder, page):
    names = {}
    exec(compile("\n".join(python_of(page)), page, "exec"), names)
    assert CHECKS_BY_PAGE[page.name](names)


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_credit_example_ends_up_finding_most_bad_loans(example_folder):
    found = example("credit_risk.py")
    before, after = (found[each].by_class.loc["bad", "recall"] for each in ("before", "after"))
    assert before < 0.5 < after


def test_the_text_example_learns_a_new_intent_from_one_row(example_folder):
    found = example("text_classification.py")
    assert "closing" not in found["before"]
    assert found["after"].tolist() == ["lost card", "closing"]


def test_the_ticket_example_delivers_what_it_promises(example_folder, monkeypatch):
    random = np.random.default_rng(1)
    centers, intents = random.normal(size=(20, 8)), random.integers(20, size=11_000)
    embeddings = centers[intents] + random.normal(scale=0.5, size=(len(intents), 8))
    x_train, x_test, y_train, y_test = (*np.split(embeddings, [8000]), *np.split(intents, [8000]))
    np.savez("made_up.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    monkeypatch.setattr("sys.argv", ["ticket_routing.py", "made_up.npz"])

    found = example("ticket_routing.py")

    assert 0 < len(found["routed"]) < len(found["first"])
    assert len(found["routed"]) + len(found["suggested"]) == 3000
    assert found["suggested"]["right"].mean() == pytest.approx(found["tuned"].best_score, abs=0.03)
    for rows in (found["suggested"], found["sure"]):
        assert rows["probability"].mean() == pytest.approx(rows["right"].mean(), abs=0.03)


def test_the_smoothing_example_recovers_the_seasons(example_folder):
    found = example("smoothing.py")
    for curve in (found["weekly"], found["fortnight"]):
        error = curve["prediction"] - found["seasons"][curve["day"]].to_numpy()
        assert np.sqrt(np.mean(error**2)) < 1
    assert found["backtest"].scores["coverage"] > 0.85
    assert Path("smoothing.png").stat().st_size > 10_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
