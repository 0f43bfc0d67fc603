"""The one table of settings: types, choices, defaults and checks. It imports no large library."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from pgknn.errors import InputError, unknown

MetricName = Literal["euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming"]
Weighting = Literal["uniform", "distance", "gaussian"]
Scaling = Literal["auto", "standard", "minmax", "robust", "none"]
Ties = Literal["share", "first"]
Algorithm = Literal["auto", "brute", "kd_tree", "ball_tree", "scan", "hnsw"]

DEFAULT_K = 5
MAX_K = 100_000
LEARNED: Literal["learned"] = "learned"
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


@dataclass(frozen=True, eq=False)
class Settings(Mapping[str, Any]):
    """Checked settings, readable as attributes or as a mapping."""

    k: int | None = None  # None is DEFAULT_K, or all rows if there are fewer
    metric: MetricName = "euclidean"
    p: float = 2
    weights: Weighting = "uniform"
    scaling: Scaling = "auto"
    ties: Ties = "share"
    class_weight: Literal["balanced"] | dict[str, float] | None = None
    feature_weights: Literal["learned"] | dict[str, float | list[float]] | None = None
    algorithm: Algorithm = "auto"
    memory_limit: int = 2 * BYTES["gb"]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        return replace(self, **check(changes)) if changes else self

    def k_among(self, rows: int, dataset: str) -> int:
        """The k to use when `rows` rows could be neighbours."""
        if self.k is None:
            return max(1, min(DEFAULT_K, rows))
        if self.k > rows:
            raise InputError(
                f"k is {self.k}, but dataset {dataset!r} has only {rows} usable rows. Lower k or add rows."
            )
        return self.k


DEFAULTS = {field.name: field.default for field in fields(Settings)}
NAMES = tuple(DEFAULTS)
CHOICES = {
    field.name: get_args(field.type) for field in fields(Settings) if get_origin(field.type) is Literal
}


def check(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` as plain JSON values. None stands for a setting's default."""
    for name in changes:
        if name not in CHECKS:
            raise unknown("setting", name, NAMES)
    return {name: DEFAULTS[name] if value is None else CHECKS[name](value) for name, value in changes.items()}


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
        label_text(label): number(f"The weight of class {label!r}", weight, least=1e-12)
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
