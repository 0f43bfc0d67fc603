"""Exact nearest-neighbour search by filter and refine: arrays in, neighbours out. No I/O.

Each row gets a *sketch*, a short code of floats, small integers or bits. Distances between sketches bound the
true ones from below, and rule most rows out. Only the rest are measured in float64, so the answers are exact.

A *row* is a position in the stored `Points`. Equal rows are searched as one *point*, which is numbered by the
first of them. A query's *radius* is the distance beyond which it wants nothing: infinite at first in a k-NN
search, and then the k-th distance so far.

Other packages use `index`, `partitions`, `points` (its input), `results` (its output) and `ties`.
A query passes through:

    partitions      gives each query its own partition's index, and runs `partition_scan` on small ones
    index           checks the call, and joins the results for blocks of queries
    planner         chooses between numpy and kernels, and builds sketches and a tree once they would pay
    numpy_search    answers small calls, and any while kernels compile: filters by `approximations`
    sketch_index    sketches the queries, and runs blocks of them on the thread pool
    traversal       the kernel: prunes by `bounds` and `packed_bounds`, and measures by `pair_distance`
    shortlists      a faster mode of that kernel: rank by sketches alone, then re-rank the best few
    deferred        a mode for large k or coarse sketches: select against a threshold, and measure last
    candidates      each query's nearest points so far
    finalize        expands the candidates into ranked rows, or into voters

What is built from the rows:

    duplicates      groups of equal rows, and which rows are deleted
    sketcher        fits and encodes `sketches`, by `projection` and `quantization`, or as `bits`
    trees           the KD tree and the ball tree over the sketches

Support: `distances` (every metric, in numpy), `simd` (vector instructions), `sorting`, `threads` (the pool),
and `jit`, `jit_policy` and `kernel_cache` (how numba compiles, when, and where the code is kept).
"""
