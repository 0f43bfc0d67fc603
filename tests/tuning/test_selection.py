"""Which candidates a tune tries, and which it chooses."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pgknn
from pgknn.tuning import selection
from tests.tuning.in_memory import FEATURES, InMemory, notes_of, table, trials_of


@pytest.mark.parametrize(("classes", "chosen"), [(2, 9), (3, 7), (0, 10)])
def test_equal_scores_go_to_a_k_that_cannot_tie_and_then_the_larger(classes, chosen):
    islands = np.arange(90) % (classes or 3)
    frame = pd.DataFrame({"x": 100 * islands + np.linspace(0, 1, 90), "y": islands})
    dataset = InMemory(frame, task="classification" if classes else "regression")
    result = dataset.tune(k=range(1, 11))
    assert trials_of(result)["score"].nunique() == 1
    assert result.best["k"] == chosen


def test_one_se_takes_the_largest_k_within_a_standard_error():
    dataset = InMemory(table(classes=0), features=FEATURES)
    result = dataset.tune(k=range(1, 60), select="one_se")
    top = trials_of(result).loc[trials_of(result)["score"].idxmin()]
    near = trials_of(result)[trials_of(result)["score"] <= top["score"] + top["std"] / 2]
    assert top["k"] < result.best["k"] == near["k"].max() < 59


@pytest.mark.slow
def test_a_bare_tune_widens_k_while_the_best_lies_at_the_edge():
    random = np.random.default_rng(0)
    x = random.uniform(size=1500)
    dataset = InMemory(pd.DataFrame({"x": x, "y": 0.3 * x + random.normal(size=1500)}))
    result = dataset.tune()
    assert result.best["k"] > 100
    assert result.best_score == trials_of(result)["score"].min()


def test_a_bare_tune_drops_learned_weights_that_gain_nothing():
    random = np.random.default_rng(0)
    islands = np.arange(100) % 2
    frame = (
        pd.DataFrame(random.normal(size=(100, 3)) + 20 * islands[:, None]).add_prefix("x").assign(y=islands)
    )
    result = InMemory(frame).tune()
    assert "learned" in set(trials_of(result)["feature_weights"])
    assert result.best["feature_weights"] is None
    assert "they scored no better" in notes_of(result)


@pytest.mark.parametrize("scoring", ["rmse", "r2"])
def test_the_choice_follows_the_direction_of_the_score(scoring):
    result = InMemory(table(classes=0), features=FEATURES).tune(k=[1, 8, 100], scoring=scoring)
    assert result.best["k"] == 8


def test_the_brier_score_chooses_among_candidates_near_the_best_accuracy():
    dataset, ks = InMemory(table(classes=2), features=FEATURES), range(1, 40)
    result = dataset.tune(k=ks, folds="fold", select="brier")
    accuracy, frame = trials_of(result).set_index("k")["score"], dataset.frame

    def brier(k):
        steps = StandardScaler(), SimpleImputer(strategy="median"), KNeighborsClassifier(k)
        known = make_pipeline(*steps), frame[FEATURES], frame["y"]
        shares = cross_val_predict(*known, cv=PredefinedSplit(frame["fold"]), method="predict_proba")
        return np.mean((shares[:, 1] - frame["y"]) ** 2)

    top = accuracy.max()
    near = accuracy.index[accuracy >= top - 2 * np.sqrt(top * (1 - top) / len(frame))]
    assert result.best["k"] == min(near, key=brier)
    assert result.best_score < top == dataset.tune(k=ks, folds="fold").best_score
    assert "the Brier score chose" in notes_of(result)
    with pytest.raises(pgknn.InputError, match="goes with scoring='accuracy'"):
        dataset.tune(select="brier", scoring="log_loss")


@pytest.mark.parametrize(("rows", "is_chosen"), [(150, True), (15_000, False)])
def test_a_learned_metrics_own_vote_has_a_head_start_that_fades_with_the_rows(rows, is_chosen):
    def candidate(brier, **settings):
        trial = pgknn.Trial(dict(pgknn.Settings(**settings)), 0.9, 0, 1)
        return selection.Candidate(trial, 0, 0.9, np.zeros(5), np.zeros(2), brier)

    candidates = [
        candidate(0.22, k=100, metric="learned", weights="softmax"),
        candidate(0.21, k=5, metric="learned", weights="softmax"),
        candidate(0.21, k=100, metric="learned"),
        candidate(0.20, k=100, weights="softmax"),
    ]
    ranked = [selection.by_brier(selection.with_head_start(each, rows, rows)) for each in candidates]
    assert selection.choose(ranked, 2, "brier").trial is candidates[0 if is_chosen else 3].trial
