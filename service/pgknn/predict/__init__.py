"""Neighbours into answers: voting, conformal prediction, scores, outliers and audits. No I/O."""
