"""The partitions of stored rows, for the calls that look at more than a query's neighbours."""

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.session import Session
from pgknn.engine.memory.loading import partition_numbers
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels
from pgknn.features.encoded import EncodedRows
from pgknn.search.partitions import NO_PARTITION
from pgknn.search.points import Integers
from pgknn.store import partitions, rows
from pgknn.store.partitions import Key


def partitions_of(session: Session, every_row: EncodedRows) -> Integers | None:
    """The partition number of each of the dataset's rows. None if it has no partitions."""
    info = session.info
    if info.schema.partition_by is None:
        return None
    columns = [info.schema.id_column, partitions.key_column(info)]
    ids, keys = pa.concat_tables(rows.batches(session.connection, info, columns)).columns
    numbers = np.full(len(every_row), NO_PARTITION)
    numbers[every_row.find(as_labels(ids))] = partition_numbers(keys)
    return numbers


def only_partition(session: Session, method: str) -> dict[str, Key]:
    """For a method that makes its own queries: the one key that the filter leaves, by its column's name."""
    if (name := session.schema.partition_by) is None:
        return {}
    keys = (
        [] if session.where is None else partitions.sizes(session.connection, session.info, session.matching)
    )
    if len(keys) != 1 or None in keys:
        raise InputError(
            f"{method} takes one partition of dataset {session.info.name!r} at a time. "
            f"Choose one that has rows, with where={{{name!r}: ...}}."
        )
    return {name: next(iter(keys))}
