"""Reads the values of text features, and turns those of queries into the vectors that are compared."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, map_blocks
from pgknn.tables.arrow.types import new_column
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.raw_column import RawColumn
from pgknn.text import model

EmbeddingProgress = Callable[[int], model.Progress]
"""Takes the number of texts to embed, and returns the function to call as they are done."""


def read_texts(raw: RawColumn) -> ArrowColumn:
    """Just as given: no word stands for a missing value, and no spelling is changed."""
    return cast_to_column(raw, new_column(raw.name, pa.string()))


def embed_texts(texts: ArrowColumn, column: Column, progress: EmbeddingProgress | None) -> ArrowColumn:
    """A null counts as blank, as it does in a stored row."""
    sentences = model.recorded(column.parameters)
    embed = partial(sentences.embed, progress=progress(len(texts))) if progress else sentences.embed

    def embed_block(block: pa.Array) -> pa.Array:
        vectors = embed([text or "" for text in block.to_pylist()])
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), sentences.dims)

    return map_blocks(embed_block, texts)
