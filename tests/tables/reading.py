"""Runs small inputs through the readers, and checks that a file reads alike whole and in blocks."""

import io
from dataclasses import replace
from pathlib import Path

import pytest

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables import read_queries, read_training, read_writes
from pgknn.tables.arrow import blocks


def opened(source):
    """A string stands for a file's content."""
    if isinstance(source, str):
        source = source.encode()
    return io.BytesIO(source) if isinstance(source, bytes) else source


def outcome(read, source, block_bytes):
    """All that a reading gives, in a form that can be compared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        try:
            found = read(opened(source))
        except InputError as error:
            return str(error)
    if hasattr(found, "retyped"):
        return replace(found, retyped=[(change.column, str(change.error)) for change in found.retyped])
    return found


def both_ways(read, source):
    if isinstance(source, str | bytes) or (isinstance(source, Path) and source.is_file()):
        size = source.stat().st_size if isinstance(source, Path) else len(source)
        assert outcome(read, source, size // 7 + 1) == outcome(read, source, blocks.BLOCK_BYTES)
    return read(opened(source))


def train(source, **options):
    return both_ways(lambda rows: read_training(rows, name="d", **options), source)


def schema_of(source, *, task="classification", **options):
    read = train(source, **options)
    aside = (read.id, read.target, *read.exclude)
    features = read.features or tuple(column.name for column in read.columns if column.name not in aside)
    task = task if read.target else "search"
    return Schema("d", read.columns, read.id, read.generated_id, read.target, task, features)


def query(source, schema, **options):
    return both_ways(lambda rows: read_queries(rows, schema, **options), source)


def upsert(source, schema, **options):
    return both_ways(lambda rows: read_writes(rows, schema, **options), source)


def values(read, name):
    return read.table[name].to_pylist()


def types(read):
    return {column.name: column.type for column in read.columns}
