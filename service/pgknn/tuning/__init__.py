"""Cross-validated grid search. No I/O: `jobs/tune.py` reads the rows and runs the parts.

A `request` and the rows give a `plan`, which holds a `grid` and one of the `splits`. `rounds` says which
`parts` to run next, and each scoring part is a `sweep` over k. `aggregation` adds their tallies up into
scores, `selection` picks a candidate, and `outcome` writes the result.

A *bare* tune is one that names no setting to try, and so searches the default grid.
"""
