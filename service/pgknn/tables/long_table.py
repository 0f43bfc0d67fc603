"""A checked table whose columns wait on disk. Its users take it a run of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from pgknn.tables import spool
from pgknn.tables.spool import Long, Values


class LongTable:
    """Answers as an Arrow table does. A slice of its rows is one."""

    def __init__(self, columns: Mapping[str, Values]) -> None:
        self._columns = dict(columns)
        self.column_names = list(columns)
        self.num_rows = len(self._columns[self.column_names[0]])
        self.nbytes = sum(values.nbytes for values in columns.values())

    def __len__(self) -> int:
        return self.num_rows

    def __getitem__(self, key: str | slice) -> Any:
        if isinstance(key, str):
            return self._columns[key]
        start, stop, _ = key.indices(self.num_rows)
        return pa.table({name: values.slice(start, stop - start) for name, values in self._columns.items()})

    def select(self, names: Iterable[str]) -> "Table":
        return table_of({name: self._columns[name] for name in names})

    def filter(self, mask: pa.Array) -> "Table":
        return table_of({name: values.filter(mask) for name, values in self._columns.items()})


Table: TypeAlias = Any
"""An Arrow table or a `LongTable`."""


def table_of(columns: Mapping[str, Values]) -> Table:
    is_long = any(isinstance(values, Long) for values in columns.values())
    if not is_long:
        return pa.table(columns)
    table = LongTable(columns)
    return table if len(table) > 1 else table[:]


def with_columns(table: Table, changed: Mapping[str, Values]) -> Table:
    return table_of({name: changed.get(name, table[name]) for name in table.column_names})


def runs(table: Table, most: int | None = None) -> Iterator[slice]:
    """At least one run of rows, each of at most `most` and few enough to hold."""
    rows = len(table)
    step = rows if most is None else most
    if isinstance(table, LongTable):
        step = min(step, 2 * spool.BLOCK_BYTES * rows // table.nbytes)
    step = max(step, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step))


def in_blocks(table: Table) -> Iterator[pa.Table]:
    return (table[run] for run in runs(table))
