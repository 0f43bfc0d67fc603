"""Smoothing a made-up series: choose K by cross-validation, bridge a gap, and draw the curve."""

import numpy as np
import pandas as pd

import pgknn

days = pd.date_range("2024-01-01", "2025-12-31")
seasons = 10 - 9 * np.cos(2 * np.pi * days.day_of_year / 365)
readings = pd.DataFrame(
    {"day": days.date, "celsius": seasons + np.random.default_rng(0).normal(0, 3, len(days))}
)
readings = readings.drop(range(400, 420))  # the thermometer broke

db = pgknn.connect()
weather = db.create("example_weather", readings, target="celsius", weights="gaussian", replace=True)
result = weather.tune(k=range(1, 150, 4)).wait()
print(result)
result.apply()

weekly = weather.smooth("2024-01-01", "2025-12-31", step="7D")
low, high = weather.predict_interval(weekly[["day"]], confidence=0.9)
print(weekly.assign(low=low, high=high))
weather.plot("smoothing.png", k=[1, result.best["k"], 300])
