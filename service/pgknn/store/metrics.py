"""Reading a dataset's learned metric. `catalog.save_metric` writes one."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pgknn.features.info import DatasetInfo
from pgknn.features.learned_metric import LearnedMetric
from pgknn.store.server import Connection

MAX_KEPT = 16

_kept: dict[tuple[str, ...], LearnedMetric] = {}
_lock = threading.Lock()


def id_of(info: DatasetInfo) -> str | None:
    """The id of the stored metric that a dataset uses."""
    return str(named["id"]) if (named := info.document.get("learned_metric")) else None


def load(connection: Connection, description: Mapping[str, Any]) -> LearnedMetric | None:
    """The metric that a description names, by its features' present names. A process fetches each once.

    None if it names none, or this role may not read it.
    """
    named = description.get("learned_metric")
    if named is None or "private_scaling" in description["fit"]:
        return None
    key = (description["uuid"], named["id"], *named["features"])
    if kept := _kept.get(key):
        return kept
    query = "SELECT features, document FROM knn._metrics WHERE dataset = %s AND id = %s"
    if (row := connection.execute(query, key[:2]).fetchone()) is None:
        return None
    metric, present = LearnedMetric.from_json(row[1]), zip(row[0], named["features"], strict=True)
    metric = replace(metric, terms={name: metric.terms[was] for was, name in present if was in metric.terms})
    with _lock:
        if len(_kept) >= MAX_KEPT:
            del _kept[next(iter(_kept))]
        _kept[key] = metric
    return metric
