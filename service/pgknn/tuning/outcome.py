"""A finished tune: its trials, its choice, and notes on both for the user."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgknn.features.cross_fits import CrossFit, CrossFitted
from pgknn.features.learning import Weights
from pgknn.predict.scores import score_notes
from pgknn.search.ties import TIE
from pgknn.tuning.aggregation import baseline_score
from pgknn.tuning.parts import Learned, as_metric
from pgknn.tuning.plan import TunePlan
from pgknn.tuning.selection import Candidate
from pgknn.tuning.splits import NO_FOLD
from pgknn.tuning.trials import Trial

MAX_LISTED = 5  # values in one note
LEARNINGS = {1: "feature weights", 2: "metrics"}


@dataclass(frozen=True)
class TuneOutcome:
    """Fields before `trials` are stored by name, and `knn.apply` reads `learned`, `apply` and `labels`."""

    best: dict[str, Any]  # the chosen trial's settings, with learned weights as numbers
    best_score: float
    chosen: int  # its position in `trials`
    scoring: str
    validation: str  # the split in words
    rows: int
    baseline: float
    skipped: list[int]
    notes: list[str]
    learned: Weights | None  # from all rows, if the chosen trial learns weights
    apply: dict[str, Any]  # `best`, and any change to the features
    labels: Any  # of an enum target, which may be renamed before the result is applied
    trials: list[Trial]
    metric: CrossFitted | None  # if the chosen trial learns one


def make_outcome(
    plan: TunePlan, candidates: list[Candidate], chosen: Candidate, final: list[Learned]
) -> TuneOutcome:
    """`final` has what the chosen trial learns from all rows, if anything, and then each cross-fit."""
    on_all_rows, *others = final or [None]
    metric = as_metric(on_all_rows)
    cross_fits = [CrossFit(plan.cross_fits[at], as_metric(each)) for at, each in enumerate(others)]
    learned = on_all_rows if isinstance(on_all_rows, dict) else None
    best = chosen.trial.settings | ({} if learned is None else {"feature_weights": learned})
    dropped, baseline = plan.request.dropped_feature, baseline_score(plan)
    return TuneOutcome(
        best=best,
        best_score=chosen.trial.score,
        chosen=next(position for position, each in enumerate(candidates) if each.trial is chosen.trial),
        scoring=plan.scoring.name,
        validation=_describe_split(plan),
        rows=len(plan.targets),
        baseline=baseline,
        skipped=plan.grid.skipped_ks,
        notes=[
            *plan.notes,
            *score_notes(plan.scoring, chosen.trial.score, baseline, _recall_by_class(plan, chosen)),
            *_notes_on_choice(plan, candidates, chosen),
            *_notes_on_rows(plan),
        ],
        learned=learned,
        apply=best | ({"exclude": [*plan.info.excluded, dropped]} if dropped else {}),
        labels=plan.info.enum_labels,
        trials=[each.trial for each in candidates],
        metric=CrossFitted(metric, cross_fits) if metric else None,
    )


def _recall_by_class(plan: TunePlan, chosen: Candidate) -> dict[str, float]:
    if plan.labels is None or not len(chosen.correct):
        return {}
    validated = plan.targets[(plan.split.folds != NO_FOLD) & plan.split.sampled]
    counts = np.bincount(validated.astype(np.int64), minlength=len(plan.labels))
    classes = zip(plan.labels, chosen.correct, counts, strict=True)
    return {label: correct / count for label, correct, count in classes if count}


def _notes_on_choice(plan: TunePlan, candidates: list[Candidate], chosen: Candidate) -> Iterator[str]:
    max_k = plan.split.max_k
    if skipped := plan.grid.skipped_ks:
        listed = (
            ", ".join(map(str, skipped)) if len(skipped) <= MAX_LISTED else f"{skipped[0]} to {skipped[-1]}"
        )
        yield f"Skipped k = {listed}: a fold has only {max_k:,} rows to train on."
    ks = {each.k for each in candidates if each.space == chosen.space}
    if len(ks) > 1 and chosen.k == max(ks) < max_k and not (skipped or plan.grid.ks_after(chosen.k)):
        yield f"The chosen k, {chosen.k}, is the largest tried. A larger one may do better."
    top = max(each.trial.score for each in candidates)
    if plan.request.select == "brier" and top > chosen.trial.score + TIE:
        yield (
            f"The best accuracy, {top:.4g}, leads by no more than chance would, so the Brier score chose. "
            "select='best' takes the most accurate."
        )
    if plan.request.axes:
        return
    if (more := {each.learning for each in candidates} - {0}) and not chosen.learning:
        tried = " and ".join(LEARNINGS[each] for each in sorted(more))
        yield f"Learned {tried} were tried and not kept: they scored no better."
    weights = plan.grid.initial_weights if chosen.learning else chosen.trial.settings["feature_weights"]
    if plan.trending and all((weights or {}).get(name) == 0 for name in plan.trending):
        listed = ", ".join(map(repr, plan.trending))
        yield f"No weight goes to {listed}, in which later rows lie beyond the earlier ones."


def _notes_on_rows(plan: TunePlan) -> Iterator[str]:
    split, request = plan.split, plan.request
    for column, rows in plan.left_out.items():
        if rows:
            yield f"Rows with no {column} were left out: {rows:,}."
    if request.splitter == "folds" and (rows := int(np.count_nonzero(split.folds == NO_FOLD))):
        yield f"Rows with no {request.split_column!r} only trained: {rows:,}."
    if dropped := request.dropped_feature:
        yield f"{dropped!r} splits the rows, so it was not a feature, and is none after apply."
    if plan.unanswered:
        yield f"Rows whose partition had no row to train on were not scored: {plan.unanswered:,}."
    if (sampled := np.count_nonzero(split.sampled) + plan.unanswered) < len(split.sampled):
        yield (
            f"Scores come from a sample of {sampled:,} of the "
            f"{np.count_nonzero(split.folds != NO_FOLD):,} validation rows. sample= sets its size."
        )
    is_stratified = request.splitter is None and not request.order_by
    if plan.labels is not None and is_stratified and isinstance(request.cv, int):
        counts = np.bincount(plan.targets.astype(np.int64))
        if rare := [plan.labels[number] for number in np.flatnonzero(counts < request.cv)]:
            listed = ", ".join(map(repr, rare[:MAX_LISTED])) + (", …" if len(rare) > MAX_LISTED else "")
            yield f"Some classes have fewer rows than there are folds, so their scores are rough: {listed}."


def _describe_split(plan: TunePlan) -> str:
    request = plan.request
    parts = [_describe_folds(plan)]
    if request.splitter == "groups" and not isinstance(request.cv, str):
        parts.append(f"grouped by {request.split_column!r}")
    if request.order_by:
        gap = f" with a gap of {request.gap}" if request.gap else ""
        parts.append(f"training on earlier {', '.join(map(repr, request.order_by))}{gap}")
    if request.where is not None:
        parts.append("among the rows that match the filter")
    return ", ".join(parts)


def _describe_folds(plan: TunePlan) -> str:
    cv, splitter, column = plan.request.cv, plan.request.splitter, plan.request.split_column
    if splitter == "folds":
        return f"{plan.split.count}-fold cross-validation on the folds in {column!r}"
    if isinstance(cv, str):
        return f"leaving out one {column!r} at a time" if splitter else "leave-one-out"
    if plan.request.judges_latest:
        return f"{plan.split.count}-fold validation on later rows in time order"
    if plan.request.may_skip_folds and plan.split.count < cv:
        return f"{plan.split.count} of the folds of {cv}-fold cross-validation"
    return f"{cv}-fold cross-validation" if isinstance(cv, int) else f"a {100 * cv:.3g}% hold-out"
