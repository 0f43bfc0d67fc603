"""The rows that a tune copies: all of a dataset's, or as many whole partitions as `memory_limit` holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.session import Session
from pgknn.engine.fitting.cross_fitting import plan_cross_fits
from pgknn.engine.memory.budget import estimated_memory, memory_allowed
from pgknn.engine.memory.loading import encode_rows, load_rows, partition_numbers
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels, as_numbers, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.time_order import TimeOrder
from pgknn.search.points import Integers
from pgknn.store import partitions, predicates, rows, times
from pgknn.store.partitions import Key
from pgknn.store.predicates import EVERY_ROW, Predicate
from pgknn.store.server import Connection
from pgknn.tuning.request import TuneRequest, is_calendar_time
from pgknn.tuning.row_keys import RowKeys
from pgknn.tuning.splits import NO_FOLD

LEAST_LIMIT = 32 << 20  # a lower one would save little of a process's memory, and leave too few rows
READS = 4
COPIES = 2  # a part holds the rows, and a fold's training rows with their search structures


class TuneRows(NamedTuple):
    rows: EncodedRows
    codebook: Codebook
    classes: pa.Array | None
    keys: RowKeys
    is_every_row: bool
    notes: list[str]


def read_rows(session: Session, request: TuneRequest) -> TuneRows:
    connection, info, codebook = session.connection, narrowed(session.info, request), Codebook()
    schema, columns = info.schema, info.searched_columns
    if schema.partition_by is None:
        encoded = load_rows(connection, info, session.counts, codebook)
        keys = _row_keys(session, request, encoded, EVERY_ROW)
        return TuneRows(encoded, codebook, session.counts.classes, keys, True, [])
    chosen, notes = _chosen_partitions(session.with_filter(request.where), request.seed)
    among = EVERY_ROW if chosen is None else partitions.has_key(connection, info, chosen)
    table = pa.concat_tables(
        rows.batches(connection, info, columns) if chosen is None else _read(connection, info, chosen)
    )
    classes = classes_in(table[schema.target]) if schema.task == "classification" else None
    ids, numbers = as_labels(table[schema.id]).copy(), partition_numbers(table[schema.partition_by])
    encoded = encode_rows(info, table, codebook, classes)
    del table
    pa.default_memory_pool().release_unused()
    encoded = encoded.by_id()
    numbers[encoded.find(ids)] = numbers.copy()
    keys = replace(_row_keys(session, request, encoded, among), partitions=numbers)
    return TuneRows(encoded, codebook, classes, keys, chosen is None, notes)


def _read(connection: Connection, info: DatasetInfo, sizes: dict[Key, int]) -> Iterator[pa.Table]:
    """The partitions that have these sizes, some at a time, since a reply is held several times over."""
    keys = list(sizes)
    for run in (keys[first::READS] for first in range(READS)):
        among, most = partitions.has_key(connection, info, run), sum(sizes[key] for key in run)
        yield partitions.read(connection, info, info.searched_columns, among, most)


def narrowed(info: DatasetInfo, request: TuneRequest) -> DatasetInfo:
    """With the features that it has in the job, and after `apply`."""
    features = tuple(each for each in info.schema.features if each != request.dropped_feature)
    return replace(info, schema=replace(info.schema, features=features))


def _chosen_partitions(session: Session, seed: int) -> tuple[dict[Key, int] | None, list[str]]:
    """The sizes of those to copy, or None for all; and a note if some that match the filter are left out.

    A row's neighbours are all in its partition, so a sample of whole partitions changes no row's answer.
    """
    connection, info = session.connection, session.info
    limit = max(memory_allowed(session.settings), LEAST_LIMIT)
    if estimated_memory(info, info.fitted_rows) <= limit:
        return None, []
    among = EVERY_ROW
    if session.where is not None:
        among = partitions.has_key(connection, info, partitions.sizes(connection, info, session.voting))
    sizes = partitions.sizes(connection, info, among, unmeasurable=True)
    if not (keys := sorted((key for key in sizes if key is not None), key=str)):
        return {}, []
    room, chosen = limit / COPIES, []
    for place in np.random.default_rng(seed).permutation(len(keys)):
        if (size := estimated_memory(info, sizes[keys[place]])) <= room:
            chosen.append(keys[place])
            room -= size
    chosen = chosen or [min(keys, key=sizes.__getitem__)]
    note = (
        f"Scores come from {len(chosen):,} of the {len(keys):,} partitions, with "
        f"{sum(sizes[key] for key in chosen):,} of their {sum(sizes[key] for key in keys):,} rows: "
        "a random sample of those that fit in memory_limit. Raise it to tune on more."
    )
    return {key: sizes[key] for key in chosen}, [note] if len(chosen) < len(keys) else []


def _row_keys(session: Session, request: TuneRequest, encoded: EncodedRows, among: Predicate) -> RowKeys:
    connection, info, schema = session.connection, session.info, session.schema
    voting = predicates.has_target(info, among)

    def read(name: str) -> pa.Table:
        columns = [schema.by_name[each] for each in dict.fromkeys([schema.id, name])]
        return pa.concat_tables(rows.batches(connection, info, columns, voting))

    def ranks(table: pa.Table, name: str) -> tuple[Integers, pa.Array]:
        """Each row's rank in a column, and the distinct values."""
        found, distinct = np.full(len(encoded), NO_FOLD), classes_in(table[name])
        places = encoded.find(as_labels(table[schema.id]))
        found[places] = np.nan_to_num(as_targets(table[name], distinct), nan=NO_FOLD)
        return found, distinct

    keys = RowKeys()
    if request.may_learn_metric(info.settings):
        keys = replace(keys, cross_fits=plan_cross_fits(connection, info, encoded, among))
    if request.where is not None:
        matching = predicates.both(session.with_filter(request.where).matching, among)
        ids = rows.ids(connection, info, matching, among=len(encoded))
        keys = replace(keys, matches=np.isin(np.arange(len(encoded)), encoded.find(as_labels(ids))))
    if name := request.split_column:
        keys = replace(keys, split=ranks(read(name), name)[0])
    if request.order_by and is_calendar_time(schema, request.order_by):
        table = times.read(connection, info, TimeOrder(tuple(request.order_by)), voting, [schema.id_column])
        found, moments = ranks(table, times.TIME.name)
        keys = replace(keys, times=found, moments=as_numbers(moments))
    elif request.order_by:
        found, distinct = ranks(read(name := request.order_by[0]), name)
        texts = distinct.to_pylist() if schema.by_name[name].type == "text" else []
        if odd := [each for each in texts if not each[:4].isdecimal() or len(each) != len(texts[0])]:
            raise InputError(
                f"order_by column {name!r} of dataset {schema.name!r} holds text such as {odd[0]!r}, which "
                "may not sort by time. Use numbers, dates, or text of one length that starts with the year."
            )
        keys = replace(keys, times=found)
    return keys
