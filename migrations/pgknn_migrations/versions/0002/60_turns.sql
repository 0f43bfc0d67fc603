-- The part that has a dataset to itself, as an index build must. A lock would tie up one of a pooler's connections.
CREATE UNLOGGED TABLE knn._turns (
    dataset uuid PRIMARY KEY REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    lease uuid NOT NULL,
    lease_until timestamptz NOT NULL
);
