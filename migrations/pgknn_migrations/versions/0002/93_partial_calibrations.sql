-- The calibrations that an owner's client has measured for partial queries: one for each pattern of gaps. The same roles may
-- read and write them as knn._calibrations.
CREATE TABLE knn._partial_calibrations (
    LIKE knn._calibrations,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (dataset, key),
    FOREIGN KEY (dataset) REFERENCES knn._datasets ON DELETE CASCADE
);
ALTER TABLE knn._partial_calibrations ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._partial_calibrations FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
CREATE POLICY owners ON knn._partial_calibrations USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE') AND NOT row_security_active(d.relation)));
GRANT SELECT, INSERT, UPDATE, DELETE ON knn._partial_calibrations TO PUBLIC;
