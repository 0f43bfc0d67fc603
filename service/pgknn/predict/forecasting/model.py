"""Chooses the season, the level adjustment, the window and K by backtest, in that order, and forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgknn.predict.forecasting import intervals, validation
from pgknn.predict.forecasting.averages import TINY, known_mean, smoothed
from pgknn.predict.forecasting.levels import LEVEL_CHOICES, blended_level, levels
from pgknn.predict.forecasting.seasons import HALF_LIVES, Decomposition, Season, SeasonChoice, season_choices
from pgknn.predict.forecasting.validation import Fold, independent_errors, loss, outcomes, weights_of
from pgknn.predict.forecasting.windows import NearestWindows, WindowChoice, Windows
from pgknn.search.points import Floats, Integers

KS = (3, 8, 20, 50, 120)
WINDOWS = (3, 12, 48)
SEASON_RATES = (0.02, 0.2, 0.7)  # seasons are judged with the best of these levels
LEVEL_ORIGINS = 500
SHOWN_WINDOWS = 5

# How far each independent error moves the weights toward the best choice.
SEASON_EVIDENCE = 1.0
LEVEL_EVIDENCE = 1.0
WINDOW_EVIDENCE = 1.5
WINDOW_SHRINKAGE = 10  # with so many independent errors, each counts half: few windows mostly win by luck

# The weights before any evidence. A choice that is not named has 1, and K counts in proportion to its size.
NO_SEASON_PRIOR = 0.3
MULTIPLICATIVE_PRIOR = 2.0
LEVEL_ALONE_PRIOR = 4.0  # beside all the windows together
ABSOLUTE_PRIOR = 0.2  # of a window that keeps its level
TREND_PRIOR = {"flat": 1.5, "linear": 1.0, "recent": 1.0, "growth": 0.5}


class Choice(NamedTuple):
    """Of each kind, the choice with the most weight in one series' forecasts."""

    periods: tuple[float, ...]  # the strongest first
    is_multiplicative: bool
    trend: str
    window: int
    is_relative: bool
    k: int


class Similar(NamedTuple):
    """The windows nearest to the one before the last origin, without those that overlap a nearer one."""

    ends: Integers  # the place of each one's last value
    paths: Floats  # each window and what followed it, moved to that origin's level and season


@dataclass(frozen=True)
class Forecasts:
    """One series' forecasts, as (origins, horizon)."""

    prediction: Floats
    low: Floats
    high: Floats
    choice: Choice
    similar: Similar


class Model:
    """Fitted to the first `seen` values of some series. Later ones serve only as a later origin's past.

    `values` start with a known one, and `clock` has the time in steps of each, and of `horizon` more.
    The series have the same `judged_places`.
    """

    def __init__(
        self, values: Floats, clock: Floats, periods: Sequence[float], seen: int, horizon: int
    ) -> None:
        size = known_mean(abs(values[:, :seen]))
        self._unit = np.where(size > 0, size, 1)[:, None, None]
        self._values = np.pad(values / self._unit[:, 0], ((0, 0), (0, horizon)), constant_values=np.nan)
        self._history, self._seen, self._horizon = self._values[:, :seen], seen, horizon
        self._places = validation.judged_places(self._history[0])
        self._folds = validation.validation_folds(self._places, horizon)
        self._origins = np.concatenate([fold.origins for fold in self._folds])
        self._steps = validation.judged_steps(len(self._places), horizon)
        self._truth = outcomes(self._history, self._origins, self._steps)
        self._independent = independent_errors(self._truth, self._origins, self._steps)
        angles = 2 * np.pi * clock[:, None] / np.array(periods)
        self._phases = np.hstack([np.cos(angles), np.sin(angles)])

        cuts = [*(fold.cut for fold in self._folds), seen]
        self._decompositions = {cut: Decomposition(self._history[:, :cut], clock, periods) for cut in cuts}
        self._season_choices = season_choices(periods)
        self._season_weights = self._weigh_seasons()
        self._seasons = {
            cut: each.blend(self._season_choices, self._season_weights)
            for cut, each in self._decompositions.items()
        }
        self._level_weights = self._weigh_levels()

        self._ks = [k for k in KS if k <= max(seen // 3, KS[0])]
        lengths = [length for length in WINDOWS if length <= max(seen // 4, WINDOWS[0])]
        self._window_choices = [WindowChoice(n, relative) for n in lengths for relative in (True, False)]
        self._weights, self._errors = self._weigh_windows()

    def forecast(self, origins: Integers, confidence: float) -> list[Forecasts]:
        """From `origins`, of which none is before `seen`."""
        windows, steps = self._windows(self._seen), np.arange(1, self._horizon + 1)
        candidates, found = self._candidates(windows, origins, steps)
        prediction = (candidates * self._weights[..., None, None]).sum(0)
        margins = intervals.margins(self._errors, self._independent, self._steps, self._horizon, confidence)
        margins = margins[:, None] * self._error_unit(windows, origins, steps)
        margins += TINY**0.5  # so that rounding is no miss
        floor = np.where((self._history < 0).any(1), -np.inf, 0)[:, None, None]
        prediction = np.maximum(prediction, floor)
        columns = np.array([prediction, np.maximum(prediction - margins, floor), prediction + margins])
        columns *= self._unit
        return [
            Forecasts(
                columns[0, series],
                columns[1, series],
                columns[2, series],
                choice,
                self._similar(series, choice, windows, found, int(origins[-1])),
            )
            for series, choice in enumerate(self._choices())
        ]

    def _weigh_seasons(self) -> Floats:
        losses = []
        for choice in self._season_choices:
            forecasts = np.concatenate([self._by_season(choice, fold) for fold in self._folds], axis=2)
            errors = forecasts - self._truth
            errors -= known_mean(errors, 2)[:, :, None]  # their mean is the trend's doing, not the season's
            losses.append(loss(errors).min(0))
        is_positive = ~(self._history <= 0).any(1)
        allowed = np.array([is_positive | (not each.is_multiplicative) for each in self._season_choices])
        priors = np.array([[MULTIPLICATIVE_PRIOR**each.is_multiplicative] for each in self._season_choices])
        priors[0] = NO_SEASON_PRIOR
        evidence = SEASON_EVIDENCE * self._independent.mean(1)
        return weights_of(np.where(allowed, losses, np.max(losses, 0)), evidence, priors * allowed)

    def _by_season(self, choice: SeasonChoice, fold: Fold) -> Floats:
        """The forecasts of a season with each of SEASON_RATES, as (rates, series, origins, steps)."""
        season = self._decompositions[fold.cut].season(choice)
        start = max(fold.cut - 300, 0)  # before which a level has forgotten all
        adjusted = season.removed(self._values)[:, : fold.origins[-1]]
        recent = np.column_stack([smoothed(adjusted[:, : start + 1], 1)[:, -1], adjusted[:, start + 1 :]])
        level = np.array([smoothed(recent, rate)[:, fold.origins - 1 - start] for rate in SEASON_RATES])
        return season.restored(level[..., None], fold.origins[:, None] + self._steps - 1)

    def _weigh_levels(self) -> Floats:
        """A level needs nothing fitted, so it is judged on nearly the whole history."""
        seen, steps = self._seen, self._steps
        adjusted = self._seasons[seen].removed(self._values)[:, :seen]
        count, first_fold = len(self._places), int(self._places.searchsorted(self._folds[0].cut))
        start = max(count // 5, 3, 2 * first_fold - count)
        origins = self._places[validation.spread_origins(start, count, LEVEL_ORIGINS)]
        truth = outcomes(adjusted, origins, steps)
        losses = np.array([loss(each.ahead(origins - 1, steps) - truth) for each in levels(adjusted, seen)])
        evidence = LEVEL_EVIDENCE * independent_errors(truth, origins, steps).mean(1)
        return weights_of(losses, evidence, np.array([[TREND_PRIOR[trend]] for _, trend in LEVEL_CHOICES]))

    def _weigh_windows(self) -> tuple[Floats, Floats]:
        """The weight of each of `_candidates`, and the errors of their blend in volatilities."""
        forecasts, units = [], []
        for fold in self._folds:
            windows = self._windows(fold.cut)
            forecasts.append(self._candidates(windows, fold.origins, self._steps)[0])
            units.append(self._error_unit(windows, fold.origins, self._steps))
        errors = np.concatenate(forecasts, axis=2) - self._truth
        by_window = [1 if each.is_relative else ABSOLUTE_PRIOR for each in self._window_choices]
        priors = np.outer(by_window, self._ks).ravel()
        priors = np.append(priors / priors.sum(), LEVEL_ALONE_PRIOR)[:, None]
        count = self._independent.mean(1)
        weights = weights_of(loss(errors), WINDOW_EVIDENCE * count**2 / (count + WINDOW_SHRINKAGE), priors)
        return weights, (errors * weights[..., None, None]).sum(0) / np.concatenate(units, axis=1)

    def _windows(self, cut: int) -> Windows:
        adjusted = self._seasons[cut].removed(self._values)
        level = blended_level(adjusted, cut, self._level_weights)
        return Windows(adjusted, level, self._phases, cut, self._horizon)

    def _candidates(
        self, windows: Windows, origins: Integers, steps: Integers
    ) -> tuple[Floats, list[NearestWindows]]:
        """The forecasts of each window and K, and last of the level alone, and each window's neighbours."""
        found = [windows.nearest(each, origins, self._ks[-1]) for each in self._window_choices]
        votes = [
            windows.votes(choice, neighbors, origins, steps, self._ks)
            for choice, neighbors in zip(self._window_choices, found, strict=True)
        ]
        adjusted = np.concatenate([*votes, windows.level.ahead(origins - 1, steps)[None]])
        return self._seasons[windows.cut].restored(adjusted, origins[:, None] + steps - 1), found

    def _error_unit(self, windows: Windows, origins: Integers, steps: Integers) -> Floats:
        volatility = intervals.volatility(windows.values, windows.level.value, self._seen)
        factors = self._seasons[windows.cut].factors[:, origins[:, None] + steps - 1]
        return np.asarray(volatility[:, origins - 1, None] * factors)

    def _choices(self) -> list[Choice]:
        decomposition, choices = self._decompositions[self._seen], self._season_choices
        noise = known_mean(np.diff(self._seasons[self._seen].removed(self._values)[:, : self._seen]) ** 2) / 2
        strengths = {}
        for period in choices[min(1, len(choices) - 1)].periods:
            season = decomposition.season(SeasonChoice((period,), False, HALF_LIVES[-1]))
            cycle = season.offsets[:, : self._seen]
            weight = self._season_weights[[period in each.periods for each in choices]].sum(0)
            is_clear = cycle.var(1) > noise * np.clip(2 * period / self._seen, 0.05, 0.3)
            strengths[period] = np.where((weight > 0.5) & is_clear, cycle.var(1), 0)
        multiplicative = self._season_weights[[each.is_multiplicative for each in choices]].sum(0) > 0.5
        found = []
        best = zip(self._level_weights.argmax(0).tolist(), self._weights[:-1].argmax(0).tolist(), strict=True)
        for series, (level, candidate) in enumerate(best):
            ranked = sorted((-each[series], period) for period, each in strengths.items())
            window, k = divmod(candidate, len(self._ks))
            found.append(
                Choice(
                    tuple(period for strength, period in ranked if strength < -1e-20),
                    bool(multiplicative[series]),
                    LEVEL_CHOICES[level][1],
                    self._window_choices[window].length,
                    self._window_choices[window].is_relative,
                    self._ks[k],
                )
            )
        return found

    def _similar(
        self, series: int, choice: Choice, windows: Windows, found: Sequence[NearestWindows], origin: int
    ) -> Similar:
        nearest = found[self._window_choices.index(WindowChoice(choice.window, choice.is_relative))]
        shown: list[int] = []
        is_found = np.isfinite(nearest.distances[series, -1, : choice.k])
        for end in nearest.ends[series, -1, : choice.k][is_found].tolist():
            if len(shown) < SHOWN_WINDOWS and all(abs(end - other) >= choice.window for other in shown):
                shown.append(end)
        ends = np.array(shown, np.int64)
        offsets = np.arange(1 - choice.window, self._horizon + 1)
        places = ends[:, None] + offsets
        paths = np.where((places >= 0) & (places < self._seen), windows.values[series, places], np.nan)
        if choice.is_relative:
            paths += windows.level.value[series, origin - 1] - windows.level.value[series, ends, None]
        whole = self._seasons[self._seen]
        season = Season(whole.offsets[series, None], whole.factors[series, None])
        return Similar(ends, season.restored(paths, origin - 1 + offsets) * self._unit[series])
