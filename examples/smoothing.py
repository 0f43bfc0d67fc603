"""A made-up daily series: forecast it, see how such forecasts have fared, and smooth it across a gap."""

import numpy as np
import pandas as pd

import pgknn

days = pd.date_range("2022-01-01", "2026-01-14")
seasons = pd.Series(10 - 9 * np.cos(2 * np.pi * days.day_of_year / 365), days)
readings = pd.DataFrame({"day": days.date, "celsius": np.random.default_rng(0).normal(seasons, 3)})
readings = readings[:-14].drop(range(400, 420))  # up to the end of 2025, and the thermometer once broke

db = pgknn.connect()
weather = db.create("example_weather", readings, target="celsius", replace=True)

fortnight = weather.forecast(14, confidence=0.9)
print(fortnight)

backtest = weather.backtest(14)
print(backtest)
backtest.plot("backtest.png")

# Within the stored dates, the nearest days give a smooth curve.
weekly = weather.smooth(step="7D", k=60, weights="gaussian")
weather.plot("smoothing.png", k=[1, 60, 300], weights="gaussian")
