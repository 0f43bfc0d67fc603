"""The two units of a tune's work: learning a feature space, and scoring some of one fold in one.

A fold's validation rows are cut into slices that do not depend on the number of workers. A part scores some
of them, and tallies are added slice by slice, so scores are the same to the last bit however parts are cut.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from pgknn.features.encoded import EncodedRows
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.learning import Weights, learn_weights
from pgknn.features.metric_learning import learn_metric
from pgknn.features.sampling import MIN_ROWS
from pgknn.features.settings import LEARNED, Settings
from pgknn.predict.scores import MANY_CLASSES
from pgknn.search.points import Floats, Integers
from pgknn.tuning.grid import Combination
from pgknn.tuning.plan import TunePlan
from pgknn.tuning.split_choice import rows_searched
from pgknn.tuning.sweep import Sweep, vote_cost

SLICE_ROWS = 1_000
MAX_SLICES = 32
MAX_TALLY_SIZE = 1 << 22  # numbers that one fold may send back

# Work is counted in differences along one axis.
WORK_PER_PART = 3e11  # some seconds, so that another job soon gets the process
WORK_PER_VOTE = 200

SUBFOLDS = 5  # a lone fold is also scored in this many interleaved subsets, which give the score's `std`
ALL_ROWS = slice(None)
MAX_EXACT_TRAIN_ROWS = 2_000  # with more training rows, `train_score` is taken on a sample
TRAIN_SAMPLE_ROWS = 2_000  # over all folds, and at least 100 in each
BARE_TRAIN_ROWS = 500  # a bare tune always samples, or its many spaces would spend most of its time here

Learned = Weights | str | None
"""Feature weights, or a metric as JSON text, which rounds pass on unread. None if rows were too few."""


class SliceTallies(TypedDict):
    terms: Floats  # as in `sweep.Tallies`
    correct: Floats
    brier: Floats
    train_terms: Floats | int  # `terms` on training rows in a fold's first slice, and 0 in the others


@dataclass(frozen=True)
class LearnPart:
    space: int  # its position in the grid
    fold: int | None  # the fold to leave out; None to learn from all rows
    cross_fit: int | None = None  # or else the position of a cross-fit, whose unseen rows are left out

    def run(self, plan: TunePlan, rows: EncodedRows, check_cancelled: Callable[[], None]) -> Learned:
        kept = ALL_ROWS if self.fold is None else plan.split.outside(self.fold)
        if self.cross_fit is not None:
            kept = np.flatnonzero(~plan.unseen[self.cross_fit])
        settings = Settings(**plan.grid.spaces[self.space])
        training = rows[kept]
        has_classes = bool(plan.labels)
        times, partitions = (None if each is None else each[kept] for each in (plan.times, plan.partitions))
        if settings.metric != LEARNED:
            return learn_weights(
                plan.layout,
                training,
                has_classes,
                replace(settings, feature_weights=plan.grid.initial_weights),
                plan.request.seed,
                check_cancelled,
                times=times,
                statistics=plan.statistics,
                partitions=partitions,
            )
        if len(training) < MIN_ROWS:
            return None
        metric = learn_metric(
            plan.layout,
            training,
            has_classes,
            settings,
            plan.request.seed,
            check_cancelled,
            codebook=plan.codebook,
            times=times,
            partitions=partitions,
            class_weights=plan.costs(training.targets),
        )
        return json.dumps(metric.to_json())


def as_metric(learned: Learned) -> LearnedMetric | None:
    return LearnedMetric.from_json(json.loads(learned)) if isinstance(learned, str) else None


@dataclass(frozen=True)
class ScorePart:
    space: int
    fold: int
    ks: list[int]
    learned: Learned  # for this fold, if the space learns
    slice_count: int  # in the whole fold
    slices: list[int]  # those that this part scores

    def run(
        self, plan: TunePlan, rows: EncodedRows, check_cancelled: Callable[[], None]
    ) -> list[SliceTallies]:
        split = plan.split
        weights: Combination = {"feature_weights": self.learned} if isinstance(self.learned, dict) else {}
        settings = [Settings(**each | weights) for each in plan.grid.settings(self.space)]
        training = split.training(self.fold)
        training_rows = rows if split.leaves_one_out else rows[training]
        sweep = Sweep(
            plan.layout,
            training_rows,
            settings,
            plan.labels,
            plan.scoring,
            check_cancelled,
            plan.codebook,
            as_metric(self.learned),
            plan.statistics,
            plan.class_counts,
            plan.partitions,
        )

        subsets = [ALL_ROWS]
        if split.count == 1:
            subsets += [slice(first, None, SUBFOLDS) for first in range(SUBFOLDS)]
        validation = np.array_split(split.validation(self.fold), self.slice_count)
        tallies = []
        for number in self.slices:
            queries, brier = rows[validation[number]], plan.request.select == "brier"
            tally = sweep.tally(queries, self.ks, subsets, leave_out=split.leaves_one_out, brier=brier)
            tallies.append(
                SliceTallies(terms=tally.terms, correct=tally.correct, brier=tally.brier, train_terms=0)
            )
            if number == 0:  # all at once: a search of a few rows costs nearly as much
                sample = rows[_train_score_rows(plan, training, self.fold)]
                tallies[-1]["train_terms"] = sweep.tally(sample, self.ks, [ALL_ROWS]).terms
        return tallies


def score_parts(
    plan: TunePlan, space: int, fold: int, ks: list[int], learned: Learned, workers: int
) -> list[ScorePart]:
    """The parts that score one fold: at least one for each of `workers`, if it has that many slices."""
    rows = len(plan.split.validation(fold))
    classes = plan.scoring.classes
    vote_settings = plan.grid.settings(space)
    tally_size = len(ks) * len(vote_settings) * (classes if 0 < classes <= MANY_CLASSES else 1)
    slice_count = 1
    if plan.scoring.is_additive:
        slice_count = max(min(rows // SLICE_ROWS, MAX_SLICES, MAX_TALLY_SIZE // tally_size), 1)
    search_work = rows_searched(len(plan.targets), plan.partitions) * plan.layout.width
    work_per_row = search_work + WORK_PER_VOTE * vote_cost(vote_settings, ks)
    parts = min(math.ceil(max(workers, rows * work_per_row / WORK_PER_PART)), slice_count)
    return [
        ScorePart(space, fold, ks, learned, slice_count, slices.tolist())
        for slices in np.array_split(np.arange(slice_count), parts)
    ]


def _train_score_rows(plan: TunePlan, training: Integers, fold: int) -> Integers:
    size = max((TRAIN_SAMPLE_ROWS if plan.request.axes else BARE_TRAIN_ROWS) // plan.split.count, 100)
    if len(training) <= (MAX_EXACT_TRAIN_ROWS if plan.request.axes else size):
        return training
    return np.sort(np.random.default_rng([plan.request.seed, fold]).choice(training, size, replace=False))
