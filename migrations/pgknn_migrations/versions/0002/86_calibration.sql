-- Stored calibration, and the values that knn.predict_details passes around.

CREATE TABLE knn._calibrations (
    dataset uuid PRIMARY KEY REFERENCES knn._datasets ON DELETE CASCADE,
    key bigint NOT NULL,      -- knn._calibration_key of the settings that it holds for
    changes bigint NOT NULL,  -- knn._changes_so_far when it was measured
    rows bigint NOT NULL,     -- that the dataset had then
    document jsonb NOT NULL   -- as predict/calibration.py describes it
);

-- Those that an owner's client has measured for partial queries: one for each pattern of gaps.
CREATE TABLE knn._partial_calibrations (
    LIKE knn._calibrations,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (dataset, key),
    FOREIGN KEY (dataset) REFERENCES knn._datasets ON DELETE CASCADE
);

DO $$
DECLARE
    calibrations text;
BEGIN
    FOREACH calibrations IN ARRAY '{knn._calibrations,knn._partial_calibrations}'::text[] LOOP
        EXECUTE format($rights$
            ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY;
            CREATE POLICY readers ON %1$s FOR SELECT USING (EXISTS (
                SELECT FROM knn._job_datasets d
                WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
            CREATE POLICY owners ON %1$s USING (EXISTS (
                SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE') AND NOT row_security_active(d.relation)));
            GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO PUBLIC;
        $rights$, calibrations);
    END LOOP;
END $$;

-- What one search shows of a query, before any calibration.
CREATE TYPE knn._raw_scores AS (
    nearest float8,       -- distance; null if no row was found, and then so is all else
    unseen text[],        -- the features whose value no row has, of those that are constant or categories
    is_empty boolean,     -- no feature is filled in
    prediction text,
    support float8,       -- for classes
    tied_rows float8,     -- how many share the whole vote by being equally near; 0 for any other vote
    labels text[],        -- those among the neighbours, by falling conformity
    conformity float8[],
    shares jsonb,
    spread float8,        -- for a regression
    least_target float8
);

CREATE TYPE knn.details AS (
    prediction text, probability float8, set text[], low float8, high float8, outlier_score float8, proba jsonb
);
COMMENT ON TYPE knn.details IS
    'A row of knn.predict_details. Classes have probability, set and on request proba; a regression has low and high.';
