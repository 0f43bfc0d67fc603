-- Learned metrics. They are too large for the description, which names the one in use.

-- A metric in the form that knn._learned_vector reads. A `feature` is a place, from 1, in the metric's list of them.
CREATE TYPE knn._learned_map AS (
    outputs int,                    -- the dimensions, and then g if the metric adjusts
    origin float8[],                -- the sum of the matrices' offsets
    entries float8[],               -- rows of `outputs` numbers, one after another
    curves int[],                   -- for each: feature, axis, first and last knot, and where its rows begin. The first is for missing.
    periods float8[],               -- of each curve, or null
    knots float8[],
    lookups int[],                  -- the features that are categories
    categories jsonb,               -- where the row of each begins, under 'feature:category', or for the missing one 'feature'
    matrices int[],                 -- the features that are vectors
    directions @vector@.vector[],   -- each column of each matrix at unit length, as float32
    remainders @vector@.vector[],   -- what that rounding lost
    lengths float8[]
);

CREATE TABLE knn._metrics (
    dataset uuid REFERENCES knn._datasets ON DELETE CASCADE,
    id text,                   -- a hash of the rest
    features text[] NOT NULL,  -- as they were named when it was learned
    numbers jsonb NOT NULL,    -- of their columns, in an attached table
    shape bigint NOT NULL,     -- knn._metric_shape
    document jsonb NOT NULL,   -- as features/learned_metric.py writes it
    map knn._learned_map NOT NULL,
    PRIMARY KEY (dataset, id)
);
ALTER TABLE knn._metrics ALTER map SET STORAGE EXTERNAL;  -- every search reads it
ALTER TABLE knn._metrics ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._metrics FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
CREATE POLICY owners_add ON knn._metrics FOR INSERT WITH CHECK (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
CREATE POLICY owners_drop ON knn._metrics FOR DELETE USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, DELETE ON knn._metrics TO PUBLIC;
