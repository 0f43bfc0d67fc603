"""A prediction with how far to trust it: the columns of `predict_details`, and its sets and intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.calls import fast_path
from pgknn.engine.calls.eligible_rows import eligible_labels
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import Searcher, labels_at, require_classes, require_columns, require_target
from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.engine.memory.paths import Queries, take_queries
from pgknn.engine.trust.calibration import DEFAULT_CONFIDENCE, check_confidence
from pgknn.engine.trust.frames import frame_of
from pgknn.engine.trust.outliers import nearest_distances, new_values
from pgknn.engine.trust.partial_calibration import Calibrated, calibrations_at_hand, calibrations_for
from pgknn.engine.trust.raw_scores import ClassScores, score_classes, score_values
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels, as_numbers, as_targets, classes_in
from pgknn.features.info import DatasetInfo
from pgknn.features.schema import PredictionTask
from pgknn.features.settings import label_text
from pgknn.predict.calibration import Calibration
from pgknn.predict.conformal import rows_needed
from pgknn.predict.neighbor_lists import entry_positions, starts_and_stops
from pgknn.search.points import Floats, Integers
from pgknn.store import search
from pgknn.tables import arrow_type

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Work = Callable[[Searcher, Queries, list[Calibrated]], T]


@dataclass(frozen=True)
class DetailOptions:
    """Which columns a call wants."""

    confidence: float = DEFAULT_CONFIDENCE
    proba: bool = False
    outlier_score: bool = True
    task: PredictionTask | None = None  # that the calling method is for
    every_label: bool = False  # with `proba`, even those that the queries' partitions lack


@dataclass(frozen=True)
class LabelSets:
    """Each query's class numbers, likeliest first, one query after another."""

    classes: pa.Array  # a label may recur
    sizes: Integers
    members: Integers

    @classmethod
    def concatenate(cls, blocks: list["LabelSets"]) -> "LabelSets":
        if len(blocks) == 1:
            return blocks[0]
        firsts = np.cumsum([0, *(len(each.classes) for each in blocks[:-1])])
        return cls(
            pa.concat_arrays([each.classes for each in blocks]),
            np.concatenate([each.sizes for each in blocks]),
            np.concatenate([each.members + first for each, first in zip(blocks, firsts, strict=True)]),
        )

    def take(self, queries: Integers) -> "LabelSets":
        sizes, starts = self.sizes[queries], starts_and_stops(self.sizes)[0][queries]
        return LabelSets(self.classes, sizes, self.members[entry_positions(starts, sizes)])

    def firsts(self) -> Floats:
        """The predictions, which lead their sets. NaN for an empty one."""
        places = np.where(self.sizes > 0, self.sizes.cumsum() - self.sizes, -1)
        return np.concatenate([self.members, [np.nan]])[places]

    def as_lists(self) -> list[list[Any]]:
        labels, stops = as_labels(self.classes)[self.members].tolist(), self.sizes.cumsum().tolist()
        return [labels[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def as_arrow(self) -> pa.Array:
        offsets = np.append(0, self.sizes.cumsum()).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, self.classes.take(self.members))


@dataclass(frozen=True)
class Details:
    """NaN stands where no row voted. With `sets`, `prediction` holds class numbers."""

    numbers: dict[str, Floats]  # the columns but `set`, which follows the second
    sets: LabelSets | None = None

    def as_table(self) -> pa.Table:
        columns = {name: pa.array(values, from_pandas=True) for name, values in self.numbers.items()}
        if (sets := self.sets) is not None:
            predictions = sets.classes.take(columns.pop("prediction").cast(pa.int64()))
            first = {"prediction": predictions, "probability": columns.pop("probability")}
            columns = {**first, "set": sets.as_arrow(), **columns}
        return pa.table(columns)

    def as_frame(self, rows: object) -> "pd.DataFrame":
        """With the index of the caller's `rows`, if they have one. A Series of one row has none."""
        import pandas as pd

        size = len(self.numbers["prediction"])
        is_indexed = isinstance(rows, pd.DataFrame) or (isinstance(rows, pd.Series) and len(rows) == size > 1)
        index = cast("pd.DataFrame", rows).index if is_indexed else None
        columns: dict[str, NDArray[Any]] = dict(self.numbers)
        if (sets := self.sets) is not None:
            predictions = labels_at(sets.classes, columns.pop("prediction"))
            first = {"prediction": predictions, "probability": columns.pop("probability")}
            columns = {**first, "set": np.fromiter(sets.as_lists(), object, len(sets.sizes)), **columns}
        return frame_of(columns, index)


def detail_table(session: Session, queries: pa.Table, confidence: float, *, proba: bool = False) -> pa.Table:
    """A row for each query. The columns and their types do not depend on the queries.

    For classes they are `prediction`, `probability`, `set`, `outlier_score` and with `proba` a
    `proba_<label>` for each class. For a regression they are `prediction`, `low`, `high` and `outlier_score`.
    """
    return details_in(session, queries, DetailOptions(confidence, proba, every_label=True)).as_table()


def details_in(session: Session, queries: pa.Table, request: DetailOptions) -> Details:
    _check(session.info, request)
    if session.info.has_private_fit:
        return _details_in_postgres(session, queries, request)
    groups = calibrations_for(session, queries, request.confidence)
    found = _details(request, searcher_for(session, len(queries), voting=True), queries, groups)
    if not _are_enough(groups, request.confidence) and not np.isnan(found.numbers["prediction"]).all():
        _warn_of_few_rows(session, request.confidence)
    return found


def outlier_scores_in(session: Session, queries: pa.Table) -> Floats:
    require_columns(session.info)
    if session.info.has_private_fit:
        found = search.details(session.connection, session.info_for_call(), queries, session.where, None)
        return as_numbers(found["outlier_score"])
    groups = calibrations_for(session, queries, DEFAULT_CONFIDENCE)
    searcher = searcher_for(session, len(queries), voting=session.schema.target is not None)
    return _all_outlier_scores(searcher, queries, groups)


def details(cache: DatasetCache, options: CallOptions, given: QueryInput, request: DetailOptions) -> Details:
    """As `details_in`, with no transaction once the rows and the calibration are cached."""
    check_confidence(request.confidence)

    def work(searcher: Searcher, queries: Queries, groups: list[Calibrated]) -> Details | None:
        _check(searcher.info, request)
        is_enough = _are_enough(groups, request.confidence)  # or a session must warn
        return _details(request, searcher, queries, groups) if is_enough else None

    if (found := _from_cache(cache, options, given, request.confidence, work)) is not None:
        return found
    with open_session(cache, options) as session:
        return details_in(session, given.respelled(session).table, request)


def outlier_scores(cache: DatasetCache, options: CallOptions, given: QueryInput) -> Floats:
    """As `outlier_scores_in`, likewise."""
    if (found := _from_cache(cache, options, given, DEFAULT_CONFIDENCE, _all_outlier_scores)) is not None:
        return found
    with open_session(cache, options) as session:
        return outlier_scores_in(session, given.respelled(session).table)


def shown_labels(searcher: Searcher, queries: Queries) -> pa.Array:
    """The labels that get a column: all, or with partitions those that the queries' own could vote for."""
    info = searcher.info
    if info.schema.partition_by is None or info.schema.task != "classification":
        return require_classes(info, searcher.counts())
    labels = [own for _, own in eligible_labels(searcher, queries)]
    return classes_in(pa.chunked_array(labels, arrow_type(info.schema.by_name[require_target(info)])))


def share_columns(classes: pa.Array, shares: Floats) -> dict[str, Floats]:
    """`shares` are (classes, queries)."""
    return {f"proba_{label_text(label)}": row for label, row in zip(classes.to_pylist(), shares, strict=True)}


def _from_cache(
    cache: DatasetCache, options: CallOptions, given: QueryInput, confidence: float, work: Work[T]
) -> T | None:
    if (known := cache.version) is None:
        return None

    def calibrated(searcher: Searcher, queries: Queries) -> T | None:
        version = cache.version  # the fast path may have caught up with writes
        if version is None or version.info is not searcher.info:
            return None
        groups = calibrations_at_hand(cache, version, options, queries, confidence)
        return work(searcher, queries, groups) if groups else None

    voting = known.info.schema.target is not None
    return fast_path.search_cache(cache, options, given, calibrated, voting)


def _check(info: DatasetInfo, request: DetailOptions) -> None:
    require_target(info)
    if request.task not in (None, info.schema.task):
        raise InputError(
            f"Dataset {info.name!r} is a regression and has no labels. Use predict_interval."
            if info.schema.task == "regression"
            else f"Dataset {info.name!r} predicts labels, which have no interval. Use predict_set."
        )
    check_confidence(request.confidence)


def _are_enough(groups: list[Calibrated], confidence: float) -> bool:
    return all(each.calibration.cutoff(confidence) is not None for each in groups)


def _by_group(
    queries: Queries, groups: list[Calibrated], work: Callable[[Queries, Calibration], T]
) -> tuple[list[T], Integers | None]:
    """The work on each group, and unless there is just one, each query's place among them all."""
    if len(groups) == 1:
        return [work(queries, groups[0].calibration)], None
    found = [work(take_queries(queries, np.asarray(own)), each) for own, each in groups]
    return found, np.concatenate([np.asarray(own) for own, _ in groups]).argsort()


def _details(
    request: DetailOptions, searcher: Searcher, queries: Queries, groups: list[Calibrated]
) -> Details:
    every = _proba_labels(request, searcher, queries)
    parts, places = _by_group(queries, groups, partial(_calibrated_details, request, searcher, every))
    if places is None:
        return parts[0]
    numbers = {
        name: np.concatenate([each.numbers[name] for each in parts])[places] for name in parts[0].numbers
    }
    if not (sets := [each.sets for each in parts if each.sets]):
        return Details(numbers)
    joined = LabelSets.concatenate(sets).take(places)
    return Details(numbers | {"prediction": joined.firsts()}, joined)


def _all_outlier_scores(searcher: Searcher, queries: Queries, groups: list[Calibrated]) -> Floats:
    parts, places = _by_group(queries, groups, partial(_outlier_scores, searcher))
    return parts[0] if places is None else np.concatenate(parts)[places]


def _calibrated_details(
    request: DetailOptions,
    searcher: Searcher,
    every: pa.Array | None,
    queries: Queries,
    calibration: Calibration,
) -> Details:
    shares: dict[str, Floats]
    if searcher.info.schema.task == "regression" and not request.proba:
        scores, sets, shares = score_values(searcher, queries), None, {}
        low, high = calibration.interval(
            scores.predictions, scores.spreads, scores.least_targets, request.confidence
        )
        numbers, nearest = {"prediction": scores.predictions, "low": low, "high": high}, scores.nearest
    else:
        nearest, numbers, sets, shares = _class_details(request, searcher, every, queries, calibration)
    if request.outlier_score:
        numbers["outlier_score"] = _outlier_scores(searcher, queries, calibration, nearest)
    return Details(numbers | shares, sets)


def _details_in_postgres(session: Session, queries: pa.Table, request: DetailOptions) -> Details:
    """For a role that may use the dataset's calibration, but not read it."""
    every = _proba_labels(request, searcher_for(session, len(queries), voting=True), queries)
    found = search.details(
        session.connection, session.info_for_call(), queries, session.where, request.confidence
    )
    outliers = {"outlier_score": as_numbers(found["outlier_score"])} if request.outlier_score else {}
    if session.schema.task == "regression":
        return Details({name: as_numbers(found[name]) for name in ("prediction", "low", "high")} | outliers)
    members = pc.list_flatten(found["set"])
    classes = classes_in(members)
    sizes = as_numbers(pc.list_value_length(found["set"])).astype(np.int64)
    sets = LabelSets(classes, sizes, as_targets(members, classes).astype(np.int64))
    numbers = {"prediction": sets.firsts(), "probability": as_numbers(found["probability"])} | outliers
    if every is None:
        return Details(numbers, sets)
    shares = np.zeros((len(every), len(queries)))
    labels = as_targets(pc.list_flatten(found["voted"]), every).astype(np.int64)
    shares[labels, pc.list_parent_indices(found["voted"]).to_numpy()] = pc.list_flatten(found["shares"])
    shares[:, sizes == 0] = np.nan
    return Details(numbers | share_columns(every, shares), sets)


def _proba_labels(request: DetailOptions, searcher: Searcher, queries: Queries) -> pa.Array | None:
    """Only `proba` needs the whole dataset's classes, which may take a scan."""
    if not request.proba:
        return None
    if request.every_label:
        return require_classes(searcher.info, searcher.counts())
    return shown_labels(searcher, queries)


def _class_details(
    request: DetailOptions,
    searcher: Searcher,
    every: pa.Array | None,
    queries: Queries,
    calibration: Calibration,
) -> tuple[Floats, dict[str, Floats], LabelSets, dict[str, Floats]]:
    nearest, supports = np.empty((2, len(queries)))
    shares, sets = np.zeros((len(every or ()), len(queries))), []
    for scores in score_classes(searcher, queries):
        block = scores.queries
        nearest[block], supports[block] = scores.nearest, scores.support
        if every is not None:
            labels = as_targets(scores.classes, every)[scores.labels].astype(np.int64)
            shares[labels, block.start + scores.owners] = scores.shares
        if not calibration.cutoff(request.confidence):  # even labels that no neighbour has are admitted
            scores = _with_labels(scores, list(eligible_labels(searcher, queries[block])))
        admitted = calibration.admits(scores.conformity, request.confidence)
        owners = scores.owners[admitted]
        members = scores.labels[admitted][np.lexsort((-scores.conformity[admitted], owners))]
        sets.append(LabelSets(scores.classes, np.bincount(owners, minlength=len(scores.answers)), members))
    joined = LabelSets.concatenate(sets)
    named = {}
    if every is not None:
        shares[:, joined.sizes == 0] = np.nan
        named = share_columns(every, shares)
    return (
        nearest,
        {"prediction": joined.firsts(), "probability": calibration.probability(supports)},
        joined,
        named,
    )


def _with_labels(scores: ClassScores, eligible: list[tuple[Integers, pa.Array]]) -> ClassScores:
    """With a conformity of 0 for each further label that some queries could have had. Shares are not kept."""
    classes, owners, labels = scores.classes, [scores.owners], [scores.labels]
    if any(own is not classes for _, own in eligible):
        classes = classes_in(pa.chunked_array([classes, *(own for _, own in eligible)]))
        labels = [as_targets(scores.classes, classes).astype(np.int64)[scores.labels]]
    for positions, own in eligible:
        answered = positions[~np.isnan(scores.answers[positions])]
        numbers = np.arange(len(own)) if own is classes else as_targets(own, classes).astype(np.int64)
        owners.append(answered.repeat(len(own)))
        labels.append(np.tile(numbers, len(answered)))
    width = max(len(classes), 1)
    cells, places = np.unique(np.concatenate(owners) * width + np.concatenate(labels), return_index=True)
    conformity = np.append(scores.conformity, 0)[np.minimum(places, len(scores.conformity))]
    return replace(
        scores, classes=classes, owners=cells // width, labels=cells % width, conformity=conformity
    )


def _outlier_scores(
    searcher: Searcher, queries: Queries, calibration: Calibration, nearest: Floats | None = None
) -> Floats:
    nearest = nearest_distances(searcher, queries) if nearest is None else nearest
    return calibration.outlier_scores(nearest, new_values(searcher, queries).are_unusual(calibration))


def _warn_of_few_rows(session: Session, confidence: float) -> None:
    among = "" if session.where is None else " that match the filter"
    later = " among the later ones" if session.time_order else ""
    is_regression = session.schema.task == "regression"
    otherwise = "each interval is unbounded" if is_regression else "each set holds every label"
    warn(
        [
            f"A confidence of {confidence} takes at least {max(rows_needed(confidence), 2):,} labelled "
            f"rows{later}{among}. Dataset {session.info.name!r} has fewer, so {otherwise}. "
            "Add rows or lower the confidence."
        ]
    )
