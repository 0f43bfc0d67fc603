"""Predictions on a grid over a dataset's one or two axes, for `Dataset.plot`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from pgknn.engine.analysis.drawn_features import DrawnFeature, drawn_feature
from pgknn.engine.calls.partition_keys import only_partition
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.memory.counts import class_places
from pgknn.errors import InputError
from pgknn.features.arrays import as_targets
from pgknn.features.encoders import LocationEncoder, NumericEncoder, OrdinalEncoder
from pgknn.predict.voting import Votes
from pgknn.report.surface import Axis, Surface
from pgknn.search.points import Floats
from pgknn.store import rows, samples
from pgknn.tables import read_queries

MAX_PANELS = 12
MAX_DRAWN = 4_000
GRID_STEPS = {1: 1_000, 2: 200}  # along each axis, by the number of axes
MAX_VOTES = 20_000_000  # a large K gets a coarser grid
JITTER = 0.3


def predict_surface(session: Session, k: int | Iterable[int] | None = None) -> Surface:
    """One search serves every k."""
    info = session.info
    target, features = require_target(info), _drawn_features(session)
    ks, partition = _checked_ks(session, k), only_partition(session, "plot")
    columns = [
        column for each in features for column in (each.encoder.column, *each.encoder.column.companions)
    ]
    table = samples.sample_rows(
        session.connection, info, [*columns, info.schema.by_name[target]], session.voting, MAX_DRAWN
    )
    names = [name for each in features for name in each.names]
    values = np.hstack([each.positions(table) for each in features])
    complete = ~np.isnan(values).any(axis=1)
    if not complete.any():
        raise InputError(
            f"Dataset {info.name!r} has no row with {target!r} and {' and '.join(names)} to draw."
        )
    steps = min(GRID_STEPS[len(names)], max(20, int((MAX_VOTES / max(ks)) ** (1 / len(names)))))
    owners = [(each, axis) for each in features for axis in range(len(each.names))]
    grids, axes = [], list[Axis]()
    for (feature, axis), name, positions in zip(owners, names, values[complete].T, strict=True):
        grids.append(grid := feature.grid(axis, positions, steps))
        if isinstance(feature.encoder, OrdinalEncoder):  # or the rows of a rank would hide one another
            positions = positions + np.random.default_rng(len(axes)).uniform(-JITTER, JITTER, len(positions))
        axes.append(Axis(name, feature.for_drawing(grid), feature.for_drawing(positions), feature.ticks))
    mesh = np.stack(np.meshgrid(*grids), axis=-1)
    classes = None if session.counts.classes is None else session.matching_classes()[0]
    queries = _queries(session, features, mesh.reshape(-1, len(names)))
    for name, key in partition.items():
        queries = queries.append_column(name, pa.repeat(key, len(queries)))
    blocks = searcher_for(session, len(queries), voting=True).vote(queries, ks, shares=len(names) == 1)
    votes = Votes.concatenate([block.renumbered(classes) for block in blocks])
    return Surface(
        dataset=info.name,
        target=target,
        classes=None if classes is None else classes.to_pylist(),
        class_places=[] if classes is None else class_places(session.counts, classes),
        axes=axes,
        is_map=isinstance(features[0].encoder, LocationEncoder),
        targets=as_targets(table[target], classes)[complete],
        rows=rows.count(session.connection, info, session.voting),
        left_out=len(info.schema.features) - len(columns),
        ks=ks,
        answers=votes.answers.reshape(len(ks), *mesh.shape[:-1]),
        shares=votes.shares,
    )


def _drawn_features(session: Session) -> list[DrawnFeature]:
    """Those that the call compares, in the order in which it names them."""
    layout, compared = session.info.layout, session.comparison.features
    named = [layout.feature_of.get(name) for name in session.options.features or ()] + list(compared)
    encoders = sorted(
        (each for each in layout.encoders if each.name in compared), key=lambda each: named.index(each.name)
    )
    drawn = [drawn_feature(each) for each in encoders if isinstance(each, NumericEncoder)]
    if len(drawn) < len(encoders) or sum(len(each.names) for each in drawn) not in GRID_STEPS:
        columns = [each.column for each in encoders]
        has = ", ".join(
            f"{each.name} ({each.kind}{f' of {each.dims}' * bool(each.dims)})" for each in columns[:6]
        )
        more = f" and {len(columns) - 6:,} more" if len(columns) > 6 else ""
        raise InputError(
            "plot draws one or two numbers or dates, which may be ordinal or cyclic, or one location. "
            f"Dataset {session.info.name!r} compares {has}{more}. "
            "Choose for this picture with features=[...], or draw one row's neighbours with explain."
        )
    return drawn


def _checked_ks(session: Session, k: int | Iterable[int] | None) -> list[int]:
    voting, name = session.counts.labelled, session.info.name
    if k is None:
        return [session.settings.k_among(voting, name)]
    given = list(islice(k, MAX_PANELS + 1)) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    if not 0 < len(given) <= MAX_PANELS:
        raise InputError(f"plot draws a panel for each k, so give from 1 to {MAX_PANELS} of them.")
    return sorted({session.settings.changed({"k": each}).k_among(voting, name) for each in given})


def _queries(session: Session, features: Sequence[DrawnFeature], points: Floats) -> pa.Table:
    """A feature that is not drawn is not compared either, and gets any value."""
    drawn: dict[str, pa.Array] = {}
    for feature, block in zip(features, np.hsplit(points, len(features)), strict=True):
        drawn |= feature.columns(block)
    unpartitioned = replace(session.schema, partition_by=None)
    return read_queries(pa.table(drawn), unpartitioned, features=list(drawn)).table
