"""The service layer: it keeps a dataset's rows in step with Postgres, searches them, and gives answers.

A client holds one `managing.datasets.Datasets`, which owns the connections and a `memory.cache` for each
dataset. A call runs in a `calls.session`, which is one transaction on one version of the dataset, or on
`calls.fast_path` with none. Each package imports only from those before it: `memory`, `fitting`, `calls`,
`trust`, `analysis` and `series`, `managing`.
"""
