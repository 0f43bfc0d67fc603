"""The candidates of a tuning job."""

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
from pgknn.features.settings import CHOICES, DEFAULT_K, LEARNED, Settings, check

MAX_K = 10_000
MAX_CANDIDATES = 10_000

SPACE_AXES = ("metric", "p", "scaling", "feature_weights")
BALLOT_AXES = ("weights", "ties", "class_weight")
AXES = ("k", "weights", "metric", "p", "scaling", "ties", "class_weight", "feature_weights")

LADDER = (*range(1, 31), *(int(30 * 1.15**step) | 1 for step in range(1, 26)))
"""The values of k in a bare tune: every one while a row more matters, then odd ones, to about 1,000."""

FIRST_REACH = 61
WIDENING = 4

Axes = dict[str, list[Any]]
Choice = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    """Every combination of a space, which needs a search, with a ballot and a k, which need only a vote."""

    spaces: list[Choice]
    ballots: list[Choice]
    ks: list[int]  # ascending
    reserve: list[int]  # larger ones, tried only when the best lies at the edge
    skipped: list[int]  # those asked for that exceed a fold's training rows
    start: Any = None  # the user's own feature weights, from which a bare tune's learning sets out

    def wider(self, tried: int) -> list[int]:
        """The next values of k after `tried`."""
        return [k for k in self.reserve if tried < k <= WIDENING * tried]


def check_axes(given: Mapping[str, Any], settings: Settings) -> Axes:
    """Each axis as a list of distinct, checked values."""
    axes = {name: _axis(name, values) for name, values in given.items()}
    if axes.get("k") and max(axes["k"]) > MAX_K:
        raise InputError(f"Tuning tries k up to {MAX_K:,}, not {max(axes['k']):,}.")
    metrics = axes.get("metric", [settings.metric])
    if "minkowski" not in metrics and axes.get("p", [settings.p]) != [settings.p]:
        raise InputError("p applies to the minkowski metric only. Add metric='minkowski', or leave p out.")
    shapes = len(metrics) + ("minkowski" in metrics) * (len(axes.get("p", [0])) - 1)
    candidates = shapes * prod(len(values) for name, values in axes.items() if name not in ("metric", "p"))
    if candidates > MAX_CANDIDATES:
        raise InputError(
            f"This grid has {candidates:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Try fewer values, such as every second k."
        )
    return axes


def _axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    is_mapping = name in ("class_weight", "feature_weights") and hasattr(values, "items")
    listed = [values] if is_one or is_mapping else list(islice(values, MAX_CANDIDATES + 1))
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise InputError(f"{name} takes from 1 to {MAX_CANDIDATES:,} values to try.")
    checked = [check({name: DEFAULT_K if name == "k" and each is None else each})[name] for each in listed]
    return list({json.dumps(value, sort_keys=True): value for value in checked}.values())


def asked_for(axes: Axes, settings: Settings, voters: int) -> Grid:
    """An axis left out keeps its value in `settings`. The smallest fold has `voters` training rows."""
    ks = sorted(axes.get("k", [settings.k or min(DEFAULT_K, voters)]))
    if ks[0] > voters:
        raise InputError(
            f"The smallest k is {ks[0]}, but a fold has only {voters} rows to train on. Lower k or add rows."
        )
    spaces = [
        space if space["metric"] == "minkowski" else {**space, "p": settings.p}
        for space in _combinations(SPACE_AXES, axes, settings)
    ]
    ballots = _combinations(BALLOT_AXES, axes, settings)
    return Grid(_distinct(spaces), ballots, [k for k in ks if k <= voters], [], [k for k in ks if k > voters])


def worth_trying(layout: Layout, settings: Settings, voters: int, *, by_class: bool) -> Grid:
    """The grid of a bare tune. `by_class` says that the score counts each class alike."""
    metrics = ["euclidean", "manhattan"] if layout.numbers or layout.vectors else ["manhattan"]
    if layout.vectors:
        is_embedding = layout.vector_axes > learning.WIDEST_VECTOR
        metrics = ["euclidean", "cosine"] if is_embedding else [*metrics, "cosine"]
    axes: Axes = {"metric": metrics, "scaling": _scalings(layout), "weights": list(CHOICES["weights"])}
    if by_class and settings.class_weight is None:
        axes["class_weight"] = [None, "balanced"]

    fixed = settings.changed({"feature_weights": None}) if settings.feature_weights == LEARNED else settings
    spaces = _combinations(SPACE_AXES, {}, settings) + _combinations(SPACE_AXES, axes, fixed)
    if learning.is_worthwhile(layout, voters):
        learned: Axes = {"metric": metrics[:2], "scaling": ["auto"], "feature_weights": [LEARNED]}
        spaces += _combinations(SPACE_AXES, learned, settings)
    ks = sorted({k for k in (*LADDER, settings.k or DEFAULT_K) if k <= voters})
    return Grid(
        _distinct(spaces),
        _combinations(BALLOT_AXES, axes, settings),
        [k for k in ks if k <= FIRST_REACH],
        [k for k in ks if k > FIRST_REACH],
        [],
        fixed.feature_weights,
    )


def _scalings(layout: Layout) -> list[str]:
    if layout.is_lone_vector and layout.vector_axes <= learning.WIDEST_VECTOR:
        return ["auto", "standard", "minmax"]
    if layout.vectors or not layout.numbers or layout.width == 1:
        return ["auto"]
    return ["auto", "minmax", "none"]


def _combinations(names: tuple[str, ...], axes: Axes, settings: Settings) -> list[Choice]:
    values = (axes.get(name, [settings[name]]) for name in names)
    return [dict(zip(names, combination, strict=True)) for combination in product(*values)]


def _distinct(choices: list[Choice]) -> list[Choice]:
    return list({json.dumps(choice, sort_keys=True): choice for choice in choices}.values())
