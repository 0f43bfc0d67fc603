"""The parameter grid. An axis is one setting with the values to try."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np

from pgknn.errors import InputError
from pgknn.features import learning
from pgknn.features.layout import Layout
from pgknn.features.settings import CHOICES, DEFAULT_K, LEARNED, LEARNED_K, Settings, k_or_default
from pgknn.features.space import given_weights

MAX_K = 10_000
MAX_CANDIDATES = 10_000

SPACE_AXES = ("metric", "p", "scaling", "feature_weights")
VOTE_AXES = ("weights", "ties", "class_weight")
AXES = ("k", "weights", "metric", "p", "scaling", "ties", "class_weight", "feature_weights")

DEFAULT_KS = (*range(1, 31), *(int(30 * 1.15**step) | 1 for step in range(1, 26)))
"""The values of k in a bare tune: 1 to 30, then odd ones that grow by 15%, to about 1,000."""

FIRST_ROUND_MAX_K = 61
K_GROWTH = 4

Axes = dict[str, list[Any]]
Combination = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    """Each feature space, which needs a search, with each vote setting and k, which need only a vote."""

    spaces: list[Combination]  # of SPACE_AXES, and the weights if they follow the metric
    vote_settings: list[Combination]  # of the other VOTE_AXES
    ks: list[list[int]]  # for each space, ascending
    reserve_ks: list[int]  # larger ones, tried only when the best lies at the edge
    skipped_ks: list[int]  # those asked for that exceed a fold's training rows
    initial_weights: learning.Weights | None = None  # from which a bare tune starts to learn

    def ks_after(self, tried: int) -> list[int]:
        """The next values of k after `tried`."""
        return [k for k in self.reserve_ks if tried < k <= K_GROWTH * tried]

    def settings(self, space: int) -> list[Combination]:
        """All but k of each candidate in one space."""
        return [self.spaces[space] | each for each in self.vote_settings]

    @property
    def learns_metric(self) -> bool:
        return any(each["metric"] == LEARNED for each in self.spaces)


def learning_of(settings: Mapping[str, Any]) -> int:
    """How much these settings learn from the targets: 0 for none, 1 for feature weights, 2 for a metric."""
    return 2 if settings["metric"] == LEARNED else int(settings["feature_weights"] == LEARNED)


def check_axes(given: Mapping[str, Any], settings: Settings) -> Axes:
    """Each axis as a list of distinct, checked values."""
    axes = {name: _check_axis(name, values) for name, values in given.items()}
    if axes.get("k") and max(axes["k"]) > MAX_K:
        raise InputError(f"Tuning tries k up to {MAX_K:,}, not {max(axes['k']):,}.")
    metrics = axes.get("metric", [settings.metric])
    if "minkowski" not in metrics and axes.get("p", [settings.p]) != [settings.p]:
        raise InputError("p applies to the minkowski metric only. Add metric='minkowski', or leave p out.")
    distances = len(metrics) + ("minkowski" in metrics) * (len(axes.get("p", [0])) - 1)
    candidates = distances * prod(len(values) for name, values in axes.items() if name not in ("metric", "p"))
    if candidates > MAX_CANDIDATES:
        raise InputError(
            f"This grid has {candidates:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Try fewer values, such as every second k."
        )
    return axes


def _check_axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    is_mapping = name in ("class_weight", "feature_weights") and hasattr(values, "items")
    listed = [values] if is_one or is_mapping else list(islice(values, MAX_CANDIDATES + 1))
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise InputError(f"{name} takes from 1 to {MAX_CANDIDATES:,} values to try.")
    checked = [Settings(k=DEFAULT_K).changed({} if each is None else {name: each})[name] for each in listed]
    return _distinct(checked)


def requested_grid(axes: Axes, settings: Settings, max_k: int) -> Grid:
    """An axis left out keeps its value in `settings`. The smallest fold has `max_k` training rows.

    A default k and default weights follow each space's metric, as they do in `configure`.
    """
    asked = sorted(axes.get("k", [settings.k] if settings.k else []))
    if asked and asked[0] > max_k:
        raise InputError(
            f"The smallest k is {asked[0]}, but a fold has only {max_k} rows to train on. "
            "Lower k or add rows."
        )
    spaces, ks = _spaces(axes, settings), []
    for space in spaces:
        own = settings.changed({"metric": space["metric"]})
        ks.append([k for k in asked if k <= max_k] or [min(k_or_default(own), max_k)])
        if "weights" not in axes:
            space["weights"] = own.weights
    vote_axes = tuple(name for name in VOTE_AXES if name not in spaces[0])
    return Grid(spaces, _combinations(vote_axes, axes, settings), ks, [], [k for k in asked if k > max_k])


def default_grid(
    layout: Layout, settings: Settings, max_k: int, trending: list[str], *, macro: bool, learns_metric: bool
) -> Grid:
    """The grid of a bare tune. `macro` says that the score is a mean over classes.

    Later rows lie beyond the `trending` features, which are therefore also tried with no weight.
    """
    metrics = ["euclidean", "manhattan"] if layout.numbers or layout.vectors else ["manhattan"]
    if layout.vectors:
        is_embedding = layout.vector_axes > learning.MAX_COMPONENT_WEIGHTS
        metrics = ["euclidean", "cosine"] if is_embedding else [*metrics, "cosine"]
    axes: Axes = {"weights": list(CHOICES["weights"])}
    if macro and settings.class_weight is None:
        axes["class_weight"] = [None, "balanced"]

    fixed = settings.changed({"feature_weights": None}) if settings.feature_weights == LEARNED else settings
    spaces = [] if settings.metric == LEARNED else _spaces({}, settings)
    for metric in metrics:
        spaces += _spaces({"metric": [metric], "scaling": _scalings(layout, metric)}, fixed)
    own = given_weights(fixed)
    without_trends = (own or {}) | dict.fromkeys(trending, 0.0)
    if trending and any(np.any(without_trends.get(column.name, 1)) for column in layout.features):
        own = without_trends
        spaces += _spaces({"metric": metrics, "scaling": ["auto"], "feature_weights": [own]}, settings)
    if learning.can_learn(layout, max_k):
        metric = "manhattan" if "manhattan" in metrics else "euclidean"  # a second would gain next to nothing
        spaces += _spaces({"metric": [metric], "scaling": ["auto"], "feature_weights": [LEARNED]}, settings)
    if learns_metric:
        spaces += _spaces({"metric": [LEARNED], "feature_weights": [own]}, settings)
    if len(layout.features) == len(layout.spheres) == 1 and (learns_metric or settings.metric != LEARNED):
        spaces = _spaces({}, fixed)  # another could change the unit, such as a location's kilometres
    spaces = _distinct(spaces)
    ks = sorted({k for k in (*DEFAULT_KS, k_or_default(settings)) if k <= max_k})
    plain_ks = [k for k in ks if k <= FIRST_ROUND_MAX_K]
    learned_ks = sorted({k for k in (*ks, LEARNED_K) if k <= min(LEARNED_K, max_k)})
    return Grid(
        spaces,
        _combinations(VOTE_AXES, axes, settings),
        [learned_ks if space["metric"] == LEARNED else plain_ks for space in spaces],
        [k for k in ks if k > FIRST_ROUND_MAX_K],
        [],
        own,
    )


def _spaces(axes: Axes, settings: Settings) -> list[Combination]:
    """The distinct ones: an axis multiplies only the metrics that it makes a difference to."""
    spaces = _combinations(SPACE_AXES, axes, settings)
    for space in spaces:
        if space["metric"] != "minkowski":
            space["p"] = settings.p
        if space["metric"] == LEARNED:
            space["scaling"] = settings.scaling
            if space["feature_weights"] == LEARNED:
                space["feature_weights"] = None
    return _distinct(spaces)


def _scalings(layout: Layout, metric: str) -> list[str]:
    if layout.is_lone_vector and layout.vector_axes <= learning.MAX_COMPONENT_WEIGHTS:
        return ["auto", "standard", "minmax"]
    if layout.vectors or not layout.numbers or layout.width == 1:
        return ["auto"]
    return ["auto", "none" if metric == "euclidean" else "minmax"]  # the other two pairs gain nothing more


def _combinations(names: tuple[str, ...], axes: Axes, settings: Settings) -> list[Combination]:
    values = (axes.get(name, [settings[name]]) for name in names)
    return [dict(zip(names, combination, strict=True)) for combination in product(*values)]


def _distinct(values: list[Any]) -> list[Any]:
    """By their JSON, since a dict has no hash."""
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())
