"""What a learned metric makes of each feature's values, read off a sample of the stored rows."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.analysis.drawn_features import CLOCK_TICKS, HOURS, DrawnFeature, drawn_feature
from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session
from pgknn.errors import InputError, RightsError
from pgknn.features.codebook import Codebook
from pgknn.features.encoders import (
    CategoryEncoder,
    DateEncoder,
    Encoder,
    LocationEncoder,
    NumericEncoder,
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
    if session.metric.learned() is None:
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
    points, metric_map = space.encode(table, codebook, learn=True), space.metric_map(codebook).as_fitted()
    metric = metric_map.metric
    importance, curves = {}, {}
    for encoder in (each for each in info.layout.encoders if each.name in session.comparison.features):
        term = metric_map.term(encoder.name, points)
        variances = (term - term[0]).var(axis=0)
        importance[encoder.name] = Importance(
            float(np.sqrt(variances[: metric.dims].sum())),
            float(np.sqrt(variances[-1])) if metric.adjusts else None,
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
            return
        if not isinstance(learned, NumberTerm):
            return
        assert isinstance(encoder, NumericEncoder)
        drawn = drawn_feature(encoder)
        positions = drawn.positions(self.table)
        if np.isnan(positions).any(axis=1).all():
            return
        x = positions[:, 0]
        if isinstance(encoder, LocationEncoder):
            yield self._map(positions, term)
        elif isinstance(encoder, DateEncoder) and any(each.period for each in learned.curves):
            for each in learned.curves:
                if each.period:
                    yield self._periodic(each, each.period, x[~np.isnan(x)])
                else:
                    yield replace(self._line(drawn, x, each(x)), part="trend", title=f"{encoder.name}: trend")
        else:
            yield self._line(drawn, x, term)

    def _levels(self, encoder: CategoryEncoder, term: Floats) -> FeatureCurve:
        codes = encoder.encode(self.table, Codebook(), learn=True)
        _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        values = [encoder.category(each) for each in self._values(rows[order])]
        return self._curve(
            "levels", values, np.arange(len(rows)), term[rows[order]], counts[order], typical=0
        )

    def _line(self, drawn: DrawnFeature, x: Floats, term: Floats) -> FeatureCurve:
        rows, counts = _spaced_rows(x)
        known = np.count_nonzero(~np.isnan(x[rows]))
        values = [*self._values(rows[:known]), None][: len(rows)]
        shape = "ranks" if isinstance(drawn.encoder, OrdinalEncoder) else "line"
        found = self._curve(shape, values, drawn.for_drawing(x[rows[:known]]), term[rows], counts)
        return replace(found, ticks=drawn.ticks)

    def _map(self, positions: Floats, term: Floats) -> FeatureCurve:
        rows = np.flatnonzero(~np.isnan(positions).any(axis=1))
        rows = rows[:: len(rows) // MAX_PLACES + 1]
        longitudes = self._values(rows, self.encoder.column.companions[0].name)
        values = list(zip(self._values(rows), longitudes, strict=True))
        own = term[rows, : self.metric.dims]
        central = int(np.linalg.norm(own - own.mean(axis=0), axis=1).argmin())
        return self._curve("map", values, positions[rows], term[rows], np.ones(len(rows)), central)

    def _periodic(self, curve: Curve, period: float, x: Floats) -> FeatureCurve:
        """A date's time of day, weekday or season. `edges` are where its steps begin, in its own unit."""
        column = self.encoder.column
        day = 1.0 if column.type == "date" else SECONDS_A_DAY
        start, unit, shape, ticks, zone = 0.0, day, "line", {}, ""
        if period == day:
            part, unit, ticks = "time of day", day / HOURS, CLOCK_TICKS
            zone = " (UTC)" * (column.type == "timestamptz")
            positions = edges = np.arange(0, HOURS, 0.5)
            values = time_of_day_text(positions * unit).to_pylist()
        elif period == 7 * day:
            part, start, shape, edges = "weekday", FIRST_MONDAY * day, "ranks", np.arange(7.0)
            positions, values = edges + (day > 1) / 2, list(calendar.day_abbr)
        else:
            part, positions = "season", np.arange(0.0, 365, 7)
            edges = positions
            values = [f"{date(1970, 1, 1) + timedelta(each):%b %d}" for each in positions]
            ticks = {0: "Jan", 90: "Apr", 181: "Jul", 273: "Oct"}
        steps = edges.searchsorted((x - start) % period / unit, "right") - 1
        counts = np.bincount(steps, minlength=len(edges))
        found = self._curve(shape, values, positions, curve(start + positions * unit), counts)
        return replace(found, part=part, title=f"{column.name}: {part}{zone}", ticks=ticks)

    def _curve(
        self,
        shape: Any,
        values: list[Any],
        positions: NDArray[Any],
        term: Floats,
        counts: NDArray[Any],
        typical: int | None = None,
    ) -> FeatureCurve:
        """By default the typical value is the median."""
        dims, column, shares = self.metric.dims, self.encoder.column, counts / counts.sum()
        if typical is None:
            typical = int(counts.cumsum().searchsorted(counts[: len(positions)].sum() / 2))
        moved = term - term[typical]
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
