"""The key of an HNSW index: a vector whose pgvector distance is, or resembles, the dataset's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pgknn.errors import InputError
from pgknn.features.space import Space
from pgknn.search.points import Floats, Metric, Points

VECTOR_WIDTH = 2_000  # the most that pgvector indexes as vector
HALFVEC_WIDTH = 4_000
STORED_WIDTH = 16_000
CATEGORY_AXES = 32  # a column with more values than this is hashed onto as many axes
# Keys are clamped to these, so that sums of squares and of folded blocks stay finite.
LARGEST = {"vector": 1e15, "halfvec": 7e3}

KnownCodes = Callable[[str, int], list[int]]
"""The codes of up to CATEGORY_AXES + 1 values of one of the "numbers" or "categories", counted from 1."""


@dataclass(frozen=True)
class Key:
    type: str  # vector, halfvec or bit
    width: int
    operator: str
    lossy: bool
    # SQL in $1 numbers, $2 vectors, $3 categories and `constants`. None for a lone vector or its bits.
    body: str | None = None
    # For each category column, the codes that have an axis of their own.
    known: tuple[list[int] | None, ...] = ()
    constants: tuple[float, ...] = ()


class _Constants(list[float]):
    """Whatever a key knows of the rows. Every role can read its SQL, which so holds only places in this."""

    def one(self, value: float) -> str:
        self.append(float(value))
        return f"constants[{len(self)}]"

    def many(self, values: Iterable[float]) -> str:
        first = len(self) + 1
        self.extend(map(float, values))
        return f"constants[{first}:{len(self)}]"


def design_key(space: Space, sample: Points, known_codes: KnownCodes, vector_schema: str) -> Key:
    layout, metric = space.layout, space.metric
    operator, exact = _operator(metric)
    if layout.is_lone_vector:
        uniform = bool(np.ptp(metric.factors) == 0)
        if metric.name == "hamming":
            binary = bool(np.isin(sample.vectors, (0, 1)).all())
            return Key("bit", layout.width, "<~>", lossy=not (uniform and binary))
        if uniform and layout.width <= VECTOR_WIDTH and not (operator == "<=>" and metric.centers.any()):
            return Key("vector", layout.width, operator, lossy=not exact)

    # Hamming asks of a number what every metric asks of a category: whether it is the same.
    counted = layout.number_axes if metric.name == "hamming" else 0
    measured = layout.number_axes - counted
    constants = _Constants()
    columns = [
        (f"coalesce($1[{n}], {constants.one(fill)})", known_codes("numbers", n))
        for n, fill in enumerate(space.fills[:counted], 1)
    ]
    columns += [(f"$3[{n}]", known_codes("categories", n)) for n in range(1, len(layout.categories) + 1)]
    axes = measured + layout.vector_axes + sum(min(len(codes), CATEGORY_AXES) for _, codes in columns)
    if axes > STORED_WIDTH:
        raise InputError(f"An index takes {STORED_WIDTH:,} axes, and these features need {axes:,}.")
    blocks = 1 if axes <= HALFVEC_WIDTH else -(-axes // VECTOR_WIDTH)
    width = -(-axes // blocks)
    type = "vector" if axes <= VECTOR_WIDTH else "halfvec"

    centers, factors, penalties = _normalised(metric, sample, counted)
    numbers = ", ".join(constants.many(each[:measured]) for each in (space.fills, centers, factors))
    scalars = [f"knn._key_numbers($1, {numbers}, {LARGEST[type]})"] if measured else []
    scalars += [
        _category(constants, value, codes, min(penalty, LARGEST[type]), operator)
        for (value, codes), penalty in zip(columns, penalties, strict=True)
    ]
    if padding := blocks * width - axes:
        scalars.append(constants.many([0] * padding))
    pieces = [f"({' || '.join(scalars)})::{vector_schema}.vector"] if scalars else []
    for place, column in enumerate(layout.vectors, 1):
        own = layout.axes[column.name]
        pieces.append(_vector(constants, place, centers[own], factors[own], LARGEST[type], vector_schema))
    body = f" OPERATOR({vector_schema}.||) ".join(pieces)
    if blocks > 1:
        body = f"knn._key_folded({body}, {width})"
    known = tuple(codes if len(codes) <= CATEGORY_AXES else None for _, codes in columns)
    lossy = not exact or None in known or blocks > 1 or (metric.name == "hamming" and bool(layout.vectors))
    return Key(
        type, width, operator, lossy, f"({body})::{vector_schema}.{type}", known[counted:], tuple(constants)
    )


def _operator(metric: Metric) -> tuple[str, bool]:
    """pgvector's nearest operator, and whether it is the metric itself."""
    if metric.name == "cosine":
        return "<=>", True
    p = {"euclidean": 2, "manhattan": 1, "hamming": 1, "minkowski": metric.p}.get(metric.name, np.inf)
    return "<+>" if p < 1.5 else "<->", p in (1, 2)


def _normalised(metric: Metric, sample: Points, counted: int) -> tuple[Floats, Floats, Floats]:
    """Centres, factors and penalties that keep every distance's rank, and put typical keys near 1.

    Keys are float32 or float16, which have few digits to spend on an offset. The signs are for folding.
    """
    values = np.hstack([sample.numbers, sample.vectors])
    centers = metric.centers if metric.name == "cosine" else np.median(values, axis=0)
    penalties = np.concatenate([metric.factors[:counted], metric.penalties])
    with np.errstate(over="ignore", under="ignore"):
        sizes = (abs(values - centers) * metric.factors)[:, counted:].max(axis=1, initial=0)
        typical = max(float(np.quantile(sizes, 0.9, method="lower")), penalties.max(initial=0)) or 1.0
        factors = np.minimum(metric.factors / typical, 1e300)
        return centers, factors * np.random.default_rng(0).choice([-1, 1], len(factors)), penalties / typical


def _category(constants: _Constants, value: str, codes: list[int], penalty: float, operator: str) -> str:
    """Axes on which different values lie `penalty` apart, or for cosine that far from the origin."""
    code = f"knn._key_code({value})"
    if len(codes) <= CATEGORY_AXES:
        length = constants.one(penalty / {"<->": 2**0.5, "<+>": 2, "<=>": 1}[operator])
        return f"knn._key_one_hot({code}, {constants.many(sorted(codes))}::bigint[], {length})"
    share = {"<->": (2 * CATEGORY_AXES) ** 0.5, "<+>": CATEGORY_AXES, "<=>": CATEGORY_AXES**0.5}[operator]
    return f"knn._key_hashed({code}, {CATEGORY_AXES}, {constants.one(penalty / share)})"


def _vector(
    constants: _Constants, place: int, centers: Floats, factors: Floats, largest: float, schema: str
) -> str:
    # pgvector refuses a product that underflows. A difference from a centre that is not near 0 is either 0 or
    # not very small, and moving a centre by 1e-10 of a typical key changes no ranking.
    sizes = np.clip(abs(factors), 1e-25, 1e25)
    centers = np.where(abs(centers) < 1e-10 / sizes, 1e-10 / sizes, centers)
    vectors = (f"{constants.many(each)}::{schema}.vector" for each in (centers, np.sign(factors) * sizes))
    safe = constants.one(largest / sizes.max())
    return f"knn._key_vector($2[{place}], {', '.join(vectors)}, {safe}, {largest})"
