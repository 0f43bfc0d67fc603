"""Asking for the best settings, and what comes back."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pgknn.jobs import queue
from pgknn.report import tuning as view
from pgknn.report.document import Block, Viewable
from pgknn.store.server import Server
from pgknn.tuning.trials import Tuning

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.report.figure import Destination, Picture

MARKS = ("score", "std", "train_score")


class TuneResult(Viewable):
    """Every candidate's scores, and the one chosen. The dataset is unchanged until `apply`."""

    def __init__(self, server: Server, tuning: Tuning) -> None:
        self._server, self.tuning = server, tuning
        self.best, self.best_score = dict(self.tuning.best), self.tuning.chosen.score
        self.scoring, self.baseline = self.tuning.scoring, self.tuning.baseline
        self.skipped, self.notes = list(self.tuning.skipped), list(self.tuning.notes)

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate: its settings, score, std and train_score."""
        import pandas as pd

        rows = [{**vars(trial), **trial.settings} for trial in self.tuning.trials]
        return pd.DataFrame(rows, columns=[*self.best, *MARKS])

    def plot(self, path: "Destination" = None) -> "Picture":
        """Draw the training and validation curves over K, and save the picture if there is a `path`."""
        return view.plot(self.tuning, path)

    def _blocks(self) -> list[Block]:
        return view.blocks(self.tuning)

    def apply(self) -> dict[str, Any]:
        """Give the dataset the best settings, all at once and for every client. Returns them."""
        return queue.apply(self._server, self.tuning.job)

    def restore(self) -> dict[str, Any]:
        """Give the dataset back the settings that `apply` replaced. Returns them."""
        return queue.restore(self._server, self.tuning.job)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, with None for a score that is undefined."""
        about = {name: getattr(self.tuning, name) for name in ("job", "dataset", "validation", "rows")}
        found = {
            name: getattr(self, name)
            for name in ("scoring", "best", "best_score", "baseline", "skipped", "notes")
        }
        trials = [
            each.settings | {mark: _finite(getattr(each, mark)) for mark in MARKS}
            for each in self.tuning.trials
        ]
        return {**about, **found, "trials": trials}


def _finite(score: float) -> float | None:
    return None if math.isnan(score) else score
