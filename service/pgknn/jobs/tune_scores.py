"""The tallies that a tuning job's parts sent back, added up into scores."""

from collections import defaultdict

import numpy as np

from pgknn.errors import InputError
from pgknn.jobs.kinds import Done, Payload
from pgknn.jobs.tune_plan import Plan
from pgknn.search.points import Floats
from pgknn.tuning.grid import AXES
from pgknn.tuning.selection import Candidate, finish, mean_and_spread
from pgknn.tuning.trials import Trial


def candidates(plan: Plan, scored: list[Done]) -> list[Candidate]:
    """In the order of the grid: by space, then ballot, then k."""
    sweeps: defaultdict[tuple[int, tuple[int, ...]], defaultdict[int, list[Payload]]]
    sweeps = defaultdict(lambda: defaultdict(list))
    for spec, payload in scored:
        sweeps[spec["space"], tuple(spec["ks"])][spec["fold"]] += payload["slices"]
    found = [each for (space, ks), folds in sweeps.items() for each in _sweep(plan, space, ks, folds)]
    if np.isnan(found[0][1].merit):
        raise InputError(
            f"{plan.scoring.name} is undefined for dataset {plan.info.name!r}, because no fold "
            "validates two classes. Use fewer folds or another scoring."
        )
    return [candidate for _, candidate in sorted(found, key=lambda each: each[0])]


def baseline(plan: Plan) -> float:
    """The validation score of answering each fold with its training rows' best single answer."""
    tallies, classes = [], plan.scoring.classes
    for fold in range(plan.split.count):
        known, truth = plan.targets[plan.split.training(fold)], plan.targets[plan.split.validation(fold)]
        counts = np.bincount(known.astype(np.int64), minlength=classes) if classes else None
        tallies.append(
            plan.scoring.tally(truth, plan.scoring.baseline(truth, counts=counts, mean=known.mean()))
        )
    return float(_overall(plan, np.array(tallies))[0])


def _sweep(
    plan: Plan, space: int, ks: tuple[int, ...], folds: dict[int, list[Payload]]
) -> list[tuple[tuple[int, int, int], Candidate]]:
    terms, train_terms, right = (
        np.array([sum(each[name] for each in slices) for slices in folds.values()])
        for name in ("terms", "train_terms", "right")
    )
    whole = terms[:, :, 0]  # (folds, ballots, ks, terms)
    by_fold = finish(plan.scoring, whole if len(folds) > 1 else np.moveaxis(terms[0, :, 1:], 1, 0))
    score, spread = _overall(plan, whole), mean_and_spread(by_fold)[1]
    train_score, right = _overall(plan, train_terms[:, :, 0]), right.sum(axis=0)
    sign = 1 if plan.scoring.higher_is_better else -1
    found = []
    for at in np.ndindex(score.shape):
        ballot, k = at[0], ks[at[1]]
        given = {"k": k, **plan.grid.spaces[space], **plan.grid.ballots[ballot]}
        marks = (float(each[at]) for each in (score, spread, train_score))
        trial = Trial({name: given[name] for name in AXES}, *marks)
        found.append(
            (
                (space, ballot, k),
                Candidate(trial, space, sign * trial.score, sign * by_fold[:, *at], right[at]),
            )
        )
    return found


def _overall(plan: Plan, tallies: Floats) -> Floats:
    """The mean over folds, except that leave-one-out scores all its answers together."""
    if plan.split.leaves_one_out and plan.scoring.adds_up:
        return finish(plan.scoring, tallies.sum(axis=0))
    return mean_and_spread(finish(plan.scoring, tallies))[0]
