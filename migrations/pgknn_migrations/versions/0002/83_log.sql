-- Counts of written rows. They only ever grow, so two readings tell what was written in between, even across a restore.
CREATE TYPE knn._write_counts AS (
    added bigint,    -- rows inserted, or given other features
    removed bigint,  -- rows deleted, or given other features
    changed bigint,  -- rows that count toward a refit
    varied bigint    -- statements that may have made a constant axis vary
);

ALTER TABLE knn._log ADD added bigint NOT NULL DEFAULT 0, ADD removed bigint NOT NULL DEFAULT 0, ADD varied bigint NOT NULL DEFAULT 0;
