"""What a learned metric makes of each feature's values, read off a sample of the stored rows."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.searcher import require_target
from pgknn.engine.session import Session
from pgknn.errors import InputError, RightsError
from pgknn.features.codebook import Codebook
from pgknn.features.encoders import (
    CategoryEncoder,
    CyclicEncoder,
    DateEncoder,
    Encoder,
    LocationEncoder,
    NumberEncoder,
    OrdinalEncoder,
)
from pgknn.features.learned_metric import Curve, LearnedMetric, NumberTerm
from pgknn.features.settings import LEARNED
from pgknn.features.spheres import SECONDS_A_DAY, time_of_day_text
from pgknn.report.feature_curve import FeatureCurve
from pgknn.results.feature_curves import FeatureCurves, Importance
from pgknn.search.points import Floats, Integers
from pgknn.store import samples

SAMPLE_ROWS = 5_000
STEPS = 48  # a curve is read at so many quantiles, and at as many evenly spaced values
MAX_PLACES = 1_500
FIRST_MONDAY = 4  # in days since 1970


def feature_curves(session: Session) -> FeatureCurves:
    info, target = session.info, require_target(session.info)
    if session.settings.metric != LEARNED:
        raise InputError(
            f"Dataset {info.name!r} has the metric {session.settings.metric!r}, and only a learned one has "
            "curves. Give this call metric='learned', or configure it."
        )
    if info.has_private_fit:
        raise RightsError(
            f"The learned metric of dataset {info.name!r} tells of all its rows, and row-level security "
            "hides some from this role. Ask as a role that may read them all."
        )
    space, codebook = session.space(), Codebook()
    table = samples.sample_rows(session.connection, info, info.layout.columns, session.voting, SAMPLE_ROWS)
    if not len(table):
        raise InputError(
            f"Dataset {info.name!r} has no row with {target!r} to read curves at. Check `where`."
        )
    points, embedding = space.encode(table, codebook, learn=True), space.embedding(codebook)
    metric = embedding.metric
    importance, curves = {}, {}
    for encoder in info.layout.encoders:
        term = embedding.term(encoder.name, points)
        between_rows = 2 * (term - term[0]).var(axis=0)
        importance[encoder.name] = Importance(
            float(np.sqrt(between_rows[: metric.dims].sum())),
            float(np.sqrt(between_rows[-1])) if metric.adjusts else None,
        )
        curves[encoder.name] = list(_Reader(metric, encoder, table).curves(term))
    names = _by_importance(importance)
    return FeatureCurves(
        info.name,
        target,
        {name: importance[name] for name in names},
        [curve for name in names for curve in curves[name]],
    )


def _by_importance(importance: dict[str, Importance]) -> list[str]:
    """By the sum of a feature's shares of all distances and of all adjustments."""
    sizes = np.array([(each.distance, each.adjustment or 0) for each in importance.values()])
    shares = (sizes / np.maximum(sizes.sum(axis=0), np.finfo(float).tiny)).sum(axis=1)
    return [list(importance)[place] for place in np.argsort(-shares, kind="stable")]


@dataclass(frozen=True)
class _Reader:
    """Reads one feature's curves. A vector has none."""

    metric: LearnedMetric
    encoder: Encoder
    table: pa.Table

    def curves(self, term: Floats) -> Iterator[FeatureCurve]:
        """`term` is the feature's, for each row of the table."""
        encoder, learned = self.encoder, self.metric.terms.get(self.encoder.name)
        if isinstance(encoder, CategoryEncoder):
            yield self._levels(encoder, term)
        elif not isinstance(learned, NumberTerm):
            return
        elif isinstance(encoder, LocationEncoder):
            yield self._map(encoder, term)
        elif isinstance(encoder, CyclicEncoder):
            yield self._circle(encoder, term)
        elif isinstance(encoder, DateEncoder) and any(each.period for each in learned.curves):
            x = encoder.encode(self.table)[:, 0]
            for each in learned.curves:
                if each.period:
                    yield self._periodic(each, each.period, x[~np.isnan(x)])
                else:
                    trend = self._line(encoder, each(x))
                    yield replace(trend, part="trend", title=f"{encoder.name}: trend")
        elif isinstance(encoder, NumberEncoder):
            yield self._line(encoder, term)

    def _levels(self, encoder: CategoryEncoder, term: Floats) -> FeatureCurve:
        codes = encoder.encode(self.table, Codebook(), learn=True)
        _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        values = [encoder.category(each) for each in self._values(rows[order])]
        return self._curve(
            "levels", values, np.arange(len(rows)), term[rows[order]], counts[order], typical=0
        )

    def _line(self, encoder: NumberEncoder, term: Floats) -> FeatureCurve:
        x = encoder.encode(self.table)[:, 0]
        rows, counts = _spaced_rows(x)
        values = [
            None if np.isnan(at) else each for at, each in zip(x[rows], self._values(rows), strict=True)
        ]
        positions: NDArray[Any] = x[rows]
        if encoder.column.is_temporal:
            positions = self.table[encoder.name].take(rows).to_numpy()
        known = counts * ~np.isnan(x[rows])
        median = int(known.cumsum().searchsorted(known.sum() / 2))
        shape = "ranks" if isinstance(encoder, OrdinalEncoder) else "line"
        return self._curve(shape, values, positions, term[rows], counts, median)

    def _circle(self, encoder: CyclicEncoder, term: Floats) -> FeatureCurve:
        """From the least value on, so that months run from 1 to 12; a time of day runs from midnight."""
        if encoder.column.type in ("integer", "float"):
            given = NumberEncoder(encoder.column).encode(self.table)[:, 0]
            least = np.fmin.reduce(given)
            first = least if np.fmax.reduce(given) - least <= encoder.period else 0
            x = np.where(given - first <= encoder.period, given, np.nan) if first else given % encoder.period
            rows, counts = _spaced_rows(x)
            values = [None if np.isnan(each) else each for each in x[rows].tolist()]
            return self._curve("line", values, x[rows], term[rows], counts)
        axes = encoder.encode(self.table)
        turns = (np.arctan2(axes[:, 1], axes[:, 0]) / (2 * np.pi)).round(9) % 1
        rows, counts = _spaced_rows(turns)
        values = [
            None if np.isnan(turns[at]) else each for at, each in zip(rows, self._values(rows), strict=True)
        ]
        if encoder.column.type == "text":
            return replace(self._curve("line", values, turns[rows], term[rows], counts), ticks=_clock_ticks())
        return self._curve("line", values, turns[rows] * encoder.period, term[rows], counts)

    def _map(self, encoder: LocationEncoder, term: Floats) -> FeatureCurve:
        rows = np.flatnonzero(~np.isnan(encoder.encode(self.table)[:, 0]))
        rows = rows[:: len(rows) // MAX_PLACES + 1]
        values = list(
            zip(self._values(rows), self._values(rows, encoder.column.companions[0].name), strict=True)
        )
        positions = np.array(values, np.float64).reshape(-1, 2)[:, ::-1]
        return self._curve("map", values, positions, term[rows], np.ones(len(rows)))

    def _periodic(self, curve: Curve, period: float, x: Floats) -> FeatureCurve:
        """A date's time of day, weekday or season."""
        column = self.encoder.column
        day, start, shape = (1.0 if column.type == "date" else SECONDS_A_DAY), 0.0, "line"
        values: list[Any]
        if period == day:
            part = "time of day" + " (UTC)" * (column.type == "timestamptz")
            turns, ticks = np.arange(STEPS) / STEPS, _clock_ticks()
            values = time_of_day_text(turns * SECONDS_A_DAY).to_pylist()
        elif period == 7 * day:
            part, shape, start, ticks = "weekday", "ranks", FIRST_MONDAY * day, {}
            turns, values = (np.arange(7) + (day > 1) / 2) / 7, list(calendar.day_abbr)
        else:
            part, days = "season", np.arange(0, 365, 7)
            turns, ticks = (
                days * day / period,
                {month / 12: calendar.month_abbr[month + 1] for month in (0, 3, 6, 9)},
            )
            values = [f"{date(1970, 1, 1) + timedelta(int(each)):%b %d}" for each in days]
        edges = np.arange(len(turns)) / len(turns) if shape == "ranks" else turns
        counts = np.bincount(edges.searchsorted((x - start) / period % 1 + 1e-9) - 1, minlength=len(turns))
        found = self._curve(shape, values, turns, curve(start + turns * period), counts)
        return replace(found, part=part.removesuffix(" (UTC)"), title=f"{column.name}: {part}", ticks=ticks)

    def _curve(
        self,
        shape: Any,
        values: list[Any],
        positions: NDArray[Any],
        term: Floats,
        counts: NDArray[Any],
        typical: int | None = None,
    ) -> FeatureCurve:
        """Where values have no middle, the typical one is that whose term is nearest the mean."""
        dims, column, shares = self.metric.dims, self.encoder.column, counts / max(counts.sum(), 1)
        if typical is None:
            typical = int(np.linalg.norm((term - shares @ term)[:, :dims], axis=1).argmin()) if values else 0
        moved = term - term[typical : typical + 1]
        return FeatureCurve(
            feature=column.name,
            title=", ".join(each.name for each in (column, *column.companions)),
            shape=shape,
            values=values,
            positions=positions,
            typical=typical,
            distances=np.linalg.norm(moved[:, :dims], axis=1),
            adjustments=moved[:, dims] if self.metric.adjusts else None,
            shares=shares,
        )

    def _values(self, rows: Integers, column: str | None = None) -> list[Any]:
        return list(self.table[column or self.encoder.name].take(rows).to_pylist())


def _spaced_rows(x: Floats) -> tuple[Integers, Integers]:
    """Rows whose values ascend and cover `x`, then one that lacks it, and how many rows lie nearest each."""
    missing = np.flatnonzero(np.isnan(x))
    order = np.argsort(x, kind="stable")[: len(x) - len(missing)]
    ascending = x[order]
    values = np.unique(ascending)
    if len(values) > 2 * STEPS:
        quantiles = np.linspace(0, len(order) - 1, STEPS + 1).astype(np.int64)
        even = ascending.searchsorted(np.linspace(values[0], values[-1], STEPS, endpoint=False))
        values = np.unique(ascending[np.append(quantiles, even)])
    counts = np.bincount(((values[:-1] + values[1:]) / 2).searchsorted(ascending), minlength=len(values))
    rows = np.append(order[ascending.searchsorted(values)], missing[:1])
    return rows, np.append(counts, len(missing))[: len(rows)]


def _clock_ticks() -> dict[float, str]:
    return {hour / 24: f"{hour:02}:00" for hour in range(0, 25, 6)}
