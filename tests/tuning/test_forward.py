import numpy as np
import pyarrow as pa
import pytest

import pgknn
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learning import learn_weights
from pgknn.features.schema import Column
from pgknn.features.settings import Settings
from pgknn.tuning import forward, splits
from pgknn.tuning.splits import Split
from tests.tuning.in_memory import FEATURES, InMemory, table

TIMES = np.arange(600) // 3


@pytest.mark.parametrize("groups", [np.arange(600) % 20, np.arange(600) // 7], ids=["lasting", "passing"])
def test_with_groups_a_fold_trains_on_earlier_rows_of_other_groups(groups):
    spans = splits.time_series(TIMES, 4)
    first = forward.first_trained(spans, TIMES, None, gap=2)
    folds = forward.hold_out_groups(spans, first, groups, np.random.default_rng(0))
    split = Split(folds, np.ones(600, bool), first, groups=groups)
    assert split.count == 4
    for fold in range(4):
        trained, validated = split.training(fold), split.validation(fold)
        assert TIMES[trained].max() + 2 < TIMES[validated].min()
        assert not set(groups[trained]) & set(groups[validated])
        assert len(trained) >= 0.8 * np.count_nonzero(first <= fold)


def test_a_tune_takes_groups_beside_an_order_and_refuses_a_gap_that_leaves_no_rows():
    tuner = InMemory(table().assign(day=np.arange(150)), FEATURES)
    outcome = tuner.tune(k=1, order_by="day", groups="fold", cv=2, gap=3)
    assert outcome.validation.endswith("grouped by 'fold', training on earlier 'day' with a gap of 3")
    with pytest.raises(pgknn.InputError, match="gap=25 leaves the first fold no rows"):
        tuner.tune(k=1, order_by="day", gap=25)


@pytest.mark.parametrize(
    ("rows", "is_partitioned", "held"), [(12_000, False, 6_000), (12_000, True, 2_000), (600, True, 300)]
)
def test_the_default_spans_hold_the_latest_rows(rows, is_partitioned, held):
    folds = splits.latest(np.arange(rows), is_partitioned=is_partitioned)
    assert folds.tolist() == [-1] * (rows - held) + np.repeat(range(5), held // 5).tolist()


def test_weights_that_are_learned_in_time_order_do_not_just_find_the_hour_before():
    random, times = np.random.default_rng(0), np.arange(1000)
    x, slow = random.normal(size=1000), np.convolve(random.normal(size=1019), np.ones(20), "valid") / 20**0.5
    layout = Layout((Column("x", "float", "number"), Column("hour", "float", "number")))
    rows = EncodedRows(times, layout.encode(pa.table({"x": x, "hour": times}), Codebook()), x + slow)
    assert learn_weights(layout, rows, False, Settings())["x"] < 0.1
    assert learn_weights(layout, rows, False, Settings(), times=times)["x"] == 1
