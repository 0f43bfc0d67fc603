"""Storing a learned metric with its cross-fits, reading those back, and the rows that each has not seen."""

from psycopg import sql

from pgknn.features.cross_fits import CrossFit, CrossFitted, Unseen
from pgknn.features.info import DatasetInfo
from pgknn.features.learned_metric import LearnedMetric
from pgknn.store import catalog, metrics
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection


def save(connection: Connection, info: DatasetInfo, fitted: CrossFitted) -> str:
    """As `catalog.save_metric`. The cross-fits last as long as the metric."""
    listed = [
        {"unseen": each.unseen, "id": each.metric and catalog.save_metric(connection, info, each.metric)}
        for each in fitted.cross_fits
    ]
    return catalog.save_metric(connection, info, fitted.metric, cross_fits=listed)


def load(connection: Connection, info: DatasetInfo) -> list[CrossFit]:
    """Those of the dataset's stored metric. There are none for a role that may not read it."""
    named = info.document["learned_metric"]

    def metric(id: str) -> LearnedMetric | None:
        return metrics.load(connection, {**info.document, "learned_metric": named | {"id": id}})

    listed = catalog.call(connection, "_cross_fits", info)
    return [CrossFit(each["unseen"], each["id"] and metric(each["id"])) for each in listed]


def unseen_rows(connection: Connection, info: DatasetInfo, unseen: Unseen) -> Predicate:
    return sql.SQL(catalog.call(connection, "_unseen_sql", info, unseen))
