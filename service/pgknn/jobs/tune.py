"""The tune job: it copies the rows, then runs the rounds that `pgknn.tuning` plans."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, Literal

from pgknn.engine.analysis.leakage import leakage_notes
from pgknn.engine.calls.searcher import require_columns
from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.engine.trust.calibration import measured_ahead
from pgknn.errors import Error, InputError
from pgknn.features.arrays import as_labels
from pgknn.features.scaling import Statistics
from pgknn.features.settings import Scaling
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.payloads import Payload
from pgknn.jobs.tune_rows import narrowed, read_rows
from pgknn.results.tuning import TuneResult
from pgknn.search.points import Points
from pgknn.store import catalog, cross_fits, jobs, rows
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server, StateError
from pgknn.tables import resolve_name
from pgknn.tuning.grid import MAX_K, Grid
from pgknn.tuning.outcome import TuneOutcome
from pgknn.tuning.parts import LearnPart, ScorePart
from pgknn.tuning.plan import TunePlan, make_plan
from pgknn.tuning.request import TuneRequest, check_enough_rows, check_request
from pgknn.tuning.rounds import batched, next_round
from pgknn.tuning.splits import MAX_FOLDS, Split
from pgknn.tuning.trials import Trial

PLAN_PARTS = {"request": TuneRequest, "grid": Grid, "split": Split}  # saved field by field
LEAKAGE_PART: PartSpec = {"leakage": True}
ENOUGH_ROWS = max(MAX_FOLDS, MAX_K + 1)  # for any request
STORED_APART = ("trials", "metric")  # from the rest of the outcome


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    with open_session(DatasetCache(server, dataset)) as session:
        request = _checked_request(session, options)
    given = {name: value for name, value in options.items() if value is not None}
    return jobs.submit(
        server, dataset, "tune", given | request.axes | ({"gap": request.gap} if "gap" in given else {})
    )


def advance(job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
    if not finished:
        _save_plan(job)
    results = [
        pair
        for spec, payload in finished
        if spec != LEAKAGE_PART
        for pair in zip(_parts(spec), payload["results"], strict=True)
    ]
    learned = {part: found for part, found in results if isinstance(part, LearnPart)}
    scored = [(part, tallies) for part, tallies in results if isinstance(part, ScorePart)]
    plan = _load_plan(job)
    step = next_round(plan, learned, scored, job.workers)
    if isinstance(step, TuneOutcome):
        summary = {name: value for name, value in vars(step).items() if name not in STORED_APART}
        leakage = next(payload["notes"] for spec, payload in finished if spec == LEAKAGE_PART)
        summary["notes"] = [*leakage, *step.notes]
        if metric := step.metric:
            info = narrowed(plan.info, plan.request)
            saved = job.server.write(lambda connection: cross_fits.save(connection, info, metric))
            summary["apply"] = step.apply | {"learned_metric": saved}
        return JobOutput(summary, trials=[vars(trial) for trial in step.trials])
    specs = [{"batch": [vars(part) for part in batch]} for batch in batched(plan, step, job.workers)]
    return specs if finished else [LEAKAGE_PART, *specs]


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    if spec == LEAKAGE_PART:
        return {"notes": _leakage_notes(job)}
    plan = _load_plan(job)
    encoded = plan.rows(Points(**job.load("points")))
    return {"results": [part.run(plan, encoded, job.check_cancelled) for part in _parts(spec)]}


def result(server: Server, job: JobState) -> TuneResult:
    stored = job.result or {}
    trials = [
        Trial(each["settings"], *(_nan_if_null(each[name]) for name in ("score", "std", "train_score")))
        for each in jobs.trials(server, job.id)
    ]
    return TuneResult(
        dataset=job.dataset,
        job=job.id,
        scoring=stored["scoring"],
        validation=stored["validation"],
        rows=stored["rows"],
        candidates=trials,
        chosen=trials[stored["chosen"]],
        best={name: stored["best"][name] for name in trials[0].settings},  # jsonb loses their order
        baseline=_nan_if_null(stored["baseline"]),
        skipped=stored["skipped"],
        notes=stored["notes"],
        _apply=partial(_change_settings, "apply", server, job),
        _restore=partial(_change_settings, "restore", server, job),
    )


def _change_settings(function: Literal["apply", "restore"], server: Server, job: JobState) -> dict[str, Any]:
    calibration = None
    with suppress(Error):  # the change itself tells of any that matters
        calibration = measured_ahead(
            DatasetCache(server, job.dataset), jobs.dataset_after(server, function, job)
        )
    return (jobs.apply if function == "apply" else jobs.restore)(server, job.id, calibration)


def _checked_request(session: Session, options: Mapping[str, Any]) -> TuneRequest:
    """Class weights come back with their labels spelled as the stored ones are."""
    require_columns(session.info)
    request = check_request(session.info, session.time_order, options, resolve_name)
    voting = session.with_filter(request.where).voting
    labelled = rows.count(session.connection, session.info, voting, most=ENOUGH_ROWS)
    check_enough_rows(request, session.info.name, labelled)
    if "class_weight" not in request.axes:
        return request
    weights = [
        catalog.checked_class_weight(session.connection, session.info, each)
        for each in request.axes["class_weight"]
    ]
    return replace(request, axes={**request.axes, "class_weight": weights})


def _save_plan(job: JobContext) -> None:
    with job.open_session() as session:
        info, request = session.info, _checked_request(session, job.request)
        encoded, codebook, classes, keys, is_every_row, notes = read_rows(session, request)
        if session.time_order and not request.order_by:
            notes.append(
                f"Rows arrive in the order of {session.time_order}, which this split ignores, so the score "
                "may be better than later rows will get."
            )

    def summarise(scaling: Scaling) -> Statistics:
        with job.open_session() as session:
            return session.statistics(scaling)

    labels = None if classes is None else as_labels(classes)
    plan, points = make_plan(
        info, request, encoded, codebook, labels, keys, notes, None if is_every_row else summarise
    )
    del encoded  # `points` may be a copy, and saving makes another
    saved = _fields(plan)
    saved |= {name: _fields(saved[name]) for name in PLAN_PARTS}
    job.save("points", vars(points))
    job.save("plan", saved | {"info": catalog.to_json(replace(info, statistics={}, learned_metric=None))})


def _leakage_notes(job: JobContext) -> list[str]:
    """They take several passes over the table, which is why they are a part of their own."""
    plan = _load_plan(job)
    options = CallOptions(where=plan.request.where)
    with suppress(InputError, StateError), job.open_session(options) as session:
        if session.schema == plan.info.schema:  # the copied rows can be scored whatever became of the dataset
            return leakage_notes(session, narrowed(plan.info, plan.request).schema.features)
    return []


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _load_plan(job: JobContext) -> TunePlan:
    saved = job.load("plan")
    loaded = saved | {name: kind(**saved[name]) for name, kind in PLAN_PARTS.items()}
    loaded["info"] = catalog.from_json(saved["info"])
    return TunePlan(**loaded)


def _parts(spec: PartSpec) -> list[LearnPart | ScorePart]:
    return [ScorePart(**each) if "ks" in each else LearnPart(**each) for each in spec["batch"]]


def _nan_if_null(score: float | None) -> float:
    return math.nan if score is None else float(score)
