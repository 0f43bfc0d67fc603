"""Neighbours into answers: voting, conformal prediction, scores, audits and forecasts. No I/O."""
