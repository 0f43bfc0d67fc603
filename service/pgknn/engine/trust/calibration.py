"""Which calibration a call uses: the stored one for the dataset's own settings, or else one of its own."""

import json
from contextlib import suppress
from dataclasses import replace
from numbers import Real

from pgknn.engine.calls.routing import IN_POSTGRES
from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import CachedVersion, DatasetCache
from pgknn.engine.trust.measuring import measure, measure_on
from pgknn.engine.trust.validation import held_out
from pgknn.errors import Error, InputError
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import check, k_or_default
from pgknn.predict.calibration import Calibration
from pgknn.predict.conformal import rows_needed
from pgknn.predict.constants import CALIBRATION_ROWS
from pgknn.store import calibrations
from pgknn.store.calibrations import CalibrationState, StoredCalibration

DEFAULT_CONFIDENCE = 0.9
MOST_CONFIDENCE = 0.9999
MOST_STORED_CONFIDENCE = 0.999
EXPECTED_MISSES = 10  # past that a sample grows, until about so many of its rows fall outside the quantile
ROW_SECURITY_ROWS = 1_000  # nothing is kept under row-level security, so every call pays for them
ROUGH_ROWS, ROUGH_ROW_SECURITY_ROWS = 300, 60
SAME_ANSWERS = ("algorithm", "memory_limit")


def check_confidence(confidence: float) -> None:
    if not isinstance(confidence, Real) or not 0 < confidence <= MOST_CONFIDENCE:
        raise InputError(
            f"confidence is a share above 0 and up to {MOST_CONFIDENCE}, such as 0.9, not {confidence!r}."
        )


def at_hand(version: CachedVersion, options: CallOptions, confidence: float) -> Calibration | None:
    """The call's calibration, if that takes no query."""
    if takes_stored(version, options, confidence):
        return version.calibration.usable() if version.calibration else None
    own: Calibration | None = version.memo.get("calibration", own_key(options, sample_size(confidence)))
    return own


def calibration_for(session: Session, confidence: float = DEFAULT_CONFIDENCE) -> Calibration:
    """One that an owner had to measure for the stored settings is stored once the session has ended."""
    version, options = session.version, session.options
    if found := at_hand(version, options, confidence):
        return found
    if not takes_stored(version, options, confidence):
        size = sample_size(confidence)
        if session.row_security:
            size = max(ROW_SECURITY_ROWS, EXPECTED_MISSES * rows_needed(confidence))
        return _own(session, "calibration", size)
    state = calibrations.read_state(session.connection, session.info)  # the client's count is an estimate
    assert state is not None
    version.calibration = state = state.keeping(version.calibration)
    if found := state.usable():
        return found
    measured = _measured(session, state)
    session.version.calibration = replace(state, stored=measured)

    def store() -> None:
        with suppress(Error):  # the answers are right without it, and this client keeps its own
            calibrations.store(session.cache.server, measured)

    if state.may_store:
        session.afterwards.append(store)
    return measured.document


def _measured(session: Session, state: CalibrationState) -> StoredCalibration:
    document = measure(session, CALIBRATION_ROWS)
    rows = max(session.info.fitted_rows, document.rows)  # the fit may be from before they came
    return StoredCalibration(state.dataset, state.key, state.changes, rows, document)


def rough_calibration_for(session: Session) -> Calibration:
    """For a mere note: as `calibration_for`, unless that would be slow and not kept for long."""
    size = ROUGH_ROW_SECURITY_ROWS if session.row_security else ROUGH_ROWS
    quick = session
    if not session.metric.is_stored:  # one learned for the call is not worth cross-fitting
        quick = replace(session, metric_override=session.metric.learned())
    if (comparison := session.comparison).is_narrowed:
        key = own_key(session.options, size), comparison.features
        return session.memo.compute(
            "rough partial calibration", key, lambda: measure_on(quick, held_out(quick, size))
        )
    if found := at_hand(session.version, session.options, DEFAULT_CONFIDENCE):
        return found
    if takes_stored(session.version, session.options, DEFAULT_CONFIDENCE) and is_quick(session):
        return calibration_for(session)
    return _own(quick, "rough calibration", size)


def measured_ahead(cache: DatasetCache, info: DatasetInfo) -> StoredCalibration | None:
    """For the dataset as `info` will have it, if that is quick. Otherwise a worker measures it afterwards.

    It is committed with the settings, so that no reader has to measure one of its own in between.
    """
    with open_session(cache) as present:
        session = replace(
            present, version=CachedVersion(info, present.version.checked), settings=info.settings
        )
        state = CalibrationState.of(info.calibration)
        if state is None or not state.may_store or state.usable() or not is_quick(session):
            return None
        return _measured(session, state)


def is_quick(session: Session) -> bool:
    return session.settings.algorithm not in IN_POSTGRES and session.fits_in_memory()


def takes_stored(version: CachedVersion, options: CallOptions, confidence: float) -> bool:
    if version.calibration is None or options.where is not None or confidence > MOST_STORED_CONFIDENCE:
        return False
    if not options.settings:
        return True
    stored, asked = (
        {**settings, "k": k_or_default(settings), **dict.fromkeys(SAME_ANSWERS)}
        for settings in (version.info.settings, version.info.settings.changed(options.settings))
    )
    return stored == asked


def sample_size(confidence: float) -> int:
    is_high = confidence > MOST_STORED_CONFIDENCE
    return EXPECTED_MISSES * rows_needed(confidence) if is_high else CALIBRATION_ROWS


def _own(session: Session, name: str, size: int) -> Calibration:
    """Kept until a write, or a call with other settings or another filter."""
    return session.memo.compute(name, own_key(session.options, size), lambda: measure(session, size))


def own_key(options: CallOptions, size: int) -> object:
    return check(options.settings), json.dumps(options.where), size
