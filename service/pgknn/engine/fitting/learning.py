"""`feature_weights="learned"` and `metric="learned"` turned into the numbers that are searched with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.fitting.cross_fitting import plan_cross_fits
from pgknn.engine.memory.loading import encode_rows, partition_numbers
from pgknn.errors import Error, InputError
from pgknn.features.arrays import as_labels, as_numbers, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.cross_fits import CrossFit, CrossFitted
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.sampling import MAX_ROWS, MIN_ROWS
from pgknn.features.settings import LEARNED, Settings
from pgknn.predict.voting import weigh_classes
from pgknn.report.progress import ProgressBar
from pgknn.search import threads
from pgknn.search.points import Floats, Integers
from pgknn.store import catalog, cross_fits, embeddings, metrics, samples, times
from pgknn.store.predicates import Predicate, has_id, has_target
from pgknn.store.server import Connection, Server


class _Training(NamedTuple):
    """A sample of the rows that have a target."""

    rows: EncodedRows
    codebook: Codebook
    classes: pa.Array | None
    times: Floats | None
    partitions: Integers | None

    def without(self, left_out: NDArray[np.bool_]) -> "_Training":
        times = None if self.times is None else self.times[~left_out]
        partitions = None if self.partitions is None else self.partitions[~left_out]
        return self._replace(rows=self.rows[~left_out], times=times, partitions=partitions)


def learn_feature_weights(
    connection: Connection, info: DatasetInfo, settings: Settings
) -> dict[str, float | list[float]]:
    """A weight for each feature. Beside a learned metric, which needs none, they are for euclidean."""
    if info.deferred_options is not None:
        raise InputError(no_rows_to_weigh(info.name))
    if info.schema.target is None:
        raise InputError(f"Feature weights are learned from a target, and dataset {info.name!r} has none.")
    return fit_feature_weights(info, _sample(connection, info), settings)


def no_rows_to_weigh(name: str) -> str:
    return (
        f"Dataset {name!r} has no rows yet to learn feature weights from. "
        "Add some with upsert, and then call configure(feature_weights='learned')."
    )


def fit_feature_weights(
    info: DatasetInfo, sample: _Training, settings: Settings
) -> dict[str, float | list[float]]:
    from pgknn.features.learning import learn_weights

    return learn_weights(
        info.layout,
        sample.rows,
        sample.classes is not None,
        replace(settings, metric="euclidean") if settings.metric == LEARNED else settings,
        times=sample.times,
        partitions=sample.partitions,
    )


def check_learnable(connection: Connection, info: DatasetInfo) -> None:
    """Refuse a dataset that no metric can be learned for."""
    catalog.call(connection, "_check_learnable", replace(info, learned_metric=None))


class MetricTrainer:
    """Reads the rows to learn from, and then needs no connection. `progress` is told the share done."""

    def __init__(self, connection: Connection, info: DatasetInfo, progress: Callable[[float], None]) -> None:
        check_learnable(connection, info)
        self._info, self._sample, self._progress = info, _sample(connection, info), progress
        self._planned = plan_cross_fits(connection, info, self._sample.rows, _is_sampled(info, self._sample))

    def metric(self) -> LearnedMetric:
        return fit_metric(self._info, self._sample, self._progress)

    def with_cross_fits(self) -> CrossFitted:
        done = np.zeros(1 + len(self._planned))

        def fit(number: int) -> LearnedMetric | None:
            def report(share: float) -> None:
                done[number] = share
                self._progress(float(done.mean()))

            sample = self._sample.without(self._planned[number - 1][1]) if number else self._sample
            return (
                fit_metric(self._info, sample, report) if not number or len(sample.rows) >= MIN_ROWS else None
            )

        metric, *others = threads.map(fit, range(len(done)))
        assert metric
        return CrossFitted(
            metric, [CrossFit(unseen, each) for (unseen, _), each in zip(self._planned, others, strict=True)]
        )


def fit_metric(info: DatasetInfo, sample: _Training, progress: Callable[[float], None]) -> LearnedMetric:
    from pgknn.features.metric_learning import learn_metric

    class_weights = None
    if sample.classes is not None and info.settings.class_weight is not None:
        counts = np.bincount(sample.rows.targets.astype(np.int64), minlength=len(sample.classes))
        class_weights = weigh_classes(info.settings, as_labels(sample.classes), counts)
    return learn_metric(
        info.layout,
        sample.rows,
        sample.classes is not None,
        info.settings,
        codebook=sample.codebook,
        times=sample.times,
        partitions=sample.partitions,
        class_weights=class_weights,
        progress=progress,
    )


def learn_cross_fitted(connection: Connection, info: DatasetInfo) -> CrossFitted:
    with ProgressBar(f"Learning a metric for {info.name}") as bar:
        return MetricTrainer(connection, info, lambda share: bar.update(share, 1)).with_cross_fits()


def offer_metric(server: Server, info: DatasetInfo, fitted: CrossFitted) -> None:
    """Store the metric that a call had to learn, if the dataset still lacks it and this need not wait."""
    with suppress(Error), server.transaction() as connection:  # the call's answers are right without it
        connection.execute("SET LOCAL lock_timeout = '100ms'")
        store_if_wanted(connection, info, fitted)


def store_if_wanted(connection: Connection, info: DatasetInfo, fitted: CrossFitted) -> bool:
    """Put a metric in service, unless the dataset has changed in a way that matters since `info`."""

    def basis(each: DatasetInfo) -> object:
        return each.uuid, each.schema, metrics.id_of(each), each.settings.feature_weights

    catalog.call(connection, "_lock_dataset", info.name)
    now = catalog.describe(connection, info.name)
    if now.text_model and embeddings.are_awaited(connection, info.name):
        return False  # it was learned from a part of the rows
    if is_wanted := now.settings.metric == LEARNED and basis(now) == basis(info):
        catalog.configure(
            connection, info.name, {"learned_metric": cross_fits.save(connection, info, fitted)}
        )
    return is_wanted


def training_rows(info: DatasetInfo, table: pa.Table) -> _Training:
    """Of rows that all have a target. They are in id order, and have no times."""
    schema, codebook = info.schema, Codebook()
    classes = classes_in(table[schema.target]) if schema.task == "classification" else None
    table = table.take(pc.sort_indices(table[schema.id]))
    partitions = partition_numbers(table[schema.partition_by]) if schema.partition_by else None
    return _Training(encode_rows(info, table, codebook, classes), codebook, classes, None, partitions)


def _sample(connection: Connection, info: DatasetInfo) -> _Training:
    table = samples.sample_rows(connection, info, info.searched_columns, has_target(info), MAX_ROWS)
    sample, moments = training_rows(info, table), None
    if order := times.time_order(connection, info):
        timed = times.read(connection, info, order, _is_sampled(info, sample), [info.schema.id_column])
        moments = np.empty(len(sample.rows))
        moments[sample.rows.find(as_labels(timed.column(0)))] = as_numbers(timed.column(1))
    return sample._replace(times=moments)


def _is_sampled(info: DatasetInfo, sample: _Training) -> Predicate:
    return has_target(info) if len(sample.rows) < MAX_ROWS else has_id(info, sample.rows.ids.tolist())
