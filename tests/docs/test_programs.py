"""The programs in examples/ run, and show what they set out to."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.services import ROOT

pytestmark = pytest.mark.usefixtures("readers_database")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.slow
def test_the_credit_example_ends_up_finding_most_bad_loans():
    found = example("credit_risk.py")
    before, after = (found[each].by_class.loc["bad", "recall"] for each in ("before", "after"))
    assert before < 0.5 < after


@pytest.mark.slow
def test_the_text_example_learns_a_new_intent_from_one_row():
    found = example("text_classification.py")
    assert "closing" not in found["before"]
    assert found["after"].tolist() == ["lost card", "closing"]


@pytest.mark.slow
def test_the_ticket_example_delivers_what_it_promises(monkeypatch):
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


@pytest.mark.slow
def test_the_smoothing_example_recovers_the_seasons():
    found = example("smoothing.py")
    for curve in (found["weekly"], found["fortnight"]):
        error = curve["prediction"] - found["seasons"][curve["day"]].to_numpy()
        assert np.sqrt(np.mean(error**2)) < 1
    assert found["backtest"].scores["coverage"] > 0.85
    assert Path("smoothing.png").stat().st_size > 10_000
