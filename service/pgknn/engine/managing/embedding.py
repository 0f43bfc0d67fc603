"""Embedding the texts of stored rows: the steps that a job, a client and an upsert share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.memory.cache import Memo
from pgknn.features.info import DatasetInfo
from pgknn.report.progress import ProgressBar
from pgknn.search.threads import spans
from pgknn.store import catalog, embeddings
from pgknn.store.embeddings import ByDigest, Survey
from pgknn.store.server import Connection, Server
from pgknn.text import model

ROWS_AT_ONCE = 500  # a kill loses no more

Write = Callable[[Connection], NDArray[Any] | None]


def describe(server: Server, name: str) -> DatasetInfo:
    with server.connection() as connection:
        return catalog.describe(connection, name)


def survey(server: Server, name: str) -> Survey:
    """Find the rows to embed. SQL can only name a model, so this records its files if nobody has."""
    named = describe(server, name).text_model
    if named and "sha256" not in named:
        record = model.identify(named["name"])
        server.write(lambda connection: embeddings.record_model(connection, name, record))
    return server.write(lambda connection: embeddings.survey(connection, name))


def blocks(ids: list[str]) -> Iterator[list[str]]:
    return (ids[part] for part in spans(len(ids), ROWS_AT_ONCE))


def embed_rows(server: Server, info: DatasetInfo, ids: Sequence[str], progress: model.Progress) -> int:
    """Returns how many texts the model was run on. No lock is held while it runs."""
    if not (record := info.text_model):
        return 0
    texts = server.write(lambda connection: embeddings.new_texts(connection, info.name, ids))
    vectors = _vectors(record, texts, progress)
    server.write(lambda connection: embeddings.store(connection, info.name, record, ids, vectors))
    return len(texts)


def write_rows(
    server: Server, info: DatasetInfo, given: pa.Table, write: Write, embed: Callable[[], object]
) -> NDArray[Any] | None:
    """Run an upsert's `write`, which returns its ids, and embed what it wrote.

    A few rows are embedded in its transaction, so nobody sees them without. Many are left to `embed`, after
    it. Those of a writer who does not own the dataset wait for a worker.
    """
    if not (record := info.text_model) or not embeddings.may_store(server, info.name):
        return server.write(write, computes=True)
    if "sha256" not in record:
        model.identify(record["name"])  # or nothing is written
    elif len(given) <= ROWS_AT_ONCE:
        work = partial(_write_and_embed, info=info, record=record, write=write, kept=Memo())
        return server.write(work, computes=True)
    elif any(each.name in given.column_names for each in info.schema.text_features):
        model.recorded(record)  # or nothing is written
    if (ids := server.write(write, computes=True)) is not None:
        embed()
    return ids


def _write_and_embed(
    connection: Connection, info: DatasetInfo, record: Mapping[str, Any], write: Write, kept: Memo
) -> NDArray[Any] | None:
    if (written := write(connection)) is not None:
        ids = list(map(str, written))
        texts = embeddings.new_texts(connection, info.name, ids)
        vectors = kept.compute("vectors", texts, lambda: _vectors(record, texts, lambda _: None))
        embeddings.store(connection, info.name, record, ids, vectors)
        catalog.call(connection, "_refit_if_outdated", info.uuid)  # as the write would have, had they counted
    return written


def _vectors(record: Mapping[str, Any], texts: dict[bytes, str], progress: model.Progress) -> ByDigest:
    """With no new text, the model need not be at hand."""
    vectors = model.recorded(record).embed(list(texts.values()), progress) if texts else ()
    return dict(zip(texts, vectors, strict=True))


def catch_up(server: Server, name: str) -> None:
    """Embed in this process whatever rows still lack an embedding."""
    mark, ids = survey(server, name)
    info = describe(server, name)
    with ProgressBar(f"Embedding {name}") as bar:
        bar.expect(len(ids))
        for block in blocks(ids):
            embed_rows(server, info, block, lambda _: None)
            bar.advance(len(block))
    server.write(lambda connection: embeddings.finish(connection, name, mark, len(ids)))
