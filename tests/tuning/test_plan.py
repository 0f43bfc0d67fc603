"""Which rows a tune validates on, and the notes that tell of that."""

import numpy as np
import pandas as pd
import pytest

import pgknn
from tests.tuning.in_memory import InMemory, notes_of, table, trials_of


def test_a_k_that_a_fold_cannot_serve_is_listed_as_skipped():
    dataset = InMemory([{"x": x, "y": x * 0.5} for x in range(10)])
    result = dataset.tune(k=range(1, 21))
    assert list(trials_of(result)["k"]) == list(range(1, 9))
    assert result.skipped == list(range(9, 21))
    assert "Skipped k = 9 to 20" in notes_of(result)
    with pytest.raises(pgknn.InputError, match=r"smallest k is 9.*only 8 rows"):
        dataset.tune(k=9)


def test_groups_stop_a_patient_from_predicting_itself():
    random = np.random.default_rng(0)
    patients = pd.DataFrame({"x": random.normal(size=60), "y": random.integers(2, size=60), "who": range(60)})
    dataset = InMemory(pd.concat([patients] * 4), features=["x"])
    assert dataset.tune(k=1).best_score > 0.95
    for cv in (5, 0.4, "loo"):
        assert dataset.tune(k=1, groups="who", cv=cv).best_score < 0.7


def test_a_useless_model_and_missed_and_rare_classes_are_pointed_out():
    labels = ["common"] * 90 + ["scarce"] * 9 + ["lone"]
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100), "y": labels})
    result = InMemory(frame).tune(k=[15, 25])
    assert result.baseline == pytest.approx(0.9)
    for words in ("does not beat", "'scarce' (0% found)", "rough: 'lone'", "largest tried"):
        assert words in notes_of(result)


def test_a_sample_of_validation_rows_is_announced():
    dataset = InMemory(table())
    result = dataset.tune(k=1, cv=0.4, sample=7)
    assert "7 of the 60 validation rows" in notes_of(result)
    assert result.best_score * 7 == pytest.approx(round(result.best_score * 7))
    assert "sample" not in notes_of(dataset.tune(k=1))


@pytest.mark.parametrize(
    ("rare", "options", "folds"), [(2500, {}, 2), (400, {}, 4), (2500, {"cv": 5}, 5), (2500, {"k": 5}, 5)]
)
def test_a_bare_tune_of_many_rows_validates_only_the_folds_that_it_needs(rare, options, folds):
    dataset = InMemory(pd.DataFrame({"x": np.arange(5000), "y": np.arange(5000) < rare}))
    split = dataset.plan(dataset.request(**options))[0].split
    assert (split.count, split.validated, len(split.training(0))) == (folds, 1000 * folds, 4000)


def test_a_large_fold_may_train_on_two_rows():
    result = InMemory(table(rows=4000, classes=0)).tune(k=[1, 2, 3], cv=0.9995)
    assert (result.skipped, result.trials[0].train_score) == ([3], 0)


def test_the_seed_decides_the_folds():
    dataset = InMemory(table(classes=0))
    first, again, other = (dataset.tune(k=3, seed=seed).best_score for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "fold"}, "needs 5 groups, but there are 3"),
        ({"order_by": "fold", "cv": 3}, "needs 4 distinct values"),
        ({"folds": "same"}, "2 to 1,000 folds, but gives 1"),
        ({"folds": "copy", "scoring": "roc_auc"}, "no fold validates two classes"),
    ],
)
def test_a_split_that_the_rows_cannot_give_fails_with_its_cause(options, message):
    frame = table().assign(same=1, copy=lambda rows: rows["y"])
    with pytest.raises(pgknn.InputError, match=message):
        InMemory(frame).tune(k=1, **options)
