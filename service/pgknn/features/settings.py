"""The one table of settings: types, choices, defaults and checks. It imports no large library."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from pgknn.errors import InputError, unknown

MetricName = Literal["euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming", "learned"]
Weighting = Literal["uniform", "distance", "gaussian", "softmax"]
Scaling = Literal["auto", "standard", "minmax", "robust", "none"]
Ties = Literal["share", "first"]
Algorithm = Literal["auto", "brute", "kd_tree", "ball_tree", "scan", "hnsw"]

DEFAULT_K = 5
LEARNED_K = 100  # the default under a learned metric, whose softmax weights make far rows count for little
MAX_K = 100_000
MIN_CLASS_WEIGHT = 1e-12
LEARNED: Literal["learned"] = "learned"
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


@dataclass(frozen=True, eq=False)
class Settings(Mapping[str, Any]):
    """A dataset's settings, readable as attributes or as a mapping.

    `create` and `configure` store them, and a method that searches takes any of them for one call.

    Attributes
    ----------
    k : int, default 5
        How many neighbours. The default is 100 under a learned metric, and never more than there are rows.
    metric : MetricName, default "euclidean"
        "learned" is trained on the target.
    p : float, default 2
        The power of the minkowski metric, at least 1.
    weights : {"uniform", "distance", "gaussian", "softmax"}
        How a neighbour's vote depends on its distance. The default is "softmax" under a learned metric.
    scaling : {"auto", "standard", "minmax", "robust", "none"}
    ties : {"share", "first"}
        Whether rows that tie for the k-th place share it, or those with the least ids take it.
    class_weight : "balanced" or dict, optional
        A weight for each label. One that is left out weighs 1.
    feature_weights : "learned" or dict, optional
        A weight for each feature, or for each component of a vector.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "scan", "hnsw"}
        "scan" and "hnsw" search in Postgres, exactly and on the pgvector index.
    memory_limit : int or str, default "2 GB"
        The most that a client keeps of the dataset in memory.

    Examples
    --------
    >>> penguins.settings.k, penguins.settings["weights"]
    (5, 'uniform')
    """

    # A field's help is its line in the command line's help. A k of None is the default.
    k: int | None = field(default=None, metadata={"help": "How many neighbours."})
    metric: MetricName = field(default="euclidean", metadata={"help": "The distance."})
    p: float = field(default=2, metadata={"help": "The power of minkowski, at least 1."})
    weights: Weighting = field(default="uniform", metadata={"help": "How votes fall off with distance."})
    scaling: Scaling = field(default="auto", metadata={"help": "How numbers are scaled."})
    ties: Ties = field(default="share", metadata={"help": "Who takes a tied k-th place."})
    class_weight: Literal["balanced"] | dict[str, float] | None = field(
        default=None, metadata={"help": "A weight for each label."}
    )
    feature_weights: Literal["learned"] | dict[str, float | list[float]] | None = field(
        default=None, metadata={"help": "A weight for each feature."}
    )
    algorithm: Algorithm = field(default="auto", metadata={"help": "How neighbours are searched for."})
    memory_limit: int = field(
        default=2 * BYTES["gb"], metadata={"help": "The most that a client keeps in memory."}
    )

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with these changes, which are checked. None stands for a setting's default.

        Weights that are the old metric's default become the new metric's, unless the changes name them.

        Examples
        --------
        >>> pgknn.Settings().changed({"memory_limit": "500 MB"}).memory_limit
        500000000
        >>> pgknn.Settings().changed({"metric": "learned"}).weights
        'softmax'
        """
        if not changes:
            return self
        checked = check(changes)
        follows = (
            changes["weights"] is None if "weights" in changes else self.weights == _weights(self.metric)
        )
        if follows:
            checked["weights"] = _weights(checked.get("metric", self.metric))
        return replace(self, **checked)

    def k_among(self, rows: int, dataset: str) -> int:
        """The k to use when `rows` rows could be neighbours. `dataset` is for the error if k exceeds them.

        Examples
        --------
        >>> pgknn.Settings().k_among(3, "tiny")
        3
        """
        if self.k is None:
            return max(1, min(k_or_default(self), rows))
        if self.k > rows:
            raise InputError(
                f"k is {self.k}, but dataset {dataset!r} has only {rows} usable rows. Lower k or add rows."
            )
        return self.k


DEFAULTS = {each.name: each.default for each in fields(Settings)}
NAMES = tuple(DEFAULTS)
CHOICES = {each.name: get_args(each.type) for each in fields(Settings) if get_origin(each.type) is Literal}


def k_or_default(settings: Settings) -> int:
    return settings.k or (LEARNED_K if settings.metric == LEARNED else DEFAULT_K)


def _weights(metric: MetricName) -> Weighting:
    """The default under `metric`."""
    return "softmax" if metric == LEARNED else "uniform"


def check(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` as plain JSON values. None stands for a default, and stays where that goes by the metric."""
    for name in changes:
        if name not in CHECKS:
            raise unknown("setting", name, NAMES)
    defaults = DEFAULTS | {"weights": None}
    return {name: defaults[name] if value is None else CHECKS[name](value) for name, value in changes.items()}


def label_text(label: object) -> str:
    """A label as Postgres prints it, which is how a `class_weight` mapping names it."""
    if type(label).__name__ == "bool":  # Python's or numpy's
        return str(label).lower()
    if isinstance(label, Real) and not isinstance(label, Integral):
        value = float(label)
        return str(int(value) if value.is_integer() and abs(value) < 9e18 else label)
    return str(label)


def choice(name: str, value: object) -> str:
    if not isinstance(value, str) or value not in CHOICES[name]:
        raise unknown(name, value, CHOICES[name])
    return value


def _k(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= MAX_K:
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {value!r}.")
    return int(value)


def number(what: str, value: Any, *, least: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise InputError(f"{what} must be a finite number of at least {least:g}, not {value!r}.")
    return float(value)


def _class_weight(value: Any) -> str | dict[str, float] | None:
    if isinstance(value, str) and value in ("balanced", "none"):
        return None if value == "none" else value
    if not hasattr(value, "items"):
        raise InputError(f"class_weight must be 'balanced' or a mapping from label to weight, not {value!r}.")
    return {
        label_text(label): number(f"The weight of class {label!r}", weight, least=MIN_CLASS_WEIGHT)
        for label, weight in value.items()
    }


def _feature_weights(value: Any) -> str | dict[str, float | list[float]] | None:
    if isinstance(value, str) and value in (LEARNED, "none"):
        return None if value == "none" else value
    if not hasattr(value, "items"):
        raise InputError(
            f"feature_weights must be 'learned' or a mapping from feature to weight, not {value!r}."
        )
    weights: dict[str, float | list[float]] = {}
    for feature, weight in value.items():
        checked = partial(number, f"The weight of feature {feature!r}", least=0)
        weights[str(feature)] = [checked(each) for each in weight] if _is_list(weight) else checked(weight)
    return weights


def _is_list(value: object) -> bool:
    is_ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    return is_ordered and getattr(value, "ndim", 1) > 0


def _memory_limit(value: Any) -> int:
    if not isinstance(value, str):
        return int(number("memory_limit", value, least=0))
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?b|)", value.strip().lower())
    if not match:
        raise InputError(f"memory_limit must be a number of bytes or a size such as '500 MB', not {value!r}.")
    return int(float(match[1]) * BYTES[match[2]])


CHECKS: dict[str, Callable[[Any], Any]] = {
    **{name: partial(choice, name) for name in CHOICES},
    "k": _k,
    "p": partial(number, "p", least=1),
    "class_weight": _class_weight,
    "feature_weights": _feature_weights,
    "memory_limit": _memory_limit,
}
