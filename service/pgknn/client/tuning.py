"""Asking for the best settings, and what comes back."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pgknn.client import job
from pgknn.embedded.stack import Stack
from pgknn.engine.counts import count_rows
from pgknn.imports import load_pandas
from pgknn.jobs.tune_request import check_against_rows, check_request
from pgknn.predict.scores import Scoring
from pgknn.report import tuning as view
from pgknn.report.document import Block, Viewable
from pgknn.store import catalog, jobs
from pgknn.store.jobs import JobState
from pgknn.store.server import Server
from pgknn.tuning.trials import Trial, Tuning

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.report.figure import Destination, Picture

MARKS = ("score", "std", "train_score")


def submit(server: Server, stack: Stack | None, dataset: str, **options: Any) -> job.Job:
    """Queue a tuning job, unless it is plain already that it would fail."""
    load_pandas()
    with server.connection() as connection:
        info = catalog.describe(connection, dataset)
        request = check_request(info, options)
        check_against_rows(connection, info, request, count_rows(connection, info).labelled)
    given = {name: value for name, value in options.items() if value is not None}
    return job.submit(server, stack, dataset, "tune", given | request.axes)


class TuneResult(Viewable):
    """Every candidate's scores, and the one chosen. The dataset is unchanged until `apply`."""

    def __init__(self, server: Server, state: JobState) -> None:
        self._server, found = server, state.result or {}
        self._trials = jobs.trials(server, state.id)
        trials = tuple(
            Trial(each["settings"], *(_number(each[mark]) for mark in MARKS)) for each in self._trials
        )
        self.tuning = Tuning(
            dataset=state.dataset,
            job=state.id,
            scoring=found["scoring"],
            higher_is_better=Scoring(found["scoring"]).higher_is_better,
            validation=found["validation"],
            rows=found["rows"],
            trials=trials,
            chosen=trials[found["chosen"]],
            best={name: found["best"][name] for name in trials[0].settings},
            baseline=_number(found["baseline"]),
            skipped=tuple(found["skipped"]),
            notes=tuple(found["notes"]),
        )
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
        return jobs.apply(self._server, self.tuning.job)

    def restore(self) -> dict[str, Any]:
        """Give the dataset back the settings that `apply` replaced. Returns them."""
        return jobs.restore(self._server, self.tuning.job)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, with None for a score that is undefined."""
        about = {name: getattr(self.tuning, name) for name in ("job", "dataset", "validation", "rows")}
        found = {
            name: getattr(self, name)
            for name in ("scoring", "best", "best_score", "baseline", "skipped", "notes")
        }
        trials = [each["settings"] | {mark: each[mark] for mark in MARKS} for each in self._trials]
        return {**about, **found, "trials": trials}


def _number(stored: float | None) -> float:
    return math.nan if stored is None else float(stored)
