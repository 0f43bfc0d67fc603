"""The order of a tune's work: learn weights in each fold, score every fold, extend k if need be, choose."""

from collections.abc import Mapping, Sequence

from pgknn.features.learning import Weights
from pgknn.features.settings import LEARNED
from pgknn.tuning import selection
from pgknn.tuning.aggregation import ScoredPart, score_candidates
from pgknn.tuning.outcome import TuneOutcome, make_outcome
from pgknn.tuning.parts import LearnPart, ScorePart, score_parts
from pgknn.tuning.plan import TunePlan
from pgknn.tuning.selection import Candidate

NEAR_EDGE = 0.75  # a best k above this share of the largest tried may lie on a curve that is still improving


def next_round(
    plan: TunePlan, learned: Mapping[LearnPart, Weights], scored: Sequence[ScoredPart], workers: int
) -> Sequence[LearnPart | ScorePart] | TuneOutcome:
    """The parts to run next, given the results of all earlier ones, or the outcome once none is left."""
    scored_spaces = {part.space for part, _ in scored}
    to_learn, to_score = [], {}
    for space, settings in enumerate(plan.grid.spaces):
        if settings["feature_weights"] == LEARNED and LearnPart(space, 0) not in learned:
            to_learn += [LearnPart(space, fold) for fold in range(plan.split.count)]
        elif space not in scored_spaces:
            to_score[space] = plan.grid.ks
    if to_learn or to_score:
        return [*to_learn, *_score_spaces(plan, learned, to_score, workers)]

    candidates = score_candidates(plan, scored)
    if larger_ks := _larger_ks(plan, candidates):
        return _score_spaces(plan, learned, larger_ks, workers)
    finalists = candidates if plan.request.axes else selection.drop_learned_unless_better(candidates)
    chosen = selection.choose(finalists, plan.scoring.classes, plan.request.select)
    on_all_rows = LearnPart(chosen.space, None)
    if chosen.is_learned and on_all_rows not in learned:
        return [on_all_rows]
    return make_outcome(plan, candidates, chosen, learned.get(on_all_rows))


def _larger_ks(plan: TunePlan, candidates: list[Candidate]) -> dict[int, list[int]]:
    """More values of k for the best space with learned weights and the best without, where they need them."""
    larger = {}
    for is_learned in (False, True):
        if group := [each for each in candidates if each.is_learned == is_learned]:
            leader = selection.choose(group, plan.scoring.classes, plan.request.select)
            tried = max(each.k for each in group if each.space == leader.space)
            if leader.k > NEAR_EDGE * tried and (ks := plan.grid.ks_after(tried)):
                larger[leader.space] = ks
    return larger


def _score_spaces(
    plan: TunePlan, learned: Mapping[LearnPart, Weights], ks_by_space: dict[int, list[int]], workers: int
) -> list[ScorePart]:
    folds = [(space, fold) for space in ks_by_space for fold in range(plan.split.count)]
    # Each part builds its fold's search anew, so only the folds that would leave workers idle are shared.
    unshared = len(folds) - len(folds) % workers
    parts = []
    for position, (space, fold) in enumerate(folds):
        weights = learned.get(LearnPart(space, fold), plan.grid.spaces[space]["feature_weights"])
        parts += score_parts(
            plan, space, fold, ks_by_space[space], weights, 1 if position < unshared else workers
        )
    return parts
