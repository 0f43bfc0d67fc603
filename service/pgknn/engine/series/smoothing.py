"""The curve that a regression draws over its one feature."""

from contextlib import nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from pgknn.engine.calls.partition_keys import only_partition
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.series.last_date import warn_beyond_last_date
from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.features.settings import number
from pgknn.store import rows
from pgknn.store.predicates import EVERY_ROW
from pgknn.tables import read_queries

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_POINTS = 201
MOST_POINTS = 10_000_000


def smooth(session: Session, start: Any, stop: Any, step: Any) -> "pd.DataFrame":
    """Predictions from `start` to `stop`, both included. They default to the ends of the stored rows."""
    import pandas as pd

    require_target(session.info)
    schema = session.schema
    numbers = [each for each in session.info.layout.numbers if not each.rule]  # which a grid would break
    if schema.task != "regression" or len(schema.features) != 1 or not numbers:
        raise InputError(
            f"smooth needs a regression on one number or date, but dataset {schema.name!r} is a "
            f"{schema.task} on {', '.join(schema.features[:8])}. Choose with configure(features=[...])."
        )
    feature, key = numbers[0].column, only_partition(session, "smooth")
    if start is None or stop is None:
        least, most = rows.extremes(
            session.connection, session.info, feature.name, session.matching if key else EVERY_ROW
        )
        start, stop = least if start is None else start, most if stop is None else stop
    ends = (
        read_queries([{feature.name: start, **key}, {feature.name: stop, **key}], schema)
        .table.column(0)
        .to_pylist()
    )
    if None in ends or ends[0] > ends[1]:
        raise InputError(f"smooth needs a start that is not after the stop, and has {start} and {stop}.")
    start, stop = ends
    grid = _dates(feature, start, stop, step) if feature.is_temporal else _numbers(start, stop, step)
    curve = pd.DataFrame({feature.name: grid})
    queries = read_queries(curve.assign(**key), schema).table
    predictions = searcher_for(session, len(curve), voting=True).predict(queries)
    warn_beyond_last_date(session.info, queries, lambda: nullcontext(session))
    curve.insert(1, "prediction", predictions, allow_duplicates=True)
    return curve


def _numbers(start: float, stop: float, step: Any) -> Any:
    if step is None:
        return np.linspace(start, stop, DEFAULT_POINTS)
    steps = (stop - start) / number("step", step, least=1e-300)
    _check_size(steps)
    grid = start + step * np.arange(int(steps + 1e-9) + 1, dtype=np.float64)
    return grid.round(10 - int(np.floor(np.log10(step))))  # 0.3, not 0.30000000000000004


def _dates(feature: Column, start: Any, stop: Any, step: Any) -> Any:
    import pandas as pd

    if step is None and feature.type != "date":
        return pd.date_range(start, stop, DEFAULT_POINTS, unit="us")
    try:
        offset = pd.tseries.frequencies.to_offset("D" if step is None else step)
    except (ValueError, TypeError):
        raise InputError(
            f"The step over {feature.name!r} is a span such as '7D' or '6h', not {step!r}."
        ) from None
    first = pd.Timestamp(start) + offset
    span = first + offset - first
    if span <= timedelta(0) or (feature.type == "date" and span % timedelta(days=1)):
        raise InputError(
            f"The step must go forward, and by whole days over a column of dates; {step!r} does not."
        )
    _check_size((stop - start) / span)
    return pd.date_range(start, stop, freq=offset, unit="us")


def _check_size(steps: float) -> None:
    if steps > MOST_POINTS:
        raise InputError(
            f"That step gives {steps:,.0f} points, and the limit is {MOST_POINTS:,}. Take a larger one."
        )
