"""What reading a new dataset's rows must know of the options `ordinal`, `cyclic`, `location` and `text`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.limits import MAX_ORDER_LENGTH
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn
from pgknn.tables.arrow.compute import fullmatch
from pgknn.tables.arrow.types import new_column
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.column_types.traits import category_order
from pgknn.tables.names import resolve_name
from pgknn.tables.parsing.text import BOOLEAN, prepare_for_parsing, to_text
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.texts import read_texts

_PLAIN_VALUE = re.compile(rf"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?|{BOOLEAN}")


@dataclass(frozen=True)
class DeclaredKinds:
    """The options, as the catalog has checked them. An empty one turns off finding its kind."""

    ordinal: Mapping[str, list[Any]] | None = None
    cyclic: Mapping[str, float] | None = None
    location: list[str] | None = None  # each latitude, followed by its longitude
    text: list[str] | None = None

    @property
    def names(self) -> list[str]:
        return [name for option in vars(self).values() for name in option or ()]

    def resolved(self, valid: list[str]) -> "DeclaredKinds":
        """With the columns' names as the rows have them."""

        def rekeyed(option: Mapping[str, Any] | None, kind: str) -> Mapping[str, Any] | None:
            found = {
                resolve_name(name, valid, f"{kind} column"): each for name, each in (option or {}).items()
            }
            if len(found) < len(option or ()):
                raise InputError(f"{kind}= names a column twice. Name it once.")
            return found or option

        location = self.location and [resolve_name(name, valid, "location column") for name in self.location]
        text = self.text and [resolve_name(name, valid, "text column") for name in self.text]
        return DeclaredKinds(rekeyed(self.ordinal, "ordinal"), rekeyed(self.cyclic, "cyclic"), location, text)

    def read(self, raw: RawColumn) -> ArrowColumn:
        """The values of a column that is named here."""
        if raw.name in (self.text or ()):
            return read_texts(raw)
        if order := (self.ordinal or {}).get(raw.name):
            # The rows may have only those of its values that look like numbers.
            is_text = raw.is_text and not all(_PLAIN_VALUE.fullmatch(str(each)) for each in order)
            return to_text(raw) if is_text else infer_values(raw, "category")
        if raw.is_text and len(raw.values) > raw.values.null_count:
            digits = fullmatch(prepare_for_parsing(raw).values, r"\d+")
            if digits.true_count and not digits.false_count:  # hours such as 07 are no codes
                return cast_to_column(raw, new_column(raw.name, pa.int64()))
        return infer_values(raw, "feature")

    def with_found_orders(self, columns: Collection[Column], raw: Mapping[str, RawColumn]) -> "DeclaredKinds":
        """With those of `columns` that came as ordered categories as ordinals."""
        found = {
            column.name: order
            for column in columns
            if self.ordinal != {} and column.name not in self.names and not column.is_temporal
            if 0 < len(order := category_order(raw[column.name], column)) <= MAX_ORDER_LENGTH
        }
        return replace(self, ordinal={**(self.ordinal or {}), **found}) if found else self
