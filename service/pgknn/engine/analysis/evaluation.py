"""How well a dataset predicts labelled rows, beside a model that ignores the features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.analysis import overlap
from pgknn.engine.analysis.leakage import leakage_notes
from pgknn.engine.analysis.periods import (
    NO_PERIOD,
    PeriodOptions,
    Periods,
    StoredTimes,
    given_times,
    periods_for,
    stored_times,
)
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import Searcher, require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.memory.loading import partition_numbers
from pgknn.engine.trust.validation import by_cross_fit, held_out, span_starts
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels, as_targets, classes_in
from pgknn.predict.partitions import partition_baseline
from pgknn.predict.scores import SCORINGS, Scoring, score_notes, scoring_name
from pgknn.predict.voting import Votes, weigh_classes
from pgknn.results.evaluation import Evaluation
from pgknn.search.points import Floats, Integers
from pgknn.store import rows
from pgknn.tables import QueryRows, as_array, filter_rows, match_labels, with_columns

if TYPE_CHECKING:
    import pandas as pd

MAX_SHARES = 100  # classes in an average vote; with more, `evaluate` leaves out roc_auc, which keeps them all


@dataclass(frozen=True)
class _Questions:
    """Labelled rows that one searcher answers."""

    searcher: Searcher
    queries: pa.Table
    leave_out: pa.Array | None
    truth: Floats
    times: Floats  # NaN unless periods are asked for
    places: Integers  # among all the rows that are asked
    of_all: int  # how many those are, as far as is known


@dataclass(frozen=True)
class _Predictions:
    """Predictions beside the true targets, for the rows that had a neighbour."""

    truth: Floats
    votes: Votes
    times: Floats
    places: Integers  # in the order given
    keys: list[pa.Array]  # of their partitions, block by block
    left_out: int  # how many are stored rows that were left out of their own vote
    classes: pa.Array | None  # those that match the filter, then any that only the truth has
    notes: list[str]  # on rows that voted for themselves, or are not scored
    scorings: list[str]  # those asked for that the votes can give

    def scoring(self, session: Session, name: str) -> Scoring:
        if self.classes is None or name != "cost":
            return Scoring(name, 0 if self.classes is None else len(self.classes), float(self.truth.mean()))
        counts = np.bincount(self.truth.astype(np.int64), minlength=len(self.classes))
        costs = weigh_classes(session.settings, as_labels(self.classes), counts)
        if session.settings.class_weight == "balanced":  # over the classes that are judged
            costs[counts == 0] = 0
        return Scoring(name, len(self.classes), costs=costs)


def score(session: Session, source: QueryInput | None, scoring: str | None) -> float:
    given = _read(session, source)
    name = scoring_name(scoring, session.schema.task)
    predictions = _predict_labeled(session, given, [name])
    warn(predictions.notes)
    if given is None and session.time_order.evidence:  # the user did not ask for it
        warn(_time_notes(session))
    return float(predictions.scoring(session, name).score(predictions.truth, predictions.votes)[0])


def evaluate(session: Session, source: QueryInput | None, by: PeriodOptions) -> Evaluation:
    """With no `source`, stored rows that match the filter are held out and predicted from others that do."""
    import pandas as pd

    target, periods = require_target(session.info), periods_for(session, by)
    if source and periods:
        source = replace(source, options={**source.options, "time_columns": periods.order.columns})
    given = _read(session, source)
    task, class_weight = session.schema.task, session.settings.class_weight
    names, counts, mean = list(SCORINGS[task]), None, 0.0
    if task == "classification":
        counts = session.matching_classes()[1]
        names = [name for name in names if name != "cost" or class_weight]
    predictions = _predict_labeled(session, given, names, periods)
    truth, answers = predictions.truth, predictions.votes.answers[0]
    tables: dict[str, Any] = {}
    recall = {}
    if predictions.classes is None or counts is None:
        mean = rows.mean(session.connection, session.info, target, session.matching)
        columns = {"actual": truth, "prediction": answers, "residual": truth - answers}
        tables["residuals"] = pd.DataFrame(columns, predictions.places).sort_index()
    else:
        counts = np.pad(counts, (0, len(predictions.classes) - len(counts)))
        tables = _class_tables(
            as_labels(predictions.classes), truth.astype(np.int64), answers.astype(np.int64)
        )
        recall = tables["by_class"]["recall"].dropna().to_dict()
    scorings = {name: predictions.scoring(session, name) for name in predictions.scorings}
    scores = {name: float(each.score(truth, predictions.votes)[0]) for name, each in scorings.items()}
    guess = _baseline(session, predictions, counts, mean)
    baseline = {name: float(each.score(truth, guess(each))[0]) for name, each in scorings.items()}
    main = scoring_name(None, task, class_weight)
    in_time = _time_notes(session) if given is None else []
    notes = [
        *leakage_notes(session, session.comparison.columns, None if given is None else given.table),
        *in_time,
        *predictions.notes,
        *score_notes(scorings[main], scores[main], baseline[main], recall),
    ]
    if 0 < (stored := predictions.left_out) < len(truth):
        notes.append(f"{stored:,} of the rows are stored, and each was left out of its own vote.")
    if given is not None and stored and session.time_order:
        notes.append("Later rows voted for stored ones too. Give no rows, and only earlier ones will.")
    if scores.get("log_loss", 0) > baseline.get("log_loss", 0):
        notes.append(
            "log_loss judges the shares of the vote, and punishes a share of 0 hard. "
            "predict_details gives calibrated probabilities."
        )
    if periods:
        numbers = periods.numbers(predictions.times)
        tables["by_period"] = _period_table(
            periods, numbers, predictions, scorings, main, guess(scorings[main])
        )
        if timeless := np.count_nonzero(numbers == NO_PERIOD):
            notes.append(
                f"{timeless:,} of the rows have no usable time in {periods.order}, "
                "and count only in the overall scores."
            )
        if given is None and not session.time_order:
            notes.append(
                "Each row's neighbours came from every period, which can hide drift. To predict later rows "
                "from earlier ones, configure the dataset's time."
            )
    return Evaluation(
        session.info.name,
        task,
        len(truth),
        stored == len(truth),
        scores,
        baseline,
        notes,
        in_time_order=bool(in_time),
        scoring=main,
        period=str(periods) if periods else None,
        **tables,
    )


def _period_table(
    periods: Periods,
    numbers: Integers,
    predictions: _Predictions,
    scorings: dict[str, Scoring],
    main: str,
    baseline: Votes,
) -> "pd.DataFrame":
    import pandas as pd

    listed, records = periods.listed(numbers), []
    for number in listed:
        own = np.flatnonzero(numbers == number)
        record: dict[str, float] = {"rows": len(own)}
        if len(own):
            truth, votes = predictions.truth[own], predictions.votes[own]
            record |= {name: each.score(truth, votes)[0] for name, each in scorings.items()}
            record["baseline"] = scorings[main].score(truth, baseline[own])[0]
        records.append(record)
    return pd.DataFrame(records, periods.labels(listed))


def _baseline(
    session: Session, predictions: _Predictions, counts: Integers | None, mean: float
) -> Callable[[Scoring], Votes]:
    """The answers of a model that ignores the features, though not the partition."""
    info, truth = session.info, predictions.truth
    if (key := info.schema.partition_by) is None:
        return lambda scoring: scoring.baseline(truth, counts=counts, mean=mean)
    columns = [info.schema.by_name[name] for name in (key, require_target(info))]
    table = pa.concat_tables(rows.batches(session.connection, info, columns, session.voting))
    keys, targets = table.filter(table[key].is_valid()).columns
    asked = partition_numbers(pa.chunked_array(predictions.keys, keys.type), keys)
    known = as_targets(targets, predictions.classes), partition_numbers(keys)
    return lambda scoring: partition_baseline(scoring, truth, asked, *known)


def _read(session: Session, source: QueryInput | None) -> QueryRows | None:
    require_target(session.info)
    return None if source is None else source.respelled(session)


def _class_tables(labels: NDArray[Any], truth: Integers, answers: Integers) -> dict[str, "pd.DataFrame"]:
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


def _predict_labeled(
    session: Session, given: QueryRows | None, scorings: list[str], periods: Periods | None = None
) -> _Predictions:
    """Vote on labelled rows, keeping of the shares only what `scorings` read."""
    target, name = require_target(session.info), session.info.name
    classes = session.matching_classes()[0] if session.schema.task == "classification" else None
    stored = stored_times(session, periods) if periods and given is None else None
    if given is None:
        asked = _stored_questions(session, classes, stored)
    else:
        labeled, classes, stored_ids = _labeled_rows(session, given, classes)
        asked = _given_questions(session, labeled, classes, stored_ids, periods)
    shares = any(Scoring(each).needs_shares for each in scorings)
    blocks, truths, places, seen, left_out, duplicates, kept_shares = [], [], [], 0, 0, 0, 0
    keys, times = [], []
    for block in asked:
        seen += len(block.truth)
        ks = [block.searcher.k(leaving_out=given is None and block.leave_out is not None)]
        for voted in block.searcher.vote(block.queries, ks, shares=shares, leave_out=block.leave_out):
            votes, truth = voted.renumbered(classes), block.truth[voted.queries]
            if given is not None and block.leave_out is None and len(voted.voters.distances):
                near = overlap.at_no_distance(voted, truth, classes)
                alike = block.queries[voted.queries].take(near) if len(near) else block.queries[:0]
                duplicates += overlap.count_equal(session, alike, truth[near], classes)
            answered = np.flatnonzero(~np.isnan(votes.answers[0]))
            votes, truth = votes[answered], truth[answered]
            kept_shares += len(votes.sparse.labels) if votes.sparse else 0
            if kept_shares > MAX_SHARES * block.of_all and len(scorings) > 1:
                scorings = [each for each in scorings if each != "roc_auc"]
            if (sparse := votes.sparse) and "roc_auc" not in scorings:
                votes = replace(votes, sparse=sparse.select(sparse.labels == truth[sparse.queries]))
            left_out += 0 if block.leave_out is None else len(truth)
            blocks.append(votes)
            truths.append(truth)
            times.append(block.times[voted.queries][answered])
            if key := session.schema.partition_by:
                keys += block.queries[key][voted.queries].take(answered).chunks
            places.append(block.places[voted.queries][answered])
    if not seen:
        check = "" if given or session.where is None else " Check `where`."
        raise InputError(f"There is no row with a {target!r} to score dataset {name!r} on.{check}")
    if not len(truth := np.concatenate(truths)):
        check = "Add rows." if session.where is None else "Check `where`."
        raise InputError(f"No row of dataset {name!r} could vote, so there is nothing to score. {check}")
    notes = [*overlap.notes(session, duplicates, len(truth) - left_out), *(stored.notes if stored else ())]
    if unanswered := seen - len(truth):
        notes.append(f"{unanswered:,} of the rows had no neighbour in their partition, and are not scored.")
    return _Predictions(
        truth,
        Votes.concatenate(blocks),
        np.concatenate(times),
        np.concatenate(places),
        keys,
        left_out,
        classes,
        notes,
        scorings,
    )


def _stored_questions(
    session: Session, classes: pa.Array | None, stored: StoredTimes | None
) -> Iterator[_Questions]:
    done = 0
    for block in held_out(session, starts=stored.starts, until=stored.until) if stored else held_out(session):
        times = stored.moments_of(block.ids) if stored else np.full(len(block), np.nan)
        truth = as_targets(block.targets, classes)
        done += len(block)
        yield _Questions(block.searcher, block.queries, block.leave_out, truth, times, block.places, done)


def _given_questions(
    session: Session,
    labeled: pa.Table,
    classes: pa.Array | None,
    stored_ids: pa.Array,
    periods: Periods | None,
) -> Iterator[_Questions]:
    """The rows that are stored, each to be left out of its own vote, and then the others."""
    truth = as_targets(as_array(labeled[require_target(session.info)]), classes)
    times = given_times(labeled, periods.order) if periods else np.full(len(truth), np.nan)
    queries = labeled.select(session.schema.query_columns)
    is_stored, ids = stored_ids.is_valid().to_numpy(zero_copy_only=False), stored_ids.drop_null()

    def questions(judging: Session, places: Integers, leave_out: pa.Array | None) -> _Questions:
        chosen = np.isin(np.arange(len(truth)), places)
        asked = queries if chosen.all() else filter_rows(queries, pa.array(chosen))
        searcher = searcher_for(judging, len(places), voting=True)
        return _Questions(searcher, asked, leave_out, truth[places], times[places], places, len(truth))

    for judging, own in by_cross_fit(session, ids):
        yield questions(judging, np.flatnonzero(is_stored)[own], ids.take(own))
    if not is_stored.all():
        yield questions(session, np.flatnonzero(~is_stored), None)


def _time_notes(session: Session) -> list[str]:
    """Says so if stored rows are judged in time order."""
    if not span_starts(session):
        return []
    return [
        f"The later rows of dataset {session.info.name!r} were each predicted from earlier ones, in the time "
        f"order of {session.time_order}. For leave-one-out, configure it with time=False."
    ]


def _labeled_rows(
    session: Session, given: QueryRows, classes: pa.Array | None
) -> tuple[pa.Table, pa.Array | None, pa.Array]:
    """The rows that have a target, `classes` followed by any new ones, and the stored row that each is."""
    target, name, labeled = require_target(session.info), session.info.name, given.table
    ids = as_array(given.kept[session.schema.id]) if session.schema.id in given.kept.column_names else None
    if unlabeled := labeled[target].null_count:
        warn([f"{unlabeled:,} of the {len(labeled):,} rows have no {target!r} and are not scored."])
        kept = as_array(labeled[target]).is_valid()
        labeled, ids = filter_rows(labeled, kept), None if ids is None else ids.filter(kept)
    if classes is not None:
        labels = as_array(labeled[target])
        if not session.schema.partition_by:  # a stored spelling could be another partition's
            labels, notes = match_labels(labels, classes, dataset=name)
            warn(notes)
        labeled, given_classes = with_columns(labeled, {target: labels}), classes_in(labels)
        unseen = given_classes.filter(pc.index_in(given_classes, value_set=classes).is_null())
        if len(unseen) and len(classes):
            among = "" if session.where is None else " that matches the filter"
            warn(
                [f"Dataset {name!r} has no row labelled {unseen[0].as_py()!r}{among}, and cannot predict it."]
            )
        classes = pa.concat_arrays([classes, unseen])
    return labeled, classes, overlap.stored_ids(session, labeled, ids, classes)
