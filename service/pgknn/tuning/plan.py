"""What a tune decides before it scores anything: which rows take part, their folds, and the grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.layout import Layout
from pgknn.features.settings import LEARNED, Settings, label_text
from pgknn.predict.scores import MACRO_SCORINGS, Scoring
from pgknn.predict.voting import weigh_classes
from pgknn.search.points import Floats, Integers, Points
from pgknn.tuning import splits
from pgknn.tuning.grid import Grid, default_grid, requested_grid
from pgknn.tuning.request import TuneRequest, scoring_class_weight
from pgknn.tuning.splits import NO_FOLD, Split

MAX_SEARCHES = 50_000

# A bare tune validates only a sample once validated rows x rows x axes would pass the budget.
BARE_TUNE_BUDGET = 2e11
BARE_TUNE_SAMPLE_RANGE = (4_000, 30_000)


@dataclass(frozen=True)
class TunePlan:
    info: DatasetInfo
    request: TuneRequest
    grid: Grid
    split: Split
    targets: Floats  # of the rows that take part
    labels: list[str] | None  # the classes as text; None for regression
    left_out: dict[str, int]  # by column, the rows that take no part because it is null

    @cached_property
    def layout(self) -> Layout:
        return self.request.layout(self.info.schema)

    @cached_property
    def scoring(self) -> Scoring:
        if self.labels is None:
            return Scoring(self.request.scoring, center=float(self.targets.mean()))
        settings = Settings(class_weight=scoring_class_weight(self.request.axes, self.info.settings))
        counts = np.bincount(self.targets.astype(np.int64), minlength=len(self.labels))
        costs = weigh_classes(settings, self.labels, counts)
        return Scoring(self.request.scoring, len(self.labels), costs=costs)

    def rows(self, points: Points) -> EncodedRows:
        """The points from `make_plan` with their targets. A row's id is its position."""
        return EncodedRows(np.arange(len(self.targets)), points, self.targets)


def make_plan(
    info: DatasetInfo,
    request: TuneRequest,
    rows: EncodedRows,
    classes: NDArray[Any] | None,
    keys: Integers | None,
) -> tuple[TunePlan, Points]:
    """The plan, and the points of the rows that take part.

    `rows` are all the dataset's, in `request.layout`. If there is a split column, `keys` has the dense rank
    of its value, or NO_FOLD for null, for each row that has a target.
    """
    usable = ~np.isnan(rows.targets)
    left_out = {str(info.schema.target): int(np.count_nonzero(~usable))}
    if keys is None:
        keys = np.zeros(np.count_nonzero(usable), np.int64)
    if request.splitter == "order_by":
        left_out[str(request.split_column)] = int(np.count_nonzero(keys == NO_FOLD))
        usable[usable], keys = keys != NO_FOLD, keys[keys != NO_FOLD]
    rows = rows if usable.all() else rows[usable]

    weights = request.without_dropped_feature(info.settings.feature_weights)
    if info.weights_were_learned:  # they have seen the validation rows, so each fold learns its own
        weights = LEARNED
    settings, layout = replace(info.settings, feature_weights=weights), request.layout(info.schema)
    strata = np.zeros_like(keys) if classes is None else rows.targets.astype(np.int64)
    try:
        split = _make_split(request, settings, layout, strata, keys)
        grid = _make_grid(request, settings, layout, split)
    except InputError as error:
        raise InputError(f"Cannot tune dataset {info.name!r}. {error}") from None
    labels = None if classes is None else [label_text(label) for label in classes]
    return TunePlan(info, request, grid, split, rows.targets, labels, left_out), rows.points


def _make_split(
    request: TuneRequest, settings: Settings, layout: Layout, strata: Integers, keys: Integers
) -> Split:
    cv, random = request.cv, np.random.default_rng(request.seed)
    leaves_one_out = False
    if request.splitter == "folds":
        folds = splits.predefined(keys, "folds")
    elif request.splitter == "groups":  # rows with no group may belong together, so they stay together
        folds = splits.grouped(keys - keys.min(), strata, cv, random)
    elif isinstance(cv, str):
        # Learning weights once a row would take too long, so each fifth of the rows shares its weights.
        weights_tried = request.axes.get("feature_weights", [settings.feature_weights])
        learns = not request.axes or LEARNED in weights_tried
        fifths = min(splits.DEFAULT_FOLDS, len(keys))
        folds, leaves_one_out = splits.stratified(strata, fifths, random) if learns else keys, True
    elif request.splitter == "order_by":
        folds = splits.time_series(keys, cv)
    else:
        folds = splits.stratified(strata, cv, random)
    size = request.sample
    if size is None and not request.axes:
        size = int(np.clip(BARE_TUNE_BUDGET / (len(folds) * layout.width), *BARE_TUNE_SAMPLE_RANGE))
    return Split(folds, splits.sample(folds, size, random), request.splitter == "order_by", leaves_one_out)


def _make_grid(request: TuneRequest, settings: Settings, layout: Layout, split: Split) -> Grid:
    if not request.axes:
        return default_grid(layout, settings, split.max_k, macro=request.scoring in MACRO_SCORINGS)
    axes = dict(request.axes)
    if "feature_weights" in axes:
        axes["feature_weights"] = [request.without_dropped_feature(each) for each in axes["feature_weights"]]
    grid = requested_grid(axes, settings, split.max_k)
    if len(grid.spaces) * split.count > MAX_SEARCHES:
        raise InputError(
            f"{len(grid.spaces):,} feature spaces in {split.count:,} folds exceed the limit of "
            f"{MAX_SEARCHES:,} searches. Try fewer of either."
        )
    return grid
