"""Forecasts from what followed the most similar earlier windows of a series. No I/O.

`steps` puts a series on a regular grid. `spikes` takes out wild values, `periods` and `seasons` what repeats,
and `levels` the level and trend. `windows` searches what is left and votes. `model` chooses among all of
those on the origins of `validation`, and `intervals` calibrates on the same. `batches` runs the model on many
series.

Arrays have a row for each series, and NaN for a gap. Rows never mix. An *origin* is the number of values that
a forecast may see, so its step h is the value at `origin + h - 1`.
"""
