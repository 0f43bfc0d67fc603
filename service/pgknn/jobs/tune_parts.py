"""The parts of a tuning job: learning weights, and scoring a share of one fold in one feature space."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pgknn.features.learning import learn_weights
from pgknn.features.settings import Settings
from pgknn.jobs.kinds import Assignment, Payload, Spec
from pgknn.jobs.tune_plan import Plan
from pgknn.predict.scores import MANY_CLASSES
from pgknn.search.points import Integers
from pgknn.tuning.sweep import Sweep, votes_counted

# A fold is tallied in slices that do not depend on the workers. A part is a run of them, and tallies are
# added slice by slice, so that scores are the same to the last bit however the parts are cut.
SLICE_ROWS = 1_000
MOST_SLICES = 32
MOST_TALLIES = 1 << 22  # numbers that one fold may send back
DIFFERENCES_PER_PART = 3e11  # some seconds of work, so that another job soon gets its turn
DIFFERENCES_PER_VOTE = 200

BANDS = 5  # a lone fold is also scored in this many interleaved bands, whose spread stands in for folds'
WHOLE = slice(None)
TRAINING_ROWS_IN_FULL = 2_000
TRAINING_SAMPLE = 2_000  # over all folds, and at least 100 in each


def learning(space: int, fold: int | None) -> Spec:
    """With no fold, learn from all rows."""
    return {"task": "learn", "space": space, "fold": fold}


def scoring(plan: Plan, space: int, fold: int, ks: list[int], weights: Any, sharers: int) -> list[Spec]:
    """The parts that score one fold, at least one for each of `sharers` where it has the rows."""
    rows = len(plan.split.validation(fold))
    numbers = (
        len(ks)
        * len(plan.grid.ballots)
        * (plan.scoring.classes if 0 < plan.scoring.classes <= MANY_CLASSES else 1)
    )
    slices = min(rows // SLICE_ROWS, MOST_SLICES, MOST_TALLIES // numbers) if plan.scoring.adds_up else 1
    slices = max(slices, 1)
    per_row = len(plan.targets) * plan.layout.width + DIFFERENCES_PER_VOTE * votes_counted(
        plan.grid.ballots, ks
    )
    wanted = max(sharers, rows * per_row / DIFFERENCES_PER_PART)
    runs = np.array_split(np.arange(slices), min(math.ceil(wanted), slices))
    spec = {"task": "score", "space": space, "fold": fold, "ks": ks, "weights": weights, "slices": slices}
    return [{**spec, "run": run.tolist()} for run in runs]


def bands(plan: Plan) -> list[slice]:
    return [WHOLE] if plan.split.count > 1 else [WHOLE, *(slice(band, None, BANDS) for band in range(BANDS))]


def learn(job: Assignment, plan: Plan, spec: Spec) -> Payload:
    rows = plan.rows(job)
    rows = rows if spec["fold"] is None else rows[plan.split.outside(spec["fold"])]
    settings = replace(Settings(**plan.grid.spaces[spec["space"]]), feature_weights=plan.grid.start)
    weights = learn_weights(
        plan.layout, rows, plan.labels is not None, settings, plan.request.seed, job.check
    )
    return {"weights": weights}


def score(job: Assignment, plan: Plan, spec: Spec) -> Payload:
    rows, split, ks, slices = plan.rows(job), plan.split, spec["ks"], spec["slices"]
    space = {**plan.grid.spaces[spec["space"]], "feature_weights": spec["weights"]}
    ballots = [Settings(**space, **ballot) for ballot in plan.grid.ballots]
    training = split.training(spec["fold"])
    known = rows if split.leaves_one_out else rows[training]
    sweep = Sweep(plan.layout, known, ballots, plan.labels, plan.scoring, job.check)

    validated = np.array_split(split.validation(spec["fold"]), slices)
    tallies = []
    for place in spec["run"]:
        unseen = sweep.tally(rows[validated[place]], ks, bands(plan), leave_out=split.leaves_one_out)
        tallies.append({"terms": unseen.terms, "right": unseen.right, "train_terms": 0})
        if place == 0:  # all at once: a search of a few rows costs nearly as much
            rehearsed = rows[_rehearsed(plan, training, spec["fold"])]
            tallies[-1]["train_terms"] = sweep.tally(rehearsed, ks, [WHOLE]).terms
    return {"slices": tallies}


def _rehearsed(plan: Plan, training: Integers, fold: int) -> Integers:
    """The training rows on which `train_score` is taken."""
    if len(training) <= TRAINING_ROWS_IN_FULL:
        return training
    random = np.random.default_rng([plan.request.seed, fold])
    return np.sort(random.choice(training, max(TRAINING_SAMPLE // plan.split.count, 100), replace=False))
