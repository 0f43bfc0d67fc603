"""The audit job: freeze the rows, inspect them in parts, and rank what is doubtful."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from numbers import Integral, Real
from typing import Any

import numpy as np

from pgknn.engine.cache import DatasetCache
from pgknn.engine.session import open_session
from pgknn.errors import InputError, JobError, RightsError, unknown
from pgknn.features.arrays import as_labels
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.predict import audit
from pgknn.predict.audit import Doubts, Evidence, Inspector
from pgknn.predict.outliers import fence
from pgknn.predict.voting import REGRESSION, weigh_classes
from pgknn.search.duplicates import first_equal_rows
from pgknn.search.points import Metric, Points
from pgknn.search.threads import spans
from pgknn.store import jobs
from pgknn.store.jobs import JobState
from pgknn.store.server import Server

MOST_FINDINGS = 500_000
LEAST_ROWS_A_PART = 5_000
PARTS_A_WORKER = 8  # each part builds the search structures again
ENTRIES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Options:
    min_score: float = 0.5  # for suspect labels and outliers; a conflict is listed whatever its score
    limit: int = 50_000  # findings of each kind


@dataclass(frozen=True)
class Finding:
    id: Any
    kind: str  # suspect_label, conflicting_duplicate or outlier
    score: float
    suggested: Any  # the target that the row's neighbours suggest, if any
    target: Any


@dataclass(frozen=True)
class Audit:
    dataset: str
    rows: int
    task: str
    found: dict[str, int]  # findings by kind, counted past the job's limit
    notes: list[str]
    findings: list[Finding]  # highest score first


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    return jobs.submit(server, dataset, "audit", vars(check(options)))


def result(server: Server, job: JobState) -> Audit:
    findings = [Finding(**each) for each in jobs.findings(server, job.id)]
    return Audit(job.dataset, findings=findings, **job.result or {})


def check(request: Mapping[str, Any]) -> Options:
    names = [field.name for field in fields(Options)]
    for name in request.keys() - names:
        raise unknown("audit option", name, names)
    options = Options(**{name: value for name, value in request.items() if value is not None})
    least, limit = options.min_score, options.limit
    if isinstance(least, bool) or not isinstance(least, Real) or not 0 <= least <= 1:
        raise InputError(f"min_score must be a number from 0 to 1, not {least!r}.")
    if isinstance(limit, bool) or not isinstance(limit, Integral) or not 1 <= limit <= MOST_FINDINGS:
        raise InputError(f"limit must be a whole number from 1 to {MOST_FINDINGS:,}, not {limit!r}.")
    return options


def advance(job: Assignment, done: list[Done]) -> list[Spec] | Outcome:
    options = check(job.request)
    if done:
        return _conclude(job, options, done)
    rows = _freeze(job)
    size = max(LEAST_ROWS_A_PART, math.ceil(rows / (PARTS_A_WORKER * max(job.workers, 2))))
    return [{"start": part.start, "stop": part.stop} for part in spans(rows, size)]


def run(job: Assignment, spec: Spec) -> Payload:
    inspector, rows, found = _inspector(job), np.arange(spec["start"], spec["stop"]), []
    for block in spans(len(rows), ENTRIES_AT_ONCE // max(audit.LABEL_REACH, len(inspector.class_weights))):
        job.check()
        found.append(vars(inspector.inspect(rows[block])))
    return _joined(found)


def _freeze(job: Assignment) -> int:
    with open_session(DatasetCache(job.server, job.dataset)) as session:
        if session.info.uuid != job.uuid:
            raise JobError(
                f"Dataset {job.dataset!r} was replaced after this audit was queued. Audit it again."
            )
        if session.row_security:
            raise RightsError(
                f"Dataset {job.dataset!r} is under row-level security, so no job may copy its rows."
            )
        rows, space, classes, schema = (
            session.load_rows().all(),
            session.space(),
            session.counts.classes,
            session.schema,
        )
        weights = (
            REGRESSION
            if classes is None
            else weigh_classes(session.settings, as_labels(classes), session.counts.by_class)
        )
    if len(rows) < 2:
        raise InputError(
            f"An audit compares rows with each other, and dataset {job.dataset!r} has {len(rows)}."
        )
    if schema.task == "regression":  # only the first of many tied rows are listed: make them a fair draw
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
    points = vars(space.fill(rows.points))
    job.freeze(
        "rows", {"points": points, "targets": rows.targets, "metric": vars(space.metric), "weights": weights}
    )
    job.freeze(
        "names",
        {
            "task": schema.task,
            "ids": rows.ids.tolist() if rows.ids.dtype.hasobject else rows.ids,
            "twins": first_equal_rows(rows.points),  # before filling: a missing value is not the median
            "labels": [] if classes is None else list(map(_plain, classes.to_pylist())),
        },
    )
    return len(rows)


def _inspector(job: Assignment) -> Inspector:
    rows = job.frozen("rows")
    return Inspector(Points(**rows["points"]), rows["targets"], Metric(**rows["metric"]), rows["weights"])


def _conclude(job: Assignment, options: Options, done: list[Done]) -> Outcome:
    inspector, names = _inspector(job), job.frozen("names")
    evidence = Evidence(**_joined([part.payload for part in done]))
    targets, classes = inspector.targets, names["task"] == "classification"
    suspects = audit.suspect_labels(targets, evidence, classes=classes)
    remote = audit.outliers(evidence.gaps, fence(evidence.gaps, inspector.points, inspector.metric))
    kinds = {
        "suspect_label": suspects.above(options.min_score),
        "conflicting_duplicate": audit.conflicting_duplicates(
            targets, names["twins"], suspects, classes=classes
        ),
        "outlier": remote.above(options.min_score),
    }
    findings = [
        finding
        for kind, doubts in kinds.items()
        for finding in _findings(kind, doubts.worst(options.limit), job)
    ]
    found = {kind: len(doubts.rows) for kind, doubts in kinds.items()}
    notes = [
        f"Of {count:,} {kind} findings, the {options.limit:,} highest are listed. Raise limit for more."
        for kind, count in found.items()
        if count > options.limit
    ]
    return Outcome(
        {"rows": len(targets), "task": names["task"], "found": found, "notes": notes},
        findings=sorted(findings, key=lambda finding: (-finding["score"], finding["id"])),
    )


def _findings(kind: str, doubts: Doubts, job: Assignment) -> list[dict[str, Any]]:
    names, targets = job.frozen("names"), job.frozen("rows")["targets"]

    def named(target: float) -> Any:
        if math.isnan(target):
            return None
        return names["labels"][int(target)] if names["labels"] else target

    columns = (doubts.rows, doubts.scores, doubts.suggested, targets[doubts.rows])
    return [
        {
            "id": names["ids"][row],
            "kind": kind,
            "score": score,
            "suggested": named(suggested),
            "target": named(own),
        }
        for row, score, suggested, own in zip(*(each.tolist() for each in columns), strict=True)
    ]


def _joined(parts: list[Payload]) -> Payload:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value
