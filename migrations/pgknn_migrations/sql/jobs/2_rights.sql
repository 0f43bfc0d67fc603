-- Who may see, queue and run a job.

-- A table that was renamed drops out: jobs read by name, which may now be someone else's table.
CREATE VIEW knn._job_datasets AS
SELECT d.uuid, d.name, c.oid AS relation, c.relowner AS owner, c.relrowsecurity AS secured
FROM knn._datasets d
JOIN pg_class c ON c.oid = d.relation AND c.relname = d.name::name AND c.relnamespace = 'knn_data'::regnamespace;
GRANT SELECT ON knn._job_datasets TO PUBLIC;

-- Findings name rows, so a role that row-level security restricts sees no job.
ALTER TABLE knn._jobs ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._jobs FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)
));
CREATE POLICY owners_queue ON knn._jobs FOR INSERT WITH CHECK (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')
));
CREATE POLICY owners_change ON knn._jobs FOR UPDATE USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')
));
GRANT SELECT, INSERT (dataset, kind, request), UPDATE (replaced, applied_at) ON knn._jobs TO PUBLIC;

-- The session's role, which SECURITY DEFINER hides from current_user.
CREATE FUNCTION knn._session_role() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);

-- The unfinished jobs that this session may run: those of the datasets it owns.
CREATE VIEW knn._runnable_jobs AS
SELECT j.id, j.runner, j.spent, d.owner
FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset
WHERE j.status IN ('queued', 'running') AND pg_has_role(knn._session_role(), d.owner, 'USAGE');

CREATE FUNCTION knn._check_job_owner(job bigint, who name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned record;
BEGIN
    SELECT d.name, d.owner INTO owned
    FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset
    WHERE j.id = job AND (has_table_privilege(who, d.relation, 'SELECT') OR pg_has_role(who, d.owner, 'USAGE'));
    IF NOT FOUND THEN
        RAISE 'There is no job % on a dataset that you may read.', job
            USING ERRCODE = 'P0002', HINT = 'The view knn.jobs lists them.';
    ELSIF NOT pg_has_role(who, owned.owner, 'USAGE') THEN
        RAISE 'Job % belongs to dataset "%", which role "%" does not own.', job, owned.name, who
            USING ERRCODE = '42501', HINT = format('Ask its owner, %s.', owned.owner::regrole);
    END IF;
END $$;

CREATE FUNCTION knn._secured_refusal(dataset text) RETURNS text LANGUAGE sql STABLE
RETURN format('Dataset "%s" is under row-level security, which a job would bypass.', dataset);
