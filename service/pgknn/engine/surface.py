"""What a dataset predicts all over its one or two axes, for each of several K, and rows to draw on top."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from psycopg import sql

from pgknn.engine.answers import Poll, class_weights, matching_classes, require_target
from pgknn.engine.codebook import as_matrix, as_numbers, as_targets
from pgknn.engine.routes import path_for
from pgknn.engine.view import View
from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE
from pgknn.predict.voting import Votes, vote
from pgknn.search.points import Floats
from pgknn.store import rows, samples
from pgknn.tables.long_table import runs
from pgknn.tables.types import arrow_type

MOST_PANELS = 12
MOST_DRAWN = 4_000
STEPS = {1: 1_000, 2: 200}  # along each axis, by the number of axes
MOST_VOTES = 20_000_000  # a large K gets a coarser grid
MARGIN = 0.04


@dataclass(frozen=True)
class Axis:
    name: str
    grid: NDArray[Any]  # numbers or datetime64, as in `values`
    values: NDArray[Any]  # of the rows to draw


@dataclass(frozen=True)
class Surface:
    dataset: str
    target: str
    classes: list[Any] | None  # what class numbers stand for; None in a regression
    axes: list[Axis]
    targets: Floats  # of the rows to draw: values or class numbers
    rows: int  # those that can vote, drawn or not
    ks: list[int]
    answers: Floats  # (ks, steps) or (ks, second axis, first axis)
    shares: Floats  # (ks, steps, classes) for classes along one axis


def surface(view: View, k: int | Iterable[int] | None = None) -> Surface:
    """One search serves every K, and one transaction the search and the rows."""
    target, features = require_target(view), _drawable(view)
    ks = _checked(view, k)
    voting = sql.SQL("{} AND ({})").format(rows.has_target(view.entry), view.matching)
    columns = [*features, view.schema.by_name[target]]
    table = samples.draw(view.connection, view.entry, columns, voting, MOST_DRAWN)
    names, values = _coordinates(features, table)
    placed = ~np.isnan(values).any(axis=1)
    if not placed.any():
        raise InputError(
            f"Dataset {view.schema.name!r} has no row with {target!r} and {' and '.join(names)} to draw."
        )
    values = values[placed]
    owners = [column for column in features for _ in range(column.dims or 1)]
    steps = min(STEPS[len(names)], max(20, int((MOST_VOTES / max(ks)) ** (1 / len(names)))))
    grids = [_grid(column, along, steps) for column, along in zip(owners, values.T, strict=True)]
    mesh = np.stack(np.meshgrid(*grids), axis=-1)
    classes = None if view.census.classes is None else matching_classes(view)[0]
    queries = _queries(features, mesh.reshape(-1, len(names)))
    votes = _votes(view, queries, ks, classes, shares=len(names) == 1)
    return Surface(
        dataset=view.schema.name,
        target=target,
        classes=None if classes is None else classes.to_pylist(),
        axes=[
            Axis(name, _natural(column, grid), _natural(column, along))
            for name, column, grid, along in zip(names, owners, grids, values.T, strict=True)
        ],
        targets=as_targets(table[target], classes)[placed],
        rows=rows.count(view.connection, view.entry, voting),
        ks=ks,
        answers=votes.answers.reshape(len(ks), *mesh.shape[:-1]),
        shares=votes.shares,
    )


def _drawable(view: View) -> Sequence[Column]:
    features = view.schema.feature_columns
    if (
        any(each.kind == "category" for each in features)
        or sum(each.dims or 1 for each in features) not in STEPS
    ):
        has = ", ".join(
            f"{each.name} ({each.kind}{f' of {each.dims}' * bool(each.dims)})" for each in features[:6]
        )
        more = f" and {len(features) - 6:,} more" if len(features) > 6 else ""
        raise InputError(
            f"plot draws one or two numbers or dates, but dataset {view.schema.name!r} has {has}{more}. "
            "Choose one or two with configure(features=[...]), or draw one row's neighbours with explain."
        )
    return features


def _checked(view: View, k: Any) -> list[int]:
    if k is None:
        return [view.k(voting=True)]
    given = list(islice(k, MOST_PANELS + 1)) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    if not 0 < len(given) <= MOST_PANELS:
        raise InputError(f"plot draws a panel for each k, so give from 1 to {MOST_PANELS} of them.")
    voting, name = view.census.labelled, view.schema.name
    return sorted({view.settings.changed({"k": each}).k_among(voting, name) for each in given})


def _coordinates(features: Sequence[Column], table: pa.Table) -> tuple[list[str], Floats]:
    names: list[str] = []
    blocks = []
    for column in features:
        values = table[column.name]
        names += [f"{column.name}[{each}]" for each in range(column.dims)] or [column.name]
        blocks.append(as_matrix(column, values) if column.dims else as_numbers(values))
    return names, np.column_stack(blocks).astype(np.float64)


def _grid(column: Column, values: Floats, steps: int) -> Floats:
    least, most = values.min(), values.max()
    margin = MARGIN * (most - least) or (1 if column.kind == "date" else max(MARGIN * abs(most), 1))
    if column.type == "date":
        return np.unique(np.linspace(np.floor(least - margin), np.ceil(most + margin), steps).round())
    return np.linspace(least - margin, most + margin, steps)


def _natural(column: Column, numbers: Floats) -> NDArray[Any]:
    """The reverse of `as_numbers`."""
    if column.type == "date":
        return numbers.astype("datetime64[D]")
    return (numbers * 1e6).astype("datetime64[us]") if column.kind == "date" else numbers


def _queries(features: Sequence[Column], points: Floats) -> pa.Table:
    blocks = np.hsplit(points, np.cumsum([column.dims or 1 for column in features])[:-1])
    arrays = {}
    for column, block in zip(features, blocks, strict=True):
        if column.dims:
            arrays[column.name] = pa.FixedSizeListArray.from_arrays(
                block.astype(np.float32).ravel(), column.dims
            )
        else:
            exact = arrow_type(column) if column.kind == "date" else pa.float64()
            arrays[column.name] = pa.array(_natural(column, block.ravel())).cast(exact)
    return pa.table(arrays)


def _votes(view: View, queries: pa.Table, ks: list[int], classes: pa.Array | None, *, shares: bool) -> Votes:
    path, found = path_for(view, len(queries)), []
    for block in runs(queries, NEIGHBORS_AT_ONCE // ks[-1]):
        voters, met = path.voters(queries[block], ks[-1])
        votes = vote(voters, ks, view.settings, class_weights(view, met), shares=shares)
        found.append(Poll(block, voters, met, votes).among(classes))
    return Votes.joined(found)
