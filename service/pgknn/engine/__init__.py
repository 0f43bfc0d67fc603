"""The service layer: it keeps a dataset's rows in step with Postgres, searches them, and gives answers.

A client holds one `datasets.Datasets`, which owns the connections and a cache for each dataset.
A call runs in a `session`, which is one transaction on one version of the dataset from the `cache`.
`routing` chooses among the search `paths`, and a `searcher` finds neighbours on that path and votes.
`fast_path` answers a search from cached rows with no transaction at all.
"""
