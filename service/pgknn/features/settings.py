"""The settings that decide an answer."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from pgknn.errors import InputError, unknown

DEFAULT_K = 5
MAX_K = 100_000
LEARNED = "learned"

CHOICES = {
    "metric": ("euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming"),
    "weights": ("uniform", "distance", "gaussian"),
    "scaling": ("auto", "standard", "minmax", "robust", "none"),
    "ties": ("share", "first"),
    "algorithm": ("auto", "brute", "kd_tree", "ball_tree", "scan", "hnsw"),
}
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


@dataclass(frozen=True, eq=False)
class Settings(Mapping[str, Any]):
    """Checked settings, readable as attributes or as a mapping."""

    k: int | None = None  # None is DEFAULT_K, or all rows if there are fewer
    metric: str = "euclidean"
    p: float = 2
    weights: str = "uniform"
    scaling: str = "auto"
    ties: str = "share"
    class_weight: str | dict[str, float] | None = None
    feature_weights: str | dict[str, float | list[float]] | None = None
    algorithm: str = "auto"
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


def check(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` as plain JSON values. None stands for a setting's default."""
    for name in changes:
        if name not in CHECKS:
            raise unknown("setting", name, NAMES)
    return {name: DEFAULTS[name] if value is None else CHECKS[name](value) for name, value in changes.items()}


def label_text(label: object) -> str:
    """A label as Postgres prints it, which is how a `class_weight` mapping names it."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    if isinstance(label, float | np.floating) and label.is_integer() and -9e18 < label < 9e18:
        return str(int(label))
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
        weights[str(feature)] = [checked(each) for each in weight] if np.ndim(weight) else checked(weight)
    return weights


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
