"""Measuring a calibration on held-out stored rows. `knn._measure_calibration` does the same in SQL."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.session import Session
from pgknn.engine.trust.outliers import nearest_distances, new_values
from pgknn.engine.trust.raw_scores import score_classes, score_values
from pgknn.engine.trust.validation import HeldOut, held_out
from pgknn.features.arrays import as_numbers, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.predict import conformal
from pgknn.predict.calibration import Calibration
from pgknn.predict.constants import LEAST_OPEN_ROWS, OPEN_SHARE, PREDICTION_SCORE
from pgknn.predict.outliers import outlier_threshold
from pgknn.predict.probability import fit_knots, rightness
from pgknn.search.points import Floats
from pgknn.store import predicates, rows

SCORES = 5  # that `_score` gives for each row


def measure(session: Session, size: int) -> Calibration:
    """On about `size` rows that match the filter, with the call's settings. It is for complete queries."""
    whole = session.with_options(features=None, fills_gaps=True)
    return measure_on(whole, held_out(whole, size))


def measure_on(session: Session, blocks: Iterable[HeldOut]) -> Calibration:
    schema, space, codebook = session.schema, session.space().only(session.comparison.features), Codebook()
    scores, tables, unseen = [np.empty((SCORES, 0))], [], np.zeros(len(schema.features), np.int64)
    cross_fitted = []
    for block in blocks:
        scored = np.hstack(_score(block))
        answered = ~np.isnan(scored[0])
        scores.append(scored[:, answered])
        tables.append(block.queries.filter(answered))
        if session.metric.cross_fits():
            cross_fitted.append((block, answered))
        unseen += new_values(block.searcher, block.queries, block.leave_out).unseen[answered].sum(axis=0)
    nearest, *others = np.hstack(scores)
    if cross_fitted:  # a cross-fit's distances have a scale of their own
        nearest = np.concatenate([_own_nearest(session, block)[answered] for block, answered in cross_fitted])
    threshold = np.inf
    if len(nearest):
        points = space.place(space.encode(pa.concat_tables(tables), codebook, learn=True), codebook).points
        threshold = outlier_threshold(nearest, points, space.metric)
    is_open = (unseen >= LEAST_OPEN_ROWS) & (unseen > OPEN_SHARE * len(nearest))
    open_features = sorted(name for name, flag in zip(schema.features, is_open, strict=True) if flag)
    shared = len(nearest), None if threshold == np.inf else threshold, open_features
    if schema.task == "classification":
        own, supports, is_right, tied_rows = others
        knots = fit_knots(supports, rightness(is_right > 0, supports, tied_rows))
        return Calibration(*shared, conformal.set_cutoffs(own), knots)
    if schema.task == "regression":
        scales, floor = conformal.interval_scales(others[0], others[1])
        negative = predicates.negative_target(session.info, session.matching)
        non_negative = not rows.count(session.connection, session.info, negative, most=1)
        return Calibration(*shared, scales, floor=floor, non_negative=non_negative)
    return Calibration(*shared)


def _own_nearest(session: Session, block: HeldOut) -> Floats:
    """The block's nearest distances under the session's own metric."""
    options = replace(block.session.options, settings=session.options.settings)
    searcher = searcher_for(replace(session, options=options), len(block), voting=True)
    return nearest_distances(replace(searcher, is_filtered=True), block.queries, block.leave_out)


def _score(block: HeldOut) -> Sequence[Floats]:
    """Arrays of (SCORES, rows). First comes the nearest distance, and then what the task calibrates on."""
    searcher = replace(block.searcher, is_filtered=True)  # a lone row's lack of voters needs no warning
    queries, leave_out = block.queries, block.leave_out
    if block.targets is None:
        return [np.tile(nearest_distances(searcher, queries, leave_out), (SCORES, 1))]
    if searcher.info.schema.task == "regression":
        values = score_values(searcher, queries, leave_out)
        errors = abs(as_numbers(block.targets) - values.predictions)
        return [np.stack([values.nearest, errors, values.spreads, *np.zeros((SCORES - 3, len(block)))])]
    every, scored = classes_in(block.targets), []
    truth = as_targets(block.targets, every)
    for each in score_classes(searcher, queries, leave_out):
        is_true = as_targets(each.classes, every)[each.labels] == truth[each.queries][each.owners]
        own = np.bincount(each.owners[is_true], each.conformity[is_true], len(each.answers))
        tied_rows = each.tied_rows * (leave_out is not None)  # a later row tips no vote of earlier ones
        scored.append(np.stack([each.nearest, own, each.support, own == PREDICTION_SCORE, tied_rows]))
    return scored
