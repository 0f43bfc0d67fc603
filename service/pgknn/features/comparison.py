"""Which features a query is compared on. `knn._compared_features` is the same rule in SQL."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.features.limits import LEAST_SPARSE_GAPS, MOST_MISSING_SHARE
from pgknn.features.scaling import Statistics
from pgknn.search.partitions import positions_by_partition
from pgknn.search.points import Integers, Points

Flags = NDArray[np.bool_]
"""As (queries, features), in the order of the layout's features."""

LEFT_OUT = "\0left out"  # a column of queries that holds their flags; no user's column can have this name


@dataclass(frozen=True)
class Comparison:
    """One call's rule. A query that is compared on fewer than all features is *partial*."""

    layout: Layout
    features: tuple[str, ...]  # that the call compares, in the layout's order
    seldom_missing: frozenset[str]  # a null leaves these out. In the others it is a value like any other.

    @classmethod
    def of(cls, layout: Layout, statistics: Statistics) -> "Comparison":
        """On all features."""
        names = tuple(each.name for each in layout.encoders)
        shares = {name: statistics.get(name, {}).get("missing") for name in names}
        seldom = (name for name, share in shares.items() if share is not None and share <= MOST_MISSING_SHARE)
        return cls(layout, names, frozenset(seldom))

    def only(self, features: Collection[str]) -> "Comparison":
        """Any of a feature's columns names it."""
        named = {self.layout.feature_of[name] for name in features}
        return replace(self, features=tuple(name for name in self.features if name in named))

    def filling_gaps(self) -> "Comparison":
        """Under which no null leaves its feature out."""
        return replace(self, seldom_missing=frozenset())

    def omitting_gaps(self) -> "Comparison":
        """Under which every null leaves its feature out."""
        return replace(self, seldom_missing=frozenset(self.features))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of `features`."""
        chosen = set(self.features)
        return tuple(column for column, feature in self.layout.feature_of.items() if feature in chosen)

    @property
    def is_narrowed(self) -> bool:
        return len(self.features) < len(self.layout.features)

    def gaps(self, queries: pa.Table | Points, codebook: Codebook | None = None) -> Flags:
        """The missing values of the call's features. Points come with the codebook that encoded them."""
        layout = self.layout
        gaps = np.zeros((len(queries), len(layout.features)), np.bool_)
        if isinstance(queries, Points):
            assert codebook is not None
            if layout.numbers:
                gaps[:, self._places[0]] = np.isnan(queries.numbers[:, self._first_axes])
            if layout.categories:
                codes = [codebook.code(each.name, None) for each in layout.categories]
                gaps[:, self._places[1]] = queries.codes == np.array(codes, np.float64)
            if layout.texts:
                gaps[:, [each in layout.texts for each in layout.encoders]] = layout.missing_texts(queries)
            return gaps & self._is_chosen
        for place, encoder in enumerate(layout.encoders):
            if self._is_chosen[place] and (missing := encoder.missing(queries)) is not None:
                gaps[:, place] = missing
        return gaps

    def left_out(self, gaps: Flags) -> Flags:
        """The features that each query is not compared on.

        No stored row is like a query that lacks half of its features. There a null can only mean "unknown",
        even in a feature whose stored nulls mean "has none".
        """
        unknown = gaps & self._is_seldom_missing
        is_sparse = unknown.sum(axis=1, keepdims=True) >= max(LEAST_SPARSE_GAPS, len(self.features) / 2)
        return np.asarray(unknown | (gaps & is_sparse) | ~self._is_chosen)

    def patterns(self, queries: pa.Table | Points, codebook: Codebook | None = None) -> Flags | None:
        """As `left_out`, or None if no query is partial."""
        if has_own_patterns(queries):
            assert isinstance(queries, pa.Table)
            return np.array(queries[LEFT_OUT].to_pylist(), np.bool_)
        if not self.is_narrowed:
            if isinstance(queries, Points) and not (self.layout.categories or self.layout.texts):
                if not np.isnan(queries.numbers).any():  # quicker than finding the gaps
                    return None
            elif not self.seldom_missing:
                return None
        gaps = self.gaps(queries, codebook)
        if not (self.is_narrowed or gaps.any()):
            return None
        left_out = self.left_out(gaps)
        return left_out if left_out.any() else None

    def compared(self, query: pa.Table) -> tuple[str, ...]:
        """The features that one query is compared on."""
        return self.names(~self.left_out(self.gaps(query))[0])

    def names(self, flags: Flags) -> tuple[str, ...]:
        """The features that one query's flags mark."""
        return tuple(self._names[flags].tolist())

    @cached_property
    def _names(self) -> NDArray[np.object_]:
        return np.array([each.name for each in self.layout.encoders], object)

    @cached_property
    def _is_chosen(self) -> Flags:
        chosen = set(self.features)
        return np.array([name in chosen for name in self._names], np.bool_)

    @cached_property
    def _is_seldom_missing(self) -> Flags:
        return np.array([name in self.seldom_missing for name in self._names], np.bool_)

    @cached_property
    def _places(self) -> list[Integers]:
        """Of the numbers, and of the categories, among the features."""
        blocks = np.array([each.block for each in self.layout.encoders])
        return [np.flatnonzero(blocks == block) for block in ("numbers", "codes")]

    @cached_property
    def _first_axes(self) -> Integers:
        return np.array([self.layout.axes[each.name].start for each in self.layout.numbers])


def with_left_out(query: pa.Table, layout: Layout, subsets: Sequence[Collection[str]]) -> pa.Table:
    """Copies of one query, each compared on just one of `subsets`. Only a search in memory reads that."""
    flags = [[each.name not in subset for each in layout.features] for subset in map(set, subsets)]
    return query.take(np.zeros(len(flags), np.int64)).append_column(LEFT_OUT, pa.array(flags))


def has_own_patterns(queries: pa.Table | Points) -> bool:
    """Whether they come from `with_left_out`."""
    return isinstance(queries, pa.Table) and queries.schema.get_field_index(LEFT_OUT) >= 0


def by_pattern(flags: Flags) -> Iterator[tuple[Flags, Integers]]:
    """Each distinct row of `flags`, with the ascending positions that have it."""
    if (flags == flags[:1]).all():
        yield from ((first, np.arange(len(flags))) for first in flags[:1])
        return
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    numbers = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    for _, positions in positions_by_partition(numbers):
        yield flags[positions[0]], positions
