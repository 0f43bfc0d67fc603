"""Pickles fitted estimators, queries and answers to standard output. It runs on a released pgknn."""

import pickle
import sys

import numpy as np

from pgknn.estimators import KNNClassifier, KNNRegressor

rng = np.random.default_rng(0)
X, queries = rng.normal(size=(60, 3)), rng.normal(size=(8, 3))
labels, values = np.array(["a", "b", "c"])[rng.integers(3, size=60)], rng.normal(size=(60, 2))

models = [
    KNNClassifier().fit(X, labels),
    KNNClassifier(p=3, metric_params={"w": [1, 2, 0.5]}).fit(X, np.column_stack([labels, labels[::-1]])),
    KNNRegressor(metric="sqeuclidean", weights="distance", algorithm="kd_tree").fit(X, values[:, 0]),
    KNNRegressor(metric="cosine").fit(X.astype(np.float32), values),
]
answers = [(model.predict(queries), model.kneighbors(queries)) for model in models]
pickle.dump((models, queries, answers), sys.stdout.buffer)
