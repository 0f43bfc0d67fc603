"""The Arrow type of each column type."""

from typing import Any

import pyarrow as pa

from pgknn.features.schema import Column, Type
from pgknn.tables.arrow.python_values import from_json

TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")
UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

# With the kind that a new column of the type has, unless it is declared categorical.
_SCALARS: dict[Type, tuple[pa.DataType, str]] = {
    "integer": (pa.int64(), "number"),
    "float": (pa.float64(), "number"),
    "boolean": (pa.bool_(), "category"),
    "text": (pa.string(), "category"),
    "date": (pa.date32(), "date"),
    "timestamp": (TIMESTAMP, "date"),
    "timestamptz": (TIMESTAMPTZ, "date"),
}
_BY_ARROW = {arrow: (type_, kind) for type_, (arrow, kind) in _SCALARS.items()}


class _JsonScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **_: Any) -> Any:
        return from_json(self.value.as_py()) if self.is_valid else None


class JsonValues(pa.ExtensionType):  # type: ignore[misc]
    """The type of stored lists and objects: JSON text, which `to_pylist` parses."""

    def __init__(self) -> None:
        super().__init__(pa.string(), "pgknn.nested")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, *_: Any) -> "JsonValues":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _JsonScalar


def arrow_type(column: Column) -> pa.DataType:
    return pa.list_(pa.float32(), column.dims) if column.type == "vector" else _SCALARS[column.type][0]


def new_column(name: str, arrow: pa.DataType, *, categorical: bool = False) -> Column:
    """The description of a new column that holds values of this Arrow type."""
    if pa.types.is_fixed_size_list(arrow):
        return Column(name, "vector", "vector", arrow.list_size)
    type_, kind = _BY_ARROW[arrow]
    return Column(name, type_, "category" if categorical else kind)


def is_number(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow) or pa.types.is_floating(arrow))


def is_list(arrow: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(arrow) or pa.types.is_large_list(arrow) or pa.types.is_fixed_size_list(arrow)
    )


def is_pandas_type(arrow: pa.DataType | None, name: str) -> bool:
    """Whether it is the extension type that pandas gives an "interval" or a "period"."""
    return getattr(arrow, "extension_name", "") == f"pandas.{name}"


def common_type(types: list[pa.DataType]) -> pa.DataType:
    """The narrowest type that holds all of these. Arrow raises if there is none."""
    return pa.unify_schemas([pa.schema({"": type}) for type in types], promote_options="permissive").types[0]
