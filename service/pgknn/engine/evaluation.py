"""How well a dataset predicts labelled rows, beside a model that ignores the features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.answers import polls, require_target
from pgknn.engine.codebook import as_labels, as_targets, classes_in
from pgknn.engine.loading import searched_columns
from pgknn.engine.view import View
from pgknn.errors import InputError, point_out
from pgknn.model.scores import SCORINGS, Scoring, baseline, doubts, scoring_name
from pgknn.model.voting import Votes
from pgknn.search.points import Floats
from pgknn.store import rows
from pgknn.tables.labels import match_labels
from pgknn.tables.spool import whole

if TYPE_CHECKING:
    import pandas as pd

MOST_CLASSES_WITH_SHARES = 100  # beyond this, the scores that need every class's share are left out


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    task: str
    rows: int
    leave_one_out: bool
    scores: dict[str, float]
    baseline: dict[str, float]  # the scores of always answering the commonest class, or the mean
    notes: list[str]
    confusion: "pd.DataFrame | None" = None  # a row for each actual class, a column for each predicted
    by_class: "pd.DataFrame | None" = None  # rows, predicted, recall and precision
    residuals: "pd.DataFrame | None" = None  # actual, prediction and residual (actual less prediction)

    def to_dict(self) -> dict[str, Any]:
        found = {name: value for name, value in vars(self).items() if value is not None}
        if self.confusion is not None and self.by_class is not None:
            found["confusion"] = self.confusion.to_dict("index")
            found["by_class"] = self.by_class.to_dict("index")
        if self.residuals is not None:
            found["residuals"] = self.residuals["residual"].describe().to_dict()
        return found


@dataclass(frozen=True)
class _Marked:
    """Answers beside the truth."""

    truth: Floats
    votes: Votes
    classes: pa.Array | None  # the dataset's, then any that only the truth has

    def scoring(self, name: str) -> Scoring:
        return Scoring(name, 0 if self.classes is None else len(self.classes), float(self.truth.mean()))


def score(view: View, labelled: pa.Table | None, scoring: str | None) -> float:
    name = scoring_name(scoring, view.schema.task)
    marked = _mark(view, labelled, shares=Scoring(name).needs_shares)
    return float(marked.scoring(name).score(marked.truth, marked.votes)[0])


def evaluate(view: View, labelled: pa.Table | None) -> Evaluation:
    """With no `labelled` rows, each stored row is predicted from the others."""
    import pandas as pd

    target, census = require_target(view), view.census
    with_shares = census.classes is not None and len(census.classes) <= MOST_CLASSES_WITH_SHARES
    if census.classes is None:
        view.require_transaction()  # for the mean
    marked = _mark(view, labelled, shares=with_shares)
    truth, answers = marked.truth, marked.votes.answers[0]
    if marked.classes is None:
        idle = baseline(len(truth), mean=rows.mean(view.connection, view.entry, target))
    else:
        idle = baseline(
            len(truth), counts=np.pad(census.counts, (0, len(marked.classes) - len(census.counts)))
        )
    scorings = [marked.scoring(name) for name in SCORINGS[view.schema.task]]
    scores, idle_scores = (
        {
            each.name: float(each.score(truth, votes)[0])
            for each in scorings
            if with_shares or not each.needs_shares
        }
        for votes in (marked.votes, idle)
    )
    tables: dict[str, Any] = {}
    recall = {}
    if marked.classes is None:
        tables["residuals"] = pd.DataFrame(
            {"actual": truth, "prediction": answers, "residual": truth - answers}
        )
    else:
        tables["confusion"], tables["by_class"] = _confusion(as_labels(marked.classes), truth, answers)
        recall = tables["by_class"]["recall"].dropna().to_dict()
    main = scorings[0]
    notes = doubts(main, scores[main.name], idle_scores[main.name], recall)
    return Evaluation(
        view.schema.name, view.schema.task, len(truth), labelled is None, scores, idle_scores, notes, **tables
    )


def _confusion(labels: Any, truth: Floats, answers: Floats) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    import pandas as pd

    counts = np.bincount((truth * len(labels) + answers).astype(np.int64), minlength=len(labels) ** 2)
    confusion = pd.DataFrame(
        counts.reshape(len(labels), -1), pd.Index(labels, name="actual"), pd.Index(labels, name="predicted")
    )
    by_class = pd.DataFrame({"rows": confusion.sum(axis=1), "predicted": confusion.sum(axis=0)})
    right = np.diag(confusion)
    by_class = by_class.assign(recall=right / by_class["rows"], precision=right / by_class["predicted"])
    return confusion, by_class.rename_axis("class")


def _mark(view: View, labelled: pa.Table | None, *, shares: bool) -> _Marked:
    target, name, classes = require_target(view), view.schema.name, view.census.classes
    leave_out = None
    if labelled is None:
        stored = rows.batches(
            view.connection, view.entry, searched_columns(view.entry), rows.has_target(view.entry)
        )
        labelled = pa.concat_tables(stored)
        leave_out = labelled[view.schema.id].combine_chunks()
    elif unlabelled := labelled[target].null_count:
        point_out([f"{unlabelled:,} of the {len(labelled):,} rows have no {target!r} and are not scored."])
        labelled = labelled.filter(labelled[target].is_valid())
    if not len(labelled):
        raise InputError(f"There is no row with a {target!r} to score dataset {name!r} on.")
    labels = whole(labelled[target])
    if classes is not None and leave_out is None:
        labels, notes = match_labels(labels, classes, dataset=name)
        given = classes_in(labels)
        unseen = given.filter(pc.index_in(given, value_set=classes).is_null())
        point_out(notes)
        if len(unseen):
            point_out([f"Dataset {name!r} has no row labelled {unseen[0].as_py()!r}, and cannot predict it."])
        classes = pa.concat_arrays([classes, unseen])
    queries = labelled.select(view.schema.features)
    blocks = [poll.among(classes) for poll in polls(view, queries, shares=shares, leave_out=leave_out)]
    votes = Votes(np.hstack([each.answers for each in blocks]), np.hstack([each.shares for each in blocks]))
    if np.isnan(votes.answers).any():
        raise InputError(
            f"No row of dataset {name!r} could vote, so there is nothing to score. Check `where`."
        )
    return _Marked(as_targets(labels, classes), votes, classes)
