"""How well a dataset predicts labelled rows, beside a model that ignores the features."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine import overlap
from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import require_target
from pgknn.engine.session import Session
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels, as_targets, classes_in
from pgknn.predict.scores import MANY_CLASSES, SCORINGS, Scoring, score_notes, scoring_name
from pgknn.predict.voting import Votes, weigh_classes
from pgknn.search.points import Floats, Integers
from pgknn.store import rows
from pgknn.tables import Queries, as_array, filter_rows, match_labels, with_columns

if TYPE_CHECKING:
    import pandas as pd

MOST_SHARES = 100  # a row, on average; with more, `evaluate` leaves out roc_auc, which must hold them all


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    task: str
    rows: int
    leave_one_out: bool
    scores: dict[str, float]
    baseline: dict[str, float]  # the scores of always giving the same answer
    notes: list[str]
    by_class: "pd.DataFrame | None" = None  # rows, predicted, recall and precision
    pairs: "pd.DataFrame | None" = None  # actual, predicted and rows: the confusion's cells that are not 0
    residuals: "pd.DataFrame | None" = None  # actual, prediction and residual (actual less prediction)

    @cached_property
    def confusion(self) -> "pd.DataFrame | None":
        """A row for each actual class and a column for each predicted. Sparse beyond 1,000 classes."""
        import pandas as pd

        if self.pairs is None or self.by_class is None:
            return None
        labels, counts = self.by_class.index, self.pairs["rows"].to_numpy()
        actual, predicted = (
            labels.get_indexer(pd.Index(self.pairs[side])) for side in ("actual", "predicted")
        )

        def column(number: int) -> Any:
            cells, own = np.zeros(len(labels), np.int64), np.flatnonzero(predicted == number)
            cells[actual[own]] = counts[own]
            return cells if len(labels) <= MANY_CLASSES else pd.arrays.SparseArray(cells)

        matrix = pd.DataFrame({number: column(number) for number in range(len(labels))})
        return matrix.set_axis(labels.rename("actual")).set_axis(labels.rename("predicted"), axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Beyond 1,000 classes, `confusion` leaves out its zeros."""
        found = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "pairs"}
        if self.pairs is not None and self.by_class is not None:
            found["by_class"] = self.by_class.to_dict("index")
            zeros = dict.fromkeys(found["by_class"], 0) if len(self.by_class) <= MANY_CLASSES else {}
            found["confusion"] = {label: dict(zeros) for label in found["by_class"]}
            for actual, predicted, count in self.pairs.itertuples(index=False):
                found["confusion"][actual][predicted] = count
        if self.residuals is not None:
            found["residuals"] = self.residuals["residual"].describe().to_dict()
        return {name: value for name, value in found.items() if value is not None}


@dataclass(frozen=True)
class _Outcome:
    """Answers beside the truth. Rows that were left out of their own vote come first."""

    truth: Floats
    votes: Votes
    left_out: NDArray[np.bool_]  # in the order given
    classes: pa.Array | None  # those that match the filter, then any that only the truth has
    notes: list[str]  # on given rows that voted for themselves
    scorings: list[str]  # those asked for that the votes can give

    def scoring(self, session: Session, name: str) -> Scoring:
        if self.classes is None or name != "cost":
            return Scoring(name, 0 if self.classes is None else len(self.classes), float(self.truth.mean()))
        counts = np.bincount(self.truth.astype(np.int64), minlength=len(self.classes))
        costs = weigh_classes(session.settings, as_labels(self.classes), counts)
        if session.settings.class_weight == "balanced":  # over the classes that are judged
            costs[counts == 0] = 0
        return Scoring(name, len(self.classes), costs=costs)


def score(session: Session, given: Queries | None, scoring: str | None) -> float:
    name = scoring_name(scoring, session.schema.task)
    outcome = _predict_labelled(session, given, [name])
    warn(outcome.notes)
    return float(outcome.scoring(session, name).score(outcome.truth, outcome.votes)[0])


def evaluate(session: Session, given: Queries | None) -> Evaluation:
    """With no rows `given`, each stored row that matches the filter is predicted from the others that do."""
    import pandas as pd

    target, task, class_weight = (
        require_target(session.info),
        session.schema.task,
        session.settings.class_weight,
    )
    names, counts, mean = list(SCORINGS[task]), None, 0.0
    if task == "classification":
        counts = session.matching_classes()[1]
        names = [name for name in names if name != "cost" or class_weight]
    outcome = _predict_labelled(session, given, names)
    truth, answers = outcome.truth, outcome.votes.answers[0]
    tables: dict[str, Any] = {}
    recall = {}
    if outcome.classes is None or counts is None:
        mean = rows.mean(session.connection, session.info, target, session.matching)
        columns = {"actual": truth, "prediction": answers, "residual": truth - answers}
        tables["residuals"] = pd.DataFrame(columns, np.argsort(~outcome.left_out, kind="stable")).sort_index()
    else:
        counts = np.pad(counts, (0, len(outcome.classes) - len(counts)))
        tables = _class_tables(as_labels(outcome.classes), truth.astype(np.int64), answers.astype(np.int64))
        recall = tables["by_class"]["recall"].dropna().to_dict()
    scorings = {name: outcome.scoring(session, name) for name in outcome.scorings}
    scores = {name: float(each.score(truth, outcome.votes)[0]) for name, each in scorings.items()}
    baseline = {
        name: float(each.score(truth, each.baseline(truth, counts=counts, mean=mean))[0])
        for name, each in scorings.items()
    }
    main = scoring_name(None, task, class_weight)
    notes = [*outcome.notes, *score_notes(scorings[main], scores[main], baseline[main], recall)]
    if 0 < (stored := np.count_nonzero(outcome.left_out)) < len(truth):
        notes.append(f"{stored:,} of the rows are stored, and each was left out of its own vote.")
    return Evaluation(
        session.info.name, task, len(truth), bool(stored == len(truth)), scores, baseline, notes, **tables
    )


def _class_tables(labels: Any, truth: Integers, answers: Integers) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    cells, counts = np.unique(truth * len(labels) + answers, return_counts=True)
    pairs = {"actual": labels[cells // len(labels)], "predicted": labels[cells % len(labels)], "rows": counts}
    actual, predicted, right = (
        pd.Series(np.bincount(each, minlength=len(labels)), pd.Index(labels, name="class"))
        for each in (truth, answers, truth[truth == answers])
    )
    by_class = {
        "rows": actual,
        "predicted": predicted,
        "recall": right / actual,
        "precision": right / predicted,
    }
    return {"pairs": pd.DataFrame(pairs), "by_class": pd.DataFrame(by_class)}


def _predict_labelled(session: Session, given: Queries | None, scorings: list[str]) -> _Outcome:
    """Vote on labelled rows, keeping of the shares only what `scorings` read."""
    target, name = require_target(session.info), session.info.name
    classes = session.matching_classes()[0] if session.schema.task == "classification" else None
    if given is None:
        labelled = pa.concat_tables(session.batches(session.info.searched_columns))
        labelled = labelled.filter(labelled[target].is_valid()) if labelled[target].null_count else labelled
        own = labelled[session.schema.id].combine_chunks()
    else:
        labelled, classes, own = _labelled_rows(session, given, classes)
    if not len(labelled):
        check = "" if given or session.where is None else " Check `where`."
        raise InputError(f"There is no row with a {target!r} to score dataset {name!r} on.{check}")
    left_out = own.is_valid().to_numpy(zero_copy_only=False)
    truth = as_targets(as_array(labelled[target]), classes)[np.argsort(~left_out, kind="stable")]
    queries, searcher = (
        labelled.select(session.schema.features),
        searcher_for(session, len(truth), voting=True),
    )
    ks = [searcher.k(leaving_out=given is None)]
    shares = any(Scoring(each).needs_shares for each in scorings)
    blocks, done, duplicates, held = [], 0, 0, 0
    for chosen, leave_out in ((left_out, own.drop_null()), (~left_out, None)):
        if not chosen.any():
            continue
        asked = queries if chosen.all() else filter_rows(queries, pa.array(chosen))
        for voted in searcher.vote(asked, ks, shares=shares, leave_out=leave_out):
            votes = voted.renumbered(classes)
            if np.isnan(votes.answers).any():
                check = "Add rows." if session.where is None else "Check `where`."
                raise InputError(
                    f"No row of dataset {name!r} could vote, so there is nothing to score. {check}"
                )
            held += len(votes.sparse.labels) if votes.sparse else 0
            if held > MOST_SHARES * len(truth) and len(scorings) > 1:
                scorings = [each for each in scorings if each != "roc_auc"]
            if (sparse := votes.sparse) and "roc_auc" not in scorings:
                votes = replace(votes, sparse=sparse.select(sparse.labels == truth[done + sparse.queries]))
            if leave_out is None:
                duplicates += overlap.count_equal(voted, truth[done:], classes)
            blocks.append(votes)
            done += votes.answers.shape[1]
    notes = overlap.notes(session, duplicates, own.null_count)
    return _Outcome(truth, Votes.concatenate(blocks), left_out, classes, notes, scorings)


def _labelled_rows(
    session: Session, given: Queries, classes: pa.Array | None
) -> tuple[pa.Table, pa.Array | None, pa.Array]:
    """The rows that have a target, `classes` followed by any new ones, and the stored row that each is."""
    target, name, labelled = require_target(session.info), session.info.name, given.table
    ids = as_array(given.kept[session.schema.id]) if session.schema.id in given.kept.column_names else None
    if unlabelled := labelled[target].null_count:
        warn([f"{unlabelled:,} of the {len(labelled):,} rows have no {target!r} and are not scored."])
        kept = as_array(labelled[target]).is_valid()
        labelled, ids = filter_rows(labelled, kept), None if ids is None else ids.filter(kept)
    if classes is not None:
        labels, notes = match_labels(as_array(labelled[target]), classes, dataset=name)
        labelled, met = with_columns(labelled, {target: labels}), classes_in(labels)
        unseen = met.filter(pc.index_in(met, value_set=classes).is_null())
        warn(notes)
        if len(unseen) and len(classes):
            among = "" if session.where is None else " that matches the filter"
            warn(
                [f"Dataset {name!r} has no row labelled {unseen[0].as_py()!r}{among}, and cannot predict it."]
            )
        classes = pa.concat_arrays([classes, unseen])
    return labelled, classes, overlap.stored_ids(session, labelled, ids, classes)
