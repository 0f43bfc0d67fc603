"""The tallies of a tune's parts, added up into each candidate's scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pgknn.errors import InputError
from pgknn.predict.partitions import partition_baseline
from pgknn.search.points import Floats
from pgknn.tuning.grid import AXES
from pgknn.tuning.parts import ScorePart, SliceTallies
from pgknn.tuning.plan import TunePlan
from pgknn.tuning.selection import Candidate, mean_and_std
from pgknn.tuning.trials import Trial

ScoredPart = tuple[ScorePart, list[SliceTallies]]


def score_candidates(plan: TunePlan, scored: Sequence[ScoredPart]) -> list[Candidate]:
    """In the order of the grid: by space, then vote settings, then k."""
    sweeps: defaultdict[tuple[int, tuple[int, ...]], defaultdict[int, list[SliceTallies]]]
    sweeps = defaultdict(lambda: defaultdict(list))
    # Batches deal parts out, and selection compares candidates fold by fold.
    for part, tallies in sorted(scored, key=lambda each: (each[0].fold, each[0].slices)):
        sweeps[part.space, tuple(part.ks)][part.fold] += tallies
    by_position = {
        (space, vote, candidate.k): candidate
        for (space, ks), folds in sweeps.items()
        for vote, candidate in _sweep_candidates(plan, space, ks, list(folds.values()))
    }
    candidates = [by_position[position] for position in sorted(by_position)]
    if np.isnan(candidates[0].signed_score):
        raise InputError(
            f"{plan.scoring.name} is undefined for dataset {plan.info.name!r}, because no fold "
            "validates two classes. Use fewer folds or another scoring."
        )
    return candidates


def baseline_score(plan: TunePlan) -> float:
    """The validation score of a model that gives every row its training rows' best constant answer.

    With partitions, those are the rows of its own.
    """
    tallies, scoring = [], plan.scoring
    for fold in range(plan.split.count):
        trained, validated = plan.split.training(fold), plan.split.validation(fold)
        training, truth = plan.targets[trained], plan.targets[validated]
        if plan.partitions is not None:
            own, known = plan.partitions[validated], plan.partitions[trained]
            votes = partition_baseline(scoring, truth, own, training, known)
        else:
            counts = (
                np.bincount(training.astype(np.int64), minlength=scoring.classes) if scoring.classes else None
            )
            votes = scoring.baseline(truth, counts=counts, mean=training.mean())
        tallies.append(scoring.tally(truth, votes))
    return float(_overall_scores(plan, np.array(tallies))[0])


def _sweep_candidates(
    plan: TunePlan, space: int, ks: tuple[int, ...], folds: list[list[SliceTallies]]
) -> Iterator[tuple[int, Candidate]]:
    """The candidates of one space and list of ks, each with the position of its vote settings in the grid."""
    # (folds, vote settings, subsets, ks, terms), where the first subset is the whole fold.
    terms = np.array([sum(each["terms"] for each in slices) for slices in folds])
    train_terms = np.array([sum(each["train_terms"] for each in slices) for slices in folds])
    correct = np.sum([each["correct"] for slices in folds for each in slices], axis=0)
    brier = np.sum([each["brier"] for slices in folds for each in slices], axis=0) / plan.split.validated

    by_fold = _scores(plan, terms[:, :, 0] if len(folds) > 1 else np.moveaxis(terms[0, :, 1:], 1, 0))
    score, std = _overall_scores(plan, terms[:, :, 0]), mean_and_std(by_fold)[1]
    train_score = _overall_scores(plan, train_terms[:, :, 0])
    sign = 1 if plan.scoring.higher_is_better else -1
    for at in np.ndindex(score.shape):
        vote, k = at[0], ks[at[1]]
        settings = {"k": k, **plan.grid.spaces[space], **plan.grid.vote_settings[vote]}
        trial = Trial(
            {name: settings[name] for name in AXES}, float(score[at]), float(std[at]), float(train_score[at])
        )
        signed = sign * trial.score, sign * by_fold[:, *at]
        yield vote, Candidate(trial, space, *signed, correct[at], float(brier[at]))


def _overall_scores(plan: TunePlan, tallies: Floats) -> Floats:
    """The mean over folds, except that leave-one-out scores all its answers together."""
    if plan.split.leaves_one_out and plan.scoring.is_additive:
        return _scores(plan, tallies.sum(axis=0))
    return mean_and_std(_scores(plan, tallies))[0]


def _scores(plan: TunePlan, tallies: Floats) -> Floats:
    """NaN for a tally of no rows."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return plan.scoring.from_tally(tallies)
