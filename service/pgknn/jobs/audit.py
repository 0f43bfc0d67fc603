"""The audit job: it copies the rows, searches for each among the others in parts, and ranks the findings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import date
from numbers import Integral, Real
from typing import Any

import numpy as np

from pgknn.engine.calls.partition_keys import partitions_of
from pgknn.errors import InputError, unknown
from pgknn.features.arrays import as_labels
from pgknn.features.schema import Column
from pgknn.features.space import Placed, fit_space
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.payloads import Payload
from pgknn.predict.audit import LABEL_NEIGHBORS, Auditor, NeighborStats, PartitionedAuditor, ScoredRows
from pgknn.predict.voting import REGRESSION, weigh_classes
from pgknn.results.audit import AuditResult
from pgknn.search.duplicates import first_equal_rows
from pgknn.search.points import Metric, Points
from pgknn.search.threads import spans
from pgknn.store import jobs
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server
from pgknn.tables import shown_id

MAX_FINDINGS = 500_000
MIN_ROWS_PER_PART = 5_000
PARTS_PER_WORKER = 8  # few, since each part builds the search structures again
ENTRIES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class AuditRequest:
    min_score: float = 0.5
    limit: int = 50_000  # findings of each kind


@dataclass(frozen=True)
class Finding:
    id: Any
    kind: str  # suspect_label, conflicting_duplicate or outlier
    score: float
    suggested: Any  # the target that the row's neighbours suggest, if any
    target: Any


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    return jobs.submit(server, dataset, "audit", vars(_checked_request(options)))


def advance(job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
    request = _checked_request(job.request)
    if finished:
        return _output(job, request, NeighborStats(**_concatenate([part.payload for part in finished])))
    rows = _save_rows(job)
    size = max(MIN_ROWS_PER_PART, math.ceil(rows / (PARTS_PER_WORKER * max(job.workers, 2))))
    return [{"start": part.start, "stop": part.stop} for part in spans(rows, size)]


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    auditor, rows, stats = _load_auditor(job), np.arange(spec["start"], spec["stop"]), []
    for block in spans(len(rows), ENTRIES_AT_ONCE // max(LABEL_NEIGHBORS, len(auditor.class_weights))):
        job.check_cancelled()
        stats.append(vars(auditor.neighbor_stats(rows[block])))
    return _concatenate(stats)


def result(server: Server, job: JobState) -> AuditResult:
    summary, records = dict(job.result or {}), jobs.findings(server, job.id)
    if parts := [Column(*each) for each in summary.pop("id_parts", ())]:
        records = [each | {"id": shown_id(each["id"], parts)} for each in records]
    return AuditResult(job.dataset, records=records, **summary)


def _checked_request(options: Mapping[str, Any]) -> AuditRequest:
    names = [field.name for field in fields(AuditRequest)]
    for name in options.keys() - names:
        raise unknown("audit option", name, names)
    request = AuditRequest(**{name: value for name, value in options.items() if value is not None})
    min_score, limit = request.min_score, request.limit
    if isinstance(min_score, bool) or not isinstance(min_score, Real) or not 0 <= min_score <= 1:
        raise InputError(f"min_score must be a number from 0 to 1, not {min_score!r}.")
    if isinstance(limit, bool) or not isinstance(limit, Integral) or not 1 <= limit <= MAX_FINDINGS:
        raise InputError(f"limit must be a whole number from 1 to {MAX_FINDINGS:,}, not {limit!r}.")
    return request


def _save_rows(job: JobContext) -> int:
    """Save what every part searches under "rows", and what only the last step needs under "report"."""
    with job.open_session() as session:
        cached, space, task = session.load_rows(), session.space(), session.schema.task
        rows, plain = cached.all(), space
        if space.learned:
            plain = fit_space(
                space.layout, session.info.statistics, replace(session.settings, metric="euclidean")
            )
        id_parts = [
            [each.name, each.type, each.kind, 0, each.stored, each.base_type]
            for each in session.schema.id_parts
        ]
        partitions, is_balanced = partitions_of(session, rows), session.settings.class_weight == "balanced"
        classes, weights = session.counts.classes, REGRESSION
        if classes is not None:
            weights = weigh_classes(session.settings, as_labels(classes), session.counts.by_class)
    if len(rows) < 2:
        raise InputError(
            f"An audit compares rows with each other, and dataset {job.dataset!r} has {len(rows)}."
        )
    order = None
    if task == "regression":  # only the first of many tied rows are neighbours: make them a fair draw
        order = np.random.default_rng(0).permutation(len(rows))
    grouping = {}
    if partitions is not None:
        order = (
            partitions.argsort(kind="stable")
            if order is None
            else order[partitions[order].argsort(kind="stable")]
        )
        grouping = {"partitions": partitions[order], "is_balanced": is_balanced}
    rows = rows if order is None else rows[order]
    points, learned = vars(space.fill(rows.points)), {}
    if space.learned:
        placed = space.place(rows.points, cached.codebook)
        learned = {"points": vars(placed.points), "g": placed.g}
    job.save(
        "rows",
        {
            "points": points,
            "targets": rows.targets,
            "metric": vars(plain.metric),
            "learned": learned,
            "weights": weights,
            "grouping": grouping,
        },
    )
    labels = [] if classes is None else classes.to_pylist()
    job.save(
        "report",
        {
            "task": task,
            "id_parts": id_parts,
            "ids": rows.ids.tolist() if rows.ids.dtype.hasobject else rows.ids,
            "duplicates": first_equal_rows(rows.points),  # before filling: a missing value is not the median
            "labels": [label.isoformat() if isinstance(label, date) else label for label in labels],
        },
    )
    return len(rows)


def _load_auditor(job: JobContext) -> Auditor | PartitionedAuditor:
    rows = job.load("rows")
    given = Points(**rows["points"]), rows["targets"], Metric(**rows["metric"]), rows["weights"]
    learned = Placed(Points(**saved["points"]), saved["g"]) if (saved := rows.get("learned")) else None
    if rows["grouping"]:
        return PartitionedAuditor(*given, **rows["grouping"], learned=learned)
    return Auditor(*given, learned)


def _output(job: JobContext, request: AuditRequest, stats: NeighborStats) -> JobOutput:
    auditor, report = _load_auditor(job), job.load("report")
    by_kind = auditor.findings(stats, report["duplicates"], request.min_score)
    findings = [
        finding
        for kind, scored in by_kind.items()
        for finding in _findings(job, kind, scored.highest(request.limit))
    ]
    findings.sort(key=lambda finding: (-finding.score, finding.id))
    found = {kind: len(scored.rows) for kind, scored in by_kind.items()}
    notes = [
        f"Of {count:,} {kind} findings, the {request.limit:,} highest are listed. Raise limit for more."
        for kind, count in found.items()
        if count > request.limit
    ]
    summary = {"rows": len(auditor.targets), "task": report["task"], "found": found, "notes": notes}
    summary |= {"id_parts": report["id_parts"]} if report.get("id_parts") else {}
    return JobOutput(summary, findings=[vars(finding) for finding in findings])


def _findings(job: JobContext, kind: str, scored: ScoredRows) -> list[Finding]:
    report, targets = job.load("report"), job.load("rows")["targets"]

    def decode(target: float) -> Any:
        if math.isnan(target):
            return None
        return report["labels"][int(target)] if report["labels"] else target

    columns = (scored.rows, scored.scores, scored.suggested, targets[scored.rows])
    return [
        Finding(report["ids"][row], kind, score, decode(suggested), decode(target))
        for row, score, suggested, target in zip(*(each.tolist() for each in columns), strict=True)
    ]


def _concatenate(parts: list[Payload]) -> Payload:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
