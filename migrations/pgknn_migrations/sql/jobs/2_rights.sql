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

-- Postgres runs some code that is attached to a table (casts, and functions in its indexes, constraints and
-- statistics) as whoever reads the table. This names such code if the reader has no reason to trust it.
CREATE FUNCTION knn._untrusted_code(relation oid, reader name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE types (oid) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = relation AND attnum > 0
        UNION SELECT reltype FROM pg_class WHERE oid = relation
        UNION SELECT unnest(ARRAY[t.typbasetype, t.typelem]) FROM types JOIN pg_type t USING (oid)
    ), expressions (tree) AS (
        SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = relation
        UNION ALL SELECT conbin::text FROM pg_constraint
            WHERE conrelid = relation OR contypid IN (SELECT oid FROM types WHERE oid <> 0)
        UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = relation
        UNION ALL SELECT ':funcid ' || castfunc FROM pg_cast WHERE castsource IN (SELECT oid FROM types)
    ), called (oid) AS (
        SELECT found[1]::oid FROM expressions, regexp_matches(tree, 'funcid (\d+)', 'g') found
        UNION SELECT found[1]::oid
        FROM called JOIN pg_proc p USING (oid), regexp_matches(concat(p.prosqlbody, p.proargdefaults), 'funcid (\d+)', 'g') found
    )
    SELECT 'the function ' || p.oid::regprocedure
    FROM called JOIN pg_proc p USING (oid)
    WHERE p.provolatile = 'v' OR p.prosqlbody IS NULL AND NOT pg_has_role(p.proowner, reader, 'USAGE')
        AND p.proowner <> (SELECT nspowner FROM pg_namespace WHERE nspname = 'knn')
    UNION ALL
    SELECT 'the relation ' || oid::regclass FROM pg_class
    WHERE oid = relation AND relkind <> 'r' OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = relation)
    LIMIT 1
$$;

CREATE FUNCTION knn._secured_refusal(dataset text) RETURNS text LANGUAGE sql STABLE
RETURN format('Dataset "%s" is under row-level security, which a job would bypass.', dataset);
