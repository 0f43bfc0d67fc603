-- What the holder of a lease may read and commit. Each commit also claims the holder's next part.

CREATE OR REPLACE FUNCTION knn._check_lease(job bigint, part int, lease uuid) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM FROM knn._parts p WHERE (p.job, p.number, p.lease, p.status) = ($1, $2, $3, 'running');
    IF NOT FOUND THEN
        RAISE 'The lease on part % of job % has ended.', part, job USING ERRCODE = 'P0002';
    END IF;
END $$;

-- Marks a part done, unless its lease has ended. The job stays locked.
CREATE OR REPLACE FUNCTION knn._mark_part_done(job bigint, part int, lease uuid, payload bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM knn._jobs WHERE id = job FOR NO KEY UPDATE;
    WITH closed AS (
        UPDATE knn._parts p SET status = 'done', payload = $4
        WHERE (p.job, p.number, p.lease, p.status) = ($1, $2, $3, 'running')
        RETURNING p.started_at, p.spec IS NOT NULL AS counts
    )
    UPDATE knn._jobs j
    SET spent = spent + (clock_timestamp() - closed.started_at), parts_done = parts_done + closed.counts::int
    FROM closed WHERE j.id = $1;
    NOTIFY pgknn_jobs;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION knn._add_parts(job bigint, specs text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO knn._parts (job, number, spec)
    SELECT $1, (SELECT max(p.number) FROM knn._parts p WHERE p.job = $1) + place, spec
    FROM unnest(specs) WITH ORDINALITY AS listed (spec, place);
END $$;

CREATE OR REPLACE FUNCTION knn._end_job(job bigint, status text, error text, error_class text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE knn._jobs j SET status = $2, error = $3, error_class = $4, finished_at = clock_timestamp()
    WHERE j.id = $1 AND j.status IN ('queued', 'running');
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM knn._parts p WHERE p.job = $1;
    DELETE FROM knn._job_data f WHERE f.job = $1;
    NOTIFY pgknn_jobs;
    RETURN true;
END $$;

-- After a round's last part it queues the step that plans the next round, which has no spec.
CREATE OR REPLACE FUNCTION knn._commit_part(job bigint, part int, lease uuid, worker uuid, only_job bigint, payload bytea)
RETURNS SETOF knn._lease LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF knn._mark_part_done(job, part, lease, payload) THEN
        PERFORM knn._add_parts(job, '{NULL}') FROM knn._jobs WHERE id = job AND parts_done = parts_total;
        RETURN QUERY SELECT * FROM knn._claim_part(worker, only_job);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._commit_round(job bigint, part int, lease uuid, worker uuid, only_job bigint, specs text[])
RETURNS SETOF knn._lease LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF knn._mark_part_done(job, part, lease, NULL) THEN
        PERFORM knn._add_parts(job, specs);
        UPDATE knn._jobs SET parts_total = parts_total + cardinality(specs) WHERE id = job;
        RETURN QUERY SELECT * FROM knn._claim_part(worker, only_job);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._commit_output(
    job bigint, part int, lease uuid, worker uuid, only_job bigint, result json, trials json, findings json
) RETURNS SETOF knn._lease LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF knn._mark_part_done(job, part, lease, NULL) THEN
        UPDATE knn._jobs SET result = $6, trials = $7, findings = $8 WHERE id = job;
        PERFORM knn._end_job(job, 'done', NULL, NULL);
        RETURN QUERY SELECT * FROM knn._claim_part(worker, only_job);
    END IF;
END $$;

-- To retry, the lease is left to expire in a moment: knn._reclaim_parts counts the attempts.
CREATE OR REPLACE FUNCTION knn._fail_part(job bigint, part int, lease uuid, error text, error_class text, retry boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM knn._jobs WHERE id = job FOR NO KEY UPDATE;
    UPDATE knn._parts p SET error = $4, lease_until = clock_timestamp() + interval '0.5 s'
    WHERE (p.job, p.number, p.lease, p.status) = ($1, $2, $3, 'running');
    IF FOUND AND NOT retry THEN
        PERFORM knn._end_job(job, 'failed', error, error_class);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._finished_parts(job bigint, part int, lease uuid) RETURNS TABLE (spec text, payload bytea)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn._check_lease($1, $2, $3);
    SELECT p.spec, p.payload FROM knn._parts p
    WHERE p.job = $1 AND p.status = 'done' AND p.spec IS NOT NULL ORDER BY p.number;
$$;

-- All chunks of a key come in one transaction. Only the last locks the job, so a cancel need not wait for
-- the upload, yet cannot miss its chunks.
CREATE OR REPLACE FUNCTION knn._save_chunk(job bigint, part int, lease uuid, key text, number int, chunk bytea, is_last boolean)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn._check_lease($1, $2, $3);
    INSERT INTO knn._job_data VALUES ($1, $4, $5, $6)
    ON CONFLICT (job, key, number) DO UPDATE SET chunk = excluded.chunk;
    DELETE FROM knn._job_data f WHERE is_last AND (f.job, f.key) = ($1, $4) AND f.number > $5;
    SELECT FROM knn._jobs WHERE is_last AND id = $1 FOR SHARE;
    SELECT knn._check_lease($1, $2, $3);
$$;

CREATE OR REPLACE FUNCTION knn._load_chunk(job bigint, part int, lease uuid, key text, number int) RETURNS bytea
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn._check_lease($1, $2, $3);
    SELECT f.chunk FROM knn._job_data f WHERE (f.job, f.key, f.number) = ($1, $4, $5);
$$;
