"""The columns of `predict_details`: a prediction, and how far to trust it."""

import numpy as np
import pyarrow as pa

from pgknn.engine.confidence import predict_interval, predict_set
from pgknn.engine.searcher import require_target
from pgknn.engine.session import Session
from pgknn.features.settings import label_text


def detail_table(session: Session, queries: pa.Table, confidence: float, *, proba: bool = False) -> pa.Table:
    """A row for each query. The columns and their types do not depend on the queries.

    For classes they are `prediction`, `probability`, `set`, `outlier_score` and with `proba` a
    `proba_<label>` for each class. For a regression they are `prediction`, `low`, `high` and `outlier_score`.
    """
    require_target(session.info)
    unknown = pa.nulls(len(queries), pa.float64())
    if session.schema.task == "regression" and not proba:
        intervals = predict_interval(session, queries, confidence)
        numbers = {"prediction": intervals.predictions, "low": intervals.low, "high": intervals.high}
        columns = {name: pa.array(values, from_pandas=True) for name, values in numbers.items()}
        return pa.table(columns | {"outlier_score": unknown})
    classes = session.classes()
    found = predict_set(session, queries, confidence, shares=True)
    columns = {
        "prediction": pa.array(found.predictions, classes.type, from_pandas=True),
        "probability": pa.array(np.max(found.shares, axis=1, initial=0), from_pandas=True),
        "set": pa.array(found.sets, pa.list_(classes.type)),
        "outlier_score": unknown,
    }
    for label, shares in zip(classes.to_pylist() if proba else (), found.shares.T, strict=False):
        columns[f"proba_{label_text(label)}"] = pa.array(shares, from_pandas=True)
    return pa.table(columns)
