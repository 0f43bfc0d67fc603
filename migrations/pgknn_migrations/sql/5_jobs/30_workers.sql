-- Worker heartbeats, sent every second.

-- The table is unlogged, so a standby refuses any query that names it.
CREATE OR REPLACE FUNCTION knn._live_workers() RETURNS SETOF knn._workers
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 4 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_is_in_recovery() THEN
        RETURN QUERY SELECT * FROM knn._workers WHERE seen_at > clock_timestamp() - interval '5 s';
    END IF;
END $$;

CREATE OR REPLACE VIEW knn.workers AS SELECT id, role, host, pid, concurrency, seen_at FROM knn._live_workers();
COMMENT ON VIEW knn.workers IS 'Workers that are alive and reach Redis. knn.jobs.attended says whether one can run a job.';
GRANT SELECT ON knn.workers TO PUBLIC;

-- `children` are the processes of its pool: a part that ran in any other has died, and need not wait out its lease.
CREATE OR REPLACE FUNCTION knn._report_worker(worker uuid, host text, pid int, concurrency int, children int[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM knn._workers WHERE id IN (
        SELECT id FROM knn._workers WHERE seen_at < clock_timestamp() - interval '1 hour' FOR UPDATE SKIP LOCKED
    );
    INSERT INTO knn._workers AS w VALUES (worker, knn._session_role(), host, pid, concurrency, clock_timestamp())
    ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at WHERE w.role = excluded.role;
    UPDATE knn._parts SET lease_until = clock_timestamp() WHERE (job, number) IN (
        SELECT p.job, p.number FROM knn._parts p
        WHERE p.worker = $1 AND p.status = 'running' AND p.pid <> ALL (children)
            AND p.job IN (SELECT id FROM knn._runnable_jobs)
        FOR UPDATE SKIP LOCKED
    );
$$;

-- A worker that stops in good order hands its parts on at once.
CREATE OR REPLACE FUNCTION knn._retire_worker(worker uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM knn._workers WHERE id = worker AND role = knn._session_role();
    IF FOUND THEN
        PERFORM knn._release_part(p.job, p.number, p.lease)
        FROM knn._parts p WHERE p.worker = _retire_worker.worker AND p.status IN ('sent', 'running');
    END IF;
END $$;

-- Whether a process is running the job, or a worker that may run it is alive. A standby cannot tell, and assumes so.
CREATE OR REPLACE FUNCTION knn._is_attended(job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_is_in_recovery() OR EXISTS (
        SELECT FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset, knn.workers w
        WHERE j.id = job AND knn._may_serve(w.role, d.owner)
    ) OR EXISTS (
        SELECT FROM knn._parts p
        WHERE p.job = _is_attended.job AND p.status = 'running' AND p.lease_until > clock_timestamp()
    );
END $$;
