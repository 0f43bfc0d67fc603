"""Short ways to put small inputs through the readers."""

import io

from pgknn.model.schema import Schema
from pgknn.tables.rows import read_queries, read_writes
from pgknn.tables.training import read_training


def opened(source):
    """A string stands for a file's content."""
    if isinstance(source, str):
        source = source.encode()
    return io.BytesIO(source) if isinstance(source, bytes) else source


def train(source, **options):
    return read_training(opened(source), name="d", **options)


def schema_of(source, *, task="classification", **options):
    read = train(source, **options)
    aside = (read.id, read.target, *read.exclude)
    features = read.features or tuple(column.name for column in read.columns if column.name not in aside)
    task = task if read.target else "search"
    return Schema("d", read.columns, read.id, read.generated_id, read.target, task, features)


def query(source, schema, **options):
    return read_queries(opened(source), schema, **options)


def upsert(source, schema, **options):
    return read_writes(opened(source), schema, **options)


def values(read, name):
    return read.table[name].to_pylist()


def types(read):
    return {column.name: column.type for column in read.columns}
