"""Chooses which of `splits` a request calls for, and which of its validation rows are scored."""

from dataclasses import replace

import numpy as np

from pgknn.errors import InputError
from pgknn.features.layout import Layout
from pgknn.features.settings import LEARNED, Settings
from pgknn.predict.partitions import LocalClasses
from pgknn.search.points import Integers
from pgknn.tuning import forward, splits
from pgknn.tuning.request import TuneRequest
from pgknn.tuning.row_keys import RowKeys
from pgknn.tuning.splits import NO_FOLD, Split

# A bare tune validates only a sample once validated rows x rows x axes would pass the budget.
BARE_TUNE_BUDGET = 2e11
BARE_TUNE_SAMPLE_RANGE = (4_000, 30_000)


def make_split(
    request: TuneRequest, settings: Settings, layout: Layout, strata: Integers, keys: RowKeys
) -> Split:
    cv, random = request.cv, np.random.default_rng(request.seed)
    leaves_one_out, first_trained, groups = False, None, None
    if keys.split is not None and request.splitter == "groups":
        groups = keys.split - keys.split.min()  # rows with no group may belong together, so they stay so
    if keys.times is not None and not isinstance(cv, str):
        if request.judges_latest:
            folds = splits.latest(keys.times, is_partitioned=keys.partitions is not None)
        else:
            folds = splits.time_series(keys.times, cv)
        first_trained = forward.first_trained(folds, keys.times, keys.moments, request.gap)
        if groups is not None:
            folds = forward.hold_out_groups(folds, first_trained, groups, random)
    elif groups is not None:
        folds, groups = splits.grouped(groups, strata, cv, random), None
    elif keys.split is not None:
        folds = splits.predefined(keys.split, "folds")
    elif isinstance(cv, str):
        # Learning once a row would take too long, so each fifth of the rows shares what is learned.
        weights_tried = request.axes.get("feature_weights", [settings.feature_weights])
        learns = request.may_learn_metric(settings) or LEARNED in weights_tried
        fifths = min(splits.DEFAULT_FOLDS, len(strata))
        folds = splits.stratified(strata, fifths, random) if learns else np.zeros_like(strata)
        leaves_one_out = True
    elif keys.partitions is None:
        folds = splits.stratified(strata, cv, random)
    elif isinstance(cv, int):
        folds = splits.stratified(LocalClasses.of(keys.partitions, strata.astype(float)).of_rows, cv, random)
    else:  # a hold-out never takes a stratum's only row, and within a partition many classes have only one
        folds = splits.stratified(keys.partitions, cv, random)
    if request.may_skip_folds:
        folds = splits.enough_folds(folds, strata)
    size = request.sample
    if size is None and not request.axes:
        cost = rows_searched(len(folds), keys.partitions) * layout.width
        size = int(np.clip(BARE_TUNE_BUDGET / cost, *BARE_TUNE_SAMPLE_RANGE))
    return Split(folds, splits.sample(folds, size, random), first_trained, leaves_one_out, groups)


def without_unanswered(split: Split, partitions: Integers, column: str | None) -> Split:
    """The split without the validation rows that would have no neighbour."""
    sampled = split.sampled.copy()
    for fold in range(split.count):
        trained = np.bincount(partitions[split.training(fold)], minlength=partitions.max() + 1)
        validated = split.validation(fold)
        sampled[validated] = trained[partitions[validated]] > split.leaves_one_out
    if not sampled[split.folds != NO_FOLD].any():
        raise InputError(
            f"No validation row has a row of its own {column!r} to train on. Split the rows within "
            "partitions, not by them, or add rows."
        )
    return replace(split, sampled=sampled)


def rows_searched(rows: int, partitions: Integers | None) -> float:
    """How many of the rows a search for one of them compares, on average."""
    return rows if partitions is None else float(np.bincount(partitions)[partitions].mean())
