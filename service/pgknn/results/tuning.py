"""The result of a tuning job."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pgknn.caching import cached_property
from pgknn.choices import ScoringName
from pgknn.imports import importing
from pgknn.predict.scores import Scoring
from pgknn.report.blocks import Block, Highlight, KeyValues, Line, Table, ValidationCurve, note_lines
from pgknn.report.formatting import format_settings, format_value, pluralize, rounded
from pgknn.results.base import Result
from pgknn.tuning.trials import Trial

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

SCORE_COLUMNS = ("score", "std", "train_score")
MAX_TRIALS = 6
ERROR_RATES = {"accuracy": "error rate", "balanced_accuracy": "balanced error rate"}


@dataclass(frozen=True, repr=False, eq=False)
class TuneResult(Result):
    """Every candidate's scores, and the one chosen. It prints as a report, with the curve over k.

    The dataset is unchanged until `apply`.

    Attributes
    ----------
    job : int
        The job's id.
    dataset : str
    validation : str
        The split in words.
    rows : int
        The number of rows with a target.
    scoring : ScoringName
    best : dict
        The settings that `apply` stores, with learned feature weights as numbers.
    baseline : float
        The score of ignoring the features.
    skipped : list of int
        Each k that exceeds a fold's training rows.
    notes : list of str
    candidates : list of Trial
        The rows of `trials`.
    chosen : Trial

    Examples
    --------
    >>> result = penguins.tune(k=[1, 5, 25]).wait()
    >>> result.best["k"], result.validation
    (25, '5-fold cross-validation')
    """

    main_table = "trials"

    job: int
    dataset: str
    validation: str
    rows: int
    scoring: ScoringName
    best: dict[str, Any]
    baseline: float
    skipped: list[int]
    notes: list[str]
    candidates: list[Trial]
    chosen: Trial
    _apply: Callable[[], dict[str, Any]]
    _restore: Callable[[], dict[str, Any]]

    @property
    def best_score(self) -> float:
        """The chosen candidate's mean score. As the best of many tries it is a little optimistic.

        Examples
        --------
        >>> round(penguins.tune(k=[1, 5, 25]).wait().best_score, 3)
        0.951
        """
        return self.chosen.score

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate: its settings, then score, std and train_score.

        Examples
        --------
        >>> penguins.tune(k=[1, 5, 25]).wait().trials[["k", "score", "std", "train_score"]].round(3)
            k  score    std  train_score
        0   1  0.939  0.035        0.998
        1   5  0.951  0.020        0.964
        2  25  0.951  0.027        0.952
        """
        import pandas as pd

        rows = [{**vars(trial), **trial.settings} for trial in self.candidates]
        return pd.DataFrame(rows, columns=[*self.best, *SCORE_COLUMNS])

    def apply(self) -> dict[str, Any]:
        """Give the dataset the best settings, all at once and for every client.

        Returns
        -------
        dict
            The settings that were stored.

        Examples
        --------
        >>> result = penguins.tune(k=[9]).wait()
        >>> result.apply()["k"], penguins.settings.k
        (9, 9)
        >>> earlier = result.restore()
        """
        return self._apply()

    def restore(self) -> dict[str, Any]:
        """Give the dataset back the settings that `apply` replaced.

        Returns
        -------
        dict
            The settings that were stored. None stands for a default.

        Examples
        --------
        >>> result = penguins.tune(weights="distance").wait()
        >>> result.apply()["weights"], result.restore()["weights"]
        ('distance', 'uniform')
        """
        return self._restore()

    def plot(self, path: "Destination" = None) -> "Figure":
        """Draw the training and validation curves over k, at the other settings that were chosen.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins.tune(k=range(1, 31)).wait().plot("curve.png").axes[0].get_ylabel()
        'error rate'
        """
        with importing():
            from pgknn.report.curve_picture import draw

        return draw(self._curve()).save(path)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values. A trial's undefined score is None.

        Examples
        --------
        >>> [trial["k"] for trial in penguins.tune(k=[1, 5]).wait().to_dict()["trials"]]
        [1, 5]
        """
        names = "job dataset validation rows scoring best best_score baseline skipped notes"
        trials = [
            trial.settings | {name: _none_if_nan(getattr(trial, name)) for name in SCORE_COLUMNS}
            for trial in self.candidates
        ]
        return {**{name: getattr(self, name) for name in names.split()}, "trials": trials}

    def _blocks(self) -> list[Block]:
        chosen, curve = self.chosen, self._curve()
        spread = f" ± {format_value(rounded(chosen.std, 2))}" if chosen.std > 0 else ""
        overview = {
            "best": self._chosen_settings(),
            self.scoring: f"{format_value(rounded(chosen.score))}{spread}",
            "baseline": f"{format_value(rounded(self.baseline))}, by ignoring the features",
            "tried": f"{pluralize(len(self.candidates), 'candidate')} on {pluralize(self.rows, 'row')}",
            "validation": self.validation,
        }
        return [
            Line(f"{self.dataset}: tuning job {self.job}", "title"),
            KeyValues(overview),
            *([curve] if len(curve.ks) > 1 and math.isfinite(chosen.score) else []),
            *([self._leaderboard()] if len(self.candidates) > 1 else []),
            *note_lines(self.notes),
        ]

    def _chosen_settings(self) -> str:
        """The main settings, and any others that differ between candidates."""
        names = {"k", "weights", "metric", "p", "scaling", *self._varied(self.candidates)}
        return format_settings({name: value for name, value in self.chosen.settings.items() if name in names})

    def _varied(self, trials: list[Trial]) -> list[str]:
        chosen = self.chosen.settings
        return [name for name in chosen if any(trial.settings[name] != chosen[name] for trial in trials)]

    def _sweeps(self) -> list[list[Trial]]:
        """Groups of candidates that differ in k alone, by ascending k. The chosen one's group is first."""
        groups: dict[str, list[Trial]] = {_settings_except_k(self.chosen): []}
        for trial in self.candidates:
            groups.setdefault(_settings_except_k(trial), []).append(trial)
        return [sorted(group, key=lambda trial: trial.settings["k"]) for group in groups.values()]

    def _curve(self) -> ValidationCurve:
        """Accuracy is drawn as an error rate, as textbooks do."""
        trials = self._sweeps()[0]
        offset, sign = (1, -1) if self.scoring in ERROR_RATES else (0, 1)
        return ValidationCurve(
            measure=ERROR_RATES.get(self.scoring, self.scoring),
            ks=[trial.settings["k"] for trial in trials],
            validation=[offset + sign * trial.score for trial in trials],
            std=[trial.std for trial in trials],
            training=[offset + sign * trial.train_score for trial in trials],
            chosen=self.chosen.settings["k"],
            title=f"{self.dataset}: {self._chosen_settings()}",
        )

    def _leaderboard(self) -> Table:
        """The chosen candidate, then the best of each other sweep, or if there are none the next best Ks."""
        sign = -1 if Scoring(self.scoring).higher_is_better else 1

        def loss(trial: Trial) -> float:
            return math.inf if math.isnan(trial.score) else sign * trial.score

        own, *others = self._sweeps()
        runners_up = [min(each, key=loss) for each in others] or [each for each in own if each != self.chosen]
        leaders = [self.chosen, *sorted(runners_up, key=loss)[: MAX_TRIALS - 1]]
        names = [name for name in self.chosen.settings if name in ("k", *self._varied(leaders))]
        rows = [
            [
                *(each.settings[name] for name in names),
                rounded(each.score),
                rounded(each.std, 2),
                rounded(each.train_score),
            ]
            for each in leaders
        ]
        rows[0] = [Highlight(cell) for cell in rows[0]]
        title = "The best K for each of the leading settings" if others else "The leading Ks"
        return Table([*names, self.scoring, "std", "training"], rows, title)


def _settings_except_k(trial: Trial) -> str:
    return repr({**trial.settings, "k": None})


def _none_if_nan(score: float) -> float | None:
    return None if math.isnan(score) else score
