"""The tune job: it copies the rows, then runs the rounds that `pgknn.tuning` plans."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.cache import DatasetCache
from pgknn.engine.calibration import renew_if_quick
from pgknn.engine.cross_fitting import plan_cross_fits
from pgknn.engine.leakage import leakage_notes
from pgknn.engine.loading import load_rows
from pgknn.engine.partition_keys import partitions_of
from pgknn.engine.session import Session, open_session
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels, as_numbers, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.time_order import TimeOrder
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.payloads import Payload
from pgknn.results.tuning import TuneResult
from pgknn.search.points import Integers, Points
from pgknn.store import catalog, cross_fits, jobs, rows, times
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server
from pgknn.tables import resolve_name
from pgknn.tuning.grid import Grid
from pgknn.tuning.outcome import TuneOutcome
from pgknn.tuning.parts import LearnPart, ScorePart
from pgknn.tuning.plan import RowKeys, TunePlan, make_plan
from pgknn.tuning.request import TuneRequest, check_enough_rows, check_request, is_calendar_time
from pgknn.tuning.rounds import next_round
from pgknn.tuning.splits import NO_FOLD, Split
from pgknn.tuning.trials import Trial

PLAN_PARTS = {"request": TuneRequest, "grid": Grid, "split": Split}  # saved field by field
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
    results = [(_part(spec), payload["result"]) for spec, payload in finished]
    learned = {part: found for part, found in results if isinstance(part, LearnPart)}
    scored = [(part, tallies) for part, tallies in results if isinstance(part, ScorePart)]
    plan = _load_plan(job)
    step = next_round(plan, learned, scored, job.workers)
    if isinstance(step, TuneOutcome):
        summary = {name: value for name, value in vars(step).items() if name not in STORED_APART}
        if metric := step.metric:
            info = _narrowed(plan.info, plan.request)
            saved = job.server.write(lambda connection: cross_fits.save(connection, info, metric))
            summary["apply"] = step.apply | {"learned_metric": saved}
        return JobOutput(summary, trials=[vars(trial) for trial in step.trials])
    return [vars(part) for part in step]


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    plan = _load_plan(job)
    return {"result": _part(spec).run(plan, plan.rows(Points(**job.load("points"))), job.check_cancelled)}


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
        _apply=partial(_calibrated_after, jobs.apply, server, job),
        _restore=partial(_calibrated_after, jobs.restore, server, job),
    )


def _calibrated_after(
    change: Callable[[Server, int], dict[str, Any]], server: Server, job: JobState
) -> dict[str, Any]:
    settings = change(server, job.id)
    renew_if_quick(DatasetCache(server, job.dataset))
    return settings


def _checked_request(session: Session, options: Mapping[str, Any]) -> TuneRequest:
    """Class weights come back with their labels spelled as the stored ones are."""
    request = check_request(session.info, session.time_order, options, resolve_name)
    labelled = session.counts.labelled
    if request.where is not None:
        labelled = rows.count(session.connection, session.info, session.with_filter(request.where).voting)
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
        info, request, counts = session.info, _checked_request(session, job.request), session.counts
        narrowed, codebook = _narrowed(info, request), Codebook()
        encoded = load_rows(session.connection, narrowed, counts, codebook)
        keys = _row_keys(session, request, encoded)
        notes = leakage_notes(session.with_filter(request.where), narrowed.schema.features)
        if session.time_order and not request.order_by:
            notes.append(
                f"Rows arrive in the order of {session.time_order}, which this split ignores, so the score "
                "may be better than later rows will get."
            )
    classes = None if counts.classes is None else as_labels(counts.classes)
    plan, points = make_plan(info, request, encoded, codebook, classes, keys, notes)
    del encoded  # `points` may be a copy, and saving makes another
    saved = _fields(plan)
    saved |= {name: _fields(saved[name]) for name in PLAN_PARTS}
    job.save("points", vars(points))
    job.save("plan", saved | {"info": catalog.to_json(replace(info, statistics={}, learned_metric=None))})


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _narrowed(info: DatasetInfo, request: TuneRequest) -> DatasetInfo:
    """With the features that it has in the job, and after `apply`."""
    features = tuple(each for each in info.schema.features if each != request.dropped_feature)
    return replace(info, schema=replace(info.schema, features=features))


def _load_plan(job: JobContext) -> TunePlan:
    saved = job.load("plan")
    loaded = saved | {name: kind(**saved[name]) for name, kind in PLAN_PARTS.items()}
    loaded["info"] = catalog.from_json(saved["info"])
    return TunePlan(**loaded)


def _row_keys(session: Session, request: TuneRequest, encoded: EncodedRows) -> RowKeys:
    connection, info, schema = session.connection, session.info, session.schema

    def read(name: str) -> pa.Table:
        columns = [schema.by_name[each] for each in dict.fromkeys([schema.id, name])]
        return pa.concat_tables(rows.batches(connection, info, columns, session.voting))

    def ranks(table: pa.Table, name: str) -> tuple[Integers, pa.Array]:
        """Each row's rank in a column, and the distinct values."""
        found, distinct = np.full(len(encoded), NO_FOLD), classes_in(table[name])
        places = encoded.find(as_labels(table[schema.id]))
        found[places] = np.nan_to_num(as_targets(table[name], distinct), nan=NO_FOLD)
        return found, distinct

    keys = RowKeys(partitions=partitions_of(session, encoded))
    if request.may_learn_metric(info.settings):
        keys = replace(keys, cross_fits=plan_cross_fits(connection, info, encoded))
    if request.where is not None:
        ids = rows.ids(connection, info, session.with_filter(request.where).matching, among=len(encoded))
        keys = replace(keys, matches=np.isin(np.arange(len(encoded)), encoded.find(as_labels(ids))))
    if name := request.split_column:
        keys = replace(keys, split=ranks(read(name), name)[0])
    if request.order_by and is_calendar_time(schema, request.order_by):
        table = times.read(
            connection, info, TimeOrder(tuple(request.order_by)), session.voting, [schema.id_column]
        )
        found, moments = ranks(table, times.TIME.name)
        keys = replace(keys, times=found, moments=as_numbers(moments))
    elif request.order_by:
        found, distinct = ranks(read(name := request.order_by[0]), name)
        texts = distinct.to_pylist() if schema.by_name[name].type == "text" else []
        if odd := [each for each in texts if not each[:4].isdecimal() or len(each) != len(texts[0])]:
            raise InputError(
                f"order_by column {name!r} of dataset {schema.name!r} holds text such as {odd[0]!r}, which "
                "may not sort by time. Use numbers, dates, or text of one length that starts with the year."
            )
        keys = replace(keys, times=found)
    return keys


def _part(spec: PartSpec) -> LearnPart | ScorePart:
    return ScorePart(**spec) if "ks" in spec else LearnPart(**spec)


def _nan_if_null(score: float | None) -> float:
    return math.nan if score is None else float(score)
