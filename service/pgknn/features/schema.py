"""A dataset's columns and the part that each plays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from pgknn.caching import cached_property

Type = Literal["integer", "float", "boolean", "text", "date", "timestamp", "timestamptz", "vector"]
PredictionTask = Literal["classification", "regression"]
Task = Literal[PredictionTask, "search"]

MAX_MAGNITUDE = 1e100  # of a feature or target value, so that sums of squares stay finite
NA_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "?", "NaN", "nan", "NULL", "null", "\\N", "None", "")
"""Text that one reader of a file takes for a missing value and another keeps."""


class Traits(TypedDict, total=False):
    """What a column's source declared, and its stored type does not tell. Keys of its description."""

    order: list[object]  # of its categories, least first
    zone: str  # in which a time that has none is read
    bits: int  # of the floats that it came in, if fewer than 64
    verbatim: bool  # text named in categorical=, so that case and a final dot always count
    na_is_missing: bool  # NA_WORDS are compared as the missing category
    na_labels: list[str]  # those NA_WORDS that are classes of this target


@dataclass(frozen=True)
class Column:
    name: str
    type: Type  # how values travel; a Postgres type with no match here travels as text
    kind: str  # how values are compared: a key of `encoders.ENCODERS`, or "other" if they cannot be
    dims: int = 0  # of a vector
    stored: str = ""  # the name in Postgres, which differs where Postgres refuses the user's
    base_type: str = field(default="", compare=False)  # in Postgres, under any domain: "float4", "bpchar"
    traits: Traits = field(default_factory=Traits, compare=False)
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)  # of its kind, for the encoder
    parts: tuple[str, ...] = ()  # of an id that is the text of a key in other columns: their names
    companions: tuple["Column", ...] = ()  # the other columns of the feature that this one names
    companion_of: str | None = None  # the name of the feature that this is another column of
    embedding: str = ""  # of a text that is compared by meaning: the name in Postgres of its vector

    @property
    def measured(self) -> "Column":
        """The column as a search reads it: for a text, its embedding."""
        if not self.embedding:
            return self
        dims = self.parameters.get("dims", 1)  # as in knn._feature_width
        return replace(
            self, type="vector", base_type="vector", dims=dims, stored=self.embedding, embedding=""
        )

    @property
    def is_temporal(self) -> bool:
        return self.type in ("date", "timestamp", "timestamptz")

    @property
    def is_nested(self) -> bool:
        """Whether it holds lists or objects, which travel as JSON text."""
        return self.kind == "other" and (self.base_type in ("json", "jsonb") or self.base_type[:1] == "_")

    @property
    def stored_type(self) -> str:
        """What the catalog is asked to make for it."""
        return "jsonb" if self.is_nested else self.type


@dataclass(frozen=True)
class Schema:
    name: str
    columns: tuple[Column, ...]  # in the user's order; a generated id comes first
    id: str
    generated_id: bool
    target: str | None
    task: Task
    features: tuple[str, ...]  # the columns that are compared, in their order; `Layout` joins companions
    partition_by: str | None = None  # a row's neighbours are rows with the same value in this column

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def feature_columns(self) -> tuple[Column, ...]:
        return tuple(self.by_name[name] for name in self.features)

    @cached_property
    def text_features(self) -> tuple[Column, ...]:
        return tuple(column for column in self.feature_columns if column.embedding)

    @cached_property
    def query_columns(self) -> tuple[str, ...]:
        """The columns of every table of queries: the features, then any partition column."""
        return self.features if self.partition_by is None else (*self.features, self.partition_by)

    @cached_property
    def table_columns(self) -> tuple[Column, ...]:
        """Those that the table itself has."""
        return tuple(column for column in self.columns if not column.parts)

    @cached_property
    def id_parts(self) -> tuple[Column, ...]:
        """The key's columns, if the id is not a column of the table."""
        return tuple(self.by_name[name] for name in self.id_column.parts)

    @property
    def id_column(self) -> Column:
        return self.by_name[self.id]
