"""Warns when a regression on a date alone is asked about the future, where it can only repeat itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.session import Session
from pgknn.features.encoders import DateEncoder
from pgknn.features.info import DatasetInfo
from pgknn.features.scaling import per_axis
from pgknn.report.formatting import format_value
from pgknn.store import predicates, rows


def lone_date(info: DatasetInfo) -> DateEncoder | None:
    """The feature, if the dataset is a regression on one date or timestamp and nothing else."""
    schema = info.schema
    if len(schema.features) != 1 or schema.task != "regression":
        return None
    return next((each for each in info.layout.numbers if isinstance(each, DateEncoder)), None)


def warn_beyond_last_date(
    info: DatasetInfo, queries: pa.Table, open_session: Callable[[], AbstractContextManager[Session]]
) -> None:
    """Only queries past the statistics' last date take a session, since later rows may have come."""
    if (feature := lone_date(info)) is None or feature.name not in queries.column_names:
        return
    latest = pc.max(queries[feature.name])
    fitted = feature.decode(per_axis(info.statistics.get(feature.name, {}), "max")[None])[0]
    if not latest.is_valid or latest.value <= fitted.value:
        return
    with open_session() as session:
        last = session.memo.compute(
            "last date",
            None,
            lambda: rows.extremes(
                session.connection, session.info, feature.name, predicates.has_target(session.info)
            )[1],
        )
        if last is not None and latest.as_py() > last:
            shown = "" if info.schema.partition_by else f", {format_value(last)}"  # may be another tenant's
            session.warn_once(
                f"Dataset {info.name!r} is asked beyond its last date{shown}, where a prediction only "
                "repeats its last values. For the next steps of a series, use forecast."
            )
