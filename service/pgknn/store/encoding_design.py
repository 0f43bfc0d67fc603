"""The design of an encoding: a vector for each row, whose pgvector distance is or resembles the dataset's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgknn.features.space import Space
from pgknn.search.points import Floats, Metric, Points

MAX_VECTOR_WIDTH = 2_000  # the most that pgvector indexes as vector
MAX_HALFVEC_WIDTH = 4_000
CATEGORY_AXES = 32  # so many values of a column get an axis each, and the rest are hashed onto as many more
# Components are clamped to these, so that sums of squares stay finite.
MAX_COMPONENT = {"vector": 1e15, "halfvec": 6e4}
MAX_FACTOR = 1e120  # within this and its inverse, no product overflows or underflows

KeyType = Literal["vector", "halfvec", "bit"]
CommonCodes = Callable[[int], list[int]]
"""Gives the codes of the CATEGORY_AXES + 1 commonest values in the n-th coded column, counted from 1."""


@dataclass(frozen=True)
class Design:
    """The columns of knn._encodings that `knn._encode_point` and an index go by."""

    type: KeyType
    width: int
    operator: str
    lossy: bool = False
    scale: float = 0
    is_copy: bool = True
    centers: list[float] | None = None
    factors: list[float] | None = None
    max_component: float | None = None
    codes: tuple[int | None, ...] = ()
    first_spare: tuple[int, ...] = ()
    spares: tuple[int, ...] = ()


def design_encoding(space: Space, sample: Points, common_codes: CommonCodes) -> Design:
    """A lone vector is its own encoding where it can be. Otherwise that is the scaled axes, then one-hot
    categories, under a random projection if they are too many for pgvector.
    """
    layout, metric = space.layout, space.metric
    operator, is_exact = _operator(metric)
    if layout.is_lone_vector:
        uniform = bool(np.ptp(metric.factors) == 0)
        if metric.name == "hamming":
            binary = bool(np.isin(sample.vectors, (0, 1)).all())
            return Design("bit", layout.width, "<~>", lossy=not (uniform and binary))
        if uniform and layout.width <= MAX_VECTOR_WIDTH and not (operator == "<=>" and metric.centers.any()):
            scale = np.sign(metric.factors[0]) if operator == "<=>" else metric.factors[0]
            return Design("vector", layout.width, operator, not is_exact, float(scale) * is_exact)

    # Hamming asks of a number what every metric asks of a category: whether it is the same.
    coded_numbers = layout.number_axes if metric.name == "hamming" else 0
    centers, factors, penalties, typical = _normalized(metric, sample, coded_numbers)
    codes, first_spare, spares, lengths = _one_hot(penalties, operator, common_codes)
    centers, factors = np.append(centers, np.zeros(len(lengths))), np.append(factors, lengths)
    blocks = 1 if len(factors) <= MAX_HALFVEC_WIDTH else -(-len(factors) // MAX_VECTOR_WIDTH)
    type: KeyType = "vector" if len(factors) <= MAX_VECTOR_WIDTH else "halfvec"
    clipped = np.where(factors < 1 / MAX_FACTOR, 0, np.minimum(factors, MAX_FACTOR))
    is_exact = is_exact and blocks == 1 and not (metric.name == "hamming" and layout.vectors)
    is_bound = is_exact and np.array_equal(clipped, factors) and 1e-200 < typical < 1e200
    return Design(
        type,
        -(-len(factors) // blocks),
        operator,
        lossy=not is_exact or CATEGORY_AXES in spares,
        scale=0 if not is_bound else 1 if operator == "<=>" else typical,
        centers=centers.tolist(),
        factors=(clipped * np.random.default_rng(0).choice([-1, 1], len(clipped))).tolist(),
        max_component=MAX_COMPONENT[type] / blocks,
        codes=tuple(codes),
        first_spare=tuple(first_spare),
        spares=tuple(spares),
    )


def _operator(metric: Metric) -> tuple[str, bool]:
    """pgvector's nearest operator, and whether it is the metric itself."""
    if metric.name == "cosine":
        return "<=>", True
    p = {"euclidean": 2, "manhattan": 1, "hamming": 1, "minkowski": metric.p}.get(metric.name, np.inf)
    return "<+>" if p < 1.5 else "<->", p in (1, 2)


def _normalized(metric: Metric, sample: Points, coded_numbers: int) -> tuple[Floats, Floats, Floats, float]:
    """Centres, factors and penalties that put typical components near 1, and what they divide distances by.

    Components are float32 or float16, which have few digits to spend on an offset.
    """
    values = np.hstack([sample.numbers, sample.vectors])
    centers = metric.centers if metric.name == "cosine" or not len(values) else np.median(values, axis=0)
    penalties = np.concatenate([metric.penalties, metric.factors[:coded_numbers]])
    factors = np.concatenate([np.zeros(coded_numbers), metric.factors[coded_numbers:]])
    with np.errstate(over="ignore", under="ignore"):
        sizes = np.sort((abs(values - centers) * factors).max(axis=1, initial=0))
        typical = max(sizes[: 9 * len(sizes) // 10 + 1].max(initial=0), penalties.max(initial=0)) or 1.0
        return centers, factors / typical, penalties / typical, float(typical)


def _one_hot(
    penalties: Floats, operator: str, common_codes: CommonCodes
) -> tuple[list[int | None], list[int], list[int], list[float]]:
    """Axes on which two values of a column lie its penalty apart, or for cosine that far from the origin.

    Returns the code of each axis, each column's first spare axis and their number, and each axis's length.
    """
    codes: list[int | None] = []
    lengths: list[float] = []
    first_spare, spares = [], []
    for number, penalty in enumerate(penalties, 1):
        common = common_codes(number)
        codes += common[:CATEGORY_AXES]
        first_spare.append(len(codes) + 1)
        spares.append(CATEGORY_AXES if len(common) > CATEGORY_AXES else 1)
        codes += [None] * spares[-1]
        lengths += [penalty / {"<->": 2**0.5, "<+>": 2, "<=>": 1}[operator]] * (len(codes) - len(lengths))
    return codes, first_spare, spares, lengths
