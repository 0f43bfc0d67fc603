-- Pruning finished jobs. Their trials and findings are in their rows, and their parts went when they ended.

-- Whether a finished job's row still serves something: knn.restore, or a test of upkeep that it keeps from repeating a job.
CREATE OR REPLACE FUNCTION knn._is_job_needed(job knn._jobs) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT job.replaced IS NOT NULL
        OR job.kind = 'index' AND EXISTS (SELECT FROM knn._indexes i WHERE i.dataset = job.dataset AND i.job <= job.id)
        OR job.kind = 'learn' AND EXISTS (SELECT FROM knn._datasets WHERE uuid = job.dataset AND to_jsonb(revision) = job.request -> 'revision')
$$;

-- Deletes the old jobs of the datasets that this session owns, and the learned metrics that only they named. Returns how many
-- jobs went. It waits for nothing: what is in use is left for the next time.
CREATE OR REPLACE FUNCTION knn._prune_jobs() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
DECLARE
    old record;
    deleted bigint;
    total bigint := 0;
BEGIN
    FOR old IN
        SELECT d.uuid, d.name, array_agg(j.id) AS ids FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset, knn._retention r
        WHERE j.id > r.spared_through AND date_part('epoch', now() - j.finished_at) / 86400 > r.days
            AND pg_has_role(knn._session_role(), d.owner, 'USAGE') AND NOT knn._is_job_needed(j)
        GROUP BY d.uuid, d.name
    LOOP
        BEGIN
            PERFORM knn._lock_dataset_name(old.name);  -- as knn.apply does
            DELETE FROM knn._jobs j WHERE j.id = ANY (old.ids) AND NOT knn._is_job_needed(j);
            GET DIAGNOSTICS deleted = ROW_COUNT;
            PERFORM knn._drop_unused_metrics(d) FROM knn._datasets d WHERE d.uuid = old.uuid;
            total := total + deleted;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END LOOP;
    RETURN total;
END $$;

CREATE OR REPLACE FUNCTION knn.retention(days float8 DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'knn');
BEGIN
    IF days IS NULL THEN
        RETURN (SELECT r.days FROM knn._retention r);
    ELSIF NOT pg_has_role(knn._session_role(), owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not choose how long everyone''s jobs are kept.', knn._session_role()),
            HINT = format('Ask the owner of the schema knn, %s.', owner);
    ELSIF days <= 0 OR days = 'NaN' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Jobs cannot be kept for %s days.', days), HINT = 'Give a number above 0, or infinity to keep them all.';
    END IF;
    UPDATE knn._retention SET days = retention.days, spared_through = 0 WHERE true;
    PERFORM knn._prune_jobs();
    RETURN days;
END $$;
COMMENT ON FUNCTION knn.retention IS
'The days for which finished jobs are kept. Given a number, or ''infinity'', it sets that and prunes. An applied tune and an index''s job always stay.';
