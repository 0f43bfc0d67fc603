"""The learned metric that one call searches with: the stored one, or else one that is learned for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pgknn.engine.fitting.learning import MetricTrainer
from pgknn.engine.memory.cache import CachedVersion
from pgknn.features.cross_fits import CrossFit, CrossFitted
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.settings import LEARNED, Settings
from pgknn.store import cross_fits
from pgknn.store.server import Connection


@dataclass(frozen=True, kw_only=True)
class CallMetric:
    """Get one from `Session.metric`. What it learns is kept until the next write."""

    connection: Connection
    version: CachedVersion
    settings: Settings
    override: LearnedMetric | None  # such as a cross-fit, to search with in place of the dataset's own
    store: Callable[[CrossFitted], None]  # is given a metric that the stored settings wait for
    progress: Callable[[float], None]

    def learned(self) -> LearnedMetric | None:
        """None under another metric, and for a role that may use the stored one but not read it."""
        if self.settings.metric != LEARNED:
            return None
        if self.override:
            return self.override
        if self.is_stored:
            return self.version.info.learned_metric

        def learn() -> LearnedMetric:
            return self._cross_fitted().metric if self._is_to_be_stored else self._trainer().metric()

        return self.version.memo.compute("learned metric", self.settings.feature_weights, learn)

    def cross_fits(self) -> list[CrossFit]:
        """Those of `learned`, if there is one."""
        if self.settings.metric != LEARNED or self.override:
            return []
        if not self.is_stored:
            return self._cross_fitted().cross_fits
        info = self.version.info
        return self.version.memo.compute("cross-fits", None, lambda: cross_fits.load(self.connection, info))

    @property
    def is_stored(self) -> bool:
        return "learned_metric" in self.version.info.document

    @property
    def _is_to_be_stored(self) -> bool:
        state = self.version.calibration
        return self.version.info.settings.metric == LEARNED and bool(state and state.may_store)

    def _cross_fitted(self) -> CrossFitted:
        def learn() -> CrossFitted:
            fitted = self._trainer().with_cross_fits()
            if self._is_to_be_stored:
                self.store(fitted)
            return fitted

        return self.version.memo.compute("cross-fitted metric", self.settings.feature_weights, learn)

    def _trainer(self) -> MetricTrainer:
        info = self.version.info
        settings = replace(info.settings, feature_weights=self.settings.feature_weights)
        return MetricTrainer(self.connection, replace(info, settings=settings), self.progress)
