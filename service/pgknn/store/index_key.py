"""The key of an HNSW index: a vector whose pgvector distance is, or resembles, the dataset's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgknn.errors import InputError
from pgknn.features.space import Space
from pgknn.search.points import Floats, Metric, Points

MAX_VECTOR_WIDTH = 2_000  # the most that pgvector indexes as vector
MAX_HALFVEC_WIDTH = 4_000
MAX_STORED_WIDTH = 16_000
CATEGORY_AXES = 32  # a column with more values than this is hashed onto as many axes
# Keys are clamped to these, so that sums of squares and of folded blocks stay finite.
MAX_COMPONENT = {"vector": 1e15, "halfvec": 7e3}

KeyType = Literal["vector", "halfvec", "bit"]
AxisBlock = Literal["numbers", "categories"]
KnownCodes = Callable[[AxisBlock, int], list[int]]
"""Gives the codes of up to CATEGORY_AXES + 1 stored values on one axis of a block, counted from 1."""


@dataclass(frozen=True)
class Key:
    type: KeyType
    width: int
    operator: str
    lossy: bool  # its distance only resembles the dataset's
    # SQL in $1 numbers, $2 vectors, $3 categories and `constants`. None for a lone vector or its bits.
    body: str | None = None
    # For each category column, the codes that have an axis of their own, or None if they are hashed.
    known_codes: tuple[list[int] | None, ...] = ()
    constants: tuple[float, ...] = ()


class _Constants(list[float]):
    """The values that a key takes from the rows. Every role can read its SQL, so that has only subscripts."""

    def add(self, value: float) -> str:
        self.append(float(value))
        return f"constants[{len(self)}]"

    def add_all(self, values: Iterable[float]) -> str:
        first = len(self) + 1
        self.extend(map(float, values))
        return f"constants[{first}:{len(self)}]"


def design_key(space: Space, sample: Points, known_codes: KnownCodes, vector_schema: str) -> Key:
    """A lone vector is its own key where it can be. Otherwise the key is the scaled axes, then one-hot or
    hashed categories, under a random projection if they are too many for pgvector.
    """
    layout, metric = space.layout, space.metric
    operator, is_exact = _operator(metric)
    if layout.is_lone_vector:
        uniform = bool(np.ptp(metric.factors) == 0)
        if metric.name == "hamming":
            binary = bool(np.isin(sample.vectors, (0, 1)).all())
            return Key("bit", layout.width, "<~>", lossy=not (uniform and binary))
        if uniform and layout.width <= MAX_VECTOR_WIDTH and not (operator == "<=>" and metric.centers.any()):
            return Key("vector", layout.width, operator, lossy=not is_exact)

    # Hamming asks of a number what every metric asks of a category: whether it is the same.
    coded_numbers = layout.number_axes if metric.name == "hamming" else 0
    scaled_numbers = layout.number_axes - coded_numbers
    constants = _Constants()
    coded = [
        (f"coalesce($1[{n}], {constants.add(fill)})", known_codes("numbers", n))
        for n, fill in enumerate(space.fills[:coded_numbers], 1)
    ]
    coded += [(f"$3[{n}]", known_codes("categories", n)) for n in range(1, len(layout.categories) + 1)]
    axes = scaled_numbers + layout.vector_axes + sum(min(len(codes), CATEGORY_AXES) for _, codes in coded)
    if axes > MAX_STORED_WIDTH:
        raise InputError(f"An index takes {MAX_STORED_WIDTH:,} axes, and these features need {axes:,}.")
    blocks = 1 if axes <= MAX_HALFVEC_WIDTH else -(-axes // MAX_VECTOR_WIDTH)
    width = -(-axes // blocks)
    type: KeyType = "vector" if axes <= MAX_VECTOR_WIDTH else "halfvec"

    centers, factors, penalties = _normalized(metric, sample, coded_numbers)
    numbers = ", ".join(constants.add_all(each[:scaled_numbers]) for each in (space.fills, centers, factors))
    scalars = [f"knn._key_numbers($1, {numbers}, {MAX_COMPONENT[type]})"] if scaled_numbers else []
    scalars += [
        _category_sql(constants, value, codes, min(penalty, MAX_COMPONENT[type]), operator)
        for (value, codes), penalty in zip(coded, penalties, strict=True)
    ]
    if padding := blocks * width - axes:
        scalars.append(constants.add_all([0] * padding))
    pieces = [f"({' || '.join(scalars)})::{vector_schema}.vector"] if scalars else []
    for number, encoder in enumerate(layout.vectors, 1):
        own = layout.axes[encoder.name]
        pieces.append(
            _vector_sql(constants, number, centers[own], factors[own], MAX_COMPONENT[type], vector_schema)
        )
    body = f" OPERATOR({vector_schema}.||) ".join(pieces)
    if blocks > 1:
        body = f"knn._key_folded({body}, {width})"
    known = tuple(codes if len(codes) <= CATEGORY_AXES else None for _, codes in coded)
    lossy = not is_exact or None in known or blocks > 1 or (metric.name == "hamming" and bool(layout.vectors))
    body = f"({body})::{vector_schema}.{type}"
    return Key(type, width, operator, lossy, body, known[coded_numbers:], tuple(constants))


def _operator(metric: Metric) -> tuple[str, bool]:
    """pgvector's nearest operator, and whether it is the metric itself."""
    if metric.name == "cosine":
        return "<=>", True
    p = {"euclidean": 2, "manhattan": 1, "hamming": 1, "minkowski": metric.p}.get(metric.name, np.inf)
    return "<+>" if p < 1.5 else "<->", p in (1, 2)


def _normalized(metric: Metric, sample: Points, coded_numbers: int) -> tuple[Floats, Floats, Floats]:
    """Centres, factors and penalties that keep every distance's rank, and put typical keys near 1.

    Keys are float32 or float16, which have few digits to spend on an offset. Random signs make folding
    a random projection.
    """
    values = np.hstack([sample.numbers, sample.vectors])
    centers = metric.centers if metric.name == "cosine" else np.median(values, axis=0)
    penalties = np.concatenate([metric.factors[:coded_numbers], metric.penalties])
    with np.errstate(over="ignore", under="ignore"):
        sizes = (abs(values - centers) * metric.factors)[:, coded_numbers:].max(axis=1, initial=0)
        typical = max(float(np.quantile(sizes, 0.9, method="lower")), penalties.max(initial=0)) or 1.0
        factors = np.minimum(metric.factors / typical, 1e300)
        return centers, factors * np.random.default_rng(0).choice([-1, 1], len(factors)), penalties / typical


def _category_sql(constants: _Constants, value: str, codes: list[int], penalty: float, operator: str) -> str:
    """Axes on which different values lie `penalty` apart, or for cosine that far from the origin."""
    code = f"knn._key_code({value})"
    if len(codes) <= CATEGORY_AXES:
        length = constants.add(penalty / {"<->": 2**0.5, "<+>": 2, "<=>": 1}[operator])
        return f"knn._key_one_hot({code}, {constants.add_all(sorted(codes))}::bigint[], {length})"
    divisor = {"<->": (2 * CATEGORY_AXES) ** 0.5, "<+>": CATEGORY_AXES, "<=>": CATEGORY_AXES**0.5}[operator]
    return f"knn._key_hashed({code}, {CATEGORY_AXES}, {constants.add(penalty / divisor)})"


def _vector_sql(
    constants: _Constants, number: int, centers: Floats, factors: Floats, largest: float, schema: str
) -> str:
    # pgvector refuses a product that underflows. A difference from a centre that is not near 0 is either 0 or
    # not very small, and moving a centre by 1e-10 of a typical key changes no ranking.
    sizes = np.clip(abs(factors), 1e-25, 1e25)
    centers = np.where(abs(centers) < 1e-10 / sizes, 1e-10 / sizes, centers)
    vectors = (f"{constants.add_all(each)}::{schema}.vector" for each in (centers, np.sign(factors) * sizes))
    safe = constants.add(largest / sizes.max())
    return f"knn._key_vector($2[{number}], {', '.join(vectors)}, {safe}, {largest})"
