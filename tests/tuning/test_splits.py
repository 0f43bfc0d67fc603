import numpy as np
import pytest

from pgknn.tuning import forward, splits
from pgknn.tuning.splits import NO_FOLD, Split

SEEDS = range(20)


def lumpy(random, kinds, rows=200):
    """Numbers from 0 with no gaps, some far commoner than others."""
    drawn = np.concatenate([np.arange(kinds), random.choice(kinds, rows, p=random.dirichlet([0.3] * kinds))])
    return random.permutation(drawn)


@pytest.mark.parametrize("seed", SEEDS)
def test_folds_share_every_class_evenly(seed):
    random = np.random.default_rng(seed)
    strata = lumpy(random, 6)
    folds = splits.stratified(strata, 5, random)
    assert np.ptp(np.bincount(folds)) <= 1
    for stratum in range(6):
        assert np.ptp(np.bincount(folds[strata == stratum], minlength=5)) <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hold_out_takes_its_share_of_each_class_and_leaves_every_class_to_train(seed):
    random = np.random.default_rng(seed)
    strata = lumpy(random, 6)
    held = splits.stratified(strata, 0.4, random) == 0
    assert np.bincount(strata[~held], minlength=6).all()
    assert abs(np.bincount(strata[held], minlength=6) - 0.4 * np.bincount(strata)).max() < 2


@pytest.mark.parametrize("cv", [4, 0.3, "loo"])
@pytest.mark.parametrize("seed", range(5))
def test_no_group_is_on_both_sides_and_no_side_is_empty(seed, cv):
    random = np.random.default_rng(seed)
    groups = lumpy(random, 6)
    split = Split(splits.grouped(groups, groups % 3, cv, random), np.ones(len(groups), bool))
    assert split.count == {4: 4, 0.3: 1, "loo": 6}[cv]
    for fold in range(split.count):
        trained, validated = set(groups[split.training(fold)]), set(groups[split.validation(fold)])
        assert trained
        assert validated
        assert not trained & validated


def test_groups_of_a_rare_class_go_to_different_folds():
    groups = np.repeat(np.arange(50), 3)
    folds = splits.grouped(groups, (groups < 5).astype(int), 5, np.random.default_rng(0))
    assert len(set(folds[groups < 5])) == 5
    assert list(np.bincount(folds)) == [30] * 5


@pytest.mark.parametrize("cv", [5, 0.25])
@pytest.mark.parametrize("seed", range(10))
def test_an_ordered_fold_trains_on_all_earlier_rows_and_no_others(seed, cv):
    times = lumpy(np.random.default_rng(seed), 7)
    folds = splits.time_series(times, cv)
    split = Split(folds, np.ones(len(times), bool), forward.first_trained(folds, times, None, gap=0))
    assert split.count == (5 if cv == 5 else 1)
    assert split.max_k > 0
    for fold in range(split.count):
        first = times[split.validation(fold)].min()
        assert list(split.training(fold)) == list(np.flatnonzero(times < first))


def test_a_sample_leaves_no_fold_empty():
    folds = np.array([NO_FOLD] * 50 + [0] * 1000 + [1])
    sampled = splits.sample(folds, 10, np.random.default_rng(0))
    assert set(folds[sampled]) == {0, 1}
    assert sampled.sum() in (10, 11)
