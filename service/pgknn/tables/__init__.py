"""Reads any source of rows into one typed, validated Arrow table, and writes tables out again.

    source --sources/--> RawTable --column_types/, categories/--> pa.Table --export/--> file or DataFrame

`read_training`, `read_queries` and `read_writes` run these stages for `create`, a search and `upsert`. The
table of a large file is memory-mapped: `arrow/blocks.py` says how to work on one without loading it.
Other packages import only the names below.
"""

from pgknn.tables.arrow.blocks import (
    as_array,
    distinct,
    filter_rows,
    filter_values,
    map_blocks,
    row_blocks,
    row_slices,
    with_columns,
)
from pgknn.tables.arrow.compute import try_cast
from pgknn.tables.arrow.python_values import is_missing, is_pgvector
from pgknn.tables.arrow.types import JsonValues, arrow_type, is_number
from pgknn.tables.categories.features import (
    Category,
    CategoryGroups,
    group_categories,
    is_unusual,
    match_categories,
    similar_categories,
)
from pgknn.tables.categories.labels import match_labels
from pgknn.tables.declared_kinds import DeclaredKinds
from pgknn.tables.export.files import write_file
from pgknn.tables.export.frames import to_frame
from pgknn.tables.export.text_formats import write_csv
from pgknn.tables.gaps import RowsWithGaps, read_with_gaps
from pgknn.tables.keys import shown_id, shown_ids
from pgknn.tables.messages import preview
from pgknn.tables.names import resolve_name, resolve_names
from pgknn.tables.parsing.intervals import interval_text
from pgknn.tables.parsing.vectors import component_groups, float32_damages
from pgknn.tables.queries import QueryRows, read_queries
from pgknn.tables.sources.batches import read_batches
from pgknn.tables.sources.conversion import to_dense
from pgknn.tables.sources.in_memory import few_records
from pgknn.tables.sources.raw_table import RawTable
from pgknn.tables.sources.reader import is_single_use
from pgknn.tables.training import Training, read_training
from pgknn.tables.writes import Writes, read_ids, read_writes

__all__ = [
    "Category",
    "CategoryGroups",
    "DeclaredKinds",
    "JsonValues",
    "QueryRows",
    "RawTable",
    "RowsWithGaps",
    "Training",
    "Writes",
    "arrow_type",
    "as_array",
    "component_groups",
    "distinct",
    "few_records",
    "filter_rows",
    "filter_values",
    "float32_damages",
    "group_categories",
    "interval_text",
    "is_missing",
    "is_number",
    "is_pgvector",
    "is_single_use",
    "is_unusual",
    "map_blocks",
    "match_categories",
    "match_labels",
    "preview",
    "read_batches",
    "read_ids",
    "read_queries",
    "read_training",
    "read_with_gaps",
    "read_writes",
    "resolve_name",
    "resolve_names",
    "row_blocks",
    "row_slices",
    "shown_id",
    "shown_ids",
    "similar_categories",
    "to_dense",
    "to_frame",
    "try_cast",
    "with_columns",
    "write_csv",
    "write_file",
]
