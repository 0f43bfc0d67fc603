"""What a finished tuning job keeps: its trials, its choice, and what its owner should know of both."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pgknn.jobs import tune_scores
from pgknn.jobs.kinds import Outcome
from pgknn.jobs.tune_plan import Plan
from pgknn.predict.scores import doubts
from pgknn.tuning.selection import Candidate
from pgknn.tuning.splits import NEVER

LISTED = 5


def conclude(plan: Plan, candidates: list[Candidate], chosen: Candidate, learned: Any) -> Outcome:
    """`learned` holds the weights from all rows, if `chosen` calls for any."""
    best = chosen.trial.settings | ({"feature_weights": learned} if chosen.is_learned else {})
    apply = dict(best)
    if withheld := plan.request.withheld:
        apply["exclude"] = [*plan.info.excluded, withheld]
    baseline = tune_scores.baseline(plan)
    notes = [
        *doubts(plan.scoring, chosen.trial.score, baseline, _recall(plan, chosen)),
        *_about_choice(plan, candidates, chosen),
        *_about_rows(plan),
    ]
    result = {
        "best": best,
        "best_score": chosen.trial.score,
        "chosen": next(place for place, each in enumerate(candidates) if each is chosen),
        "scoring": plan.scoring.name,
        "validation": _validation(plan),
        "rows": len(plan.targets),
        "baseline": baseline,
        "skipped": plan.grid.skipped,
        "notes": notes,
        "learned": learned,
        "apply": apply,
        "labels": plan.info.enum_labels,  # of an enum target, which may be renamed by then
    }
    return Outcome(result, [vars(each.trial) for each in candidates])


def _recall(plan: Plan, chosen: Candidate) -> dict[str, float]:
    if plan.labels is None or not len(chosen.right):
        return {}
    validated = plan.targets[(plan.split.folds != NEVER) & plan.split.scored]
    counts = np.bincount(validated.astype(np.int64), minlength=len(plan.labels))
    rows = zip(plan.labels, chosen.right, counts, strict=True)
    return {label: right / count for label, right, count in rows if count}


def _about_choice(plan: Plan, candidates: list[Candidate], chosen: Candidate) -> Iterator[str]:
    voters = plan.split.fewest_voters
    if skipped := plan.grid.skipped:
        listed = ", ".join(map(str, skipped)) if len(skipped) <= LISTED else f"{skipped[0]} to {skipped[-1]}"
        yield f"Skipped k = {listed}: a fold has only {voters:,} rows to train on."
    ks = {each.k for each in candidates if each.space == chosen.space}
    if len(ks) > 1 and chosen.k == max(ks) < voters and not skipped:
        yield f"The chosen k, {chosen.k}, is the largest tried. A larger one may do better."
    if not plan.request.axes and not chosen.is_learned and any(each.is_learned for each in candidates):
        yield "Learned feature weights were tried and not kept: they scored no better."


def _about_rows(plan: Plan) -> Iterator[str]:
    split, request = plan.split, plan.request
    for column, rows in plan.left_out.items():
        if rows:
            yield f"Rows with no {column!r} were left out: {rows:,}."
    if request.splitter == "folds" and (rows := int(np.count_nonzero(split.folds == NEVER))):
        yield f"Rows with no {request.column!r} only trained: {rows:,}."
    if request.withheld:
        yield f"{request.withheld!r} splits the rows, so it was not a feature, and is none after apply."
    if not split.scored.all():
        yield (
            f"Scores come from a sample of {np.count_nonzero(split.scored):,} of the "
            f"{np.count_nonzero(split.folds != NEVER):,} validation rows. sample= sets its size."
        )
    if plan.labels is not None and request.splitter is None and isinstance(request.cv, int):
        rare = plan.labels[np.bincount(plan.targets.astype(np.int64)) < request.cv]
        if len(rare):
            listed = ", ".join(map(repr, rare[:LISTED])) + (", …" if len(rare) > LISTED else "")
            yield f"Some classes have fewer rows than there are folds, so their scores are rough: {listed}."


def _validation(plan: Plan) -> str:
    cv, splitter, column = plan.request.cv, plan.request.splitter, plan.request.column
    if splitter == "folds":
        return f"{plan.split.count}-fold cross-validation on the folds in {column!r}"
    if isinstance(cv, str):
        return f"leaving out one {column!r} at a time" if splitter else "leave-one-out"
    split = f"{cv}-fold cross-validation" if isinstance(cv, int) else f"a {100 * cv:.3g}% hold-out"
    if splitter is None:
        return split
    return f"{split}, {'grouped by' if splitter == 'groups' else 'training on earlier'} {column!r}"
