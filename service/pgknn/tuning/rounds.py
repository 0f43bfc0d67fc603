"""The order of a tune's work: learn in each fold, score it, extend k, choose, and learn from all rows."""

from collections.abc import Mapping, Sequence

from pgknn.features.settings import LEARNED
from pgknn.tuning import selection
from pgknn.tuning.aggregation import ScoredPart, score_candidates
from pgknn.tuning.grid import learning_of
from pgknn.tuning.outcome import TuneOutcome, make_outcome
from pgknn.tuning.parts import Learned, LearnPart, ScorePart, score_parts
from pgknn.tuning.plan import TunePlan
from pgknn.tuning.selection import Candidate

NEAR_EDGE = 0.75  # a best k above this share of the largest tried may lie on a curve that is still improving
LEAST_GAIN = 0.003  # of the loss, from the last doubling of k, for the curve to count as that

MAX_BATCHED_VALUES = 50_000  # rows x axes, up to which queueing a part is a good share of its cost
MAX_BATCH = 16


def next_round(
    plan: TunePlan, learned: Mapping[LearnPart, Learned], scored: Sequence[ScoredPart], workers: int
) -> Sequence[LearnPart | ScorePart] | TuneOutcome:
    """The parts to run next, given the results of all earlier ones, or the outcome once none is left."""
    scored_spaces = {part.space for part, _ in scored}
    to_learn, to_score = [], {}
    for space, settings in enumerate(plan.grid.spaces):
        if learning_of(settings) and LearnPart(space, 0) not in learned:
            to_learn += [LearnPart(space, fold) for fold in range(plan.split.count)]
        elif space not in scored_spaces:
            to_score[space] = plan.grid.ks[space]
    if to_learn or to_score:
        to_learn.sort(key=lambda part: -learning_of(plan.grid.spaces[part.space]))  # the longest first
        return [*to_learn, *_score_spaces(plan, learned, to_score, workers)]

    candidates = score_candidates(plan, scored)
    if larger_ks := _larger_ks(plan, candidates):
        return _score_spaces(plan, learned, larger_ks, workers)
    split = plan.split
    chosen = _choose(
        plan, [selection.with_head_start(each, split.validated, split.max_k) for each in candidates]
    )
    final = [LearnPart(chosen.space, None)] if chosen.learning else []
    if chosen.trial.settings["metric"] == LEARNED:
        final += [LearnPart(chosen.space, None, number) for number in range(len(plan.cross_fits))]
    if final and final[0] not in learned:
        return final
    return make_outcome(plan, candidates, chosen, [learned[part] for part in final])


def batched(
    plan: TunePlan, parts: Sequence[LearnPart | ScorePart], workers: int
) -> list[Sequence[LearnPart | ScorePart]]:
    """The parts to queue together. A small table's many are dealt out, so that batches take about as long."""
    count = len(parts)
    if count > 4 * workers and len(plan.targets) * plan.layout.width <= MAX_BATCHED_VALUES:
        count = max(2 * workers, -(-count // MAX_BATCH))
    return [parts[first::count] for first in range(count)]


def _choose(plan: TunePlan, candidates: Sequence[Candidate]) -> Candidate:
    """The candidate that the request's rule picks, with the score that it went by as `signed_score`."""
    if plan.request.select == "brier":
        near = selection.near_best_accuracy(candidates, plan.split.validated)
        candidates = [selection.by_brier(each) for each in near]
    finalists = candidates if plan.request.axes else selection.simplest_of_the_best(candidates)
    return selection.choose(finalists, plan.scoring.classes, plan.request.select)


def _larger_ks(plan: TunePlan, candidates: list[Candidate]) -> dict[int, list[int]]:
    """More values of k for the best space of each degree of learning, where they might make it the best."""
    if not plan.grid.reserve_ks:
        return {}
    larger, rule, best = {}, plan.request.select, _choose(plan, candidates).signed_score
    perfect = float(plan.scoring.higher_is_better and rule != "brier")
    for learning in sorted({each.learning for each in candidates}):
        leader = _choose(plan, [each for each in candidates if each.learning == learning])
        own = [each for each in candidates if each.space == leader.space]
        tried = max(each.k for each in own)
        if leader.k <= NEAR_EDGE * tried or not (ks := plan.grid.ks_after(tried)):
            continue
        score = leader.signed_score
        gain = score - _choose(plan, [each for each in own if each.k <= tried / 2]).signed_score
        if rule == "one_se" or (gain > LEAST_GAIN * (perfect - score) and score + 2 * gain >= best):
            larger[leader.space] = ks
    return larger


def _score_spaces(
    plan: TunePlan, learned: Mapping[LearnPart, Learned], ks_by_space: dict[int, list[int]], workers: int
) -> list[ScorePart]:
    folds = [(space, fold) for space in ks_by_space for fold in range(plan.split.count)]
    # Each part builds its fold's search anew, so only the folds that would leave workers idle are shared.
    unshared = len(folds) - len(folds) % workers
    parts = []
    for position, (space, fold) in enumerate(folds):
        own = learned.get(LearnPart(space, fold))
        parts += score_parts(
            plan, space, fold, ks_by_space[space], own, 1 if position < unshared else workers
        )
    return parts
