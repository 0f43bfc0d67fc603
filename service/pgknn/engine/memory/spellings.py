"""Giving the categories and labels in queries and writes the spelling that stored rows have."""

from collections.abc import Callable

import pyarrow as pa

from pgknn.errors import warn
from pgknn.features.codebook import Codebook
from pgknn.features.encoders import CategoryEncoder
from pgknn.features.info import DatasetInfo
from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.store import rows, samples
from pgknn.store.server import Connection
from pgknn.tables import (
    Category,
    CategoryGroups,
    distinct,
    group_categories,
    is_unusual,
    match_categories,
    match_labels,
    similar_categories,
    with_columns,
)

Lookalikes = CategoryGroups

FEW = 10
MOST_ROWS_LISTED = 100_000
"""Beyond this, listing a column's categories costs too much to do for every new value."""

ROWS_SAMPLED = 20_000


class Spellings:
    """Respells one dataset's input. Of a large one it remembers categories, to spare scans of the table.

    A partitioned dataset's text stays as given, since a stored spelling could be another partition's.
    """

    def __init__(self) -> None:
        self._listed: dict[str, tuple[str, frozenset[Category]]] = {}  # by column, beside the dataset's uuid
        self._sampled: dict[str, tuple[int, Lookalikes]] = {}  # by column, beside the id of the fit

    def respell_writes(self, connection: Connection, info: DatasetInfo, table: pa.Table) -> pa.Table:
        """`table` with its labels and categories as they are to be stored."""
        if info.schema.partition_by:
            return table
        target = info.schema.by_name.get(info.schema.target or "")
        if target and target.type == "text" and target.name in table.column_names:
            labels = table[target.name]
            stored = self._stored(connection, info, target, distinct(labels).drop_null().to_pylist())
            if stored is not None:
                labels, notes = match_labels(labels, stored - {None}, dataset=info.name, written=target)
                warn(notes)
                table = with_columns(table, {target.name: labels})

        def lookalikes(column: Column, given: list[Category]) -> Lookalikes:
            return group_categories(self._stored(connection, info, column, given) or ())

        return self.respell_categories(connection, info, table, lookalikes, for_queries=False)

    def respell_categories(
        self,
        connection: Connection,
        info: DatasetInfo,
        table: pa.Table,
        lookalikes: Callable[[Column, list[Category]], Lookalikes],
        *,
        for_queries: bool,
    ) -> pa.Table:
        """`lookalikes` gives a column's stored categories, or none if all those asked about are stored."""

        def doubtful(column: Column, given: list[Category]) -> list[Category]:
            common = self._common(connection, info, column)
            return [each for each in given if is_unusual(each) or similar_categories(each, common)]

        narrow = doubtful if _is_large(info) else None
        return respell(info, table, lookalikes, for_queries=for_queries, doubtful=narrow)

    def _stored(
        self, connection: Connection, info: DatasetInfo, column: Column, given: list[Category]
    ) -> frozenset[Category] | None:
        """All of a column's categories, or None if those given are among them."""
        uuid, listed = self._listed.get(column.name, ("", frozenset()))
        if (uuid == info.uuid and listed.issuperset(given)) or are_stored(connection, info, column, given):
            return None
        stored = frozenset(rows.count_by(connection, info, column)[0].to_pylist())
        if _is_large(info) and len(stored) <= MOST_ROWS_LISTED:
            self._listed[column.name] = info.uuid, stored
        return stored

    def _common(self, connection: Connection, info: DatasetInfo, column: Column) -> Lookalikes:
        """The categories in a sample of the rows, drawn once a fit. They tell which values to look up."""
        kept = self._sampled.get(column.name)
        if kept is None or kept[0] != info.fit_id:
            values = samples.sample_values(connection, info, column, min(1, ROWS_SAMPLED / info.fitted_rows))
            kept = self._sampled[column.name] = info.fit_id, group_categories(values)
        return kept[1]


def respell(
    info: DatasetInfo,
    table: pa.Table,
    lookalikes: Callable[[Column, list[Category]], Lookalikes],
    *,
    for_queries: bool,
    doubtful: Callable[[Column, list[Category]], list[Category]] | None = None,
) -> pa.Table:
    """As `Spellings.respell_categories`. `doubtful` picks the values that are worth looking up."""
    if info.schema.partition_by:
        return table
    for encoder in _text_categories(info.layout, table):
        column, values, given = encoder.column, table[encoder.name], _distinct(encoder, table)
        if given and doubtful:
            given = doubtful(column, given)
        if given:
            stored = lookalikes(column, given)
            text, notes = match_categories(column, values, given, stored, querying=for_queries)
            warn(notes)
            table = table if text is values else with_columns(table, {column.name: text})
    return table


def has_only_known_categories(table: pa.Table, layout: Layout, codebook: Codebook) -> bool:
    """Whether cached rows have had every text category in `table`, so that none needs respelling."""
    return all(
        codebook.code(encoder.name, each) is not None
        for encoder in _text_categories(layout, table)
        for each in _distinct(encoder, table)
    )


def are_stored(connection: Connection, info: DatasetInfo, column: Column, given: list[Category]) -> bool:
    """A quick check that spares a small call the listing of a whole column."""
    return len(given) <= FEW and rows.has_all(connection, info, column.name, given)


def stored_lookalikes(connection: Connection, info: DatasetInfo, column: Column) -> Lookalikes:
    return group_categories(rows.count_by(connection, info, column)[0].to_pylist())


def _text_categories(layout: Layout, table: pa.Table) -> list[CategoryEncoder]:
    names = set(table.column_names)
    return [each for each in layout.categories if each.column.type == "text" and each.name in names]


def _distinct(encoder: CategoryEncoder, table: pa.Table) -> list[Category]:
    """Where words such as NA stand for the missing category, neither they nor null have a spelling."""
    given: list[Category] = distinct(table[encoder.name]).to_pylist()
    if "na_is_missing" in encoder.column.traits:
        return [each for each in given if encoder.category(each) is not None]
    return given


def _is_large(info: DatasetInfo) -> bool:
    return info.fitted_rows > MOST_ROWS_LISTED
