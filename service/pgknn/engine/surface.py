"""Predictions on a grid over a dataset's one or two axes, for `Dataset.plot`."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.counts import class_places
from pgknn.engine.partition_keys import only_partition
from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import require_target
from pgknn.engine.session import Session
from pgknn.errors import InputError
from pgknn.features.arrays import as_targets
from pgknn.features.encoders import NumericEncoder
from pgknn.features.schema import Column
from pgknn.predict.voting import Votes
from pgknn.report.surface import Axis, Surface
from pgknn.search.points import Floats
from pgknn.store import rows, samples

MAX_PANELS = 12
MAX_DRAWN = 4_000
GRID_STEPS = {1: 1_000, 2: 200}  # along each axis, by the number of axes
MAX_VOTES = 20_000_000  # a large K gets a coarser grid
MARGIN = 0.04


def predict_surface(session: Session, k: int | Iterable[int] | None = None) -> Surface:
    """One search serves every k."""
    info = session.info
    target, encoders = require_target(info), _numeric_encoders(session)
    ks, partition = _checked_ks(session, k), only_partition(session, "plot")
    columns = [*info.layout.columns, info.schema.by_name[target]]
    table = samples.sample_rows(session.connection, info, columns, session.voting, MAX_DRAWN)
    axis_encoders = [encoder for encoder in encoders for _ in range(encoder.width)]
    names = [name for encoder in encoders for name in _axis_names(encoder)]
    values = np.hstack([encoder.encode(table) for encoder in encoders]).astype(np.float64)
    complete = ~np.isnan(values).any(axis=1)
    if not complete.any():
        raise InputError(
            f"Dataset {info.name!r} has no row with {target!r} and {' and '.join(names)} to draw."
        )
    values = values[complete]
    steps = min(GRID_STEPS[len(names)], max(20, int((MAX_VOTES / max(ks)) ** (1 / len(names)))))
    grids = [
        _grid(encoder.column, axis, steps) for encoder, axis in zip(axis_encoders, values.T, strict=True)
    ]
    mesh = np.stack(np.meshgrid(*grids), axis=-1)
    classes = None if session.counts.classes is None else session.matching_classes()[0]
    queries = _queries(encoders, mesh.reshape(-1, len(names)))
    for name, key in partition.items():
        queries = queries.append_column(name, pa.repeat(key, len(queries)))
    blocks = searcher_for(session, len(queries), voting=True).vote(queries, ks, shares=len(names) == 1)
    votes = Votes.concatenate([block.renumbered(classes) for block in blocks])
    return Surface(
        dataset=info.name,
        target=target,
        classes=None if classes is None else classes.to_pylist(),
        class_places=[] if classes is None else class_places(session.counts, classes),
        axes=[
            Axis(name, _for_drawing(encoder, grid), _for_drawing(encoder, axis))
            for name, encoder, grid, axis in zip(names, axis_encoders, grids, values.T, strict=True)
        ],
        targets=as_targets(table[target], classes)[complete],
        rows=rows.count(session.connection, info, session.voting),
        ks=ks,
        answers=votes.answers.reshape(len(ks), *mesh.shape[:-1]),
        shares=votes.shares,
    )


def _numeric_encoders(session: Session) -> Sequence[NumericEncoder]:
    layout, features = session.info.layout, session.schema.feature_columns
    encoders = [each for encoder in layout.numeric for each in encoder.coordinates]
    if layout.categories or sum(each.width for each in encoders) not in GRID_STEPS:
        has = ", ".join(
            f"{each.name} ({each.kind}{f' of {each.dims}' * bool(each.dims)})" for each in features[:6]
        )
        more = f" and {len(features) - 6:,} more" if len(features) > 6 else ""
        raise InputError(
            f"plot draws one or two numbers or dates, but dataset {session.info.name!r} has {has}{more}. "
            "Choose one or two with configure(features=[...]), or draw one row's neighbours with explain."
        )
    return encoders


def _checked_ks(session: Session, k: int | Iterable[int] | None) -> list[int]:
    voting, name = session.counts.labelled, session.info.name
    if k is None:
        return [session.settings.k_among(voting, name)]
    given = list(islice(k, MAX_PANELS + 1)) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    if not 0 < len(given) <= MAX_PANELS:
        raise InputError(f"plot draws a panel for each k, so give from 1 to {MAX_PANELS} of them.")
    return sorted({session.settings.changed({"k": each}).k_among(voting, name) for each in given})


def _axis_names(encoder: NumericEncoder) -> list[str]:
    return [f"{encoder.name}[{each}]" for each in range(encoder.column.dims)] or [encoder.name]


def _grid(column: Column, values: Floats, steps: int) -> Floats:
    low, high = values.min(), values.max()
    margin = MARGIN * (high - low) or (1 if column.is_temporal else max(MARGIN * abs(high), 1))
    if column.type == "date":
        return np.unique(np.linspace(np.floor(low - margin), np.ceil(high + margin), steps).round())
    limit = column.parameters.get("limit", np.inf)
    return np.linspace(max(low - margin, -limit), min(high + margin, limit), steps)


def _for_drawing(encoder: NumericEncoder, axis: Floats) -> NDArray[Any]:
    """Dates as datetime64, and numbers as they are."""
    if not encoder.column.is_temporal:
        return axis
    return np.asarray(encoder.decode(axis[:, None]).to_numpy(zero_copy_only=False))


def _queries(encoders: Sequence[NumericEncoder], points: Floats) -> pa.Table:
    blocks = np.hsplit(points, np.cumsum([encoder.width for encoder in encoders])[:-1])
    return pa.table({each.name: each.decode(block) for each, block in zip(encoders, blocks, strict=True)})
