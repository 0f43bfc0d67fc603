"""What the catalog knows of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pgknn.caching import cached_property
from pgknn.features.comparison import Comparison
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.scaling import Statistics, varies
from pgknn.features.schema import Column, Schema
from pgknn.features.settings import Settings
from pgknn.search.points import Floats

FAR_DEVIATIONS = 2  # as in knn._is_far_out


class Relation(NamedTuple):
    """A table's name in Postgres."""

    schema: str
    name: str


@dataclass(frozen=True)
class DatasetInfo:
    """One revision of a dataset. `dataclasses.replace` gives it as a call with other settings sees it."""

    uuid: str  # a dataset that replaces this one under its name has another
    relation: Relation  # as the table was named when this was read
    owns_table: bool  # pgknn made the table, and drops it with the dataset
    schema: Schema
    settings: Settings
    statistics: Statistics
    fit_id: int  # rises with each refit
    is_fit_outdated: bool  # the stored one no longer holds, so these statistics were taken just now
    has_private_fit: bool  # this role may use the fit only through SQL, so these statistics are of its rows
    fitted_rows: int  # those that the statistics were taken from
    source: str | None  # the query that the rows were copied from
    notes: tuple[str, ...]  # on what was inferred about the columns
    requested_features: tuple[str, ...]  # as given in features=
    excluded: tuple[str, ...]  # as given in exclude=
    weights_were_learned: bool
    enum_labels: Any  # if the target is an enum, its labels when this revision was read
    deferred_options: Mapping[str, Any] | None  # those of `create`, until first rows tell the columns' types
    document: Mapping[str, Any] = field(repr=False)  # the JSON behind all this, for `store` to send back
    calibration: Mapping[str, Any] | None = field(default=None, repr=False)  # for `store.calibrations`
    # None under any other metric, until a job has learned it, and for a role that may not read it.
    learned_metric: LearnedMetric | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def text_model(self) -> Mapping[str, Any] | None:
        """The name, revision, sha256 and dims of the model. Only the name until a process has loaded it."""
        return next((column.parameters for column in self.schema.text_features), None)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.schema.feature_columns)

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison.of(self.layout, self.statistics)

    @cached_property
    def constant_axes(self) -> list[tuple[str, int, float]]:
        """The feature, place and value of each number axis that does not vary. NaN if no row has a value."""
        found = []
        for encoder in self.layout.numbers:
            summary, first = self.statistics.get(encoder.name, {}), self.layout.axes[encoder.name].start
            values = np.array(summary.get("min"), np.float64, ndmin=1)
            found += [
                (encoder.name, first + int(axis), values[axis]) for axis in np.flatnonzero(~varies(summary))
            ]
        return found

    @cached_property
    def usual_ranges(self) -> tuple[list[str], Floats, Floats]:
        """For each number axis, its feature and the least and greatest value that is not far from all rows'.

        That is the stored range, widened by some standard deviations. Dates go on past the fit, so theirs
        is widened by its own length, which takes the rows that bring a refit. NaN if no row has a value.
        """
        names, bounds = [], [np.empty((2, 0))]
        for encoder in self.layout.numbers:
            summary = self.statistics.get(encoder.name, {})
            low, high, spread = (
                np.full(encoder.width, summary.get(name), np.float64) for name in ("min", "max", "std")
            )
            margin = high - low if encoder.column.is_temporal else FAR_DEVIATIONS * spread
            names += [encoder.name] * encoder.width
            bounds.append(np.where(varies(summary), [low - margin, high + margin], np.nan))
        least, most = np.hstack(bounds)
        return names, least, most

    @cached_property
    def searched_columns(self) -> list[Column]:
        """The id, the columns of a query, and the target."""
        schema = self.schema
        names = [schema.id, *schema.query_columns, *([schema.target] if schema.target else [])]
        return [schema.by_name[name].measured for name in dict.fromkeys(names)]
