"""The predict_into job: each part answers a range of the queries, and the last step writes the table."""

import math
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.session import CallOptions, Session
from pgknn.engine.trust.calibration import check_confidence
from pgknn.engine.trust.details import detail_table
from pgknn.errors import InputError
from pgknn.features.settings import check
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.payloads import Payload
from pgknn.results.predict_into import PredictIntoResult
from pgknn.search.threads import spans
from pgknn.store import predictions
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.predictions import PredictIntoRequest
from pgknn.store.server import Server
from pgknn.tables import as_array, read_batches

POSITION = "\0position"  # a name that no column has
MOST_ROWS_PER_PART = 8_000
LEAST_ROWS_PER_PART = 1_000  # a part may have to read every stored row
VALUES_PER_PART = 2_000_000  # of its queries and answers, which bounds its memory
LEAST_ROWS_PER_PARTITIONED_PART = 200
READ_VALUES_PER_PART = 10_000_000  # of stored rows, were the queries spread evenly over the partitions
COMPARISONS_PER_PART = 4_000_000_000  # of one value with another, were every stored row measured


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    check_confidence(options["confidence"])
    checked = {"confidence": float(options["confidence"]), "settings": check(options["settings"])}
    return predictions.submit(server, dataset, PredictIntoRequest(**{**options, **checked}))


def advance(job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
    payloads = [part.payload for part in finished]
    if not payloads:
        parts = _plan(job)
        if len(parts) > 1:
            return parts
        payloads = [run_part(job, parts[0])]  # which spares two rounds of leases
    attempts = [payload["attempt"] for payload in payloads]
    while (written := predictions.write_table(job.server, job.lease, attempts)) is None:
        job.check_cancelled()
    return JobOutput(written)


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    request, wanted, attempt = job.request, range(spec["start"], spec["stop"]), str(uuid.uuid4())
    with _open_session(job) as session:
        names = request["columns"]
        with predictions.reading_queries(session.connection, job.id, len(names), wanted) as selected:
            rows = read_batches([POSITION, *names], selected.batches, ())
        try:
            queries = QueryInput(rows, {"features": request.get("features")}).respelled(session).table
        except InputError as error:
            order = f", in the order of {key!r}" if (key := session.schema.partition_by) else ""
            raise InputError(f"In the source's rows from row {wanted.start:,} on{order}: {error}") from None
        answers = detail_table(session, queries, request["confidence"], proba=request["proba"])
    positions = as_array(rows.columns[0])
    unmeasurable = np.setdiff1d(np.arange(wanted.start, wanted.stop), positions, assume_unique=True).tolist()
    predictions.save_answers(job.server, job.id, attempt, positions, answers, unmeasurable)
    return {"attempt": attempt}


def result(server: Server, job: JobState) -> PredictIntoResult:
    return PredictIntoResult(job.dataset, **job.result or {})


def _plan(job: JobContext) -> list[PartSpec]:
    """At least one part, since even with no rows the table needs its columns."""
    with _open_session(job) as session:
        rows, info = predictions.count_queries(session.connection, job.id), session.info
        has_shares = job.request["proba"] or not info.schema.partition_by  # or else a partition's classes do
        classes = len(session.counts.by_class) if has_shares else 0
    width, stored = info.layout.width, max(1, info.fitted_rows)
    if info.schema.partition_by:  # a part reads only the partitions of its own queries
        size = max(LEAST_ROWS_PER_PARTITIONED_PART, rows * READ_VALUES_PER_PART // (stored * width))
    else:
        size = max(LEAST_ROWS_PER_PART, COMPARISONS_PER_PART // (stored * width))
    size = max(1, min(size, MOST_ROWS_PER_PART, VALUES_PER_PART // (1 + width + 2 * classes)))
    if (count := math.ceil(rows / size)) > 1 and (idle := -count % job.workers):
        size = math.ceil(rows / (count + idle))  # so that the workers end together
    return [
        {"start": part.start + 1, "stop": part.stop + 1} for part in list(spans(rows, size)) or [slice(0, 0)]
    ]


def _open_session(job: JobContext) -> AbstractContextManager[Session]:
    request = job.request
    options = CallOptions(
        request["settings"],
        request["filter"],
        advance=lambda _: job.check_cancelled(),
        features=request.get("features"),
    )
    return job.open_session(options, keep_rows=True)
