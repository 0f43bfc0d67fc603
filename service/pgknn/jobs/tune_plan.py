"""The first step of a tuning job: read the rows, split them, settle the grid, and freeze all three."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.counts import count_rows
from pgknn.engine.loading import load_rows
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.layout import Layout
from pgknn.features.learning import is_worthwhile, learn_weights
from pgknn.features.settings import LEARNED, Settings, label_text
from pgknn.jobs.kinds import Assignment
from pgknn.jobs.tune_request import Request, check_against_rows, check_request, stated_cost
from pgknn.predict.scores import BY_CLASS, Scoring
from pgknn.predict.voting import weigh_classes
from pgknn.search.points import Floats, Integers, Points
from pgknn.store import catalog, jobs, locks, predicates
from pgknn.store import rows as stored
from pgknn.store.server import Connection
from pgknn.tuning import grid, splits
from pgknn.tuning.grid import Grid
from pgknn.tuning.splits import NEVER, Split

MAX_SEARCHES = 50_000

# A bare tune validates a sample once comparing each row with every other would pass this many differences.
AFFORDABLE = 2e11
SAMPLE_RANGE = (4_000, 30_000)


@dataclass(frozen=True)
class Plan:
    info: DatasetInfo
    request: Request
    grid: Grid
    split: Split
    targets: Floats
    labels: NDArray[Any] | None  # the classes as text
    left_out: dict[str, int]  # by column, the rows that are left out because it is null

    @cached_property
    def layout(self) -> Layout:
        return self.request.layout(self.info.schema)

    @cached_property
    def scoring(self) -> Scoring:
        if self.labels is None:
            return Scoring(self.request.scoring, center=float(self.targets.mean()))
        stated = Settings(class_weight=stated_cost(self.request.axes, self.info.settings))
        counts = np.bincount(self.targets.astype(np.int64), minlength=len(self.labels))
        return Scoring(
            self.request.scoring, len(self.labels), costs=weigh_classes(stated, self.labels, counts)
        )

    @classmethod
    def thaw(cls, job: Assignment) -> "Plan":
        kept = job.frozen("plan")
        labels = None if kept["labels"] is None else np.array(kept["labels"], object)
        request, split = Request(**kept["request"]), Split(**kept["split"])
        info = catalog.from_json(kept["description"])
        return cls(info, request, Grid(**kept["grid"]), split, kept["targets"], labels, kept["left_out"])

    def rows(self, job: Assignment) -> EncodedRows:
        """Their ids are their positions."""
        return EncodedRows(np.arange(len(self.targets)), Points(**job.frozen("points")), self.targets)


def prepare(job: Assignment) -> None:
    with locks.reading(job.server, job.dataset) as connection:
        info = catalog.describe(connection, job.dataset)
        request = check_request(info, job.request)
        counts, layout = count_rows(connection, info), request.layout(info.schema)
        labels = None if counts.classes is None else as_labels(counts.classes)
        request = check_against_rows(connection, info, request, counts.labelled)
        narrowed = replace(
            info, schema=replace(info.schema, features=tuple(each.name for each in layout.features))
        )
        rows = load_rows(connection, narrowed, counts, Codebook())
        usable = ~np.isnan(rows.targets)
        left_out = {info.schema.target: len(rows) - counts.labelled}
        keys = np.zeros(counts.labelled, np.int64)
        if request.column is not None:
            keys = _keys(connection, info, request, request.column)
    if request.splitter == "order_by":
        left_out[request.column] = int(np.count_nonzero(keys == NEVER))
        usable[usable], keys = keys != NEVER, keys[keys != NEVER]
    rows = rows if usable.all() else rows[usable]

    strata = np.zeros_like(keys) if labels is None else rows.targets.astype(np.int64)
    settings = replace(info.settings, feature_weights=request.without_withheld(info.settings.feature_weights))
    if "feature_weights" not in request.axes and _were_learned(job, info, layout, rows):
        settings = replace(settings, feature_weights=LEARNED)  # the numbers have seen the validation rows
    try:
        split = _split(request, settings, layout, strata, keys)
        candidates = _grid(request, settings, layout, split)
    except InputError as error:
        raise InputError(f"Cannot tune dataset {job.dataset!r}. {error}") from None
    plan = {
        "description": catalog.to_json(replace(info, statistics={})),
        "request": vars(request),
        "grid": vars(candidates),
        "split": vars(split),
        "targets": rows.targets,
        "labels": None if labels is None else [label_text(label) for label in labels],
        "left_out": left_out,
    }
    job.freeze("points", vars(rows.points))
    job.freeze("plan", plan)


def _keys(connection: Connection, info: DatasetInfo, request: Request, name: str) -> Integers:
    """For each row with a target, in id order, the rank of its value in column `name`."""
    schema = info.schema
    columns = [schema.by_name[each] for each in dict.fromkeys([schema.id, name])]
    table = pa.concat_tables(stored.batches(connection, info, columns, predicates.has_target(info)))
    values = table[name].take(pc.sort_indices(table[schema.id]))
    distinct = classes_in(values)
    if request.splitter == "order_by" and schema.by_name[name].type == "text":
        texts = distinct.to_pylist()
        if odd := [each for each in texts if not each[:4].isdecimal() or len(each) != len(texts[0])]:
            raise InputError(
                f"order_by column {name!r} of dataset {schema.name!r} holds text such as {odd[0]!r}, which "
                "may not sort by time. Use numbers, dates, or text of one length that starts with the year."
            )
    return np.nan_to_num(as_targets(values, distinct), nan=NEVER).astype(np.int64)


def _were_learned(job: Assignment, info: DatasetInfo, layout: Layout, rows: EncodedRows) -> bool:
    """Whether `configure` or a job learned the weights, or they are just what these rows would teach."""
    settings, weights = info.settings, info.settings.feature_weights
    if not isinstance(weights, dict) or set(weights) != set(info.schema.features):
        return False
    if info.weights_were_learned:
        return True
    results = [each.result for each in jobs.listing(job.server, job.dataset) if each.result]
    if any(result.get("learned") == weights for result in results):
        return True
    afresh = replace(settings, feature_weights=None)
    return is_worthwhile(layout, len(rows)) and weights == learn_weights(
        layout, rows, info.schema.task == "classification", afresh, check=job.check
    )


def _split(request: Request, settings: Settings, layout: Layout, strata: Integers, keys: Integers) -> Split:
    cv, random = request.cv, np.random.default_rng(request.seed)
    leaves_one_out = False
    if request.splitter == "folds":
        folds = splits.given(keys, "folds")
    elif request.splitter == "groups":  # rows with no group may belong together, so they stay together
        folds = splits.grouped(keys - keys.min(), strata, cv, random)
    elif isinstance(cv, str):
        # Learning weights once a row would take too long, so each fifth of the rows shares its weights.
        weights_tried = request.axes.get("feature_weights", [settings.feature_weights])
        learns = not request.axes or LEARNED in weights_tried
        parts = min(splits.DEFAULT_FOLDS, len(keys))
        folds, leaves_one_out = splits.shuffled(strata, parts, random) if learns else keys, True
    elif request.splitter == "order_by":
        folds = splits.in_order(keys, cv)
    else:
        folds = splits.shuffled(strata, cv, random)
    most = request.sample
    if most is None and not request.axes:
        most = int(np.clip(AFFORDABLE / (len(folds) * layout.width), *SAMPLE_RANGE))
    return Split(folds, splits.sample(folds, most, random), request.splitter == "order_by", leaves_one_out)


def _grid(request: Request, settings: Settings, layout: Layout, split: Split) -> Grid:
    if not request.axes:
        return grid.worth_trying(layout, settings, split.fewest_voters, by_class=request.scoring in BY_CLASS)
    axes = dict(request.axes)
    if "feature_weights" in axes:
        axes["feature_weights"] = [request.without_withheld(each) for each in axes["feature_weights"]]
    candidates = grid.asked_for(axes, settings, split.fewest_voters)
    if len(candidates.spaces) * split.count > MAX_SEARCHES:
        raise InputError(
            f"{len(candidates.spaces):,} feature spaces in {split.count:,} folds exceed the limit of "
            f"{MAX_SEARCHES:,} searches. Try fewer of either."
        )
    return candidates
