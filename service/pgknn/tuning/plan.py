"""What a tune decides before it scores anything: which rows take part, their folds, and the grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.features.codebook import Codebook
from pgknn.features.cross_fits import Unseen
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import Category, parsed_category, stored_category
from pgknn.features.sampling import MIN_ROWS
from pgknn.features.scaling import Statistics
from pgknn.features.settings import LEARNED, Scaling, Settings, label_text
from pgknn.predict.partitions import LocalClasses
from pgknn.predict.scores import MACRO_SCORINGS, Scoring
from pgknn.predict.voting import weigh_classes
from pgknn.search.points import Floats, Integers, Points
from pgknn.tuning import forward
from pgknn.tuning.grid import Grid, default_grid, requested_grid
from pgknn.tuning.request import TuneRequest, scoring_class_weight
from pgknn.tuning.row_keys import RowKeys
from pgknn.tuning.split_choice import make_split, without_unanswered
from pgknn.tuning.splits import NO_FOLD, Split

MAX_SEARCHES = 50_000
MAX_BARE_METRICS = 25  # with more folds, a bare tune would spend too long on learning a metric in each


@dataclass(frozen=True)
class TunePlan:
    info: DatasetInfo
    request: TuneRequest
    grid: Grid
    split: Split
    targets: Floats  # of the rows that take part
    labels: list[str] | None  # the classes as text; None for regression
    left_out: dict[str, int]  # by column, the rows that take no part because it is null
    times: Integers | None  # the rank of each row's time, if later rows are judged from earlier ones
    trending: list[str]  # the features that rise or fall with it
    # A filter changes neither scaling nor balanced class weights, so with one they come from all the rows.
    statistics: dict[str, Statistics]  # by scaling
    class_counts: Integers | None  # as `Sweep` takes them
    notes: list[str]  # on what was seen while the rows were read
    partitions: Integers | None
    unanswered: int  # validation rows that are not scored, since no row of their partition trains
    # Only if the grid learns a metric:
    categories: dict[str, list[Category]]  # by feature, in the order of their codes
    cross_fits: list[Unseen]
    unseen: list[NDArray[np.bool_]]  # the rows that each of those leaves out

    @cached_property
    def layout(self) -> Layout:
        return self.request.layout(self.info.schema)

    @cached_property
    def scoring(self) -> Scoring:
        if self.labels is None:
            return Scoring(self.request.scoring, center=float(self.targets.mean()))
        costs = self.costs(self.targets)
        costs = np.ones(len(self.labels)) if costs is None else costs
        return Scoring(self.request.scoring, len(self.labels), costs=costs)

    @cached_property
    def codebook(self) -> Codebook:
        codebook = Codebook()
        for name, categories in self.categories.items():
            column = self.info.schema.by_name[name]
            codebook.encode(name, (parsed_category(column, each) for each in categories), learn=True)
        return codebook

    def costs(self, targets: Floats) -> Floats | None:
        """The weight of each class that candidates are scored by, among these rows. None if all are 1."""
        class_weight = scoring_class_weight(self.request.axes, self.info.settings)
        if self.labels is None or class_weight is None:
            return None
        counts = np.bincount(targets.astype(np.int64), minlength=len(self.labels))
        return weigh_classes(Settings(class_weight=class_weight), self.labels, counts)

    def rows(self, points: Points) -> EncodedRows:
        """The points from `make_plan` with their targets. A row's id is its position."""
        return EncodedRows(np.arange(len(self.targets)), points, self.targets)


def make_plan(
    info: DatasetInfo,
    request: TuneRequest,
    rows: EncodedRows,
    codebook: Codebook,
    classes: NDArray[Any] | None,
    keys: RowKeys,
    notes: list[str],
    summarise: Callable[[Scaling], Statistics] | None = None,
) -> tuple[TunePlan, Points]:
    """The plan, and the points of the rows that take part.

    `rows` are as `request.layout` encoded them with `codebook`. If they are only some of the dataset's
    partitions, `summarise` gives the statistics of all.
    """
    every_row, labelled = rows, ~np.isnan(rows.targets)
    matches = np.ones(len(rows), np.bool_) if keys.matches is None else keys.matches
    usable = matches & labelled
    left_out = {repr(info.schema.target): int(np.count_nonzero(matches & ~labelled))}
    if (every_partition := keys.partitions) is not None:
        left_out[repr(info.schema.partition_by)] = int((usable & (every_partition == NO_FOLD)).sum())
        usable &= every_partition != NO_FOLD
    times = keys.times
    if times is not None and request.judges_latest and len(np.unique(times[usable & (times != NO_FOLD)])) < 2:
        request, times = replace(request, order_by=[], gap=0, judges_latest=False), None
    if times is not None:
        left_out[", ".join(map(repr, request.order_by))] = int(np.count_nonzero(usable & (times == NO_FOLD)))
        usable &= times != NO_FOLD
    rows = rows if usable.all() else rows[usable]
    keys = replace(keys, times=times).among(usable)
    class_counts = None
    if classes is not None and request.where is not None:
        present, targets = np.unique(rows.targets.astype(np.int64), return_inverse=True)
        rows, classes = replace(rows, targets=targets.astype(np.float64)), classes[present]
        class_counts = np.bincount(every_row.targets[labelled].astype(np.int64))[present]
        if every_partition is not None:
            local = LocalClasses.of(every_partition[labelled], every_row.targets[labelled])
            class_counts = local.counts[local.of_rows][usable[labelled]]

    weights = request.without_dropped_feature(info.settings.feature_weights)
    if info.weights_were_learned:  # they have seen the validation rows, so each fold learns its own
        weights = LEARNED
    settings, layout = replace(info.settings, feature_weights=weights), request.layout(info.schema)
    strata = np.zeros(len(rows), np.int64) if classes is None else rows.targets.astype(np.int64)
    trending = [] if keys.times is None else forward.trending_features(layout, rows.points, keys.times)
    try:
        split = make_split(request, settings, layout, strata, keys)
        sampled = np.count_nonzero(split.sampled)
        if keys.partitions is not None:
            split = without_unanswered(split, keys.partitions, info.schema.partition_by)
        grid = _make_grid(request, settings, layout, split, trending)
    except InputError as error:
        raise InputError(f"Cannot tune dataset {info.name!r}. {error}") from None
    labels = None if classes is None else [label_text(label) for label in classes]
    scalings: set[Any] = (
        set() if request.where is None else {"auto", *(each["scaling"] for each in grid.spaces)}
    )
    summarise = summarise or (lambda scaling: layout.summarise(every_row.labelled().points, scaling))
    statistics = {scaling: summarise(scaling) for scaling in scalings}
    coded, cross_fits = (layout.categories, keys.cross_fits) if grid.learns_metric else ((), [])
    plan = TunePlan(
        info,
        request,
        grid,
        split,
        rows.targets,
        labels,
        left_out,
        keys.times,
        trending,
        statistics,
        class_counts,
        notes,
        keys.partitions,
        int(sampled - np.count_nonzero(split.sampled)),
        {each.name: list(map(stored_category, codebook.categories(each.name))) for each in coded},
        [unseen for unseen, _ in cross_fits],
        [marked for _, marked in cross_fits],
    )
    return plan, rows.points


def _make_grid(
    request: TuneRequest, settings: Settings, layout: Layout, split: Split, trending: list[str]
) -> Grid:
    if not request.axes:
        learns_metric = split.least_outside >= MIN_ROWS and (
            split.count <= MAX_BARE_METRICS or settings.metric == LEARNED
        )
        macro = request.scoring in MACRO_SCORINGS
        return default_grid(layout, settings, split.max_k, trending, macro=macro, learns_metric=learns_metric)
    axes = dict(request.axes)
    if "feature_weights" in axes:
        axes["feature_weights"] = [request.without_dropped_feature(each) for each in axes["feature_weights"]]
    grid = requested_grid(axes, settings, split.max_k)
    if grid.learns_metric and split.least_outside < MIN_ROWS:
        raise InputError(
            f"A fold has too few rows to learn a metric from: it takes at least {MIN_ROWS} rows with a "
            f"target, and has {split.least_outside}. Add rows, raise cv, or try another metric."
        )
    if len(grid.spaces) * split.count > MAX_SEARCHES:
        raise InputError(
            f"{len(grid.spaces):,} feature spaces in {split.count:,} folds exceed the limit of "
            f"{MAX_SEARCHES:,} searches. Try fewer of either."
        )
    return grid
