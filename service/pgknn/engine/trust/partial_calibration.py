"""Calibrations for a batch of queries, each for the features that its queries are compared on.

A partial query's calibration is measured on held-out rows that are given the same gaps. So that the cost has
a bound, a batch with many patterns of gaps pools the rare ones: each held-out row then takes the gaps of one
of those queries, and the promise holds over them all.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.session import CallOptions, Session
from pgknn.engine.memory.cache import CachedVersion, DatasetCache
from pgknn.engine.memory.paths import Queries
from pgknn.engine.trust.calibration import (
    at_hand,
    calibration_for,
    is_quick,
    own_key,
    sample_size,
    takes_stored,
)
from pgknn.engine.trust.measuring import measure_on
from pgknn.engine.trust.validation import HeldOut, held_out
from pgknn.errors import Error
from pgknn.features.comparison import Comparison, Flags, by_pattern
from pgknn.features.info import DatasetInfo
from pgknn.predict.calibration import Calibration
from pgknn.predict.constants import (
    CALIBRATION_ROWS,
    LEAST_OWN_ROWS,
    PARTIAL_CALIBRATION_ROWS,
    RENEWAL_SHARE,
    SCANNED_FOR_CALIBRATION,
)
from pgknn.search.points import Integers
from pgknn.store import calibrations
from pgknn.store.calibrations import CalibrationState, StoredCalibration
from pgknn.store.server import Server
from pgknn.tables import with_columns

WORK_PER_CALL = 2e9  # differences along one axis, for the patterns that get a calibration of their own
LEAST_PATTERNS, MOST_PATTERNS = 8, 128
POOLS = 4  # by how many features are left out
MOST_KEPT = 512


class Calibrated(NamedTuple):
    positions: Integers | None  # of some of the queries; None for all
    calibration: Calibration


class _Group(NamedTuple):
    """Queries that share a calibration."""

    positions: Integers | None
    gaps: Flags | None = None  # one pattern, or a sample of a pool's; None if they are complete


def calibrations_for(session: Session, queries: pa.Table, confidence: float) -> list[Calibrated]:
    """Those that an owner had to measure for the stored settings are stored once the session has ended."""
    found, measured = [], []
    blocks = cache(lambda: list(held_out(session, _size(session, confidence))))

    def stored_or_measured(gaps: Flags) -> Calibration:
        state = _stored_state(session, gaps, confidence)
        if state and (stored := state.usable()):
            return stored
        document = _measure(session, blocks(), gaps)
        if state and state.may_store:
            rows = max(session.info.fitted_rows, document.rows)
            measured.append(StoredCalibration(state.dataset, state.key, state.changes, rows, document))
        return document

    for positions, gaps in _groups(session.version, session.comparison, queries):
        if gaps is None:
            found.append(Calibrated(positions, calibration_for(session, confidence)))
            continue
        kept, key = _kept(session.cache, session.version, session.options, gaps, confidence)
        if (calibration := kept.get(key)) is None:
            if len(kept) >= MOST_KEPT:
                kept.clear()
            calibration = kept[key] = stored_or_measured(gaps)
        found.append(Calibrated(positions, calibration))
    if measured:
        session.afterwards.append(partial(_offer, session.cache.server, measured))
    return found


def _stored_state(session: Session, gaps: Flags, confidence: float) -> CalibrationState | None:
    """None for a pool, and where the call's filter or settings rule a stored calibration out."""
    if len(gaps) > 1 or not takes_stored(session.version, session.options, confidence):
        return None
    comparison = session.comparison
    is_compared = ~comparison.left_out(gaps)[0]
    compared, blank = comparison.only(comparison.names(is_compared)), comparison.names(is_compared & gaps[0])
    return calibrations.read_partial_state(session.connection, session.info, compared.columns, blank)


def _offer(server: Server, measured: list[StoredCalibration]) -> None:
    with suppress(Error):  # the answers are right without them
        calibrations.store_partial(server, measured)


def calibrations_at_hand(
    client: DatasetCache, version: CachedVersion, options: CallOptions, queries: Queries, confidence: float
) -> list[Calibrated] | None:
    """As `calibrations_for`, if that takes no query."""
    found = []
    for positions, gaps in _groups(version, options.comparison(version.info), queries):
        if gaps is None:
            calibration = at_hand(version, options, confidence)
        else:
            kept, key = _kept(client, version, options, gaps, confidence)
            calibration = kept.get(key)
        if calibration is None:
            return None
        found.append(Calibrated(positions, calibration))
    return found


def _groups(version: CachedVersion, comparison: Comparison, queries: Queries) -> Iterator[_Group]:
    cached = version.partitions.empty if version.partitions else version.rows
    codebook = cached.codebook if cached else None
    if (left_out := comparison.patterns(queries, codebook)) is None or not len(queries):
        yield _Group(None)
        return
    is_partial = left_out.any(axis=1)
    if not is_partial.all():
        yield _Group(np.flatnonzero(~is_partial))
    places, gaps = np.flatnonzero(is_partial), comparison.gaps(queries, codebook)
    patterns = [(flags, places[own]) for flags, own in by_pattern(gaps[places])]
    most = _most_patterns(version.info)
    least = 0 if len(patterns) <= most else len(places) / most
    yield from (_Group(own, flags[None]) for flags, own in patterns if len(own) >= least)
    if rare := [own for _, own in patterns if len(own) < least]:
        pooled = np.sort(np.concatenate(rare))
        compared = (~left_out[pooled]).sum(axis=1)  # distances grow with its logarithm
        pools = (POOLS * np.log1p(compared) / np.log(len(comparison.features) + 2)).astype(np.int64)
        for own in (pooled[pools == pool] for pool in np.unique(pools)):
            yield _Group(own, gaps[own[:: -(-len(own) // PARTIAL_CALIBRATION_ROWS)]])


def _most_patterns(info: DatasetInfo) -> int:
    work = min(info.fitted_rows, PARTIAL_CALIBRATION_ROWS) * info.fitted_rows * info.layout.width
    return int(np.clip(WORK_PER_CALL / max(work, 1), LEAST_PATTERNS, MOST_PATTERNS))


def _size(session: Session, confidence: float) -> int:
    """Where each search is a scan in Postgres, about as many rows as SQL would take."""
    if (size := sample_size(confidence)) != CALIBRATION_ROWS:
        return size
    if is_quick(session) or session.schema.partition_by:
        return PARTIAL_CALIBRATION_ROWS
    affordable = SCANNED_FOR_CALIBRATION // max(session.info.fitted_rows, 1)
    return min(max(affordable, LEAST_OWN_ROWS), PARTIAL_CALIBRATION_ROWS)


def _kept(
    client: DatasetCache, version: CachedVersion, options: CallOptions, gaps: Flags, confidence: float
) -> tuple[dict[object, Calibration], object]:
    """Where a calibration is kept, and its key there. With no filter it outlasts a few writes."""
    info, state = version.info, version.calibration
    key = repr(own_key(options, sample_size(confidence))), options.comparison(info).features, gaps.tobytes()
    if state is None or options.where is not None:
        return version.memo.compute("partial calibrations", None, dict), key
    age = state.changes // max(int(info.fitted_rows * RENEWAL_SHARE), 1)
    return client.memo.compute(
        "partial calibrations", (state.dataset, state.key, info.fit_id, age), dict
    ), key


def _measure(session: Session, blocks: list[HeldOut], gaps: Flags) -> Calibration:
    """For one pattern the held-out rows' own gaps are filled, so all are compared on the same features."""
    comparison, is_pool = session.comparison, len(gaps) > 1
    features = comparison.features if is_pool else comparison.names(~comparison.left_out(gaps)[0])
    is_blanked = np.asarray(gaps.any(axis=0))
    names, done = comparison.names(is_blanked), 0

    def with_gaps(block: HeldOut) -> HeldOut:
        nonlocal done
        own = gaps[(done + np.arange(len(block))) % len(gaps)][:, is_blanked]
        done += len(block)
        blanked = {
            name: pc.if_else(flags, None, block.queries[name])
            for name, flags in zip(names, own.T, strict=True)
        }
        within = block.session.comparing(features, fills_gaps=not is_pool)
        searcher = searcher_for(within, len(block), voting=block.searcher.voting)
        return replace(block, session=within, searcher=searcher, queries=with_columns(block.queries, blanked))

    return measure_on(session.comparing(features), map(with_gaps, blocks))
