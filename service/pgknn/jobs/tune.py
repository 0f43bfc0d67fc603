"""The tuning job, in rounds: learn weights, score every fold, widen k if need be, and choose."""

import math
from collections.abc import Mapping
from typing import Any

from pgknn.engine.counts import count_rows
from pgknn.features.settings import LEARNED
from pgknn.jobs import tune_parts, tune_plan, tune_scores
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.jobs.tune_outcome import conclude
from pgknn.jobs.tune_plan import Plan
from pgknn.jobs.tune_request import check_against_rows, check_request
from pgknn.predict.scores import Scoring
from pgknn.store import catalog, jobs
from pgknn.store.jobs import JobState
from pgknn.store.server import Server
from pgknn.tuning import selection
from pgknn.tuning.selection import Candidate
from pgknn.tuning.trials import Trial, Tuning

NEAR_EDGE = 0.75  # a best k above this share of the largest tried may lie on a curve that is still improving

Learned = dict[tuple[int, int | None], Any]  # weights by space and fold


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    with server.connection() as connection:
        info = catalog.describe(connection, dataset)
        request = check_request(info, options)
        check_against_rows(connection, info, request, count_rows(connection, info).labelled)
    given = {name: value for name, value in options.items() if value is not None}
    return jobs.submit(server, dataset, "tune", given | request.axes)


def result(server: Server, job: JobState) -> Tuning:
    stored = job.result or {}
    trials = tuple(
        Trial(each["settings"], *(_nan_if_null(each[name]) for name in ("score", "std", "train_score")))
        for each in jobs.trials(server, job.id)
    )
    return Tuning(
        dataset=job.dataset,
        job=job.id,
        scoring=stored["scoring"],
        higher_is_better=Scoring(stored["scoring"]).higher_is_better,
        validation=stored["validation"],
        rows=stored["rows"],
        trials=trials,
        chosen=trials[stored["chosen"]],
        best={name: stored["best"][name] for name in trials[0].settings},  # jsonb loses their order
        baseline=_nan_if_null(stored["baseline"]),
        skipped=tuple(stored["skipped"]),
        notes=tuple(stored["notes"]),
    )


def _nan_if_null(score: float | None) -> float:
    return math.nan if score is None else float(score)


def advance(job: Assignment, done: list[Done]) -> list[Spec] | Outcome:
    if not done:
        tune_plan.prepare(job)
    plan = Plan.thaw(job)
    learned = {(spec["space"], spec["fold"]): got["weights"] for spec, got in done if spec["task"] == "learn"}
    scored = [each for each in done if each.spec["task"] == "score"]
    if specs := _first_pass(job, plan, learned, {each.spec["space"] for each in scored}):
        return specs

    candidates = tune_scores.candidates(plan, scored)
    if specs := _scoring(job, plan, learned, _widened(plan, candidates)):
        return specs
    classes, is_bare = plan.scoring.classes, not plan.request.axes
    finalists = selection.without_idle_learning(candidates) if is_bare else candidates
    chosen = selection.choose(finalists, classes, plan.request.select)
    if chosen.is_learned and (chosen.space, None) not in learned:
        return [tune_parts.learning(chosen.space, None)]
    return conclude(plan, candidates, chosen, learned.get((chosen.space, None)))


def run(job: Assignment, spec: Spec) -> Payload:
    work = tune_parts.learn if spec["task"] == "learn" else tune_parts.score
    return work(job, Plan.thaw(job), spec)


def _first_pass(job: Assignment, plan: Plan, learned: Learned, scored: set[int]) -> list[Spec]:
    """Score each space that is not yet scored, once any weights that it needs are learned."""
    lessons, ready = [], {}
    for space, choice in enumerate(plan.grid.spaces):
        if choice["feature_weights"] == LEARNED and (space, 0) not in learned:
            lessons += [tune_parts.learning(space, fold) for fold in range(plan.split.count)]
        elif space not in scored:
            ready[space] = plan.grid.ks
    return lessons + _scoring(job, plan, learned, ready)


def _widened(plan: Plan, candidates: list[Candidate]) -> dict[int, list[int]]:
    """More values of k for the best space with learned weights and the best without, where they need them."""
    wider = {}
    for is_learned in (False, True):
        if rivals := [each for each in candidates if each.is_learned == is_learned]:
            leader = selection.choose(rivals, plan.scoring.classes, plan.request.select)
            tried = max(each.k for each in rivals if each.space == leader.space)
            if leader.k > NEAR_EDGE * tried and (ks := plan.grid.wider(tried)):
                wider[leader.space] = ks
    return wider


def _scoring(job: Assignment, plan: Plan, learned: Learned, ks: dict[int, list[int]]) -> list[Spec]:
    folds = [(space, fold) for space in ks for fold in range(plan.split.count)]
    # Each part builds its fold's search anew, so only the folds that would leave workers idle are shared.
    workers = max(job.workers, 1)
    dealt_whole = len(folds) - len(folds) % workers
    specs = []
    for place, (space, fold) in enumerate(folds):
        weights = learned.get((space, fold), plan.grid.spaces[space]["feature_weights"])
        sharers = 1 if place < dealt_whole else workers
        specs += tune_parts.scoring(plan, space, fold, ks[space], weights, sharers)
    return specs
