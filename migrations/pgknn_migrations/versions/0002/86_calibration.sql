-- Stored calibration, and the values that knn.predict_details passes around.

CREATE TABLE knn._calibrations (
    dataset uuid PRIMARY KEY REFERENCES knn._datasets ON DELETE CASCADE,
    key bigint NOT NULL,      -- knn._calibration_key of the settings that it holds for
    changes bigint NOT NULL,  -- knn._changes_so_far when it was measured
    rows bigint NOT NULL,     -- that the dataset had then
    document jsonb NOT NULL   -- as predict/calibration.py describes it
);
ALTER TABLE knn._calibrations ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._calibrations FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
CREATE POLICY owners ON knn._calibrations USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE') AND NOT row_security_active(d.relation)));
GRANT SELECT, INSERT, UPDATE, DELETE ON knn._calibrations TO PUBLIC;

-- What one search shows of a query, before any calibration.
CREATE TYPE knn._raw_scores AS (
    nearest float8,       -- distance; null if no row was found, and then so is all else
    unseen text[],        -- the features whose value no row has, of those that are constant or categories
    is_empty boolean,     -- no feature is filled in
    prediction text,
    support float8,       -- for classes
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
