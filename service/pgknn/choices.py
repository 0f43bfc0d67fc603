"""The choices that are not settings. The command line reads them too, so this imports no large library."""

from typing import Literal

ClassificationScoring = Literal["accuracy", "balanced_accuracy", "f1_macro", "log_loss", "roc_auc", "cost"]
RegressionScoring = Literal["rmse", "mae", "r2"]
ScoringName = Literal[ClassificationScoring, RegressionScoring]
"""How predictions are scored. The first of each task's is its default."""

Selection = Literal["best", "one_se", "brier"]
"""Which candidate a tuning job chooses: the best, or the largest k within one standard error of it."""

Blanks = Literal["keep", "erase"]
"""What a file's blank cell does to a stored value in an upsert."""

JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
IndexStatus = Literal["queued", "building", "ready", "unused", "stale", "missing"]
