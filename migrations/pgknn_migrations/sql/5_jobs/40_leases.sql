-- A part goes from waiting to sent to running to done, and back to waiting when its lease expires.
-- The lease is a secret of the process that took the part. Whatever locks both takes the job before its parts.

CREATE OR REPLACE FUNCTION knn._lease_expiry() RETURNS timestamptz LANGUAGE sql RETURN clock_timestamp() + interval '15 s';

-- Leases the next part, to a worker or to a client that runs `only_job`.
-- Jobs with fewer parts under way go first, then those that have had less time. A worker whose processes
-- are all busy still takes one more part from a job that has none under way.
CREATE OR REPLACE FUNCTION knn._claim_part(worker uuid, only_job bigint) RETURNS SETOF knn._lease
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    free int := 1;
    candidate bigint;
BEGIN
    IF only_job IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(worker::text, 0));
        SELECT w.concurrency - (
            SELECT count(*) FROM knn._parts p WHERE p.worker = w.id AND p.status IN ('sent', 'running')
        ) INTO free FROM knn.workers w WHERE w.id = worker AND w.role = knn._session_role();
    END IF;
    FOR candidate IN
        SELECT j.id FROM knn._runnable_jobs j, LATERAL (
            SELECT count(*) AS parts FROM knn._parts p WHERE p.job = j.id AND p.status IN ('sent', 'running')
        ) busy
        WHERE j.id = coalesce(only_job, j.id) AND coalesce(j.runner = knn._session_role(), true)
            AND (only_job IS NOT NULL OR knn._may_serve(knn._session_role(), j.owner))
            AND (free > 0 OR free = 0 AND busy.parts = 0)
        ORDER BY busy.parts, j.spent, j.id
    LOOP
        RETURN QUERY
        UPDATE knn._parts p
        SET status = 'sent', worker = _claim_part.worker, lease = gen_random_uuid(),
            lease_until = clock_timestamp() + interval '5 s'
        WHERE p.job = candidate AND p.number = (
            SELECT number FROM knn._parts WHERE job = candidate AND status = 'waiting'
            ORDER BY number LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        RETURNING p.job, p.number, p.lease;
        EXIT WHEN FOUND;
    END LOOP;
END $$;

-- Starts a part that was sent. A message that comes late or twice finds nothing here.
CREATE OR REPLACE FUNCTION knn._begin_part(job bigint, part int, lease uuid, pid int)
RETURNS TABLE (kind text, dataset text, uuid text, request jsonb, workers int, owner name, deputy name, spec text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    locked knn._jobs;
    source knn._job_datasets;
    by_worker boolean;
BEGIN
    SELECT * INTO locked FROM knn._jobs j WHERE j.id = job FOR NO KEY UPDATE;
    SELECT * INTO source FROM knn._job_datasets d WHERE d.uuid = locked.dataset;
    UPDATE knn._parts p
    SET status = 'running', attempts = p.attempts + 1, error = NULL, pid = pid, owner = source.owner,
        started_at = clock_timestamp(), lease_until = knn._lease_expiry()
    WHERE (p.job, p.number, p.lease, p.status) = (job, part, lease, 'sent')
        AND coalesce(locked.runner = knn._session_role(), true)
    RETURNING p.spec, p.worker IS NOT NULL INTO spec, by_worker;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF source.owner IS NULL THEN
        PERFORM knn._end_job(job, 'failed', 'Its table was dropped.', 'NotFoundError');
        RETURN;
    ELSIF by_worker AND knn._has_more_rights(knn._session_role(), source.owner) THEN
        deputy := knn._deputy_name(lease);
    END IF;
    UPDATE knn._jobs j
    SET status = 'running', runner = knn._session_role(), started_at = coalesce(j.started_at, clock_timestamp())
    WHERE j.id = job AND j.runner IS NULL;
    RETURN QUERY
    SELECT locked.kind, source.name::text, source.uuid::text, locked.request, greatest(sum(w.concurrency), 1)::int,
        pg_get_userbyid(source.owner), deputy, spec
    FROM knn.workers w WHERE w.role = knn._session_role();
END $$;

CREATE OR REPLACE FUNCTION knn._renew_part(job bigint, part int, lease uuid) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE knn._job_mutexes SET lease_until = knn._lease_expiry()
    WHERE dataset IN (SELECT t.dataset FROM knn._job_mutexes t WHERE t.lease = $3 FOR NO KEY UPDATE SKIP LOCKED);
    UPDATE knn._parts p SET lease_until = knn._lease_expiry()
    WHERE (p.job, p.number, p.lease, p.status) = ($1, $2, $3, 'running')
        AND p.owner = (SELECT j.owner FROM knn._runnable_jobs j WHERE j.id = $1)
    RETURNING true
$$;

-- Takes the dataset's mutex for a part, and says whether it could. The mutex outlasts a cancelled job while its process cleans up,
-- and expires if that process dies.
CREATE OR REPLACE FUNCTION knn._acquire_mutex(job bigint, part int, lease uuid) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO knn._job_mutexes AS t
    SELECT j.dataset, p.lease, knn._lease_expiry() FROM knn._parts p JOIN knn._jobs j ON j.id = p.job
    WHERE (p.job, p.number, p.lease, p.status) = ($1, $2, $3, 'running')
    ON CONFLICT (dataset) DO UPDATE SET lease = excluded.lease, lease_until = excluded.lease_until
    WHERE t.lease_until <= clock_timestamp()
    RETURNING true
$$;

CREATE OR REPLACE FUNCTION knn._release_mutex(lease uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM knn._job_mutexes t WHERE t.lease = $1
$$;

-- Gives a part back through no fault of its own, so the attempt does not count.
CREATE OR REPLACE FUNCTION knn._release_part(job bigint, part int, lease uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE knn._parts p SET status = 'waiting', lease = NULL, attempts = attempts - (status = 'running')::int
    WHERE (p.job, p.number, p.lease) = ($1, $2, $3) AND p.status <> 'done';
    NOTIFY pgknn_jobs;
$$;

-- Forgets what a job has computed, so that another role can run it.
CREATE OR REPLACE FUNCTION knn._restart_job(job bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE knn._jobs SET runner = NULL, parts_done = 0, parts_total = 0 WHERE id = $1;
    DELETE FROM knn._parts WHERE job = $1;
    DELETE FROM knn._job_data WHERE job = $1;
    INSERT INTO knn._parts (job, number) VALUES ($1, 0);
$$;

-- Makes a job this session's to run.
CREATE OR REPLACE FUNCTION knn._take_over(job bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM knn._check_job_owner(job, knn._session_role());
    PERFORM FROM knn._jobs
    WHERE id = job AND status IN ('queued', 'running') AND runner <> knn._session_role() FOR NO KEY UPDATE;
    IF FOUND THEN
        PERFORM knn._restart_job(job);
    END IF;
END $$;

-- Puts back the parts whose leases have expired, and the jobs that another role has abandoned.
-- Returns the job of each part that had started.
CREATE OR REPLACE FUNCTION knn._reclaim_parts() RETURNS SETOF bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most_attempts CONSTANT int := 3;
    expired record;
BEGIN
    FOR expired IN
        SELECT p.job, p.number, p.status, p.attempts, p.error FROM knn._jobs j JOIN knn._parts p ON p.job = j.id
        WHERE p.status IN ('sent', 'running') AND p.lease_until <= clock_timestamp()
            AND j.id IN (SELECT id FROM knn._runnable_jobs)
        FOR NO KEY UPDATE OF j, p SKIP LOCKED
    LOOP
        UPDATE knn._parts SET status = 'waiting', lease = NULL WHERE (job, number) = (expired.job, expired.number);
        IF expired.attempts >= most_attempts THEN
            PERFORM knn._end_job(expired.job, 'failed', format('A part was tried %s times. %s', most_attempts,
                coalesce(expired.error, 'The process running it died: see the worker''s log, and check its memory.')
            ), 'JobError');
        END IF;
        RETURN QUERY SELECT expired.job WHERE expired.status = 'running';
        NOTIFY pgknn_jobs;
    END LOOP;
    FOR expired IN
        SELECT j.id FROM knn._jobs j
        WHERE j.id IN (SELECT id FROM knn._runnable_jobs WHERE runner <> knn._session_role())
            AND j.runner NOT IN (SELECT role FROM knn.workers)
            AND NOT EXISTS (SELECT FROM knn._parts p WHERE p.job = j.id AND p.lease_until > clock_timestamp())
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM knn._restart_job(expired.id);
    END LOOP;
END $$;
