-- Who may see, queue and run a job.

-- The unfinished jobs that this session may run: those of the datasets it owns.
CREATE OR REPLACE VIEW knn._runnable_jobs AS
SELECT j.id, j.runner, j.spent, d.owner
FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset
WHERE j.status IN ('queued', 'running') AND pg_has_role(knn._session_role(), d.owner, 'USAGE');

CREATE OR REPLACE FUNCTION knn._check_job_owner(job bigint, who name) RETURNS void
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
